"""A file that can be read in two ways is read in the plain one, or refused."""

import bz2
import csv
import gzip
import io
import json
import random
import sqlite3
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.corpus.support import read_texts
from tests.corpus.test_reading import as_csv
from tests.support import TEXTS, documents, small_tokenizer, write
from tokenbeam.errors import TokenbeamError


@pytest.mark.parametrize(
    "data",
    [
        "id,type,content\n1,image,a\n2,text,b\n3,text,c\n",
        "id,type,content\n\na,Text,\n\nb,text,c\n",
        "Title\n\nid;type;content\na;text;b\n",
        "id, type, content\na, text, b\n",
        ",content\n0,text\n1,b\n",
        'id,content\na,"one\ntext\nthree"\n',
        'id,content\na,"one\nx,text,y\nthree"\n',
        "id,content\na,x|text|y\n",
        "id,content\n1,x,text,y\n",
        "content\nword\ntext\nmore\n",
    ],
)
def test_a_row_is_not_taken_for_the_header(tmp_path, data):
    with pytest.raises(TokenbeamError, match=r"no field 'text', only: .*'content'"):
        read_texts(write(tmp_path / "a.csv", data), on_bad_record="skip")


@pytest.mark.parametrize(
    "title",
    ["Report\n", "Report,,\n,,\n", "Reviews, all, 2024\n", "Author,Ann\nYear,2024\n\n", "sep=,\n"],
)
def test_titles_above_the_header(tmp_path, title):
    assert read_texts(write(tmp_path / "a.csv", f"{title}id,text,n\n1,a,2\n")) == ["a"]


@pytest.mark.parametrize(
    ("separator", "texts"),
    [
        *[(s, ['"It starts', "middle", 'and ends"', "last"]) for s in "\t,"],
        *[(s, ['"Is it far?" she asked.', "last"]) for s in "\t,"],
        *[(s, ['"Whole."', 'He said "no".']) for s in "\t,"],
        ("\t", ["first", '"Whole."']),
        ("\t", ['"Never closed', "last"]),
    ],
)
@pytest.mark.parametrize("row", ["{n}{s}{text}", "{text}{s}{n}", "x{s}{text}{s}y"])
def test_a_file_written_without_quoting(tmp_path, small, separator, texts, row):
    texts = [*(f"plain {n}" for n in range(300)), *texts]
    lines = [row.format(n=n, s=separator, text=text) for n, text in enumerate(["text", *texts])]
    path = write(tmp_path / "a.tsv", "\n".join(lines))
    for cut in ({}, {"workers": 4, "unit_bytes": 500}):
        with pytest.raises(TokenbeamError, match=r"line 30[23]: .*quoting=.none"):
            read_texts(path, on_bad_record="skip", **cut)
        assert read_texts(path, quoting="none", **cut) == texts


def test_a_bad_row_or_a_quote_in_the_header_does_not_hide_merged_rows(tmp_path):
    path = write(tmp_path / "a.tsv", 'size (")\ttext\n1\t"a\nbad\n3\tc"\n')
    with pytest.raises(TokenbeamError, match='quoting="none"'):
        read_texts(path, on_bad_record="skip")
    assert read_texts(path, on_bad_record="skip", quoting="none") == ['"a', 'c"']


def test_a_doubt_is_settled_by_a_later_row_or_by_the_option(tmp_path):
    texts = ["one\n1\ttwo", "plain"]
    path = write(tmp_path / "a.tsv", as_csv(texts, delimiter="\t"))
    with pytest.raises(TokenbeamError, match='quoting="standard"'):
        read_texts(path, max_documents=1)
    assert read_texts(path, quoting="standard") == texts
    texts.append('a "quote"')
    assert read_texts(write(path, as_csv(texts, delimiter="\t"))) == texts


@pytest.mark.parametrize(
    ("data", "texts"),
    [
        ('id,text\n1,"a"\n2,b\n', ["a", "b"]),
        ('id\ttext\n1\t"a"\n2\t"b"\n', ["a", "b"]),
        ('id\ttext\n1\tsay "a"\n', ['say "a"']),
        ('id,text\nx,"Hello\nworld, again"\n', ["Hello\nworld, again"]),
        ('text\n"a\nb"\nc\n', ["a\nb", "c"]),
    ],
)
def test_plain_quoting_needs_no_option(tmp_path, data, texts):
    assert read_texts(write(tmp_path / "a.csv", data)) == texts


@pytest.mark.parametrize("delimiter", ",\t;")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC])
def test_what_the_csv_module_writes_needs_no_option(tmp_path, delimiter, quoting):
    for seed in range(40):
        texts = random.Random(seed).sample(TEXTS, 3)
        path = write(tmp_path / "a.csv", as_csv(texts, delimiter=delimiter, quoting=quoting))
        assert read_texts(path) == texts


def test_one_pretty_printed_record_is_one_document(tmp_path):
    record = {"parts": [{"text": "inner"}] * 500, "text": "outer"}
    for data in (json.dumps(record, indent=2), json.dumps(record).replace("{", "\n{\n", 1)):
        path = write(tmp_path / "a.json", data)
        assert read_texts(path, workers=4, unit_bytes=500, on_bad_record="skip") == ["outer"]


