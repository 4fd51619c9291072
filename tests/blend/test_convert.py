"""`convert`, `mix` and token budgets."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import tokenbeam
from tests.support import (
    TEXTS,
    build,
    documents,
    make_texts,
    manifest_of,
    reference,
    small_tokenizer,
    token_files,
    write_jsonl,
)
from tokenbeam.formats import FORMATS


def described(folder, split="train"):
    """Each document's text, with where it came from."""
    dataset = tokenbeam.open(folder, split)
    return [
        (*dataset.source(n), dataset.decode(ids, markers=False)) for n, ids in enumerate(dataset)
    ]


STEP = st.fixed_dictionaries(
    {
        "format": st.sampled_from(list(FORMATS)),
        "markers": st.sampled_from(["eos", "bos", "both", "none"]),
        "seed": st.integers(0, 9),
        "rows": st.none() | st.tuples(st.integers(1, 400), st.sampled_from(["concat", "best-fit"])),
        "shards": st.integers(1, 9),
    }
)


@settings(max_examples=6)
@given(chain=st.lists(STEP, min_size=2, max_size=4))
def test_documents_survive_any_chain_of_conversions(cli, tmp_path_factory, small, chain):
    folder = tmp_path_factory.mktemp("chain")
    source = write_jsonl(folder / "a.jsonl", [*TEXTS[:60], "a", ""])
    build(source, folder / "0", id_field="id", val_fraction=0.2)
    for n, step in enumerate(chain, 1):
        rows = step["rows"] or (step["format"] == "mds" and (7, "concat"))
        words = [f"--{name}={step[name]}" for name in ("format", "markers", "seed")]
        words += [f"--seq-len={rows[0]}", f"--packing={rows[1]}"] if rows else []
        words += [f"--num-shards={step['shards']}"] * (step["format"] != "nanogpt")
        cli("convert", folder / str(n - 1), "--output", folder / str(n), *words)
    for split in ("train", "val"):
        assert sorted(described(folder / str(n), split)) == sorted(described(folder / "0", split))
    assert manifest_of(folder / str(n))["skipped"] == {"empty": 1}
    cli("verify", folder / str(n), "--against-source")


def test_convert_keeps_markers_and_can_keep_the_order(cli, corpus, tmp_path, small):
    build(corpus, tmp_path / "a", markers="both", eos_token="<pad>", seq_len=77, num_shards=4)
    cli(
        "convert",
        tmp_path / "a",
        "--output",
        tmp_path / "b",
        "--no-shuffle",
        "--format",
        "megatron",
    )
    assert documents(tmp_path / "b") == documents(tmp_path / "a")
    for workers in (1, 3):
        cli("convert", tmp_path / "a", "--output", tmp_path / str(workers), "--workers", workers)
    assert token_files(tmp_path / "1") == token_files(tmp_path / "3")
    assert documents(tmp_path / "1") != documents(tmp_path / "a")


def test_convert_refuses_damage_and_its_own_folder(cli, corpus, tmp_path, out):
    build(corpus, out)
    assert "its own input" in cli("convert", out, "--output", out, "--overwrite", status=1).err
    shard = out / "shard_train_000000.npy"
    shard.write_bytes(shard.read_bytes()[:-3] + b"\1\0\0")
    assert "is damaged" in cli("convert", out, "--output", tmp_path / "b", status=1).err


@pytest.mark.parametrize(
    "kind", [pa.list_(pa.int64()), pa.large_list(pa.uint16()), pa.list_(pa.int32(), 8)]
)
def test_ids_from_elsewhere(cli, tmp_path, out, small, kind):
    rows = np.random.default_rng(0).integers(0, 900, (3000, 8)).tolist()
    pq.write_table(
        pa.table({"input_ids": pa.array(rows[:2000], kind)}),
        tmp_path / "a.parquet",
        row_group_size=300,
    )
    with pa.ipc.new_stream(str(tmp_path / "b.arrow"), pa.schema({"input_ids": kind})) as writer:
        writer.write_table(pa.table({"input_ids": pa.array(rows[2000:], kind)}))
    assert (
        "give --tokenizer" in cli("convert", tmp_path / "a.parquet", "--output", out, status=2).err
    )
    cli(
        "convert",
        tmp_path,
        "--output",
        out,
        "--tokenizer",
        small_tokenizer(),
        "--no-shuffle",
        "--num-shards",
        4,
    )
    assert documents(out) == rows
    cli("verify", out, "--against-source")


def test_ids_of_another_tokenizer_are_refused(cli, tmp_path, out):
    pq.write_table(pa.table({"input_ids": [[1], [2, 900]]}), tmp_path / "a.parquet")
    result = cli(
        "convert",
        tmp_path / "a.parquet",
        "--output",
        out,
        "--tokenizer",
        small_tokenizer(),
        status=1,
    )
    assert "record 2: id 900 is outside" in result.err


