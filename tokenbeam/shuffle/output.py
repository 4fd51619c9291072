"""The output folder's life: checked, claimed, filled, finished and tidied."""

import contextlib
import os
from collections.abc import Collection

from tokenbeam import ownership, storage
from tokenbeam.errors import TokenbeamError, listed
from tokenbeam.manifest import MANIFEST, Manifest, find_manifest
from tokenbeam.paths import CLAIM, WORK
from tokenbeam.shuffle.job import Job


def list_output(job: Job) -> dict[str, storage.File]:
    return storage.walk(job.output, 2)


def _existing(job: Job) -> Manifest | None:
    try:
        manifest = find_manifest(job.output)
    except TokenbeamError as error:
        raise TokenbeamError(f"{error} It is left alone: choose another --output.") from error
    if manifest and manifest.job != job.id and not job.overwrite:
        raise TokenbeamError(
            f"{job.output} holds a dataset made from other inputs or options. Pass --overwrite to "
            "replace it, or choose another --output."
        )
    return manifest


def check_output(job: Job) -> Manifest | None:
    """Refuses a folder that the job may not write. Returns the manifest if it is finished there."""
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
    if manifest is None or manifest.job != job.id:
        return None

    def is_whole(path: str, size: int, checksum: str) -> bool:
        file = files.get(path)
        if file is None or file.size != size:
            return False
        return not job.overwrite or storage.digest_of(file).checksum == checksum

    whole = all(is_whole(file.path, file.bytes, file.checksum) for file in manifest.stored())
    return manifest if whole else None


def _same(one: str, other: str) -> bool:
    return one == other or (
        storage.is_local(one) and os.path.realpath(one) == os.path.realpath(other)
    )


def reopen(job: Job) -> None:
    """Withdraws the manifest of the job's own dataset, whose files `check_output` found damaged."""
    manifest = find_manifest(job.output)
    if manifest and manifest.job == job.id:
        ownership.write_claim(job.output, "", ownership.owned(manifest, None))
        storage.delete([f"{job.output}/{MANIFEST}"])


def claim(job: Job, names: Collection[str]) -> bool:
    """Takes the folder over for these files. Returns whether it was the job's already.

    Files that the job will write are left to be replaced, so a second attempt deletes nothing new.
    """
    manifest, before = _existing(job), ownership.read_claim(job.output)
    files, ours = list_output(job), ownership.owned(manifest, before)
    ownership.refuse_foreign(job.output, (files.keys() & names) - ours)
    continued = before is not None and before.job == job.id
    if not continued:
        storage.delete_folder(f"{job.work}/shards")
    ownership.write_claim(job.output, job.id, ours | set(names))
    if manifest and manifest.job != job.id:
        storage.delete([f"{job.output}/{MANIFEST}"])
    if not continued and not (manifest and manifest.job == job.id):
        storage.delete([files[name].uri for name in (files.keys() & ours) - set(names)])
    return continued


def check_claim(job: Job) -> None:
    claim = ownership.read_claim(job.output)
    if claim is None or claim.job != job.id:
        raise TokenbeamError(f"Another job has taken over {job.output}, so this one stopped.")


def settle(job: Job, manifest: Manifest) -> None:
    """Leaves the dataset's files in the folder, and none of tokenbeam's others."""
    files, sizes = list_output(job), {file.path: file.bytes for file in manifest.stored()}
    check_claim(job)
    if wrong := [
        path for path, size in sizes.items() if path not in files or files[path].size != size
    ]:
        raise TokenbeamError(
            f"Something else changed {job.output} while the job ran: {listed(wrong)}. Run it again."
        )
    old = (ownership.owned(None, ownership.read_claim(job.output)) & files.keys()) - sizes.keys()
    storage.delete([files[name].uri for name in old])


def tidy(job: Job) -> None:
    """Removes the work files of a finished job."""
    for folder in {job.work, f"{job.output}/{WORK}"}:
        storage.delete_folder(folder)
    claim = ownership.read_claim(job.output)
    if claim and claim.job == job.id:
        storage.delete(
            [f"{job.output}/{name}" for name in ownership.partial_files(list_output(job))]
        )
        storage.delete([f"{job.output}/{CLAIM}"])
        for folder in {name.rpartition("/")[0] for name in ownership.owned(None, claim)} - {""}:
            with contextlib.suppress(OSError):  # only a local folder that is empty goes
                os.rmdir(f"{job.output}/{folder}")
