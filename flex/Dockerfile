# The Flex Template's launcher: the workers' image, with Google's launcher and our entry point.
# `make flex-template` builds both. This file has not been built: see docs/clusters.md.
ARG WORKER_IMAGE=tokenbeam-worker
FROM ${WORKER_IMAGE}

COPY --from=gcr.io/dataflow-templates-base/python311-template-launcher-base:latest \
    /opt/google/dataflow/python_template_launcher /opt/google/dataflow/python_template_launcher
COPY main.py /template/main.py
ENV FLEX_TEMPLATE_PYTHON_PY_FILE=/template/main.py
# The entry point stays Beam's, so that workers can use this image too. Dataflow calls the launcher.
