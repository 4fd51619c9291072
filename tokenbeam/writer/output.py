"""The output folder's life: checked, claimed, filled, finished and tidied.

A launch claims the folder before it writes there, and checks its claim just before each file
appears. On a disk, whoever takes the folder over deletes the files that are still to be renamed, so
a writer that pauses after its check cannot harm the new dataset. A bucket has no such step, so the
writer also checks afterwards, and takes back a file that came too late.
"""

import contextlib
import os
from collections.abc import Collection, Iterable, Iterator, Sequence

from tokenbeam import storage
from tokenbeam.core.manifest import MANIFEST, Manifest, Stored, find_manifest, to_json
from tokenbeam.dataset import ownership
from tokenbeam.dataset.paths import CLAIM, WORK
from tokenbeam.errors import TokenbeamError, listed
from tokenbeam.writer.job import Job


def list_output(job: Job) -> dict[str, storage.File]:
    return storage.walk(job.output, 2)


def _is_what_was_asked(manifest: Manifest, job: Job) -> bool:
    """Whoever asks for the reference engine does not want another's work, however exact."""
    engines = {input.encoding.engine for input in manifest.inputs}
    return manifest.job == job.id and (job.encoding.engine == "auto" or engines == {"reference"})


def _existing(job: Job) -> Manifest | None:
    try:
        manifest = find_manifest(job.output)
    except TokenbeamError as error:
        raise TokenbeamError(f"{error} It is left alone: choose another --output.") from error
    if manifest and not (job.overwrite or _is_what_was_asked(manifest, job)):
        raise TokenbeamError(
            f"{job.output} holds a dataset made from other inputs or options. Pass --overwrite to "
            "replace it, or choose another --output."
        )
    return manifest


def _missing(manifest: Manifest, files: dict[str, storage.File]) -> list[str]:
    sizes = {name: file.size for name, file in files.items()}
    return [file.path for file in manifest.stored() if sizes.get(file.path) != file.bytes]


def check_output(job: Job) -> Manifest | None:
    """Refuses a folder that the job may not write. Returns the manifest if nothing is to do."""
    if storage.stat(job.output):
        raise TokenbeamError(f"The output {job.output} is a file, not a folder.")
    manifest, files = _existing(job), list_output(job)
    ours = ownership.owned(manifest, ownership.read_claim(job.output))
    wanted = ownership.claimed_by_trainer(job.layout.format, files) | (
        files.keys() & ownership.FIXED
    )
    ownership.refuse_foreign(job.output, wanted - ours)
    own_uris = {f"{job.output}/{name}" for name in ours}
    read = {source.file(job.origin.inputs).uri for source in job.origin.sources} if ours else set()
    if own_uris & read or any(_same(one.folder, job.output) for one in job.origin.ingredients):
        raise TokenbeamError(
            f"The job would replace its own input in {job.output}. Choose another --output."
        )
    if manifest is None or job.overwrite or _missing(manifest, files):
        return None
    return manifest


def _same(one: str, other: str) -> bool:
    return one == other or (
        storage.is_local(one) and os.path.realpath(one) == os.path.realpath(other)
    )


def _holds_claim(job: Job) -> bool:
    claim = ownership.read_claim(job.output)
    return claim is not None and claim.run == job.run


def check_claim(job: Job) -> None:
    if not _holds_claim(job):
        raise TokenbeamError(f"Another job has taken over {job.output}, so this one stopped.")


def _withdraw_manifest(job: Job, files: Iterable[str]) -> None:
    """Leaves the folder plainly unfinished and held by nobody, with these files known as ours."""
    ownership.write_claim(job.output, "", files)
    storage.delete([f"{job.output}/{MANIFEST}"])


