"""Removing duplicates in every job and in the transform: which copy stays, and the accounts."""

import json
import random
from collections import Counter

import apache_beam as beam
import pytest

import tokenbeam
from tests.support import (
    build,
    documents,
    make_texts,
    manifest_of,
    pipeline,
    reference,
    small_tokenizer,
    snapshot,
    token_files,
    write_jsonl,
)
from tokenbeam.transforms import Deduplicate, ReadDocuments, Tokenize, ToRecords, WriteTokenShards


def page(seed, words=150):
    chance = random.Random(seed)
    return " ".join(chance.randbytes(2).hex() for _ in range(words))


def edited(text):
    return f"Copied from elsewhere. {text}"


PAGES = [page(n) for n in range(120)]


@pytest.fixture
def copies(tmp_path, small):
    """Pages 0 to 9 are repeated, 10 to 19 are repeated with an edit, and 20 and 21 are held out."""
    write_jsonl(tmp_path / "in/train-a.jsonl", PAGES)
    again = [*PAGES[:10] * 3, *map(edited, PAGES[10:20] * 2), page("new")]
    write_jsonl(tmp_path / "in/train-b.jsonl", again)
    write_jsonl(tmp_path / "in/val.jsonl", [PAGES[20], PAGES[20], edited(PAGES[21])])
    return tmp_path / "in"


def removed(folder):
    return list(map(json.loads, (folder / "removed.jsonl").read_text().splitlines()))


def places(folder, split="train"):
    dataset = tokenbeam.open(folder, split)
    return [dataset.source(n)[:2] for n in range(len(dataset))]


@pytest.mark.parametrize(
    ("mode", "kept", "skipped"),
    [
        ("exact", [*PAGES[:20], *PAGES[21:], *map(edited, PAGES[10:20])], {"duplicate": 41}),
        ("near", [*PAGES[:20], *PAGES[22:]], {"duplicate": 31, "near_duplicate": 21}),
    ],
)
def test_the_first_copy_stays_and_held_out_ones_all_do(cli, copies, out, mode, kept, skipped):
    cli("tokenize", copies, "--output", out, "--dedup", mode, "--no-shuffle")
    cli("verify", out, "--against-source")
    assert documents(out) == reference([*kept, page("new")]) and len(documents(out, "val")) == 3
    manifest, counted = manifest_of(out), cli("count", copies, "--dedup", mode, "--json").json
    assert manifest["skipped"] == counted["skipped"] == skipped
    assert manifest["splits"]["train"]["tokens"] == counted["training_tokens_count"]
    assert manifest["skipped_by_source"] == counted["skipped_by_source"]
    assert manifest["skipped_by_source"]["train-a.jsonl"]["duplicate"] == 1

    lines, stayed = removed(out), {*places(out), *places(out, "val")}
    assert Counter(line["reason"] for line in lines) == skipped
    assert all((line["partner_file"], line["partner_row"]) in stayed for line in lines)
    assert not stayed & {(line["file"], line["row"]) for line in lines}
    assert list(lines[0].values()) == ["train-a.jsonl", 21, "duplicate", "val.jsonl", 1, 1.0]


def test_neither_the_work_nor_the_seed_decides_which_copy_stays(copies, tmp_path, monkeypatch):
    options = {"dedup": "near", "num_shards": 3, "id_field": "id"}
    build(copies, tmp_path / "whole", unit_bytes=10**9, **options)
    monkeypatch.setattr("tokenbeam.writer.rewrite.FAN_IN", 4)
    build(copies, tmp_path / "cut", unit_bytes=3000, **options)
    assert snapshot(tmp_path / "whole") == snapshot(tmp_path / "cut")
    build(copies, tmp_path / "other", seed=1, max_tokens=10**9, **options)
    assert sorted(places(tmp_path / "other")) == sorted(places(tmp_path / "cut"))

    with pipeline() as p:
        texts = p | ReadDocuments(copies, id_field="id")
        for name, source in (("steps", texts), ("records", texts | ToRecords() | beam.Map(dict))):
            tokens = source | name >> Tokenize(small_tokenizer())
            distinct = tokens | f"Dedup {name}" >> Deduplicate("near")
            distinct | f"Write {name}" >> WriteTokenShards(tmp_path / name, num_shards=3)
    assert token_files(tmp_path / "steps") == token_files(tmp_path / "cut")
    assert removed(tmp_path / "steps") == removed(tmp_path / "records") == removed(tmp_path / "cut")


def test_a_chain_of_small_edits_does_not_wipe_out_its_end(tmp_path, out):
    words = page(0, 2000).split()
    texts = [" ".join(words[at : at + 400]) for at in range(0, 1600, 20)]
    build(write_jsonl(tmp_path / "a.jsonl", texts * 2), out, dedup="near")
    stayed = {row for _, row in places(out)}
    assert 10 < len(stayed) < 80 and max(stayed) <= 80, "and no exact copy stays"
    for line in removed(out):
        assert (
            line["partner_row"] in stayed
            and abs((line["row"] - 1) % 80 + 1 - line["partner_row"]) < 5
        )


def test_a_collection_with_no_files(out, small):
    with pipeline() as p:
        tokens = p | beam.Create(PAGES * 2) | Tokenize(small_tokenizer())
        tokens | Deduplicate() | WriteTokenShards(out)
    assert sorted(documents(out)) == sorted(reference(PAGES))
    assert manifest_of(out)["skipped"] == {"duplicate": len(PAGES)}


@pytest.mark.parametrize("budget", [[], ["--max-tokens", "150k", "--max-epochs", 9]])
def test_a_mix_meets_its_weights_after_removal(cli, tmp_path, out, small, budget):
    build(write_jsonl(tmp_path / "a.jsonl", PAGES[:80]), tmp_path / "a")
    build(write_jsonl(tmp_path / "b.jsonl", PAGES[40:]), tmp_path / "b", seq_len=100)
    cli("mix", f"{tmp_path}/a=1", f"{tmp_path}/b=1", "--dedup", "exact", "--output", out, *budget)
    cli("verify", out)
    tokens = Counter()
    for (file, row), ids in zip(places(out), documents(out)):
        assert file == "a/a.jsonl" or row > 40
        tokens[file[0]] += len(ids)
    share = 75_000 if budget else sum(map(len, reference(PAGES[80:])))
    assert all(share - 800 < tokens[name] <= share for name in "ab")
    manifest = manifest_of(out)
    assert [one["tokens"] for one in manifest["datasets"]] == [tokens["a"], tokens["b"]]
    assert manifest["skipped"]["duplicate"] == 40

    cli("convert", out, "--dedup", "exact", "--output", tmp_path / "once")
    assert sorted(documents(tmp_path / "once")) == sorted(map(list, {*map(tuple, documents(out))}))
    cli("mix", tmp_path / "a", tmp_path / "b", "--dedup", "exact", "--output", tmp_path / "all")
    assert sorted(documents(tmp_path / "all")) == sorted(reference(PAGES))


def test_a_long_list_of_removals_is_the_same_however_the_work_is_cut(tmp_path, monkeypatch):
    source = write_jsonl(tmp_path / "in.jsonl", make_texts(20) * 20)
    build(source, tmp_path / "whole", dedup="exact")
    monkeypatch.setattr("tokenbeam.writer.lists._SORTED_AT_ONCE", 2000)
    build(source, tmp_path / "cut", unit_bytes=20_000, dedup="exact")
    lines = (tmp_path / "cut/removed.jsonl").read_bytes()
    assert lines == (tmp_path / "whole/removed.jsonl").read_bytes()
    assert lines.count(b"\n") >= 380
