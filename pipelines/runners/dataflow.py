"""Submits a pipeline to Dataflow, with this very code and sound defaults."""

import contextlib
import logging
import os
import tempfile
import time
import uuid
from collections.abc import Sequence
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import (
    DebugOptions,
    GoogleCloudOptions,
    SetupOptions,
    WorkerOptions,
)

from tokenbeam import storage
from tokenbeam.errors import TokenbeamError, UsageError
from tokenbeam.pipelines.runners import sizing, watch, wheel
from tokenbeam.pipelines.runners.launch import Build, explained, pipeline_options, saving
from tokenbeam.pipelines.runners.launcher import Progress, Submitted
from tokenbeam.storage.buckets import bucket_of

_log = logging.getLogger("tokenbeam")
MACHINE_TYPE = "n2-standard-4"
_IMAGE = "Copy the data to gs://, or give --sdk_container_image with the credentials in it."


def _check_writable(folder: str, option: str) -> None:
    probe = f"{folder}/.tokenbeam-{uuid.uuid4().hex}.partial"
    try:
        storage.write_all(probe, b"?")
        storage.delete([probe])
    except OSError as error:
        raise TokenbeamError(
            f"{folder} cannot be written ({error.strerror}). Create the bucket, get the role "
            f"Storage Object Admin on it, or choose another {option}."
        ) from error


def _check_staging(folder: str) -> None:
    """Beam reads the bucket's settings before each upload."""
    _check_writable(folder, "--staging_location")
    if bucket_of(folder) is None:
        raise TokenbeamError(
            f"Beam cannot stage the job in {folder} without the permission storage.buckets.get. "
            "Get the role Storage Legacy Bucket Reader on the bucket, or choose another "
            "--staging_location."
        )


class Dataflow:
    """Checks, when it is made, all that can be known before submission."""

    def __init__(
        self, command: str, flags: Sequence[str], reads: Sequence[str], writes: Sequence[str]
    ) -> None:
        self._options = pipeline_options(flags)
        cloud = self._cloud = self._options.view_as(GoogleCloudOptions)
        worker = self._options.view_as(WorkerOptions)
        self._has_image = bool(worker.sdk_container_image)
        places = [storage.absolute(place) for place in (*writes, *reads)]
        self._uses_s3 = any(place.startswith("s3://") for place in places)
        for place in places:
            if storage.is_local(place):
                raise UsageError(
                    f"Dataflow's workers cannot reach the local path {place}. Use a gs:// address "
                    "(`gcloud storage cp` copies files there), or leave out --runner."
                )
        if self._uses_s3 and not self._has_image:
            raise UsageError(f"Dataflow's workers have no AWS credentials. {_IMAGE}")
        for name in ("project", "region"):
            if not getattr(cloud, name):
                raise UsageError(f"DataflowRunner needs --{name}.")
        stamp = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{uuid.uuid4().hex[:6]}"
        cloud.job_name = cloud.job_name or f"tokenbeam-{command}-{stamp}"
        experiments = self._options.view_as(DebugOptions).experiments or []
        if "enable_prime" not in [*experiments, *(cloud.dataflow_service_options or [])]:
            worker.machine_type = worker.machine_type or MACHINE_TYPE
        elif worker.machine_type:
            raise UsageError("Dataflow Prime chooses its machines, so leave out --machine_type.")
        self._own_temp = None
        if not cloud.temp_location:
            buckets = [place.split("/")[2] for place in places if place.startswith("gs://")]
            if not buckets:
                raise UsageError("DataflowRunner needs --temp_location gs://BUCKET/FOLDER here.")
            cloud.temp_location = self._own_temp = f"gs://{buckets[0]}/.tokenbeam-temp/{stamp}"
        if not cloud.temp_location.startswith("gs://"):
            raise UsageError("--temp_location must be a gs:// address.")
        self._temp = storage.absolute(cloud.temp_location)
        cloud.staging_location = cloud.staging_location or f"{self._temp}/staging"
        self._writes = places[: len(writes)]

    def check_outputs(self) -> None:
        for place in self._writes:
            _check_writable(place, "--output")

    def plan(self, cost: sizing.Cost) -> sizing.Plan:
        worker = self._options.view_as(WorkerOptions)
        return sizing.plan(cost, worker.machine_type, worker.num_workers, worker.max_num_workers)

    def _set_workers(self, plan: sizing.Plan) -> None:
        """Autoscaling sees only a short list of tasks: it would start slowly, and have no bound."""
        worker = self._options.view_as(WorkerOptions)
        worker.num_workers, worker.max_num_workers = plan.num_workers, plan.max_num_workers
        _log.info(f"Workers: {plan.num_workers:,} at first, {plan.max_num_workers:,} at most")

    def _submit(self, build: Build, folder: str) -> tuple[Any, Any]:
        setup = self._options.view_as(SetupOptions)
        pins = wheel.pins(self._uses_s3)
        setup.extra_packages = [*(setup.extra_packages or []), wheel.rebuild(folder, pins)]
        if not (setup.requirements_file or self._has_image):
            setup.requirements_file = os.path.join(folder, "requirements.txt")
            setup.requirements_cache = setup.requirements_cache or "skip"
            storage.write_all(setup.requirements_file, "\n".join([*pins, ""]).encode())
        try:
            pipeline = beam.Pipeline("DataflowRunner", self._options)
        except ValueError as error:
            raise UsageError(" ".join(str(error).split())) from error
        fetch = saving(build, pipeline, self._temp)
        try:
            return pipeline.run(), fetch
        except Exception as error:  # from any of several clients
            raise TokenbeamError(f"Dataflow did not take the job: {error}") from error

    def run(self, build: Build, cost: sizing.Cost, progress: Progress, wait: bool) -> Any:
        cloud = self._cloud
        _check_writable(self._temp, "--temp_location")
        if not cloud.staging_location.startswith("gs://"):
            raise UsageError("--staging_location must be a gs:// address.")
        _check_staging(storage.absolute(cloud.staging_location))
        self._set_workers(self.plan(cost))
        with tempfile.TemporaryDirectory() as folder:
            result, fetch = self._submit(build, folder)
        if not getattr(result, "has_job", False):  # a template, or Beam's own dry run
            raise Submitted(None, cloud.template_location)
        id = result.job_id()
        link = f"https://console.cloud.google.com/dataflow/jobs/{cloud.region}/{id}?project={cloud.project}"
        if not wait:
            raise Submitted(id, link)
        _log.info(f"Dataflow job {id}\n{link}")
        try:
            watch.wait_for(result, progress)
        except KeyboardInterrupt:
            _log.info(f"It goes on until: gcloud dataflow jobs cancel {id} --region {cloud.region}")
            raise
        except Exception as error:
            cause = explained(error)
            if cause is error:
                raise TokenbeamError(f"Job {id} failed: {error}") from error
            raise cause from error
        if result.state != "DONE":
            raise TokenbeamError(f"Job {id} ended as {result.state}.")
        value = fetch()
        if self._own_temp:
            with contextlib.suppress(OSError):
                storage.delete_folder(self._own_temp)
        return value
