"""The stored dataset of format version 2 keeps its masks. Never remake it."""

import json

import pyarrow.parquet as pq
import pytest

import tokenbeam
from tests.environments import REPOSITORY

STORED = REPOSITORY / "tests/stored/v2"
DATASET = STORED / "parquet-chat-and-text"


def trained_text(record):
    if record["kind"] == "plain":
        return f"{record['text']}<eos>"
    answers = (one["content"] for one in record["messages"] if one["role"] == "assistant")
    return "".join(f"{answer}<end>" for answer in answers)


def check_masks(folder):
    records = list(map(json.loads, (STORED / "source.jsonl").read_text("utf-8").splitlines()))
    found = {}
    for split in ("train", "val"):
        dataset = tokenbeam.open(folder, split)
        for number, ids in enumerate(dataset):
            found[dataset.source(number).row] = dataset.decode(ids[dataset.mask(number)])
    assert found == dict(enumerate(map(trained_text, records), 1))
    tokenbeam.verify(folder)


def test_it_opens_and_verifies_with_its_masks():
    assert tokenbeam.open(DATASET).manifest.format_version == 2
    check_masks(DATASET)


def test_the_loader_gives_its_stored_labels():
    labels = pq.read_table(DATASET / "data/train-00000-of-00001.parquet")["labels"].to_pylist()
    assert sorted(tokenbeam.open(DATASET).loader(len(labels))[0]["labels"].tolist()) == sorted(
        labels
    )


@pytest.mark.parametrize("rows", [{}, {"seq_len": 100}])
def test_it_converts_with_its_masks(out, rows):
    tokenbeam.convert(DATASET, out, format="parquet", **rows)
    check_masks(out)
