# Dataflow workers that need no internet. This file has not been built: see docs/clusters.md.
# The tag must name the launcher's versions of Python and Beam.
ARG BEAM_IMAGE=apache/beam_python3.11_sdk:2.79.0
FROM ${BEAM_IMAGE}

COPY constraints.txt pyproject.toml setup.py README.md /tmp/source/
COPY tokenbeam /tmp/source/tokenbeam
COPY pipelines /tmp/source/pipelines
COPY transforms /tmp/source/transforms
RUN pip install --no-cache-dir -c /tmp/source/constraints.txt '/tmp/source[s3]' && rm -r /tmp/source
