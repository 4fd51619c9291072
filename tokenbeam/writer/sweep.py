"""Passes that delete work files. A failure to delete is a warning, and never fails the job."""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from tokenbeam import storage
from tokenbeam.core.manifest import Manifest
from tokenbeam.core.passes import Pass
from tokenbeam.errors import TokenbeamError
from tokenbeam.writer import output
from tokenbeam.writer.job import Job
from tokenbeam.writer.parts import part_uri
from tokenbeam.writer.plan import Plan

FILES_A_TASK = 5000


@contextlib.contextmanager
def _or_warn(job: Job) -> Iterator[None]:
    try:
        yield
    except (OSError, TokenbeamError) as error:
        logging.getLogger("tokenbeam").warning(
            f"Some work files in {job.work} were not deleted: {error}"
        )


def _in_tasks(uris: list[str]) -> list[list[str]]:
    return [uris[at : at + FILES_A_TASK] for at in range(0, len(uris), FILES_A_TASK)]


def _delete(job: Job, uris: list[str]) -> None:
    with _or_warn(job):
        storage.delete(uris)


def _files_in(job: Job, folder: str) -> list[list[str]]:
    with _or_warn(job):
        return _in_tasks([file.uri for file in storage.walk(folder).values()])
    return []


def _spent_parts(job: Job, plan: Plan) -> list[list[str]]:
    spent = set(plan.disposable) - set(plan.disposable_parts())
    return _in_tasks([part_uri(job, name) for name in sorted(spent)])


def _swept(job: Job, plan: Plan, results: list[None]) -> Plan:
    return replace(plan, disposable=plan.disposable_parts())


def tidy(job: Job) -> None:
    """Removes whatever a finished job has left of its work."""
    with _or_warn(job):
        output.tidy(job)


def _tidied(job: Job, manifest: Manifest, results: list[None]) -> Manifest:
    tidy(job)
    return manifest


SWEEP_PARTS: Pass[Job, Plan] = Pass("Sweep", _spent_parts, _delete, _swept)
SWEEP_SEARCH: Pass[Job, Any] = Pass(
    "SweepSearch", lambda job, _: _files_in(job, job.search_folder), _delete, lambda _, s, r: s
)
TIDY: Pass[Job, Any] = Pass("Tidy", lambda job, _: _files_in(job, job.work), _delete, _tidied)
