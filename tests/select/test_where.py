"""`--where` and `--template`, against SQLite and over every file type."""

import csv
import json
import random
import re
import sqlite3
import subprocess
import sys
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.corpus.support import read_texts
from tests.support import build, documents, pipeline, reference, small_tokenizer, write
from tokenbeam.core.ledger import Ledger, check_coverage
from tokenbeam.core.manifest import read_manifest
from tokenbeam.core.options import Reading
from tokenbeam.corpus.corpus import find_corpus
from tokenbeam.corpus.filetypes import columnar
from tokenbeam.errors import TokenbeamError, UsageError
from tokenbeam.tools.compare import compare_with_sources
from tokenbeam.transforms import ApplyTemplate, ReadDocuments, Tokenize, Where, WriteTokenShards

KINDS = ["jsonl", "json", "csv", "parquet", "arrow"]
WORDS = ["en", "fr", "En", "a%b", "日本語", "a.b", "x\ny"]


def save(folder, kind, records):
    path = folder / f"data.{kind}"
    if kind == "jsonl":  # with nulls left out
        sparse = ({k: v for k, v in record.items() if v is not None} for record in records)
        write(path, "".join(json.dumps(record) + "\n" for record in sparse))
    elif kind == "json":
        write(path, json.dumps(records, indent=1))
    elif kind == "csv":
        table = pa.Table.from_pylist(records).flatten()
        with open(path, "w", newline="") as file:
            writer = csv.DictWriter(file, table.column_names, quoting=csv.QUOTE_ALL)
            writer.writeheader()
            writer.writerows(
                {k: v for k, v in r.items() if v == v} for r in table.to_pylist()
            )  # no NaN
    elif kind == "parquet":
        pq.write_table(pa.Table.from_pylist(records), path, row_group_size=4)
    else:
        table = pa.Table.from_pylist(records)
        with pa.ipc.new_file(path, table.schema) as writer:
            writer.write_table(table, 7)
    return path


def random_condition(chance, depth=0):
    pick = chance.choice
    if depth < 3 and chance.random() < 0.55:
        a, b = random_condition(chance, depth + 1), random_condition(chance, depth + 1)
        return pick([f"({a} and {b})", f"({a} or {b})", f"not ({a})", f"{a} and {b}"])
    number = pick(["n", "n", "score", "score", "length(text)", "n % 3", "score * 2 - n", "-score"])
    word, sign = pick(["meta.lang", "coalesce(meta.lang, 'fr')"]), pick(["", "not"])
    a, b = pick([-1, 0, 2.5, 3, 7]), pick([1, 3, 9, 12])
    test = pick(["=", "!=", "<", "<=", ">", ">="])
    return pick(
        [
            f"{number} {test} {a}",
            f"{b} {test} {number}",
            f"n + 0 {test} score",
            f"{number} {sign} between {a} and {b}",
            f"{number} {sign} in ({a}, {pick([b, 'null'])})",
            f"{word} {test} '{pick(WORDS)}'",
            f"{word} {sign} in ('{pick(WORDS)}', '{pick(WORDS)}')",
            f"{word} {sign} like '{pick(['e%', '%', '_n', '%本_', 'a.b', 'x_y', '', '%a%b%'])}'",
            f"{word} {sign} like 'a!%_' escape '!'",
            f"{word} regexp '{pick(['^[ef]', 'n$', '本', 'a.b'])}'",
            f"{pick(['n', 'score', 'meta.lang'])} is {sign} null",
            f"good {pick(['', 'is true', 'is not false', '= false'])}",
        ]
    )


