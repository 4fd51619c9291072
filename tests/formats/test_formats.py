"""Each format's layout, byte by byte, parsed here without tokenbeam's own reader."""

import csv
import gzip
import json
import pickle
import struct
from itertools import accumulate, chain, pairwise

import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.support import (
    TEXTS,
    documents,
    manifest_of,
    reference,
    small_tokenizer,
    write,
    write_jsonl,
)
from tokenbeam.formats import FORMATS


@pytest.fixture(params=[False, True], ids=["16-bit", "32-bit"])
def wide(request):
    return request.param


@pytest.fixture
def make(cli, corpus, out, small, wide):
    """Writes two shards in input order, and returns the documents that they should hold."""

    def make(format, *words):
        shards = [] if format == "nanogpt" else ["--num-shards", 2]
        cli(
            "tokenize",
            corpus,
            "--output",
            out,
            "--format",
            format,
            "--no-shuffle",
            "--tokenizer",
            small_tokenizer(wide),
            *shards,
            *words,
        )
        cli("verify", out)
        markers = {"before": [1], "after": []} if format == "llmc" else {}
        expected = reference(TEXTS, small_tokenizer(wide), **markers)
        assert documents(out) == expected
        return expected

    return make


def flat(lists):
    return list(chain.from_iterable(lists))


def numbers(data, code):
    return [n for (n,) in struct.iter_unpack(f"<{code}", data)]


def test_npy(make, out, wide, corpus):
    expected = make(
        "npy", "--val-input", write_jsonl(corpus.parent / "v.jsonl", ["v"]), "--name", "edu"
    )
    names = sorted(path.name for path in out.iterdir())  # as build-nanogpt's loader finds them
    assert [name for name in names if "val" in name] == ["edu_val_000000.npy"]
    assert [name for name in names if "train" in name] == [
        "edu_train_000000.npy",
        "edu_train_000001.npy",
    ]
    arrays = [np.load(out / name) for name in names if "train" in name]
    assert flat(a.tolist() for a in arrays) == flat(expected)
    assert arrays[0].dtype == ("<u4" if wide else "<u2")


@pytest.mark.parametrize("wide", [False])
def test_nanogpt(make, out):
    expected = make("nanogpt")
    assert numbers((out / "train.bin").read_bytes(), "H") == flat(expected)
    assert len(manifest_of(out)["splits"]["train"]["shards"][0]["indexes"]) > 5, "written in pieces"
    assert pickle.loads((out / "meta.pkl").read_bytes()) == {"vocab_size": 900}


def test_llmc(make, out, wide):
    expected, found = make("llmc"), []
    for path in sorted(out.glob("fineweb_train_*.bin")):
        data = path.read_bytes()
        tokens = numbers(data[1024:], "I" if wide else "H")
        assert numbers(data[:1024], "i") == [
            *((20240801, 7) if wide else (20240520, 1)),
            len(tokens),
            *[0] * 253,
        ]
        found += tokens
    assert found == flat(expected)


def test_megatron(make, out, wide):
    expected, found = make("megatron"), []
    words = (out / "train.blend.txt").read_text().split()
    for weight, prefix in zip(words[::2], words[1::2]):
        index, data = ((out / f"{prefix}.{kind}").read_bytes() for kind in ("idx", "bin"))
        magic, version, code, count, bounds = struct.unpack_from("<9sQBQQ", index)
        assert (magic, version, code, bounds) == (b"MMIDIDX\0\0", 1, 4 if wide else 8, count + 1)
        lengths, rest = (
            numbers(index[34 : 34 + 4 * count], "i"),
            numbers(index[34 + 4 * count :], "q"),
        )
        assert rest[count:] == list(range(count + 1)) and int(weight) == sum(lengths)
        found += [
            list(struct.unpack_from(f"<{n}{'i' if wide else 'H'}", data, at))
            for n, at in zip(lengths, rest)
        ]
    assert found == expected


def test_datatrove(make, out, wide):
    expected, found = make("datatrove"), []
    for path in sorted(out.glob("train/*.ds")):
        tokens = numbers(path.read_bytes(), "I" if wide else "H")
        ends = numbers(path.with_suffix(".ds.index").read_bytes(), "Q")
        found += [tokens[a:b] for a, b in zip([0, *ends], ends)]
        lines = [
            f"{out}/tokenizer|{4 if wide else 2}",
            str(len(tokens)),
            f"{len(tokens) / 1000:.3g} kT",
        ]
        assert path.with_suffix(".ds.metadata").read_text().replace(".0 kT", " kT") == "\n".join(
            lines
        )
    assert found == expected
    assert (out / "train/shard.ds.metadata").read_text().split("\n")[1] == str(len(flat(expected)))


def test_olmo(make, out, wide):
    expected, found, places = make("olmo", "--id-field", "id"), [], []
    for path in sorted(out.glob("train/part-*.npy")):
        tokens = numbers(path.read_bytes(), "I" if wide else "H")
        for line in gzip.decompress(path.with_suffix(".csv.gz").read_bytes()).decode().splitlines():
            start, end, *place = line.split(",")
            found.append(tokens[int(start) : int(end)])
            places.append(place)
    assert found == expected
    assert places == [
        [f"doc-{n % 100}", f"part-{n // 100}.jsonl", str(n % 100 + 1)] for n in range(300)
    ]


