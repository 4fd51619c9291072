"""Fixed-length rows, by `concat` and by `best-fit`."""

from collections import Counter
from itertools import accumulate, chain

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import tokenbeam
from tests.support import PAD, TEXTS, build, documents, make_texts, reference, write_jsonl
from tokenbeam.errors import TokenbeamError
from tokenbeam.writer.packing import best_fit


@given(
    width=st.integers(1, 700), shards=st.integers(1, 12), format=st.sampled_from(["npy", "parquet"])
)
def test_concat_leaves_one_remainder(tmp_path_factory, small, width, shards, format):
    folder = tmp_path_factory.mktemp("concat")
    source = write_jsonl(folder / "a.jsonl", TEXTS[:80])
    build(source, folder / "whole")
    train = build(source, folder / "rows", seq_len=width, num_shards=shards, format=format).splits[
        "train"
    ]
    stream = list(chain(*documents(folder / "whole")))
    rows = tokenbeam.open(folder / "rows").windows()
    assert [row.tolist() for row in rows] == [
        stream[at : at + width] for at in range(0, len(stream) - width + 1, width)
    ]
    assert (train.remainder.tokens if train.remainder else 0) == len(stream) % width
    sizes = [shard.tokens / width for shard in train.shards]
    assert (
        len(sizes) == shards
        and all(size.is_integer() for size in sizes)
        and max(sizes) - min(sizes) <= 1
    )
    assert documents(folder / "rows") == documents(folder / "whole")


@given(width=st.integers(1, 700), shuffle=st.booleans())
def test_best_fit_cuts_only_what_cannot_fit(tmp_path_factory, small, width, shuffle):
    folder = tmp_path_factory.mktemp("fit")
    source = write_jsonl(folder / "a.jsonl", TEXTS[:80])
    manifest = build(
        source,
        folder / "out",
        seq_len=width,
        packing="best-fit",
        format="parquet",
        num_shards=3,
        shuffle=shuffle,
    )
    pieces, padding = Counter(), 0
    for row in pq.read_table(folder / "out/data").to_pylist():
        ids, ends = row["input_ids"], [*accumulate(row["seq_lengths"])]
        assert len(ids) == width == ends[-1]
        found = [tuple(ids[a:b]) for a, b in zip([0, *ends], ends)]
        if set(found[-1]) == {PAD}:
            padding += len(found.pop())
        pieces.update(found)
    expected = reference(TEXTS[:80])
    assert pieces == Counter(
        tuple(ids[at : at + width]) for ids in expected for at in range(0, len(ids), width)
    )
    assert manifest.splits["train"].padding == padding
    assert sorted(documents(folder / "out")) == sorted(expected)


@given(st.lists(st.integers(1, 20), max_size=60))
def test_best_fit_against_the_plain_algorithm(sizes):
    spaces = []
    for size in sorted(sizes, reverse=True):
        if fitting := [space for space in spaces if space >= size]:
            spaces[spaces.index(min(fitting))] -= size
        else:
            spaces.append(20 - size)
    bins, left = best_fit(np.array(sizes, np.int64), 20)
    assert sorted(left) == sorted(spaces)
    assert (np.bincount(bins, sizes, len(left)) + left == 20).all()


def test_the_order_of_rows_says_nothing_of_length(tmp_path, out):
    build(
        write_jsonl(tmp_path / "a.jsonl", make_texts(3000)),
        out,
        seq_len=256,
        packing="best-fit",
        format="parquet",
    )
    longest = np.array([max(row) for row in pq.read_table(out / "data")["seq_lengths"].to_pylist()])
    assert abs(stats.spearmanr(np.arange(len(longest)), longest).statistic) < 0.05
    assert abs(stats.spearmanr(longest[:-1], longest[1:]).statistic) < 0.05


def test_remainder_and_padding_are_reported(cli, corpus, tmp_path):
    total = sum(map(len, reference(TEXTS)))
    assert (
        f"a remainder of {total % 1000} tokens"
        in cli("tokenize", corpus, "--output", tmp_path / "a", "--seq-len", 1000).out
    )
    result = cli(
        "tokenize",
        corpus,
        "--output",
        tmp_path / "b",
        "--seq-len",
        1000,
        "--packing",
        "best-fit",
        "--pad-token",
        "<bos>",
    )
    padding = sum(int((row == 1).sum()) for row in tokenbeam.open(tmp_path / "b").windows())
    assert padding and f"{padding:,} tokens of padding" in result.out


def test_too_little_for_a_row(cli, corpus, tmp_path, out):
    with pytest.raises(TokenbeamError, match="too few tokens to fill one row"):
        build(corpus, tmp_path / "none", seq_len=10**6)
    result = cli(
        "tokenize",
        corpus,
        "--output",
        out,
        "--seq-len",
        500,
        "--format",
        "nanogpt",
        "--val-input",
        write_jsonl(tmp_path / "v.jsonl", ["v"]),
    )
    assert "val split is too small" in result.out and documents(out, "val") == reference(["v"])
    cli("verify", out)
