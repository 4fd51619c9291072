"""The order: the same bytes however the job runs, and a shuffle that stands up to statistics."""

import shutil
from collections import Counter
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import tokenbeam
from tests.support import (
    TEXTS,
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
from tokenbeam import storage
from tokenbeam.storage.local import LocalStore
from tokenbeam.transforms import ReadDocuments, Tokenize, WriteTokenShards
from tokenbeam.writer.shards import ShardWriter


@pytest.mark.parametrize(
    "words",
    [[], ["--no-shuffle"], ["--seq-len", 64, "--packing", "best-fit", "--max-tokens", "50k"]],
)
def test_same_bytes_for_any_worker_count_and_folder(cli, corpus, tmp_path, small, words):
    found = []
    for workers in (1, 2, 5):
        moved = shutil.copytree(corpus, tmp_path / f"elsewhere/{workers}")
        cli(
            "tokenize",
            moved,
            "--output",
            tmp_path / str(workers),
            "--workers",
            workers,
            "--num-shards",
            4,
            "--val-fraction",
            0.1,
            *words,
        )
        found.append(token_files(tmp_path / str(workers)))
    assert found[0] == found[1] == found[2]


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"shuffle": False},
        {"format": "parquet", "seq_len": 100},
        {"format": "olmo", "shuffle": False, "seq_len": 99, "packing": "best-fit"},
    ],
)
def test_same_bytes_for_any_unit_size_and_merge_rounds(
    corpus, tmp_path, small, monkeypatch, layout
):
    found = []
    for unit_bytes, fan_in in ((10**9, 512), (7001, 512), (997, 512), (997, 20), (997, 3)):
        monkeypatch.setattr("tokenbeam.writer.rewrite.FAN_IN", fan_in)
        build(
            corpus,
            out := tmp_path / f"{unit_bytes}-{fan_in}",
            unit_bytes=unit_bytes,
            id_field="id",
            num_shards=3,
            **layout,
        )
        found.append(snapshot(out))
    assert all(files == found[0] for files in found)