def test_olmo_ids_stay_text(cli, tmp_path, out):
    source = write(tmp_path / "a.jsonl", json.dumps({"text": "a", "id": '=cmd(),"x"\ny\x9b\u202e'}))
    cli("tokenize", source, "--output", out, "--format", "olmo", "--id-field", "id")
    (line,) = gzip.decompress(next(out.glob("train/*.csv.gz")).read_bytes()).decode().splitlines()
    assert next(csv.reader([line]))[2] == '%3Dcmd(),"x"%0Ay%C2%9B%E2%80%AE'


def test_parquet(make, out):
    expected = make("parquet")
    assert sorted(p.name for p in out.glob("data/*")) == [
        f"train-0000{n}-of-00002.parquet" for n in (0, 1)
    ]
    assert pq.read_table(out / "data").to_pydict() == {
        "input_ids": expected,
        "labels": [[-100, *ids[1:]] for ids in expected],
    }


def test_mds(make, out):
    expected, found = flat(make("mds", "--seq-len", 50)), []
    for shard in json.loads((out / "train/index.json").read_text())["shards"]:
        data = (out / "train" / shard["raw_data"]["basename"]).read_bytes()
        count, *offsets = numbers(data[: 4 * (shard["samples"] + 2)], "I")
        assert (
            (count, offsets[-1])
            == (shard["samples"], shard["raw_data"]["bytes"])
            == (count, len(data))
        )
        assert json.loads(data[4 * (count + 2) : offsets[0]]).items() <= shard.items()
        assert (shard["column_encodings"], shard["column_sizes"]) == (["ndarray:int32:50"], [200])
        found += [numbers(data[a:b], "i") for a, b in pairwise(offsets)]
    assert found == [expected[at : at + 50] for at in range(0, len(expected) - 49, 50)]


def test_litdata(make, out, wide):
    expected, found = make("litdata"), []
    index = json.loads((out / "train/index.json").read_text())
    assert index["config"]["data_format"] == [f"no_header_numpy:{2 if wide else 5}"]
    for chunk in index["chunks"]:
        data = (out / "train" / chunk["filename"]).read_bytes()
        count, *offsets = numbers(data[: 4 * (chunk["chunk_size"] + 2)], "I")
        items = [numbers(data[a:b], "i" if wide else "H") for a, b in pairwise(offsets)]
        assert (count, offsets[0], offsets[-1]) == (
            len(items),
            4 * (count + 2),
            chunk["chunk_bytes"],
        )
        assert chunk["dim"] == [*accumulate(map(len, items))][-1]
        found += items
    assert found == expected


@pytest.mark.parametrize("wide", [False])
@pytest.mark.parametrize("packing", ["concat", "best-fit"])
@pytest.mark.parametrize("format", FORMATS)
def test_every_format_holds_rows(cli, corpus, out, small, wide, format, packing):
    cli(
        "tokenize",
        corpus,
        "--output",
        out,
        "--format",
        format,
        "--seq-len",
        128,
        "--packing",
        packing,
        "--markers",
        "both",
    )
    cli("verify", out, "--against-source")
    assert sorted(documents(out)) == sorted(reference(TEXTS, before=[1]))


@pytest.mark.parametrize(
    ("words", "way_out"),
    [
        (["--format", "nanogpt", "--tokenizer", "WIDE"], "--format npy"),
        (["--format", "nanogpt", "--num-shards", 4], "--format npy"),
        (["--format", "nanogpt", "--name", "x"], "--name cannot apply"),
        (["--format", "llmc", "--shard-tokens", "3B"], "Lower --shard-tokens"),
        (["--format", "mds", "--seq-len", 8, "--shard-tokens", "2B"], "Lower --shard-tokens"),
        (["--format", "litdata", "--shard-tokens", "3B"], "Lower --shard-tokens"),
        (["--format", "mds"], "needs --seq-len"),
        (["--name", "pretrain"], "Choose another --name"),
        (["--name", "retrieval"], "Choose another --name"),
        (["--name", "../x"], "--name may hold"),
    ],
)
def test_refusals_come_before_any_work(cli, corpus, out, words, way_out):
    words = [small_tokenizer(wide=True) if word == "WIDE" else word for word in words]
    assert way_out in cli("tokenize", corpus, "--output", out, *words, status=2).err
    assert not out.exists()


def test_a_missing_validation_file_is_pointed_out(cli, corpus, out):
    assert "--val-fraction" in cli("tokenize", corpus, "--output", out, "--format", "nanogpt").out
    assert (
        "Note: nanoGPT"
        not in cli(
            "tokenize",
            corpus,
            "--output",
            out,
            "--format",
            "nanogpt",
            "--val-fraction",
            0.1,
            "--overwrite",
        ).out
    )