def claim(job: Job, names: Collection[str]) -> None:
    """Takes the folder over for these files, or adds them to the job's claim.

    Files that the job will write are left in place, since an earlier run's may serve.
    """
    before, files = ownership.read_claim(job.output), list_output(job)
    ours = ownership.owned(_existing(job), before)
    ownership.refuse_foreign(job.output, (files.keys() & names) - ours)
    if before is None or before.run != job.run:
        _withdraw_manifest(job, ours)
        partial = ownership.partial_files(list_output(job))
        stale = (files.keys() & ours) - set(names)
        storage.delete([f"{job.output}/{name}" for name in (*partial, *stale)])
    ownership.write_claim(job.output, job.run, ours | set(names))


def _take_back_if_late(job: Job, written: Sequence[Stored]) -> None:
    if _holds_claim(job):
        return
    manifest = find_manifest(job.output)
    checksums = {file.path: file.checksum for file in manifest.stored()} if manifest else {}
    # An attempt that outlives its own job writes what the manifest lists.
    late = [file.path for file in written if checksums.get(file.path) != file.checksum]
    if late:
        storage.delete([f"{job.output}/{path}" for path in late])
        manifest = find_manifest(job.output)
        if manifest and _missing(manifest, list_output(job)):
            _withdraw_manifest(job, ownership.owned(manifest, None))
        check_claim(job)


@contextlib.contextmanager
def create(job: Job, paths: Sequence[str]) -> Iterator[list[storage.Sink]]:
    """Files of the dataset, which appear only if the job still holds the folder."""
    with contextlib.ExitStack() as stack:
        sinks = [stack.enter_context(storage.create(f"{job.output}/{path}")) for path in paths]
        yield sinks
        check_claim(job)
    _take_back_if_late(job, [Stored.of(path, sink.digest) for path, sink in zip(paths, sinks)])


def write(job: Job, path: str, blocks: Iterable[bytes]) -> Stored:
    with create(job, [path]) as (sink,):
        sink.writelines(blocks)
    return Stored.of(path, sink.digest)


def join(job: Job, whole: Stored, pieces: Sequence[storage.File]) -> None:
    storage.join(f"{job.output}/{whole.path}", pieces, lambda: check_claim(job))
    _take_back_if_late(job, [whole])


def _check_present(job: Job, manifest: Manifest, files: dict[str, storage.File]) -> None:
    if missing := _missing(manifest, files):
        check_claim(job)
        _withdraw_manifest(job, ownership.owned(manifest, ownership.read_claim(job.output)))
        raise TokenbeamError(
            f"Something else changed {job.output} while the job ran: {listed(missing)}. "
            "Run it again."
        )


def finish(job: Job, manifest: Manifest) -> None:
    """Leaves the dataset's files in the folder, none of tokenbeam's others, and the manifest."""
    files = list_output(job)
    check_claim(job)
    _check_present(job, manifest, files)
    claimed = ownership.owned(None, ownership.read_claim(job.output))
    unused = (claimed & files.keys()) - {file.path for file in manifest.stored()}
    storage.delete([files[name].uri for name in unused])

    def write_manifest() -> None:
        with storage.create(f"{job.output}/{MANIFEST}") as sink:
            sink.write(to_json(manifest))
            check_claim(job)

    storage.retry(write_manifest)
    _check_present(job, manifest, list_output(job))  # a late writer may have missed the manifest


def tidy(job: Job) -> None:
    """Removes the work files of a finished job."""
    for folder in {job.work, f"{job.output}/{WORK}"}:
        storage.delete_folder(folder)
    claim = ownership.read_claim(job.output)
    if claim and storage.stat(f"{job.output}/{MANIFEST}"):  # or else another job has begun here
        storage.delete(
            [f"{job.output}/{name}" for name in ownership.partial_files(list_output(job))]
        )
        storage.delete([f"{job.output}/{CLAIM}"])
        for folder in {name.rpartition("/")[0] for name in ownership.owned(None, claim)} - {""}:
            with contextlib.suppress(OSError):  # only a local folder that is empty goes
                os.rmdir(f"{job.output}/{folder}")
