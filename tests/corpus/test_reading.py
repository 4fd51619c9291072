"""Every file type and compression gives the same documents, however it is cut or saved."""

import bz2
import csv
import gzip
import io
import json
import lzma
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

import tokenbeam
from tests.corpus.support import read_texts
from tests.support import TEXTS, build, documents, jsonl, manifest_of, reference, write
from tokenbeam.core.options import Reading
from tokenbeam.corpus.corpus import find_corpus
from tokenbeam.errors import TokenbeamError
from tokenbeam.transforms.plumbing.runners import even_order

SEPARATOR = "<|next|>"
BOM = b"\xef\xbb\xbf"


def as_csv(texts, header=("id", "text"), **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **dialect).writerows([header, *enumerate(texts)])
    return buffer.getvalue().encode()


def as_parquet(column, **settings):
    pq.write_table(
        pa.table({"id": range(len(column)), "text": column}), buffer := io.BytesIO(), **settings
    )
    return buffer.getvalue()


def as_arrow(texts, new=pa.ipc.new_stream):
    table = pa.table({"text": pa.array(texts, pa.string())})
    with new(buffer := io.BytesIO(), table.schema) as writer:
        writer.write_table(table, max_chunksize=7)
    return buffer.getvalue()


def in_two(compress, data):
    return compress(data[: len(data) // 2]) + compress(data[len(data) // 2 :])


def long_window(data):
    parameters = zstandard.ZstdCompressionParameters(window_log=30, enable_ldm=True)
    stream = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    return stream.compress(data) + stream.flush()


FILES = {
    "a.jsonl": jsonl,
    "a.ndjson": lambda texts: jsonl(texts).rstrip(b"\n"),
    "A B[1].JSONL": lambda texts: BOM + jsonl(texts).replace(b"\n", b"\r\n\r\n  \n"),
    "ascii.jsonl": lambda texts: "".join(json.dumps({"text": t}) + "\n" for t in texts).encode(),
    "nan.jsonl": lambda texts: jsonl(texts, score=float("nan"), most=float("-inf")),
    "lines.json": jsonl,
    "lines.json.gz": lambda texts: gzip.compress(jsonl(texts)),
    "members.jsonl.gz": lambda texts: in_two(gzip.compress, jsonl(texts)),
    "a.jsonl.zst": lambda texts: in_two(zstandard.compress, jsonl(texts)),
    "long.jsonl.zstd": lambda texts: long_window(jsonl(texts)),
    "a.jsonl.bz2": lambda texts: in_two(bz2.compress, jsonl(texts)),
    "a.jsonl.xz": lambda texts: in_two(lzma.compress, jsonl(texts)),
    "array.json": lambda texts: (
        BOM + json.dumps([{"n": 1e9, "text": t} for t in texts], indent=1).encode()
    ),
    "pretty.json": lambda texts: "".join(json.dumps({"text": t}, indent=2) for t in texts),
    "array.json.gz": lambda texts: gzip.compress(
        json.dumps([{"text": t} for t in texts], ensure_ascii=False).encode()
    ),
    "groups.parquet": lambda texts: as_parquet(texts, row_group_size=9),
    "giant.parquet": lambda texts: as_parquet(
        pa.array(texts, pa.large_string()), use_dictionary=False
    ),
    "dictionary.parquet": lambda texts: as_parquet(pa.array(texts).dictionary_encode()),
    "binary.parquet": lambda texts: as_parquet([text.encode() for text in texts]),
    "stream.arrow": as_arrow,
    "file.arrow": lambda texts: as_arrow(texts, pa.ipc.new_file),
    "a.csv": as_csv,
    "a.csv.gz": lambda texts: gzip.compress(
        as_csv(texts, lineterminator="\n", quoting=csv.QUOTE_ALL)
    ),
    "a.tsv": lambda texts: as_csv(texts, delimiter="\t"),
    "excel.csv": lambda texts: (
        BOM
        + b"sep=;\r\nMy title;\r\n;\r\n"
        + as_csv(texts, ("Id", "Text "), delimiter=";")
        + b";\r\n\r\n"
    ),
    "spaced.csv": lambda texts: "".join(
        ["id, text\n  \n", *('1, "{}"\n'.format(text.replace('"', '""')) for text in texts)]
    ),
    "mac.csv": lambda texts: as_csv(texts, lineterminator="\r", quoting=csv.QUOTE_ALL),
}


@pytest.mark.parametrize("name", FILES)
def test_every_kind_of_file(tmp_path, small, name):
    texts = [*TEXTS, 'line\u2028separator, next\x85line, \0 and "quotes"', " padded \n"]
    path = write(tmp_path / name, FILES[name](texts))
    assert read_texts(path) == read_texts(path, workers=5, unit_bytes=9000) == texts


@given(
    texts=st.lists(st.text(min_size=1, max_size=60), min_size=1, max_size=40),
    name=st.sampled_from(list(FILES)),
    unit_bytes=st.integers(1, 600),
    block=st.integers(8, 300),
    workers=st.integers(1, 9),
)
@pytest.mark.parametrize("round", range(5))
def test_no_record_is_lost_or_doubled_at_an_edge(
    tmp_path_factory, monkeypatch, round, texts, name, unit_bytes, block, workers
):
    monkeypatch.setattr("tokenbeam.corpus.filetypes.scan.BLOCK", block + round)
    monkeypatch.setattr("tokenbeam.corpus.filetypes.columnar.BLOCK", block)
    path = write(tmp_path_factory.mktemp("edges") / name, FILES[name](texts))
    assert read_texts(path, workers=workers, unit_bytes=unit_bytes) == texts


@pytest.mark.parametrize("block", [5, 64, 4096])
def test_plain_text(tmp_path, monkeypatch, block):
    monkeypatch.setattr("tokenbeam.corpus.filetypes.scan.BLOCK", block)
    texts = [text.strip("\n") for text in TEXTS[:30]]
    clean = "".join(f"{text}\n{SEPARATOR}\n" for text in texts).encode()
    for data in (clean, BOM + clean.replace(b"\n", b"\r\n"), clean.replace(b"\n", b"\r")):
        path = write(tmp_path / "a.txt", data)
        assert read_texts(path) == [clean.decode()]
        assert read_texts(path, separator=SEPARATOR, workers=4, unit_bytes=3000) == texts


def test_nested_and_dotted_fields(tmp_path):
    rows = [{"a": {"b": text, "c": n}, "x.y": text} for n, text in enumerate(TEXTS[:5])]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    write(tmp_path / "a.jsonl", "\n".join(map(json.dumps, rows)))
    for name in ("a.parquet", "a.jsonl"):
        for field in ("a.b", "x.y"):
            assert read_texts(tmp_path / name, text_field=field, id_field="a.c") == TEXTS[:5]


def test_surrogates_are_repaired_and_empty_texts_counted(cli, tmp_path, out):
    lines = [
        r'{"text": "a\ud800b", "x": 1}',
        '{"text": ""}',
        '{"text": null}',
        r'{"x": [], "text": "\udc00\ud83d\ude00"}',
    ]
    cli("tokenize", write(tmp_path / "a.jsonl", "\n".join(lines)), "--output", out, "--no-shuffle")
    assert documents(out) == reference(["a\ufffdb", "\ufffd😀"])
    assert (manifest_of(out)["skipped"], manifest_of(out)["repaired"]) == ({"empty": 2}, 2)


@pytest.mark.parametrize(
    "name",
    [
        name
        for name in FILES
        if name.endswith(("gz", "zst", "bz2", "xz", "parquet", "arrow", "array.json"))
    ],
)
def test_a_cut_off_file_is_an_error_even_when_skipping(tmp_path, name):
    data = FILES[name](TEXTS)
    for size in (len(data) - 1, len(data) * 3 // 4, 20, *[0] * (name != "array.json")):
        with pytest.raises(TokenbeamError, match=name):
            read_texts(write(tmp_path / name, data[:size]), on_bad_record="skip")


@pytest.mark.parametrize(
    "compress",
    [
        gzip.compress,
        bz2.compress,
        lzma.compress,
        zstandard.ZstdCompressor(write_checksum=True).compress,
    ],
)
def test_a_corrupt_stream_is_an_error(tmp_path, compress):
    half = compress(jsonl(TEXTS))
    name = {b"\x1f": "a.jsonl.gz", b"B": "a.jsonl.bz2", b"\xfd": "a.jsonl.xz", b"(": "a.jsonl.zst"}[
        half[:1]
    ]
    for at in (len(half) // 2, len(half)):  # within a member, and at the head of the next
        data = bytearray(half * 2)
        data[at] ^= 0x10
        with pytest.raises(TokenbeamError, match=f"{name} is damaged"):
            read_texts(write(tmp_path / name, bytes(data)), on_bad_record="skip")


LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"
GOOD = b'{"text": "fine"}\n'


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.jsonl", GOOD.decode().encode("utf-16"), "line 1: the file is UTF-16"),
        ("a.jsonl", GOOD.decode().encode("utf-16-le"), "line 1: the file is UTF-16"),
        ("a.csv", "text\nfine".encode("utf-16"), "line 1: the file is UTF-16"),
        ("a.jsonl", GOOD + '{"text": "café"}'.encode("latin-1"), "line 2: the bytes are not UTF-8"),
        ("a.csv", "text\nfine\ncafé".encode("latin-1"), "line 3: the bytes are not UTF-8"),
        ("a.txt", "fine\ncafé".encode("latin-1"), "line 2, the bytes are not UTF-8"),
        ("a.parquet", as_parquet([b"fine", b"caf\xe9"]), "record 2: the bytes are not UTF-8"),
        *[
            (name, LFS, "Git LFS pointer")
            for name in ("a.jsonl", "a.jsonl.gz", "a.parquet", "a.arrow", "a.txt")
        ],
        ("a.jsonl", gzip.compress(GOOD), "Add .gz"),
        ("a.jsonl", GOOD + b'\n{"text": 5}', "line 3: 'text' is a number"),
        ("a.jsonl", GOOD + b'{"text": ["a"]}', "line 2: 'text' is a list"),
        ("a.jsonl", GOOD + b'"text"', "line 2: the record is a str"),
        ("a.jsonl", GOOD + b'{"text": "cut', "line 2: the line is not valid JSON"),
        ("a.jsonl", GOOD.replace(b"\n", b"\r") * 2, "not in CR alone"),
        ("a.json", GOOD + b'{\n  "text": "fine"\n}', "on one line and on several cannot share"),
        ("a.jsonl", b'{"body": "a", "url": "b"}', "only: 'body', 'url'. Give --text-field"),
        ("a.csv", b"body,url\na,b", "only: 'body', 'url'. Give --text-field"),
        ("a.csv", b"text,text\na,b", "2 columns are named 'text'"),
        ("a.csv", b"id,text\n1,a, b", "line 2: the row has 3 cells and the header 2"),
        ("a.csv", b'id,text\n1,"open\n2,b', "line 2: a cell's quotes do not close"),
        ("a.parquet", as_parquet([1, 2]), "record 1: 'text' is a number"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_messages_name_the_cause(tmp_path, name, data, message):
    with pytest.raises(TokenbeamError) as error:
        read_texts(write(tmp_path / name, data))
    assert message in error.value.message and name in str(error.value)


@pytest.mark.parametrize(
    "shape", ["a.jsonl", "lines.json.gz", "groups.parquet", "giant.parquet", "tiny files"]
)
def test_units_are_even_whatever_the_shape(tmp_path, small, shape):
    texts = [random.Random(n).randbytes(200).hex() for n in range(2000)]
    if shape == "tiny files":
        for n, text in enumerate(texts):
            write(tmp_path / f"{n}.txt", text)
    else:
        write(tmp_path / shape, FILES[shape](texts))
    corpus = find_corpus([str(tmp_path)], workers=4)
    order = even_order({n: unit.weight for n, unit in enumerate(corpus.units)}, 4)
    shares = [
        sum(len(batch.texts) for n in order[w::4] for batch in corpus.read(n)) for w in range(4)
    ]
    assert sum(shares) == 2000 and max(shares) < 600


def test_csv_cells_of_many_lines_keep_their_text_and_their_line_numbers(tmp_path):
    chance = random.Random(0)
    words = ["a", '"', '""', ",", "\n", "\r\n", "\r", "é", "x" * 900]
    texts = ["t" + "".join(chance.choices(words, k=chance.randrange(40))) for _ in range(300)]
    with open(tmp_path / "in.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["text", "more"], *([text, text[::-1]] for text in texts)])
    with open(tmp_path / "in.csv", newline="", encoding="utf-8") as file:
        reader = csv.reader(file)
        firsts = [reader.line_num + 1 for _ in reader][:-1]
    build(tmp_path / "in.csv", tmp_path / "out", shuffle=False)
    dataset = tokenbeam.open(tmp_path / "out")
    assert [dataset.decode(ids, markers=False) for ids in dataset] == texts
    assert [dataset.source(i).row for i in range(300)] == firsts


def test_matched_rows_are_what_the_csv_module_reads_even_among_broken_ones(tmp_path, monkeypatch):
    def outcome(path):
        reading = Reading(quoting="standard", on_bad_record="skip")
        try:
            batches = list(find_corpus([str(path)], reading=reading, workers=1).read(0))
        except TokenbeamError as error:
            return str(error)
        return [(one.texts, one.provenance["row"].tolist(), one.ledger) for one in batches]

    chance = random.Random(0)
    cells = [b"", b"a", b'a"b', b'"a"', b'""', b'"a""\r\n,b\r"', b' "a"', b"\xff", "é".encode()]
    ends = [b"\n", b"\n", b"\r\n", b"\r", b"\n\n", b",\n"] * 5 + [b'"\n']
    paths = []
    for n in range(200):
        header = chance.choice([[b"text"], [b"n", b"text"]])
        rows = [b",".join(chance.choices(cells, k=len(header))) for _ in range(8)]
        data = b"".join(row + chance.choice(ends) for row in rows)
        paths.append(write(tmp_path / f"{n}.csv", b",".join(header) + b"\n" + data))
    matched = list(map(outcome, paths))
    monkeypatch.setattr("tokenbeam.corpus.filetypes.delimited._MOST_MATCHED_COLUMNS", 0)
    assert matched == list(map(outcome, paths))
    assert 20 < sum(isinstance(one, list) for one in matched) < 200