@pytest.mark.parametrize("first", ["{", '{"id": 1,', '{"text": "cut'])
def test_a_broken_first_line_is_still_one_bad_record(tmp_path, first):
    path = write(tmp_path / "a.json", first + '\n{"text": "a"}\n')
    assert read_texts(path, on_bad_record="skip") == ["a"]


@pytest.mark.parametrize(
    ("data", "field"),
    [
        ('{"text": "a", "text": "b"}', "text"),
        ('{"text": "a", "t\\u0065xt": null}', "text"),
        ('[{"text": "a", "text": "b"}]', "text"),
        ('{"a": {"b": "x", "b": "y"}}', "a.b"),
        ('{"a": {"b": "x"}, "a": {"b": "y"}}', "a.b"),
    ],
)
def test_a_record_with_two_texts_is_bad(tmp_path, data, field):
    with pytest.raises(TokenbeamError, match=f"two different values for '{field}'"):
        read_texts(write(tmp_path / "a.json", data), text_field=field)


def test_repeats_that_leave_no_doubt(tmp_path):
    data = '{"text": "a", "text": "a"}\n{"n": 1, "n": 2, "text": "b", "m": {"text": 1, "text": 2}}'
    assert read_texts(write(tmp_path / "a.jsonl", data)) == ["a", "b"]


def test_two_parquet_columns_of_one_name(tmp_path):
    pq.write_table(pa.table([["a"], ["b"]], ["text", "text"]), tmp_path / "a.parquet")
    with pytest.raises(TokenbeamError, match="2 columns are named 'text'"):
        read_texts(tmp_path / "a.parquet")


def archives():
    for style in (tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        with tarfile.open(fileobj=(tar := io.BytesIO()), mode="w", format=style) as archive:
            archive.addfile(tarfile.TarInfo("a.txt"))
        yield "a", tar.getvalue(), "tar archive"
    yield "a.gz", gzip.compress(tar.getvalue()[:9]) + gzip.compress(tar.getvalue()[9:]), "tar arc"
    with zipfile.ZipFile(zipped := io.BytesIO(), "w") as archive:
        archive.writestr("a.txt", "words")
    yield "a", zipped.getvalue(), "ZIP archive"
    database = sqlite3.connect(":memory:")
    database.execute("create table a (text)")
    yield "a", database.serialize(), "SQLite"
    database.close()
    yield "a", bz2.compress(b"words"), "Add .bz2"
    yield "a", b"%PDF-1.4\n1 0 obj\n", "PDF"


@pytest.mark.parametrize("file_type", ["text", "jsonl", "csv"])
def test_a_container_is_never_text(tmp_path, file_type):
    for name, data, message in archives():
        with pytest.raises(TokenbeamError, match=message):
            read_texts(write(tmp_path / name, data), file_type=file_type, on_bad_record="skip")


@pytest.mark.parametrize("separator", [None, "\n"])
def test_other_binary_data_is_not_text(tmp_path, separator):
    for data in (random.Random(0).randbytes(5000), b"name" + bytes(500) + b"words"):
        with pytest.raises(TokenbeamError, match="binary data"):
            read_texts(write(tmp_path / "a.txt", data), separator=separator)
    text = "%PDF-1.4 starts a PDF, and \0 ends a string."
    assert read_texts(write(tmp_path / "a.txt", text), separator=separator) == [text]


IDS = [[5, 6, 7], [8, 9]]


def convert(cli, tmp_path, out, columns, *options, status=0):
    pq.write_table(pa.table({"input_ids": IDS, **columns}), path := tmp_path / "a.parquet")
    tokenizer = small_tokenizer()
    return cli("convert", path, "--tokenizer", tokenizer, "--output", out, *options, status=status)


@pytest.mark.parametrize(
    ("name", "mask"),
    [
        ("labels", [[5, 6, 7], [9, 5]]),
        ("labels", [[5, 6, 7], [8]]),
        ("attention_mask", [[1, 1, 1], [1, 2]]),
        ("loss_mask", [[1.0] * 3, [1.0, 0.5]]),
    ],
)
def test_masks_are_not_dropped(cli, tmp_path, out, name, mask):
    error = convert(cli, tmp_path, out, {name: mask}, status=1).err
    assert f"record 2: the column '{name}'" in error


def test_masks_that_keep_every_token_pass(cli, tmp_path, out):
    columns = {"labels": IDS, "attention_mask": [[1] * 3, [1] * 2], "loss_mask": [None, [True] * 2]}
    convert(cli, tmp_path, out, columns)
    assert sorted(documents(out)) == IDS


def test_a_long_id_is_a_bad_record(cli, tmp_path, out):
    ids = ["é" * 512, "é" * 513, ["a"] * 300, 5]
    lines = (json.dumps({"id": id, "text": text}) for id, text in zip(ids, "abcd"))
    path = write(tmp_path / "a.jsonl", "\n".join(lines))
    with pytest.raises(TokenbeamError, match="line 2: the id is longer than 1,024 bytes"):
        read_texts(path, id_field="id")
    assert read_texts(path, id_field="id", on_bad_record="skip") == ["a", "d"]
    error = convert(cli, tmp_path, out, {"id": ids[:2]}, "--id-field", "id", status=1).err
    assert "record 2: the id is longer" in error
