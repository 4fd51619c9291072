"""Finds the units that an earlier run finished."""

import contextlib

import msgspec

from tokenbeam import storage
from tokenbeam.core.origin import Unit, UnitOrigin
from tokenbeam.writer.collect import Summary, summary_name
from tokenbeam.writer.job import Job
from tokenbeam.writer.lists import ListFile
from tokenbeam.writer.parts import Part, part_uri


def read_summary(job: Job, name: str) -> Summary | None:
    data = storage.read_all(part_uri(job, f"{name}.json"))
    with contextlib.suppress(msgspec.DecodeError):
        return msgspec.json.decode(data or b"", type=Summary)
    return None


def finished_units(job: Job) -> set[int]:
    """The units whose parts an earlier run left whole, and that this run would make alike."""
    files = storage.walk(f"{job.work}/parts")

    def is_whole(part: Part | ListFile) -> bool:
        file = files.get(part.name)
        if file is None or file.size != part.size:
            return False
        # A bucket's objects appear whole. A disk's parts were not synced.
        return not storage.is_local(file.uri) or storage.digest_of(file).checksum == part.checksum

    def is_finished(unit: Unit) -> bool:
        name = summary_name(job, unit)
        summary = read_summary(job, name) if f"{name}.json" in files else None
        if summary is None or (summary.rejects and job.origin.reading.on_bad_record == "fail"):
            return False
        return all(map(is_whole, summary.parts)) and all(
            map(is_whole, summary.rejects + summary.removed)
        )

    units = job.origin.units if isinstance(job.origin, UnitOrigin) else []
    finished = storage.map_requests(job.work, is_finished, units)
    return {number for number, is_done in enumerate(finished) if is_done}
