"""The commands of docs/recipes.md, as they stand there."""

import json
import re
import shlex
from pathlib import Path

import datasets
import numpy as np
import pytest
import tiktoken

from tests.corpus.test_hub import card, config, parquet
from tests.environments import REPOSITORY
from tests.servers.dataflow import replay
from tests.servers.hub import TOKEN
from tests.support import TEXTS, asset, documents, reference, write_jsonl
from tokenbeam import storage

BLOCKS = re.findall(r"```sh\n(.*?)```", (REPOSITORY / "docs/recipes.md").read_text(), re.S)
TRAIN, VAL = TEXTS[:280], TEXTS[280:]


@pytest.fixture
def recipe(cli, hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for repo, name in [
        ("openai-community/gpt2", "gpt2"),
        ("google-bert/bert-base-uncased", "bert"),
        ("google-t5/t5-small", "t5"),
    ]:
        hub.add(repo, {path.name: path.read_bytes() for path in Path(asset(name)).iterdir()})

    def run(word, bucket="", flags=()):
        (block,) = [block for block in BLOCKS if word in block]
        block = block.replace("my-bucket", bucket.partition("://")[2]).replace("\\\n", "")
        for line in block.splitlines():
            cli(*shlex.split(line)[1:], *flags)

    return run


def add_dataset(hub, repo, name):
    readme = card(config(name, train="data/train-*", validation="data/validation-*"))
    files = {"data/train-0.parquet": parquet(TRAIN), "data/validation-0.parquet": parquet(VAL)}
    hub.add(repo, files | {"README.md": readme})


def split_at(ids, marker):
    return sorted(piece.tolist() for piece in np.split(ids, marker) if len(piece))


def test_tinystories(recipe, hub):
    add_dataset(hub, "roneneldan/TinyStories", "default")
    recipe("TinyStories")
    encode = tiktoken.get_encoding("r50k_base").encode_ordinary
    for name, texts in (("train", TRAIN), ("val", VAL)):
        ids = np.fromfile(f"data/tinystories/{name}.bin", np.uint16)
        assert split_at(ids, np.flatnonzero(ids == 50256) + 1) == sorted(
            [*encode(t), 50256] for t in texts
        )


def test_fineweb_edu(recipe, hub):
    texts = [f"{n} {text[:200]}" for n in range(10) for text in TEXTS]
    readme = card(config("default", train="data/*/*"), config("sample-10BT", train="sample/10BT/*"))
    hub.add(
        "HuggingFaceFW/fineweb-edu",
        {"README.md": readme, "sample/10BT/000_00000.parquet": parquet(texts)},
    )
    recipe("fineweb-edu")
    names = list(Path("edu_fineweb10B").iterdir())
    train, val = ([path for path in names if word in path.name] for word in ("train", "val"))
    assert (len(train), len(val)) == (100, 1)
    ids = np.concatenate([np.load(path) for path in train + val])
    encode = tiktoken.get_encoding("r50k_base").encode_ordinary
    assert split_at(ids, np.flatnonzero(ids == 50256)) == sorted([50256, *encode(t)] for t in texts)


def test_datatrove_on_s3(recipe, hub, s3):
    add_dataset(hub, "allenai/c4", "en")
    recipe("allenai/c4", bucket := s3.bucket())
    assert sorted(documents(f"{bucket}/c4")) == sorted(
        reference(TRAIN, asset("gpt2"), after=[50256])
    )
    metadata = storage.read_all(f"{bucket}/c4/train/00000_shard.ds.metadata")
    assert metadata.startswith(b"openai-community/gpt2|2\n")


def test_rows_for_cramming(recipe, hub, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    monkeypatch.setattr("datasets.config.USE_PARQUET_EXPORT", False)
    add_dataset(hub, "Salesforce/wikitext", "wikitext-103-raw-v1")
    recipe("wikitext")
    rows = np.array(
        datasets.load_dataset("my-org/wikitext-128", split="train", cache_dir=tmp_path / "cache")[
            "input_ids"
        ][:]
    )
    assert rows.shape == (sum(map(len, reference(TRAIN, asset("bert"), after=[102]))) // 128, 128)
    assert rows.ravel().tolist() == [id for ids in documents("rows") for id in ids][: rows.size]
    assert 101 not in rows


def test_counting_on_dataflow(recipe, gcs, dataflow, tmp_path):
    bucket = gcs.bucket()
    for n in range(3):
        write_jsonl(f"{bucket}/shards/{n}.jsonl", TEXTS[n::3])
    dataflow.on_submit = lambda: replay(dataflow.staged(), tmp_path / "worker")
    recipe("DataflowRunner", bucket, dataflow.flags[-2:])
    counts = json.loads(storage.read_all(f"{bucket}/counts.json"))
    assert counts["training_tokens_count"] == sum(map(len, reference(TEXTS, asset("t5"))))
    assert len(counts["files"]) == 3
