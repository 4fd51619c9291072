"""Finds, reads and indexes a job's benchmarks."""

import contextlib
import os
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import msgspec
import numpy as np
import xxhash

from tokenbeam import storage
from tokenbeam.core.hashing import fingerprint
from tokenbeam.core.options import Choosing, Reading, Selection
from tokenbeam.core.origin import UnitOrigin
from tokenbeam.core.ragged import Array
from tokenbeam.corpus.matching.addresses import base_name
from tokenbeam.corpus.matching.match import Matcher
from tokenbeam.corpus.matching.splits import our_name
from tokenbeam.errors import TokenbeamError, UsageError, listed
from tokenbeam.select.decontaminate.index import SHORTEST, Index, make_index
from tokenbeam.select.decontaminate.items import read_items
from tokenbeam.select.decontaminate.letters import letters_of
from tokenbeam.select.decontaminate.passages import Item, passages_of
from tokenbeam.storage import File
from tokenbeam.storage.addresses import on_hub

_ITEMS_AT_ONCE = 500


class Benchmarks(msgspec.Struct, kw_only=True):
    index: Index
    names: list[str]  # of the files, as the dataset's lists give them
    uris: list[str]
    places: Array  # for each passage, its file's number and its item's row
    identity: str
    notes: list[str]

    def refuse_training_on(self, origin: UnitOrigin) -> None:
        """A search would not remove all of such a file: some items are too short to find."""
        own = set(map(_real, self.uris))
        for source in origin.sources:
            if source.split == "train" and _real(uri := source.file(origin.inputs).uri) in own:
                raise UsageError(
                    f"The benchmark {uri} is also among the files to train on. Move it, or name "
                    "the inputs without it."
                )


class _Read(NamedTuple):
    """One benchmark as it was named."""

    name: str
    items: int
    files: list[str]


class _Listing(msgspec.Struct):
    """Where the items came from."""

    benchmarks: list[_Read] = []
    names: list[str] = []
    uris: list[str] = []
    places: list[Array] = []  # for each file: its number and the row, for each item


def _real(uri: str) -> str:
    return os.path.realpath(uri) if storage.is_local(uri) else uri


def _words(text: str | None) -> list[str]:
    return [word.strip() for word in (text or "").split(",") if word.strip()]


def _match(address: str, commits: dict[str, str]) -> Matcher:
    path, mark, config = address.rpartition("#")
    if not mark or "/" in config or os.path.exists(address):
        path, config = address, ""
    matcher = Matcher(Selection(config=config or None, split_rule="names"), Reading(), commits, ())
    try:
        matcher.match([path], [])
    except UsageError as error:
        raise UsageError(error.message.replace("--config", f"{path}#CONFIG")) from error
    return matcher


def _files(address: str, splits: Sequence[str], commits: dict[str, str]) -> dict[str, File]:
    """The files to read, by their names within the benchmark."""
    matcher = _match(address, commits)
    sources, has_card = matcher.sources, matcher.inputs[0].config is not None
    if splits and (has_card or len(sources) > 1):
        chosen = [source for source in sources if source.split in map(our_name, splits)]
        if not chosen:
            known = listed(dict.fromkeys(source.split for source in sources))
            raise UsageError(
                f"The benchmark {address} has no split {listed(splits)}, only {known}."
            )
    else:
        # Without a card, a file whose name says nothing is a benchmark of its own.
        chosen = [
            source
            for source in sources
            if "train" not in source.split or not (has_card or "train" in source.name.lower())
        ]
    return {source.name: source.file(matcher.inputs) for source in chosen or sources}


def _listed_name(address: str, inner: str) -> str:
    """A file as the dataset's lists name it."""
    name = _benchmark_name(address)
    return name if name == inner else f"{name}/{inner}"


def _benchmark_name(address: str) -> str:
    return address if on_hub(address) else base_name(storage.absolute(address))


