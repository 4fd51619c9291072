"""Records that cannot be read, and input past the limits."""

import gzip
import json
import resource
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.corpus.support import read_texts
from tests.support import TEXTS, documents, jsonl, manifest_of, reference, spawn, write, write_jsonl
from tokenbeam.corpus.corpus import Corpus, find_corpus
from tokenbeam.errors import TokenbeamError

BAD = {
    "invalid_json": b'{"text": "cut',
    "not_utf8": '{"text": "café"}'.encode("latin-1"),
    "not_text": b'{"text": [1]}',
    "not_a_record": b"5",
    "missing_field": b'{"body": "a"}',
    "too_deep": b'{"text": "a", "x": ' + b"[" * 10_000 + b"]" * 10_000 + b"}",
    "too_large": json.dumps({"text": "a" * 30_000}).encode(),
}


@pytest.fixture
def dirty(tmp_path):
    """A file of many units, with a bad record on every 41st line."""
    return write(
        tmp_path / "a.jsonl",
        b"".join(
            jsonl(TEXTS[n * 40 : n * 40 + 40]) + bad + b"\n" for n, bad in enumerate(BAD.values())
        ),
    )


def test_skipped_records_are_counted_and_listed_with_their_places(cli, small, dirty, out):
    options = ["--on-bad-record", "skip", "--max-document-bytes", 25_000]
    assert "rejects.jsonl" in cli("tokenize", dirty, "--output", out, *options).out
    assert sorted(documents(out)) == sorted(reference(TEXTS[:280]))
    assert (
        manifest_of(out)["skipped"]
        == dict.fromkeys(BAD, 1)
        == cli("count", dirty, "--json", *options).json["skipped"]
    )
    rejects = list(map(json.loads, (out / "rejects.jsonl").read_text().splitlines()))
    assert [(r["file"], r["row"], r["reason"]) for r in rejects] == [
        (str(dirty), 41 * n, reason) for n, reason in enumerate(BAD, 1)
    ]
    assert all(dirty.read_bytes()[r["offset"] :].startswith(BAD[r["reason"]]) for r in rejects)


def test_the_line_is_named_from_the_middle_of_a_file(cli, small, tmp_path):
    path = write(tmp_path / "a.jsonl", jsonl(TEXTS) + b"{oops}\n")
    assert f"{path}, line 301: the line is not valid JSON" in cli("count", path, status=1).err


def test_one_bad_record_stops_every_worker(cli, small, corpus, monkeypatch):
    write(corpus / "part-3.jsonl", '{"text": "a"}\n{oops}\n')
    monkeypatch.setattr(
        "tokenbeam.transforms.read.even_order", lambda units, _: [min(units), max(units)]
    )
    real = Corpus.read
    monkeypatch.setattr(Corpus, "read", lambda self, n: real(self, n) if n else time.sleep(1e6))
    assert "part-3.jsonl, line 2" in cli("count", corpus, "--workers", 2, status=1).err


def test_a_damaged_file_is_never_skipped(cli, corpus, out):
    write(corpus / "z.jsonl.gz", gzip.compress(jsonl(TEXTS))[:-100])
    assert (
        "z.jsonl.gz is damaged or cut off"
        in cli("tokenize", corpus, "--output", out, "--on-bad-record", "skip", status=1).err
    )


def test_a_job_with_no_documents_fails(cli, tmp_path, out):
    path = write_jsonl(tmp_path / "a.jsonl", ["", None])
    assert (
        "no documents to train on. Records left out: 2 empty"
        in cli("tokenize", path, "--output", out, status=1).err
    )
    assert not (out / "manifest.json").exists()


def capped():
    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))


@pytest.mark.parametrize(
    ("name", "head"),
    [("a.jsonl", b'{"text": "'), ("a.json", b'[{"text": "'), ("a.csv", b'text\n"'), ("a.txt", b"")],
)
def test_a_file_that_expands_a_thousandfold_and_has_no_newline(tmp_path, name, head):
    path = write(
        tmp_path / f"{name}.gz", gzip.compress(head) + gzip.compress(b"a" * 10_000_000) * 2000
    )
    result = spawn("count", path, preexec_fn=capped)
    assert (
        result.status == 1
        and "longer than 64,000,000 bytes" in result.err
        and "--max-document-bytes" in result.err
    )


def test_a_huge_file_with_no_newline(tmp_path):
    with open(path := tmp_path / "a.jsonl", "wb") as file:
        file.write(b'{"text": "abc')
        file.truncate(20 << 30)
    result = spawn("count", path, preexec_fn=capped)
    assert result.status == 1 and "line 1: the record is longer than" in result.err


@pytest.mark.parametrize(
    "data, separator, line",
    [
        (b"\n\na\n\xff\nb\nc", None, 4),
        (b"a\n===\nb\xff\n", "===", 3),
        (b"a\n===\n\n\nb\n\xff\n===\nc", "===", 6),
    ],
)
def test_the_line_of_plain_text_that_is_not_utf8(tmp_path, data, separator, line):
    with pytest.raises(TokenbeamError, match=f"at line {line},"):
        read_texts(write(tmp_path / "a.txt", data), separator=separator)


def test_a_long_book_is_within_the_limits(tmp_path):
    book = "".join(TEXTS) * 40
    result = spawn("count", write_jsonl(tmp_path / "a.jsonl", [book]), "--json", preexec_fn=capped)
    assert result.json["bytes"] == len(book.encode()) > 7_000_000


@pytest.mark.parametrize("tiny_rows", [0, 5000])
def test_parquet_rows_far_larger_than_they_are_stored(tmp_path, tiny_rows):
    indices = pa.array([0] * tiny_rows + [1] * 1024, pa.int32())
    column = pa.DictionaryArray.from_arrays(indices, ["tiny", "word " * 100_000])
    pq.write_table(pa.table({"text": column}), path := tmp_path / "a.parquet", store_schema=False)
    before, most, count = pa.total_allocated_bytes(), 0, 0
    for batch in find_corpus([str(path)], workers=1).read(0):
        most, count = max(most, pa.total_allocated_bytes() - before), count + len(batch.texts)
    assert count == len(column) and most < 200_000_000
