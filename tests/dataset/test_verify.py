"""`verify` finds each kind of damage, and names the file."""

import json
import shutil
import subprocess
import sys
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import TEXTS, build, write_jsonl
from tokenbeam.formats import FORMATS

SHARD, INDEX = "shard_train_000001.npy", "index/train-000001.parquet"


@pytest.fixture
def dataset(corpus, out):
    build(corpus, out, num_shards=3)
    return out


def reseal(folder, path):
    """Makes the manifest agree with a changed file, as a faulty writer would have."""
    data = (folder / path).read_bytes()

    def mend(entry):
        if entry.get("path") == path:
            entry.update(bytes=len(data), checksum=f"crc32:{zlib.crc32(data):08x}")
        return entry

    (folder / "manifest.json").write_text(
        json.dumps(json.loads((folder / "manifest.json").read_text(), object_hook=mend))
    )


@pytest.mark.parametrize("format", FORMATS)
def test_one_flipped_bit_in_each_file(cli, corpus, out, small, format):
    manifest = build(corpus, out, format=format, seq_len=101)
    train = manifest.splits["train"]
    shard = train.shards[0]
    for damaged in ([shard, train.remainder, *manifest.files], [shard.indexes[-1]], shard.sidecars):
        originals = {out / file.path: (out / file.path).read_bytes() for file in damaged}
        for path, data in originals.items():
            path.write_bytes(data[:-9] + bytes([data[-9] ^ 1]) + data[-8:])
        problems = cli("verify", out, "--json", status=int(bool(damaged))).json["problems"]
        assert sorted(problem.split()[0] for problem in problems) == sorted(map(str, originals))
        for path, data in originals.items():
            path.write_bytes(data)


def test_short_missing_and_stray_shards(cli, dataset):
    shutil.copy(dataset / SHARD, dataset / "shard_train_000003.npy")
    (dataset / SHARD).write_bytes((dataset / SHARD).read_bytes()[:-2])
    (dataset / "shard_train_000002.npy").unlink()
    error = cli("verify", dataset, status=1).err
    assert (
        f"{SHARD} has " in error
        and "000002.npy is missing" in error
        and "000003.npy is a stray" in error
    )


def test_an_id_outside_the_vocabulary(cli, dataset):
    tokens = np.load(dataset / SHARD)
    tokens[7] = 900
    np.save(dataset / SHARD, tokens)
    reseal(dataset, SHARD)
    assert (
        f"{SHARD}: token 7 is 900, outside the vocabulary" in cli("verify", dataset, status=1).err
    )


@pytest.mark.parametrize("change", [(1, -1), (1, 0)], ids=["an edge moved", "a wrong sum"])
def test_an_index_at_odds_with_its_shard(cli, dataset, change):
    index = pq.read_table(dataset / INDEX)
    lengths = index["length"].to_numpy().copy()
    lengths[:2] += change
    pq.write_table(index.set_column(0, "length", pa.array(lengths)), dataset / INDEX)
    reseal(dataset, INDEX)
    assert INDEX in cli("verify", dataset, status=1).err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda m: m.update(format_version=3, dtype=None),
            "format_version 3, and this tokenbeam reads up to 2. Upgrade",
        ),
        (lambda m: m["splits"]["train"].update(tokens=5), "do not add up"),
        (
            lambda m: m["splits"]["train"]["shards"][0].update(path="../x.npy"),
            "outside the dataset's folder",
        ),
        (lambda m: m.pop("dtype"), "is damaged"),
        (lambda m: m.update(dtype="float99"), "is damaged"),
    ],
)
def test_wrong_manifests(cli, dataset, change, message):
    manifest = json.loads((dataset / "manifest.json").read_text())
    change(manifest)
    (dataset / "manifest.json").write_text(json.dumps(manifest))
    assert message in cli("verify", dataset, status=1).err


def test_against_source(cli, corpus, dataset):
    assert cli("verify", dataset, "--against-source", "--json").json["compared_with_source"] == 200
    write_jsonl(corpus / "part-1.jsonl", [text + "!" for text in TEXTS[100:200]])
    cli("verify", dataset)
    assert f"of {corpus}/part-1.jsonl" in cli("verify", dataset, "--against-source", status=1).err


def _drop_a_shard(manifest):
    train = manifest["splits"]["train"]
    gone = train["shards"].pop(1)
    train.update(tokens=train["tokens"] - gone["tokens"])
    train.update(documents=train["documents"] - gone["documents"])


EDITS = {
    "a shard removed": lambda m: m["splits"]["train"]["shards"].pop(),
    "a shard removed, and the totals too": _drop_a_shard,
    "shards reordered": lambda m: m["splits"]["train"]["shards"].reverse(),
    "no markers": lambda m: m.update(markers="none"),
    "unknown markers": lambda m: m.update(markers="some"),
    "another EOS": lambda m: m["tokenizer"].update(eos_id=None),
    "another tokenizer": lambda m: m["tokenizer"].update(sha256="0" * 64),
    "another format": lambda m: m.update(format="llmc"),
    "another dtype": lambda m: m.update(dtype="uint32"),
    "rows": lambda m: m["options"].update(seq_len=1),
    "padding": lambda m: m["splits"]["train"].update(padding=5),
    "no split": lambda m: m.update(splits={}),
    "no inputs": lambda m: m.update(inputs=[]),
    "no small files": lambda m: m.update(files=[]),
}


@pytest.mark.parametrize("edit", EDITS)
def test_what_verify_refuses_is_not_converted(cli, dataset, tmp_path, edit):
    manifest = json.loads((dataset / "manifest.json").read_text())
    EDITS[edit](manifest)
    (dataset / "manifest.json").write_text(json.dumps(manifest))
    error = cli("verify", dataset, status=1).err
    assert cli("convert", dataset, "--output", tmp_path / "new", status=1).err == error


@pytest.mark.parametrize("packing", ["concat", "best-fit"])
def test_any_changed_link_or_length_is_found(cli, corpus, out, packing):
    """A wrong link would send the reader into another document, or round in a circle."""
    build(corpus, out, num_shards=3, seq_len=64, packing=packing)
    index, chance = pq.read_table(out / INDEX), np.random.default_rng(0)
    start = len(np.load(out / "shard_train_000000.npy"))
    linked = np.flatnonzero(index["next"].to_numpy() >= 0)
    for name, rows, value in [
        ("next", [0], start),
        ("next", chance.choice(linked, 1), -1),
        ("next", chance.choice(linked, 1), 10**12),
        ("offset", chance.choice(linked, 1), 7),
        ("length", chance.choice(linked, 1), 0),
        ("source", slice(None), 3),
    ]:
        values = index[name].to_numpy().copy()
        values[rows] = value
        changed = index.set_column(index.schema.get_field_index(name), name, pa.array(values))
        pq.write_table(changed, out / INDEX)
        reseal(out, INDEX)
        assert "index" in cli("verify", out, status=1).err
    for data in (b"no table", None):
        (out / INDEX).write_bytes(data) if data else pq.write_table(index.drop("next"), out / INDEX)
        reseal(out, INDEX)
        assert INDEX in cli("verify", out, status=1).err


def test_a_small_dataset_is_verified_without_the_code_that_makes_one(dataset):
    script = "import sys; from tokenbeam.pipelines.cli.main import main; "
    script += f"assert main(['verify', {str(dataset)!r}]) == 0; print(*sys.modules)"
    modules = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not modules & {"apache_beam", "pyarrow.compute", "tokenizers", "tqdm", "yaml"}
    assert not modules & {"tokenbeam.corpus", "tokenbeam.select", "tokenbeam.writer"}
