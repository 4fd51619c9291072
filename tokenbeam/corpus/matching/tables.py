"""Folders that keep their own list of files, beside which old files may still lie.

What `save_to_disk` of the `datasets` library wrote is read by its list. Tables are refused.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import TypeVar

import msgspec

from tokenbeam import storage
from tokenbeam.corpus.matching.addresses import base_name, parent
from tokenbeam.corpus.matching.entries import Entry, Match, to_read
from tokenbeam.corpus.matching.names import BOOKKEEPING
from tokenbeam.corpus.matching.splits import our_name
from tokenbeam.errors import TokenbeamError, listed

T = TypeVar("T")

_TABLE_MARK = re.compile(
    r"""/(?: (?P<Delta>_delta_log/) | (?P<Hudi>\.hoodie/) | (?P<Spark>_spark_metadata/)
    | (?P<Iceberg>metadata/(?:v\d+|\d+-[-0-9a-f]{36})(?:\.gz)?\.metadata\.json)
    | (?P<Paimon>snapshot/snapshot-\d+$) | (?P<Lance>_versions/\d+\.manifest$) )""",
    re.VERBOSE,
)
_CACHE = re.compile(r"cache-\w+\.arrow")
_LISTS = ("state.json", "dataset_info.json")


class _DataFile(msgspec.Struct):
    filename: str


class _State(msgspec.Struct):
    files: list[_DataFile] = msgspec.field(name="_data_files")


class _DatasetDict(msgspec.Struct):
    splits: list[str]


def refuse_tables(uris: Iterable[str]) -> None:
    for uri in uris:
        if mark := _TABLE_MARK.search(uri):
            raise TokenbeamError(
                f"{uri[: mark.start()]} is a table ({mark.lastgroup}), whose files may hold rows "
                "that were since deleted or rewritten. Export its rows to Parquet. If every file "
                "is current, name them with a glob that ends in *.parquet."
            )


def _read(uri: str, kind: type[T]) -> T | None:
    try:
        return msgspec.json.decode(storage.read_all(uri) or b"", type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


def follow_saved_lists(entries: list[Entry]) -> None:
    """Passes over the Arrow files that `datasets` would not load, and keeps its splits."""
    folders = defaultdict(list)
    for entry in to_read(entries):
        if entry.uri.endswith(".arrow"):
            folders[parent(entry.uri)].append(entry)
    saved = {folder for folder, files in folders.items() if _follow_state(folder, files)}
    for entry in entries:
        if base_name(entry.uri) in _LISTS and parent(entry.uri) in saved:
            entry.reason = BOOKKEEPING

    siblings = defaultdict(list)
    for folder in saved:
        siblings[parent(folder)].append(folder)
    for above, members in siblings.items():
        # The inputs take in several of its splits, or name the folder above them.
        is_whole = len(members) > 1 or len(folders[members[0]][0].root) <= len(above)
        if is_whole and (listing := _read(f"{above}/dataset_dict.json", _DatasetDict)):
            for folder in members:
                _follow_dataset_dict(base_name(folder), folders[folder], listing)


def _follow_state(folder: str, files: list[Entry]) -> bool:
    """Returns whether the folder has a list."""
    names = {base_name(entry.uri) for entry in files}
    is_swept = any(entry.match is Match.SWEPT for entry in files)
    state = _read(f"{folder}/state.json", _State)
    if state is None:
        current = {name for name in names if not _CACHE.fullmatch(name)}
        reason = "a cache of the datasets library"
    else:
        current = {file.filename for file in state.files}
        reason = "not listed in its folder's state.json"
        if is_swept:
            missing = [n for n in sorted(current - names) if not storage.stat(f"{folder}/{n}")]
            if missing:
                raise TokenbeamError(f"{folder}/state.json lists missing files: {listed(missing)}.")
    if is_swept or current & names:  # or else the other files were asked for on their own
        for entry in files:
            if base_name(entry.uri) not in current:
                entry.reason = reason
    return state is not None


def _follow_dataset_dict(split: str, files: list[Entry], listing: _DatasetDict) -> None:
    for entry in files:
        if split not in listing.splits:
            entry.reason = "in no split of dataset_dict.json"
        elif entry.split is None:
            entry.split = our_name(split)
