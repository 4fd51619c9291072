"""Tells tokenbeam's own output, where it lies among the inputs, from data."""

import contextlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from tokenbeam import storage
from tokenbeam.core.manifest import MANIFEST
from tokenbeam.corpus.matching.addresses import base_name, parent
from tokenbeam.corpus.matching.entries import Entry, passed, to_read
from tokenbeam.corpus.matching.names import extension
from tokenbeam.dataset import ownership
from tokenbeam.dataset.paths import CLAIM
from tokenbeam.storage.addresses import on_hub

_TEMPORARY = "/.tokenbeam-"  # starts the names of work folders, claims and partial files
DATASET = "a tokenbeam dataset"
_COUNTS = re.compile(rb'\{\n(  "\w+": \d+,\n)+  "training_tokens_count": ')
_MOST_OPENED = 100


class Outputs:
    """`own` names the files and the dataset folders that this job writes.

    They are dropped unnamed, so that a job's manifest does not depend on how often it was started.
    """

    def __init__(self, own: Sequence[str]) -> None:
        self._own = {_real(storage.absolute(uri)) for uri in own}
        self._own_names = {base_name(uri) for uri in (*own, *self._own)}
        self._looked_in: set[str] = set()
        self._dataset_of: dict[str, str] = {}  # the folder of each file that is part of a dataset

    def find_datasets(self, uris: Iterable[str]) -> None:
        """Takes note of the datasets, finished or not, that have their manifest or claim here."""
        for uri in uris:
            if uri.endswith((f"/{MANIFEST}", f"/{CLAIM}")):
                self._look_in(parent(uri))

    def _look_in(self, folder: str) -> None:
        if folder not in self._looked_in and not on_hub(folder) and not folder.endswith(":/"):
            self._looked_in.add(folder)
            self._dataset_of.update(dict.fromkeys(ownership.files_in(folder), folder))

    def sort_out(self, entries: list[Entry]) -> list[Entry]:
        """Drops this job's output, and puts one entry in the place of each other dataset."""
        self.find_datasets(entry.uri for entry in entries)
        for root in {entry.root for entry in entries}:
            self._look_in(root)
            self._look_in(parent(root))
        kept, others = [], {}
        for entry in entries:
            if folder := self._dataset_of.get(entry.uri):
                others[folder] = min(entry.root, parent(folder), key=len)
            elif not self._is_own(entry):
                kept.append(entry)
        for folder, root in others.items():
            if _real(folder) not in self._own:
                kept.append(passed(f"{folder}/", root, DATASET))
        return kept

    def _is_own(self, entry: Entry) -> bool:
        if _TEMPORARY in entry.uri[len(entry.root) :]:
            return True
        uri = entry.uri.rstrip("/")
        return base_name(uri) in self._own_names and _real(uri) in self._own


def _real(uri: str) -> str:
    return os.path.realpath(uri) if storage.is_local(uri) else uri


def pass_over_counts(entries: list[Entry]) -> None:
    """Finds what `count --output` wrote, by its first bytes."""
    by_extension = defaultdict(list)
    for entry in to_read(entries):
        if entry.codec is None:
            by_extension[extension(entry.uri)].append(entry)
    for group in by_extension.values():
        suspects = [entry for entry in _odd_ones(group) if _is_worth_opening(entry.uri)]
        for entry, found in zip(suspects, storage.map_requests(group[0].uri, _is_counts, suspects)):
            if found:
                entry.reason = "tokenbeam's counts"


def _is_worth_opening(uri: str) -> bool:
    if storage.is_local(uri):
        return os.path.isfile(uri)
    return uri.endswith(".json") and not on_hub(uri)  # here each look costs a request


def _odd_ones(entries: list[Entry]) -> list[Entry]:
    """Of many files, a few are opened: those whose names speak of counts or fit no series."""
    if len(entries) <= _MOST_OPENED:
        return entries
    # A name without its digits. One substitution over all names is far quicker than one for each.
    shapes = re.sub(r"[0-9]+", "", "/".join(base_name(entry.uri) for entry in entries)).split("/")
    sizes = Counter(shapes)
    hint = re.compile(r"(?<![a-z])(?:count|token|stat|total|result)s?(?![a-z])", re.IGNORECASE)
    alone = [entry for entry, shape in zip(entries, shapes) if sizes[shape] <= 10]
    hinted = [entry for entry in alone if hint.search(entry.name)]
    return hinted[:_MOST_OPENED] + alone[:_MOST_OPENED]


def _is_counts(entry: Entry) -> bool:
    with contextlib.suppress(OSError):  # reading it will name the failure
        return bool(_COUNTS.match(storage.read(entry.uri, 0, min(entry.file.size, 512))))
    return False