def _note(read: _Read, fields: Sequence[str], unused: int) -> str:
    if unused == read.items:
        raise UsageError(
            f"None of the {read.items:,} items of the benchmark {read.name} has {SHORTEST} letters "
            "of text to search for. Check it, and --benchmark-fields."
        )
    return (
        f"Benchmark {read.name}: searched for {read.items - unused:,} items of "
        f"{listed(read.files)}, by {listed(fields, 20)}; {unused:,} more were too short to use."
    )


def _items_of(file: File, fields: Sequence[str]) -> Iterator[tuple[int, Item]]:
    """Each item after its row."""
    rows = read_items(file, fields)
    while some := list(islice(rows, _ITEMS_AT_ONCE)):
        letters = iter(letters_of([text for _, texts in some for _, text in texts]))
        for row, texts in some:
            names = tuple([name for name, _ in texts])
            yield row, (names, tuple(islice(letters, len(names))))


def _read_all(choosing: Choosing, commits: dict[str, str]) -> tuple[list[Item], _Listing]:
    fields, splits = _words(choosing.benchmark_fields), _words(choosing.benchmark_splits)
    items: list[Item] = []
    listing = _Listing()
    shapes: dict[tuple[str, ...], tuple[str, ...]] = {}  # so that items share their fields' names
    for address in choosing.decontaminate:
        files, before = _files(address, splits, commits), len(items)
        for inner, file in files.items():
            rows = []
            for row, (names, letters) in _items_of(file, fields):
                items.append((shapes.setdefault(names, names), letters))
                rows.append(row)
            listing.places.append(np.stack([np.full(len(rows), len(listing.names)), rows], axis=1))
            listing.names.append(_listed_name(address, inner))
            listing.uris.append(file.uri)
        listing.benchmarks.append(_Read(_benchmark_name(address), len(items) - before, list(files)))
    seen = {name.removesuffix("[]") + "." for names in shapes for name in names}
    for field in fields:
        if not any(name.startswith(f"{field}.") for name in seen):
            raise UsageError(f"No benchmark has a text field {field!r}. Check --benchmark-fields.")
    return items, listing


def load_benchmarks(choosing: Choosing, commits: dict[str, str]) -> Benchmarks:
    """`commits` holds the Hub revisions that are pinned, and gains those that are pinned here."""
    if not choosing.decontaminate:
        raise UsageError("Name at least one benchmark.")
    items, listing = _read_all(choosing, commits)
    first_items: dict[bytes, int] = {}  # of each distinct passage
    numbered, notes = enumerate(passages_of(items)), []
    for read in listing.benchmarks:
        used: dict[str, None] = {}
        unused = 0
        for _, (number, passages) in zip(range(read.items), numbered):
            unused += not passages
            for fields, text in passages:
                first_items.setdefault(text, number)
                used.update(dict.fromkeys(fields))
        notes.append(_note(read, list(used), unused))
    del items, numbered
    places = np.concatenate(listing.places).astype(np.int64)[list(first_items.values())]
    lengths = np.fromiter(map(len, first_items), np.int64)
    letters = b"".join(first_items)
    del first_items
    hashes = [xxhash.xxh3_128_hexdigest(one) for one in (letters, lengths.data, places.tobytes())]
    return Benchmarks(
        index=make_index(letters, lengths),
        names=listing.names,
        uris=listing.uris,
        places=places,
        identity=fingerprint(hashes, listing.names, notes),
        notes=notes,
    )


def item_texts(
    choosing: Choosing, places: Collection[tuple[str, int]]
) -> dict[tuple[str, int], str]:
    """The texts that are now at these files and rows, of the benchmarks that can still be read."""
    fields, splits = _words(choosing.benchmark_fields), _words(choosing.benchmark_splits)
    names, found = {name for name, _ in places}, {}
    for address in choosing.decontaminate:
        if not any(name.startswith(_benchmark_name(address)) for name in names):
            continue
        with contextlib.suppress(TokenbeamError, OSError):
            for inner, file in _files(address, splits, {}).items():
                name = _listed_name(address, inner)
                for row, texts in read_items(file, fields) if name in names else ():
                    if (name, row) in places:
                        found[name, row] = "\n".join(text for _, text in texts)
    return found
