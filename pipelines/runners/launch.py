"""Runs a pipeline where Beam's options say, and brings its one result back."""

import contextlib
import functools
import io
import re
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import apache_beam as beam
import msgspec
from apache_beam.options.pipeline_options import (
    GoogleCloudOptions,
    PipelineOptions,
    SetupOptions,
)
from apache_beam.pvalue import PCollection

from tokenbeam import errors, storage
from tokenbeam.errors import TokenbeamError, UsageError

Build = Callable[[beam.Pipeline], PCollection[Any]]


class _Options(PipelineOptions):
    """Beam asks for several views at each step of a pipeline, and builds a parser for each."""

    @functools.lru_cache(64)  # noqa: B019
    def view_as(self, cls: Any) -> Any:  # type: ignore[override]
        return super().view_as(cls)


def pipeline_options(flags: Sequence[str]) -> PipelineOptions:
    complaint = io.StringIO()
    try:
        with contextlib.redirect_stderr(complaint):
            options = _Options(list(flags))
            setup = options.view_as(SetupOptions)
            setup.save_main_session = bool(setup.save_main_session)  # unset, it may be saved
            if flags:
                options.get_all_options()
    except SystemExit as error:
        raise UsageError(complaint.getvalue().rpartition("error: ")[2].strip()) from error
    return options


def _save(result: Any, uri: str) -> None:
    storage.write_all(uri, msgspec.json.encode(result), durable=False)


def saving(build: Build, pipeline: beam.Pipeline, folder: str) -> Callable[[], Any]:
    """Builds a pipeline that leaves its result in a folder. Returns a way to fetch it."""
    uri = f"{folder}/result-{uuid.uuid4().hex}.json"
    build(pipeline) | "SaveResult" >> beam.Map(_save, uri)

    def fetch() -> Any:
        if (data := storage.read_all(uri)) is None:
            raise TokenbeamError(f"The job ended without leaving its result at {uri}.")
        storage.delete([uri])
        return msgspec.json.decode(data)

    return fetch


def explained(error: Exception) -> Exception:
    """Our error again, from a runner that passes a worker's failure on as text."""
    if isinstance(error, TokenbeamError | OSError):
        return error
    found = re.findall(
        r"^(?:tokenbeam\.errors\.(\w+)|\w+Error(?=: \[Errno)): (.+)$", str(error), re.M
    )
    if not found:
        return error
    kind: type[Exception] = getattr(errors, found[0][0], TokenbeamError)
    return kind(found[0][1].partition(" [while running")[0])


def run_on_dask(build: Build, flags: Sequence[str]) -> Any:
    try:
        from apache_beam.runners.dask.dask_runner import DaskOptions, DaskRunner

        from tokenbeam.transforms.plumbing.internals.dask import only_element
    except ImportError as error:
        raise UsageError(
            "DaskRunner needs tokenbeam's `dask` extra: pip install 'apache-beam[dask]'"
        ) from error
    options = pipeline_options(flags)
    dask = options.view_as(DaskOptions)
    if not (dask.address or dask.scheduler_file):
        raise UsageError(
            "Name the cluster with --dask_client_address or --dask_scheduler_file. On one machine, "
            "leave out --runner."
        )
    pipeline = beam.Pipeline(DaskRunner(), options)
    build(pipeline) | "Encode" >> beam.Map(msgspec.json.encode).with_input_types(Any)
    result: Any = pipeline.run()
    with result.client:
        result.wait_until_finish()
        return msgspec.json.decode(only_element(result))


def run_elsewhere(build: Build, flags: Sequence[str]) -> Any:
    """Any other runner, whose workers must have tokenbeam installed."""
    options = pipeline_options(flags)
    folder = options.view_as(GoogleCloudOptions).temp_location
    if not folder:
        raise UsageError("This runner needs --temp_location: a folder that its workers can reach.")
    try:
        pipeline = beam.Pipeline(options=options)
    except ValueError as error:
        raise UsageError(str(error)) from error
    fetch = saving(build, pipeline, storage.absolute(folder))
    pipeline.run().wait_until_finish()
    return fetch()
