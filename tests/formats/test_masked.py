"""Each format's mask, parsed here as its trainer would, and read back by tokenbeam."""

import csv
import gzip
import json
from collections import Counter
from itertools import pairwise

import apache_beam as beam
import numpy as np
import pyarrow.parquet as pq
import pytest

import tokenbeam
from tests.support import build, make_texts, pipeline, small_tokenizer, write_jsonl
from tests.writer.test_masks import found, labelled, make_turns, write_talks
from tokenbeam.transforms import TokenizedDocument, WriteTokenShards

ROW = 256
TALKS = make_turns(60, 3)


@pytest.fixture(scope="module")
def talks(tmp_path_factory):
    write_talks(TALKS, folder := tmp_path_factory.mktemp("talks"), train_on="assistant")
    return folder


def signed(ids, trained):
    return tuple(int(id) if is_on else -int(id) for id, is_on in zip(ids, trained, strict=True))


def npy(folder):
    for path in folder.glob("train/*.tokens.npy"):
        ids, mask = np.load(path), np.load(str(path).replace(".tokens.npy", ".mask.npy"))
        assert mask.dtype == bool
        index = pq.read_table(folder / f"index/train-{path.name[6:12]}.parquet")
        bounds = np.cumsum([0, *index["length"].to_pylist()])
        yield from (signed(ids[a:b], mask[a:b]) for a, b in pairwise(bounds) if mask[a:b].any())


def olmo(folder):
    for path in folder.glob("train/token_ids_part_*.npy"):
        mask = np.fromfile(path.with_name(path.name.replace("token_ids", "labels_mask")), bool)
        ids = np.fromfile(path, "<u2")
        assert len(ids) == len(mask)
        with gzip.open(path.with_suffix(".csv.gz"), "rt") as text:
            spans = [slice(int(start), int(end)) for start, end, *_ in csv.reader(text)]
        yield from (signed(ids[span], mask[span]) for span in spans)


def datatrove(folder):
    for path in folder.glob("train-masked/*.ds"):
        ids, mask = np.fromfile(path, "<u2"), np.fromfile(f"{path}.loss", bool)
        bounds = [0, *np.fromfile(f"{path}.index", "<i8")]
        yield from (signed(ids[a:b], mask[a:b]) for a, b in pairwise(bounds) if mask[a:b].any())


def mds_samples(folder):
    for shard in json.loads((folder / "train/index.json").read_text())["shards"]:
        assert (shard["column_names"], shard["column_sizes"]) == (["turns"], [None])
        data = (folder / "train" / shard["raw_data"]["basename"]).read_bytes()
        count, *offsets = np.frombuffer(data, "<u4", shard["samples"] + 2).tolist()
        assert (count, offsets[-1]) == (shard["samples"], len(data))
        for start, stop in pairwise(offsets):
            assert int.from_bytes(data[start : start + 4], "little") == stop - start - 4
            yield json.loads(data[start + 4 : stop])


def mds(folder):
    for turns in mds_samples(folder):
        yield labelled([(turn["input_ids"], turn["labels"]) for turn in turns])


def megatron_bridge(folder):
    for row in pq.read_table(folder / "train").to_pylist():
        ids, mask = row["input_ids"], row["loss_mask"]
        for start, stop in pairwise([*row["seq_start_id"], len(ids)]):
            assert mask[stop - 1] == 0
            yield signed(ids[start:stop], [0, *mask[start : stop - 1]])


@pytest.mark.parametrize("seq_len", [None, ROW])
@pytest.mark.parametrize("parse", [npy, olmo, datatrove, mds, megatron_bridge])
def test_the_trainer_and_our_reader_get_the_mask(talks, tmp_path, parse, seq_len):
    out, plain = tmp_path / "out", tmp_path / "parquet"
    options = {"num_shards": 2, "seq_len": seq_len}
    tokenbeam.convert(talks, out, format=parse.__name__.replace("_", "-"), **options)
    expected = Counter(map(labelled, TALKS))
    assert Counter(parse(out)) == expected == found(out)
    tokenbeam.verify(out)

    tokenbeam.convert(talks, plain, format="parquet", **options)
    ours, theirs = tokenbeam.open(out), tokenbeam.open(plain)
    assert list(map(list, ours.windows(37, 29))) == list(map(list, theirs.windows(37, 29)))
    tokenbeam.convert(out, plain, format="parquet", overwrite=True)
    assert found(plain) == expected


def test_build_nanogpt_finds_no_masked_shard(cli, talks, out):
    printed = cli("convert", talks, "--output", out, "--format", "npy").out
    assert "nanogpt" not in printed.replace(str(out), "") and ".loader(" in printed
    assert not list(out.rglob("*train*.npy"))
    tokenbeam.convert(talks, out, train_on="all", overwrite=True)
    assert [path.name for path in out.rglob("*.npy")] == ["shard_train_000000.npy"]


def test_olmo_refuses_rows_that_it_cannot_pack(talks, out):
    with pytest.raises(tokenbeam.UsageError, match="power of two"):
        tokenbeam.convert(talks, out, format="olmo", seq_len=160)


def test_mds_ends_a_sample_with_its_last_response(cli, tmp_path, out):
    talk = TokenizedDocument(np.array([5, 6, 7, 8, 9]), mask=np.array([0, 1, 3, 0, 2]))
    with pipeline(1) as p:
        write = WriteTokenShards(tmp_path / "in", small_tokenizer(), train_on="assistant")
        p | beam.Create([talk]) | write
    printed = cli("convert", tmp_path / "in", "--output", out, "--format", "mds").out
    assert "name: finetuning" in printed and "target_responses: all" in printed
    assert list(mds(out)) == [(-5, 6, 7)]
    assert found(out) == {(-5, 6, 7, -8, -9): 1}


def test_mds_refuses_to_split_a_plain_document(talks, tmp_path, out):
    build(write_jsonl(tmp_path / "in.jsonl", make_texts(30)), tmp_path / "plain")
    with pytest.raises(tokenbeam.TokenbeamError, match="only whole ones"):
        tokenbeam.mix([talks, tmp_path / "plain"], out, format="mds", seq_len=160)
    tokenbeam.mix([talks, tmp_path / "plain"], out, format="mds", overwrite=True)
    assert Counter(mds(out)) == found(talks) + found(tmp_path / "plain")