@settings(max_examples=8)
@given(
    budgets=st.lists(st.integers(1500, 45_000), min_size=2, max_size=2).map(sorted),
    seed=st.integers(0, 99),
    shuffle=st.booleans(),
)
def test_budgets_are_met_and_nest(tmp_path_factory, small, budgets, seed, shuffle):
    folder = tmp_path_factory.mktemp("budget")
    source, samples = write_jsonl(folder / "a.jsonl", TEXTS[:100]), []
    lengths = list(map(len, reference(TEXTS[:100])))
    for n, budget in enumerate(budgets):
        manifest = build(
            source, folder / str(n), max_tokens=budget, seed=seed, shuffle=shuffle or n == 0
        )
        train = manifest.splits["train"]
        assert min(budget, sum(lengths)) - max(lengths) < train.tokens <= budget
        assert train.documents + manifest.skipped.get("not_sampled", 0) == 100
        samples.append([row for _, row, *_ in described(folder / str(n))])
    assert set(samples[0]) <= set(samples[1])
    assert shuffle or samples[1] == sorted(samples[1])


def test_a_sample_is_uniform(cli, tmp_path):
    texts = make_texts(3000, longest=200)
    build(write_jsonl(tmp_path / "a.jsonl", texts), tmp_path / "all", shuffle=False)
    found = []
    for budget in ("30k", "60k"):
        cli("convert", tmp_path / "all", "--output", tmp_path / budget, "--max-tokens", budget)
        found.append(pq.read_table(tmp_path / budget / "index/train-000000.parquet"))
    assert set(found[0]["row"].to_pylist()) < set(found[1]["row"].to_pylist())
    assert stats.kstest(found[0]["row"].to_numpy() / 3000, "uniform").pvalue > 0.001
    assert (
        stats.ks_2samp(found[0]["length"].to_numpy(), list(map(len, reference(texts)))).pvalue
        > 0.001
    )


@pytest.fixture
def sources(tmp_path, small):
    """Datasets A, of 200 documents, and B, of 40 in packed rows. Returns their training tokens."""
    a = build(
        write_jsonl(tmp_path / "a.jsonl", make_texts(200, 1)),
        tmp_path / "A",
        val_fraction=0.1,
        num_shards=3,
    )
    b = build(
        write_jsonl(tmp_path / "b.jsonl", make_texts(40, 2)),
        tmp_path / "B",
        format="parquet",
        seq_len=90,
        packing="best-fit",
    )
    return [manifest.splits["train"].document_tokens for manifest in (a, b)]


def by_source(folder):
    tokens, dataset = Counter(), tokenbeam.open(folder)
    for ids in dataset:
        tokens["AB"[int(dataset.decode(ids[:2], markers=False)[0]) - 1]] += len(ids)
    return tokens


@settings(max_examples=8)
@given(weights=st.tuples(st.integers(1, 9), st.integers(1, 9)), budget=st.integers(20_000, 200_000))
def test_weights_are_shares_of_tokens(cli, sources, tmp_path, out, weights, budget):
    words = [f"{tmp_path}/{name}={weight}" for name, weight in zip("AB", weights)]
    cli("mix", *words, "--output", out, "--max-tokens", budget, "--max-epochs", 30, "--overwrite")
    found, recorded = by_source(out), manifest_of(out)["datasets"]
    longest = max(map(len, documents(tmp_path / "A") + documents(tmp_path / "B")))
    for name, weight, entry, available in zip("AB", weights, recorded, sources):
        share = budget * weight // sum(weights)
        assert share - longest < found[name] <= share
        assert (entry["name"], entry["tokens"], entry["available_tokens"]) == (
            name,
            found[name],
            available,
        )
    assert sorted(documents(out, "val_A")) == sorted(documents(tmp_path / "A", "val"))
    assert not {*map(tuple, documents(out, "val"))} & {*map(tuple, documents(out))}


def test_without_a_budget_nothing_repeats(cli, sources, tmp_path, out):
    cli("mix", f"{tmp_path}/A=0.7", f"{tmp_path}/B=0.3", "--output", out, "--markers", "both")
    found = by_source(out)
    assert found["B"] == sources[1] + 40 and found["A"] == pytest.approx(
        found["B"] * 7 / 3, abs=900
    )
    assert len({*map(tuple, documents(out))}) == len(documents(out))
    assert {file for file, *_ in described(out)} == {"A/a.jsonl", "B/b.jsonl"}
    cli("verify", out, "--against-source")


def test_repeats_need_leave_and_land_far_apart(cli, sources, tmp_path, out):
    words = [
        "mix",
        f"{tmp_path}/A=1",
        f"{tmp_path}/B=1",
        "--output",
        out,
        "--max-tokens",
        7 * sources[1],
    ]
    error = cli(*words, status=2).err
    assert f"B has {sources[1]:,} tokens" in error and "--max-epochs 3.5" in error
    cli(*words, "--max-epochs", 3.5)
    mixed = documents(out)
    for document in documents(tmp_path / "B"):
        places = [n / len(mixed) for n, ids in enumerate(mixed) if ids == document]
        assert len(places) in (3, 4) and min(np.diff(places)) > 0.07
    cli(*words[:4], tmp_path / "again", *words[5:], "--max-epochs", 3.5, "--workers", 5)
    assert token_files(tmp_path / "again") == token_files(out)


def test_other_tokenizers_are_refused(cli, corpus, sources, tmp_path, out):
    cli("tokenize", corpus, "--output", tmp_path / "C", "--tokenizer", small_tokenizer(wide=True))
    assert (
        "different tokenizers"
        in cli("mix", f"{tmp_path}/A=1", f"{tmp_path}/C=1", "--output", out, status=2).err
    )
