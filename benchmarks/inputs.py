"""One corpus in all the shapes that are timed. Each is made once, and kept under build/."""

import bz2
import csv
import gzip
import itertools
import json
import lzma
import random
import shutil
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tokenbeam.core.hashing import fingerprint

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

ROOT = Path(__file__).resolve().parent.parent / "build" / "bench"
FILES = 24
MB = 1_000_000
TALK = 1600  # characters in a conversation


def line_of(text: str) -> bytes:
    return json.dumps({"text": text}, ensure_ascii=False).encode() + b"\n"


def _lines(paths: Iterable[Path]) -> Iterator[bytes]:
    for path in paths:
        with path.open("rb") as file:
            yield from file


def texts_in(paths: Iterable[Path]) -> Iterator[str]:
    return (json.loads(line)["text"] for line in _lines(paths))


def _deal(lines: Iterable[bytes], folder: Path, count: int = FILES) -> None:
    files = [(folder / f"part-{n:02d}.jsonl").open("wb") for n in range(count)]
    for line, file in zip(lines, itertools.cycle(files)):
        file.write(line)
    for file in files:
        file.close()


def _made(folder: Path, make: Callable[[Path], object]) -> Path:
    if not folder.exists():
        partial = folder.with_name(f"{folder.name}.partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        make(partial)
        partial.rename(folder)
    return folder


def files_of(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def installed_text() -> Path:
    """The sources and notes of the installed packages: real text that is on every machine."""

    def make(folder: Path) -> None:
        found = files_of(Path(sysconfig.get_path("purelib")))
        kept = (p for p in found if p.suffix in (".py", ".pyi", ".h", ".md", ".rst", ".txt"))
        texts = dict.fromkeys(path.read_text(errors="replace") for path in kept)
        # gigatoken would read this in a text as the special token, and its total would differ.
        _deal((line_of(text) for text in texts if text and "<|endoftext|>" not in text), folder, 1)

    return _made(ROOT / "installed", make)


def _conversations(path: Path) -> Iterator[bytes]:
    """Each is 1,600 characters of a document, cut into one to three questions and their answers."""
    chance = random.Random(0)
    for text in texts_in([path]):
        for start in range(0, len(text) - TALK + 1, TALK):
            passage, size = text[start : start + TALK], -(-TALK // chance.randint(1, 3))
            if "<|" in passage or "think>" in passage:
                continue  # the peer would read it as a special token, and the totals would differ
            messages = []
            for turn in (passage[at : at + size] for at in range(0, TALK, size)):
                messages.append({"role": "user", "content": turn[: size // 4]})
                messages.append({"role": "assistant", "content": turn[size // 4 :]})
            yield json.dumps({"messages": messages}, ensure_ascii=False).encode() + b"\n"


def _table(source: Path) -> pa.Table:
    return pa.table({"text": list(texts_in([source]))})


def _arrow(source: Path, target: Path) -> None:
    table = _table(source)
    with pa.ipc.new_stream(target, table.schema) as writer:
        writer.write_table(table, 1000)


def _csv(source: Path, target: Path) -> None:
    with target.open("w", newline="") as file:
        csv.writer(file).writerows([["text"], *([text] for text in texts_in([source]))])


def _compressor(compress: Callable[[bytes], bytes]) -> Callable[[Path, Path], object]:
    return lambda source, target: target.write_bytes(compress(source.read_bytes()))


SAVERS: dict[str, Callable[[Path, Path], object]] = {
    "jsonl.gz": _compressor(lambda data: gzip.compress(data, 4)),
    "jsonl.zst": _compressor(zstd.compress),
    "parquet": lambda source, target: pq.write_table(_table(source), target, row_group_size=1000),
    "arrow": _arrow,
    "json": lambda source, target: target.write_bytes(b"[%s]" % b",".join(_lines([source]))),
    "csv": _csv,
    "txt": lambda source, target: target.write_text("<sep>".join(texts_in([source]))),
    "jsonl.xz": _compressor(lambda data: lzma.compress(data, preset=0)),
    "jsonl.bz2": _compressor(bz2.compress),
}


class Inputs:
    """`corpus` is a folder of JSON Lines files with a `text` field, one for each kind of text.

    If it is empty, the installed packages serve.
    """

    def __init__(self, corpus: str) -> None:
        folder = Path(corpus).resolve() if corpus else installed_text()
        self.kinds = sorted(folder.glob("*.jsonl"))
        if not self.kinds:
            sys.exit(f"{folder} has no .jsonl file.")
        self.folder = ROOT / fingerprint([(p.name, p.stat().st_size) for p in self.kinds])[:12]

    def even(self) -> Path:
        """All the documents, dealt into files of one size."""
        return _made(self.folder / "even", lambda folder: _deal(_lines(self.kinds), folder))

    def sample(self, size: int, kind: Path | None = None) -> Path:
        """About this many bytes, spread over the corpus or over one kind of it."""
        paths = [kind] if kind else self.kinds
        step = max(1, round(sum(path.stat().st_size for path in paths) / size))
        lines = itertools.islice(_lines(paths), 0, None, step)
        name = f"{kind.stem if kind else 'all'}-{size}"
        return _made(self.folder / name, lambda f: _deal(lines, f, FILES if size > MB else 1))

    def saved_as(self, extension: str, source: Path) -> Path:
        def make(folder: Path) -> None:
            for path in files_of(source):
                SAVERS[extension](path, folder / f"{path.stem}.{extension}")

        return _made(self.folder / f"{source.name}-{extension}", make)

    def one_file(self, source: Path) -> Path:
        """The files joined, which for gzip gives one stream that must be read from its start."""

        def make(folder: Path) -> None:
            paths = files_of(source)
            with (folder / paths[0].name).open("wb") as file:
                file.writelines(path.read_bytes() for path in paths)

        return _made(self.folder / f"{source.name}-joined", make)

    def small_files(self, count: int = 100_000) -> Path:
        def make(folder: Path) -> None:
            total = sum(1 for _ in _lines(self.kinds))
            numbered = enumerate(_lines(self.kinds))
            for n, lines in itertools.groupby(numbered, lambda pair: pair[0] * count // total):
                (folder / f"{n // 1000:03d}").mkdir(exist_ok=True)
                path = folder / f"{n // 1000:03d}" / f"{n:06d}.jsonl"
                path.write_bytes(b"".join(line for _, line in lines))

        return _made(self.folder / "small-files", make)

    def short_documents(self, length: int) -> Path:
        """The same text, cut into documents of this many characters."""
        pieces = (
            text[at : at + length]
            for text in texts_in(self.kinds)
            for at in range(0, len(text), length)
        )
        return _made(self.folder / f"short-{length}", lambda f: _deal(map(line_of, pieces), f))

    def conversations(self, count: int) -> Path:
        """Distinct ones, from each kind of text in turn. A small corpus gives fewer."""

        def make(folder: Path) -> None:
            lines: dict[bytes, None] = {}
            for some in itertools.zip_longest(*map(_conversations, self.kinds)):
                lines |= dict.fromkeys(filter(None, some))
                if len(lines) >= count:
                    break
            _deal(itertools.islice(lines, count), folder)

        return _made(self.folder / f"conversations-{count}", make)

    def every_tenth(self, source: Path) -> Path:
        lines = itertools.islice(_lines(files_of(source)), 0, None, 10)
        return _made(self.folder / f"{source.name}-tenth", lambda folder: _deal(lines, folder))

    def test_items(self, count: int = 50_000) -> Path:
        """Passages of the corpus, with their words reversed in all but one in 5,000."""

        def make(folder: Path) -> None:
            words = " ".join(texts_in(files_of(self.sample(100 * MB)))).split()
            chance = random.Random(0)
            with (folder / "test.jsonl").open("wb") as file:
                for n in range(count):
                    at = chance.randrange(len(words))
                    item = words[at : at + chance.randint(20, 80)]
                    file.write(line_of(" ".join(reversed(item) if n % 5000 else item)[:1000]))

        return _made(self.folder / f"items-{count}", make) / "test.jsonl"

    def pages(self, count: int, distinct: int) -> Path:
        """Pages of 60 words drawn from the corpus, repeated as needed to reach the count."""

        def make(folder: Path) -> None:
            words = " ".join(texts_in(files_of(self.sample(MB)))).split()
            words, chance = [word for word in words if len(word) < 12], random.Random(0)
            pages = [line_of(" ".join(chance.choices(words, k=60))) for _ in range(distinct)]
            _deal(itertools.islice(itertools.cycle(pages), count), folder)

        return _made(self.folder / f"pages-{count}-{distinct}", make)