@pytest.mark.parametrize("kind", KINDS)
def test_random_conditions_keep_what_sqlite_keeps(tmp_path, kind):
    chance = random.Random(1)
    records = [
        {
            "text": f"{i} {'é' * chance.randrange(9)}",
            "n": None if i < 5 else i // 5 - 3,
            "score": chance.choice([None, float("nan"), 3, 3, 2.5, i / 4]),
            "good": chance.choice([None, True, False]),
            "meta": None if i % 11 == 0 else {"lang": [*WORDS, None][i // 3 % 8]},
        }
        for i in range(60)
    ]
    path, db = save(tmp_path, kind, records), sqlite3.connect(":memory:")
    db.create_function("regexp", 2, lambda p, s: s and bool(re.search(p, s)))
    db.execute("pragma case_sensitive_like = on")
    db.execute("create table meta (text, n, score, good, lang)")
    rows = pa.Table.from_pylist(records).flatten().to_pylist()
    db.executemany("insert into meta values (?, ?, ?, ?, ?)", [list(r.values()) for r in rows])
    for _ in range(150):
        where = random_condition(chance)
        expected = [text for (text,) in db.execute(f"select text from meta where {where}")]
        assert read_texts(path, where=where) == expected, where


@pytest.mark.parametrize(("workers", "unit_bytes"), [(1, None), (8, 300)])
def test_row_groups_are_skipped_and_counted(tmp_path, monkeypatch, workers, unit_bytes):
    path = save(tmp_path, "parquet", [{"text": f"t{n}" * 99, "n": n} for n in range(40)])
    reading = Reading(where="n between 9 and 13")
    corpus = find_corpus([str(path)], reading=reading, workers=workers, unit_bytes=unit_bytes)
    read, real = Counter(), columnar._row_group
    monkeypatch.setattr(columnar, "_row_group", lambda *a: read.update([a[1]]) or real(*a))
    batches = [batch for n in range(len(corpus.units)) for batch in corpus.read(n)]
    ledger = Ledger.total(batch.ledger for batch in batches)
    assert set(read) == {2, 3}
    assert (ledger.skipped, ledger.losses) == ({"filtered": 35}, {"0 filtered": 35})
    assert sum(one.records for one in ledger.covered) == 40
    check_coverage(["data"], ledger.covered)


@pytest.mark.parametrize("statistics", [True, False])
def test_narrow_floats_and_dates(tmp_path, statistics):
    day = pa.array(["2024-01-01", "2024-02-01"]).cast(pa.date32())
    table = pa.table({"text": ["a", "b"], "p": pa.array([0.7, 0.1], pa.float32()), "day": day})
    pq.write_table(table, path := tmp_path / "a.parquet", 1, write_statistics=statistics)
    assert read_texts(path, where="p >= 0.7") == ["a"]
    assert read_texts(path, where="day > '2024-01-01'") == ["b"]


@pytest.mark.parametrize("kind", KINDS)
def test_unknown_fields_and_wrong_types_stop_the_job(tmp_path, kind):
    path = save(tmp_path, kind, [{"text": t, "meta": {"n": t}} for t in ("10", "n/a", "2")])
    for options in (
        {"where": "m > 1"},
        {"template": "{text}{m}"},
        {"template": "{text}{text.upper}"},
    ):
        with pytest.raises(UsageError, match=r"have only: 'text', .*'meta.n'"):
            read_texts(path, **options)
    with pytest.raises(TokenbeamError, match="'n/a' is not a number"):
        read_texts(path, where="meta.n > 3")
    assert read_texts(path, where="meta.n > 3", on_bad_record="skip") == ["10"]
    assert read_texts(path, where="meta.n > 3 and text != 'n/a'") == ["10"]
    assert read_texts(path, where="try_cast(meta.n as double) < 3", max_documents=1) == ["2"]


def test_two_cells_are_not_guessed_to_be_text_or_numbers(tmp_path):
    path = write(tmp_path / "a.csv", "text,a,b\nx,9,10\n")
    with pytest.raises(TokenbeamError, match="cast one"):
        read_texts(path, where="a < b")
    assert read_texts(path, where="cast(a as double) < b") == ["x"]
    assert read_texts(path, where="cast(a as text) < b") == []


@pytest.mark.parametrize(
    "where",
    [
        *("", "text =", "text = 'a", "true; true", "select 1", "text in (select 1)", "*"),
        *("read_text('a.txt') = text", "random() < 1", "trim(text, 'a') = ''", "text like text"),
        *("text ~ '(a'", "regexp_matches(text, 'a', 'i')", "(" * 999 + "1" + ")" * 999),
    ],
    ids=lambda where: where[:30],
)
def test_anything_else_is_refused(where):
    with pytest.raises(UsageError, match="where"):
        Where(where)


def test_functions_and_linear_patterns(tmp_path):
    records = [{"text": "a" * 99_999 + "!", "tags": []}, {"text": " Ab", "tags": ["x", None]}]
    path = save(tmp_path, "jsonl", records)
    assert read_texts(path, where="text ~ '^(a+)+$' or text like '%a%a%a%a%a%a%c'") == []
    for where in (
        *("text ilike '_aB'", "list_contains(tags, 'x')", "length(tags) / 4 = 0.5"),
        *("starts_with(lower(trim(text)), 'ab')", "ends_with(upper(text), 'B')"),
        *("contains(text, 'A')", r"regexp_full_match(text, '\s?\w+')"),
    ):
        assert read_texts(path, where=where) == [" Ab"], where


RECORDS = [
    {"title": "{body}", "meta": {"year": 1999}, "body": "{0} }{"},
    {"title": None, "meta": {"year": 2000}, "body": "b"},
]


@pytest.mark.parametrize("kind", KINDS)
def test_templates(tmp_path, kind):
    path, template = save(tmp_path, kind, RECORDS), "{title?}\n{{{meta.year}}} {body}"
    assert read_texts(path, template=template) == ["{body}\n{1999} {0} }{", "\n{2000} b"]
    assert read_texts(path, template=template, where="length(text) < 10") == ["\n{2000} b"]
    assert read_texts(path, template="{title}!", where="title is not null") == ["{body}!"]
    if kind != "csv":
        with pytest.raises(TokenbeamError, match="'title' is null or absent"):
            read_texts(path, template="{title}!")
    for malformed in ("{body", "{}", "body"):
        with pytest.raises(UsageError, match="template"):
            read_texts(path, template=malformed)


def test_a_job_and_the_transforms_agree(tmp_path):
    path = save(tmp_path, "parquet", [{"text": f"t{n}", "m": {"n": n}} for n in range(20)])
    where, template, job = "m.n > 16", "{m.n}: {text}", str(tmp_path / "job")
    build(path, job, where=where, template=template)
    assert compare_with_sources(job, read_manifest(job), 10) == (3, [])
    with pipeline() as p:
        read = p | ReadDocuments(path, keep_fields=["m"])
        with pytest.raises(UsageError, match="only: 'text', 'm'"):
            read | "Unknown" >> Where("n > 1")
        tokens = read | Where(where) | ApplyTemplate(template) | Tokenize(small_tokenizer())
        tokens | WriteTokenShards(tmp_path / "steps")
    assert documents(job) == documents(tmp_path / "steps")
    assert sorted(documents(job)) == sorted(reference([f"{n}: t{n}" for n in (17, 18, 19)]))


def test_the_parser_is_loaded_only_for_a_condition():
    code = "import sys, tokenbeam.transforms; assert not {'sqlglot', 're2'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
