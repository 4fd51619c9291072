"""Cuts source files into work units of about equal size."""

import math
from collections.abc import Iterator
from itertools import groupby, pairwise

from tokenbeam import storage
from tokenbeam.core.hashing import fingerprint, settings_of
from tokenbeam.core.options import Reading
from tokenbeam.core.origin import Unit, unit_size
from tokenbeam.corpus.expressions.recipe import recipe_of
from tokenbeam.corpus.filetypes import get_file_type
from tokenbeam.corpus.filetypes.base import FileType
from tokenbeam.corpus.filetypes.scan import Scan, Stripe
from tokenbeam.corpus.matching.names import classify
from tokenbeam.storage import File

_COMPRESSED_WEIGHT = 3
_DOCUMENT_BYTES = 4000  # a guess, for the progress bar
_MOST_STRIPES = 8
_MOST_FOOTERS = 2000
_FILE_COST = 4000  # opening a file takes as long as tokenizing this many bytes


class FileUnit(Unit, kw_only=True):
    """Whole files, or of one file a range of bytes and a stripe of that."""

    sources: list[int]
    start: int = 0
    stop: int | None = None
    stripe: tuple[int, int, int] = (0, 1, 1)  # the number, count and size of a `Stripe`


def type_of(file: File, reading: Reading) -> tuple[FileType, str | None]:
    """The file's type and its compression."""
    by_name, codec = classify(file.uri.rpartition("/")[2])
    if file.is_gzip_encoded:
        codec = "gz"
    return get_file_type(reading.file_type or by_name or ""), codec


def scan_of(file: File, reading: Reading, unit: FileUnit | None = None) -> Scan:
    file_type, codec = type_of(file, reading)
    if unit is None:
        scan = Scan(file, file_type, codec, reading)
    else:
        scan = Scan(file, file_type, codec, reading, unit.start, unit.stop, Stripe(*unit.stripe))
    if recipe := recipe_of(reading):
        scan.fields, scan.recipe = recipe.fields, recipe
    return scan


def weight_of(file: File, reading: Reading) -> int:
    file_type, codec = type_of(file, reading)
    return file.size * (_COMPRESSED_WEIGHT if codec else file_type.weight)


class _Cutter:
    def __init__(self, files: list[File], reading: Reading, workers: int, size: int | None) -> None:
        self.files, self.reading, self.workers = files, reading, workers
        self.weights = [weight_of(file, reading) + _FILE_COST for file in files]
        self.share = sum(self.weights) / workers
        self.size = size or unit_size(sum(self.weights), workers)
        self.few_large = sum(weight > self.size for weight in self.weights) <= _MOST_FOOTERS

    def stripes(
        self, number: int, weight: int, start: int = 0, stop: int | None = None
    ) -> list[FileUnit]:
        """A stripe passes over the others' data, so there are several only if cores would idle."""
        file_type, codec = type_of(self.files[number], self.reading)
        passes_quickly = file_type.skips_quickly and codec not in ("bz2", "xz")
        if passes_quickly:
            wanted = math.ceil(2 * weight / self.share)
        else:
            wanted = round(weight / self.share)
        count = max(1, min(wanted, _MOST_STRIPES, self.workers, weight // self.size))
        # Each stripe gets at least four runs, so that their shares come out about equal.
        run = min(self.size, weight // (4 * count)) + 1 if count > 1 else 1
        return [
            FileUnit(
                name="",
                weight=weight // count,
                sources=[number],
                start=start,
                stop=stop,
                stripe=(n, count, run),
            )
            for n in range(count)
        ]

    def split(self, number: int) -> list[FileUnit]:
        """Cuts a file that is larger than a unit."""
        file, weight = self.files[number], self.weights[number]
        scan = scan_of(file, self.reading)
        count = math.ceil(weight / self.size)
        if scan.type.can_cut_at_lines and scan.type.can_cut_at_lines(scan):
            cuts = sorted({file.size * i // count for i in range(count + 1)})
            return [
                FileUnit(name="", weight=b - a, sources=[number], start=a, stop=b, continues=a > 0)
                for a, b in pairwise(cuts)
            ]
        if scan.type.group_starts and self.few_large:
            starts = scan.type.group_starts(scan)
            # The file is divided into `count` equal ranges, and cut at the first group in each.
            firsts = [next(run) for _, run in groupby(starts, lambda at: at * count // file.size)]
            units = []
            for start, stop in pairwise([0, *firsts[1:], file.size]):
                units += self.stripes(number, scan.type.weight * (stop - start), start, stop)
            return units
        return self.stripes(number, weight)

    def cut(self, splits: list[str]) -> Iterator[FileUnit]:
        large = [n for n, weight in enumerate(self.weights) if weight > self.size]
        cut_files = dict(zip(large, storage.map_requests(self.files[0].uri, self.split, large)))
        group = FileUnit(name="", weight=0, sources=[])
        for number, weight in enumerate(self.weights):
            overflows = group.weight + weight > self.size
            if group.sources and (overflows or splits[number] != splits[number - 1]):
                yield group
                group = FileUnit(name="", weight=0, sources=[])
            if number in cut_files:
                yield from cut_files[number]
            else:
                group.sources.append(number)
                group.weight += weight
        if group.sources:
            yield group


def cut_units(
    files: list[File],
    names: list[str],
    splits: list[str],
    reading: Reading,
    workers: int,
    size: int | None = None,
) -> list[FileUnit]:
    cutter = _Cutter(files, reading, workers, size)
    if reading.max_documents:  # only a single reader can tell which documents are the first
        units = []
        for split in dict.fromkeys(splits):
            numbers = [n for n, other in enumerate(splits) if other == split]
            weight = min(
                sum(cutter.weights[n] for n in numbers), reading.max_documents * _DOCUMENT_BYTES
            )
            units.append(FileUnit(name="", weight=weight, sources=numbers))
    else:
        units = list(cutter.cut(splits))
    # A unit with no bad record is the same either way, so a run that skips them keeps earlier work.
    settings = settings_of(reading, but=["on_bad_record"])
    for unit in units:
        read = [(files[n], names[n], splits[n]) for n in unit.sources]
        unit.name = fingerprint(unit, read, settings)
    return units