@given(
    texts=st.lists(st.text(max_size=80), max_size=30).map(lambda texts: ["one", *texts]),
    shards=st.integers(1, 40),
    shuffle=st.booleans(),
    unit_bytes=st.integers(20, 2000),
    bucket=st.integers(50, 3000),
    seed=st.integers(0, 2**63 - 1),
)
def test_round_trip(
    tmp_path_factory, monkeypatch, texts, shards, shuffle, unit_bytes, bucket, seed
):
    monkeypatch.setattr("tokenbeam.writer.buckets.BUCKET_COST", bucket)
    folder = tmp_path_factory.mktemp("trip")
    source = write_jsonl(folder / "a.jsonl", texts)
    manifest = build(
        source, folder / "out", unit_bytes=unit_bytes, num_shards=shards, shuffle=shuffle, seed=seed
    )
    dataset, train = tokenbeam.open(folder / "out"), manifest.splits["train"]
    rows = [dataset.source(n).row for n in range(len(dataset))]
    assert [dataset.decode(ids[:-1]) for ids in dataset] == [texts[row - 1] for row in rows]
    assert (sorted(rows) if shuffle else rows) == [row for row, text in enumerate(texts, 1) if text]
    assert train.documents + sum(manifest.skipped.values()) == len(texts)

    # Each cut is at the document end nearest an equal share, and no shard is empty.
    ends, count = np.cumsum([0, *map(len, dataset)]), min(shards, len(dataset))
    nearest = {ends[np.argmin(abs(ends - ends[-1] * n // count))] for n in range(count + 1)}
    assert np.cumsum([0, *(shard.tokens for shard in train.shards)]).tolist() == sorted(nearest)


def test_shard_sizes(tmp_path):
    source = write_jsonl(tmp_path / "a.jsonl", ["a"] * 100)  # two tokens each
    for size, expected in ((50, [50] * 4), (199, [100, 100]), (200, [200]), (10**9, [200])):
        manifest = build(source, tmp_path / str(size), shard_tokens=size)
        assert [shard.tokens for shard in manifest.splits["train"].shards] == expected


def positions(folder):
    """Where each document of the input landed, as a share of the order."""
    import pyarrow.parquet as pq

    index = pq.read_table(sorted(folder.glob("index/train-*.parquet")))
    order = np.lexsort((index["row"].to_numpy(), index["source"].to_numpy()))
    return order / len(order)


def test_shuffle_quality(tmp_path, small):
    for n in range(4):  # four files of one and the same document
        write_jsonl(tmp_path / f"in/{n}.jsonl", ["same"] * 2500)
    build(tmp_path / "in", tmp_path / "a", num_shards=10)
    build(tmp_path / "in", tmp_path / "b", num_shards=10, seed=1)
    a, b = positions(tmp_path / "a"), positions(tmp_path / "b")
    came = np.arange(len(a)) / len(a)

    def independent(x, y):
        return stats.chi2_contingency(np.histogram2d(x, y, 10)[0]).pvalue > 0.001

    assert independent(came, a), "every stretch of the input reaches every shard alike"
    assert independent(a[:-1], a[1:]), "neighbours part"
    assert independent(a[:2500], a[2500:5000]), "the same row of two files parts"
    assert independent(a, b), "seeds differ"
    assert abs(stats.spearmanr(came, a).statistic) < 0.04


def test_val_fraction_goes_by_content(cli, tmp_path, out):
    texts = make_texts(1500, longest=30)
    source = write_jsonl(tmp_path / "a.jsonl", texts + texts[:500])
    cli("tokenize", source, "--output", out, "--val-fraction", 0.2)
    train, val = (Counter(map(tuple, documents(out, split))) for split in ("train", "val"))
    assert not train.keys() & val.keys() and (train + val).total() == 2000
    assert stats.binomtest(len(val), 1500, 0.2).pvalue > 0.001
    build(source, tmp_path / "other", val_fraction=0.2, seed=5)
    assert Counter(map(tuple, documents(tmp_path / "other", "val"))) == val
    counted = cli("count", source, "--val-fraction", 0.2, "--json").json
    assert counted["training_tokens_count"] == manifest_of(out)["splits"]["train"]["tokens"]


def test_val_input_leaves_the_training_order_alone(cli, corpus, tmp_path, out):
    val = write_jsonl(tmp_path / "far/away/part-0.jsonl", ["held out"])
    cli("tokenize", corpus, "--val-input", val, "--output", out)
    build(corpus, tmp_path / "alone")
    assert documents(out) == documents(tmp_path / "alone")
    assert documents(out, "val") == reference(["held out"])


def test_max_documents(cli, corpus, out):
    with open(corpus / "part-1.jsonl", "a") as file:
        file.write("not read\n")
    cli("tokenize", corpus, "--output", out, "--max-documents", 200, "--no-shuffle")
    assert documents(out) == reference(TEXTS[:200])


def test_requests_do_not_grow_as_parts_times_shards(tmp_path, monkeypatch):
    source = write_jsonl(tmp_path / "a.jsonl", make_texts(6000, longest=20))
    requests = Counter()
    for name in ("read", "read_into", "create", "stat"):
        real = getattr(LocalStore, name)

        def counted(self, uri, *args, _name=name, _real=real):
            requests["parts" if "/parts/" in uri and _name == "create" else "other"] += 1
            return _real(self, uri, *args)

        monkeypatch.setattr(LocalStore, name, counted)
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    monkeypatch.setattr("tokenbeam.writer.buckets.BUCKET_COST", 3000)  # some 200 buckets
    manifest = build(
        source, tmp_path / "merged", unit_bytes=source.stat().st_size // 2000, num_shards=2000
    )
    parts, shards = 2000, len(manifest.splits["train"].shards)
    assert requests["parts"] > parts and shards > 1900
    assert requests.total() < 25 * (parts + shards), "one round would take parts times buckets"
    build(source, tmp_path / "direct", num_shards=2000)
    assert token_files(tmp_path / "merged") == token_files(tmp_path / "direct")
    assert not storage.walk(str(tmp_path / "merged/.tokenbeam-work"))


@pytest.mark.parametrize("workers", [1, 3, 6])
def test_the_shards_of_one_bucket_are_shared_among_the_workers(corpus, tmp_path, out, workers):
    build(corpus, tmp_path / "alone", num_shards=6)
    writers = mock.patch("tokenbeam.writer.finish.ShardWriter", wraps=ShardWriter)
    with writers as made, pipeline(workers) as p:
        tokens = p | ReadDocuments(corpus) | Tokenize(small_tokenizer())
        tokens | WriteTokenShards(out, num_shards=6)
    assert made.call_count == workers
    assert token_files(out) == token_files(tmp_path / "alone")
