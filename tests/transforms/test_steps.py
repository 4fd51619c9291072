"""Steps between reading and writing, and the accounts that survive them."""

import json

import apache_beam as beam
import pytest
from apache_beam.testing.util import assert_that, equal_to

import tokenbeam
from tests.support import (
    TEXTS,
    documents,
    jsonl,
    manifest_of,
    pipeline,
    reference,
    small_tokenizer,
    snapshot,
    write,
    write_jsonl,
)
from tokenbeam.transforms import (
    CountTokens,
    FilterDocuments,
    MapDocuments,
    ReadDocuments,
    ToIds,
    Tokenize,
    ToRecords,
    WriteTokenShards,
)

LEFT_OUT_BY_THE_READER = {"empty": 1, "invalid_json": 1}


@pytest.fixture
def read(tmp_path, small):
    """A file of many units, whose line n + 3 has TEXTS[n], and one held-out document."""
    write(tmp_path / "in/train.jsonl", b'{"text": ""}\n{oops}\n' + jsonl(TEXTS))
    write_jsonl(tmp_path / "in/val.jsonl", ["held out"])
    return lambda: ReadDocuments(tmp_path / "in", id_field="id", on_bad_record="skip")


def described(folder):
    dataset = tokenbeam.open(folder)
    return [(*dataset.source(n), dataset.decode(ids[:-1])) for n, ids in enumerate(dataset)]


def originals(numbers):
    return [("train.jsonl", n + 3, f"doc-{n}", TEXTS[n]) for n in numbers]


def is_even(record):
    return int(record["id"][4:]) % 2 == 0


def test_steps_that_change_nothing_change_no_byte(read, tmp_path):
    with pipeline() as p:
        plain = p | read()
        stepped = plain | FilterDocuments(bool) | MapDocuments(lambda record: record)
        for name, texts in (("plain", plain), ("stepped", stepped)):
            tokens = texts | name >> Tokenize(small_tokenizer())
            tokens | f"Write {name}" >> WriteTokenShards(tmp_path / name, num_shards=3)
    plain, stepped = (snapshot(tmp_path / name) for name in ("plain", "stepped"))
    manifests = [json.loads(files.pop("manifest.json")) for files in (plain, stepped)]
    assert plain == stepped and manifests[0]["skipped"] == manifests[1]["skipped"]


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_filter_keeps_the_order_and_the_accounts(cli, read, tmp_path, out, shuffle):
    with pipeline() as p:
        texts = p | read()
        everything = texts | "All" >> Tokenize(small_tokenizer())
        everything | "WriteAll" >> WriteTokenShards(tmp_path / "all", shuffle=shuffle)
        tokens = texts | FilterDocuments(is_even, reason="odd") | Tokenize(small_tokenizer())
        tokens | WriteTokenShards(out, shuffle=shuffle)
        skipped = tokens | CountTokens() | beam.Map(lambda counts: counts.skipped)
        assert_that(skipped, equal_to([LEFT_OUT_BY_THE_READER | {"odd": 150}]))
    kept = originals(range(0, 300, 2))
    assert described(out) == [one for one in described(tmp_path / "all") if one in kept]
    assert sorted(described(out)) == kept and documents(out, "val") == reference(["held out"])
    manifest = manifest_of(out)
    assert manifest["skipped"] == LEFT_OUT_BY_THE_READER | {"odd": 150}
    assert manifest["accounts_complete"]
    cli("verify", out, "--against-source")
    # Neither the dataset nor its parts may pass for those of the job without the filter.
    words = ["tokenize", tmp_path / "in", "--output", out, "--id-field", "id"]
    assert "--overwrite" in cli(*words, "--on-bad-record", "skip", status=1).err


def test_a_map_changes_texts_and_fields(cli, read, out):
    def change(record):
        if record["id"] == "doc-1":
            return ""
        if record["id"] == "doc-2":
            return "lone \ud800"
        return {"text": record["text"].upper(), "even": is_even(record)}

    with pipeline() as p:
        tokens = p | read() | MapDocuments(change) | Tokenize(small_tokenizer())
        tokens | WriteTokenShards(out, shuffle=False)
        keys = tokens | CountTokens(by="even") | beam.Map(lambda c: c.keys["False"].documents)
        assert_that(keys, equal_to([149]))
    expected = [(*place, text.upper()) for *place, text in originals([0, *range(2, 300)])]
    expected[1] = (*expected[1][:3], "lone \ufffd")
    assert described(out) == expected
    assert (manifest_of(out)["skipped"]["empty"], manifest_of(out)["repaired"]) == (2, 1)
    assert "may have changed" in cli("verify", out, "--against-source", status=1).err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda record: None, "use FilterDocuments"),
        (lambda record: {"text": 5}, "as the text"),
        (lambda record: {"__split__": "test"}, "another split"),
    ],
)
def test_a_map_that_returns_something_else(corpus, change, message):
    with pytest.raises(Exception, match=message), pipeline() as p:
        p | ReadDocuments(corpus) | MapDocuments(change)


def test_records_carry_their_source_through_foreign_steps(read, corpus, out):
    with pipeline() as p:
        records = p | read() | ToRecords() | beam.Filter(is_even) | beam.Reshuffle()
        more = p | "More" >> ReadDocuments(corpus / "part-2.jsonl") | "Apart" >> ToRecords()
        made = p | beam.Create([{"text": "made here"}])
        tokens = (records, more, made) | beam.Flatten() | Tokenize(small_tokenizer())
        each = tokens | ToIds() | "Long" >> beam.Filter(lambda one: len(one.ids) > 0)
        each | WriteTokenShards(out, small_tokenizer(), id_field="id")
        counts = each | CountTokens(markers="none")
        found = counts | beam.Map(lambda c: (c.skipped, c.files["train.jsonl"].documents))
        assert_that(found, equal_to([(LEFT_OUT_BY_THE_READER, 150)]))
    assert sorted(described(out)) == [
        ("(collection)", 0, "", "made here"),
        *(("part-2.jsonl", n + 1, "", text) for n, text in enumerate(TEXTS[200:])),
        *originals(range(0, 300, 2)),
    ]
    manifest = manifest_of(out)
    assert manifest["skipped"] == LEFT_OUT_BY_THE_READER and not manifest["accounts_complete"]
    assert "accounts are incomplete" in manifest["notes"][0]
    assert json.loads((out / "rejects.jsonl").read_text())["row"] == 2
