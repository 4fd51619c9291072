"""The list of files that were passed over, as the summary and the manifest give it."""

from collections import Counter, defaultdict

from tokenbeam.core.manifest import MANIFEST, PassedOver
from tokenbeam.corpus.matching.addresses import common_folder, is_shared_home, relative
from tokenbeam.corpus.matching.entries import Entry, passed, to_read
from tokenbeam.corpus.matching.names import extension
from tokenbeam.corpus.matching.outputs import DATASET

_MOST_NAMED = 1000  # for one reason


def list_passed_over(entries: list[Entry]) -> list[PassedOver]:
    """Names start at the folder that all the files share, and so tell nothing about the machine."""
    read = {entry.uri for entry in to_read(entries)}
    unread = {entry.uri: entry for entry in entries if entry.uri not in read}
    for uri, entry in list(unread.items()):
        if entry.reason == DATASET and any(other.startswith(uri) for other in read):
            # Other files in its folder are read, so its manifest is named in the folder's place.
            manifest = uri + MANIFEST
            unread[manifest] = passed(manifest, entry.root, f"{DATASET}, with its files")
            del unread[uri]
    if not unread:
        return []
    top = common_folder([*read, *(uri.rstrip("/") for uri in unread)])
    by_reason = defaultdict(set)
    for uri, entry in unread.items():
        name = relative(uri, top) if is_shared_home(top) else entry.name
        by_reason[str(entry.reason)].add(_as_text(name))
    found = [one for reason, names in by_reason.items() for one in _summed_up(names, reason)]
    return sorted(found, key=lambda one: (one.name, one.reason))


def _as_text(name: str) -> str:
    """A name that is not UTF-8 could not be written to the manifest."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def _summed_up(names: set[str], reason: str) -> list[PassedOver]:
    """Very many files are counted by top folder and extension."""
    if len(names) <= _MOST_NAMED:
        return [PassedOver(name, reason) for name in names]

    def pattern(name: str) -> str:
        folder, slash, _ = name.partition("/")
        return f"{folder}/**{extension(name)}" if slash else f"*{extension(name)}"

    sizes = Counter(map(pattern, names))
    return [
        *(PassedOver(name, reason) for name in names if sizes[pattern(name)] == 1),
        *(PassedOver(glob, f"{reason}: {n:,} files") for glob, n in sizes.items() if n > 1),
    ]
