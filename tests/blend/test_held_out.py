"""Mixes that can be evaluated, mixes without weights, and converting one split."""

from collections import Counter

import pytest

import tokenbeam
from tests.support import build, documents, make_texts, manifest_of, write_jsonl


@pytest.fixture
def folders(tmp_path):
    """Three datasets whose held-out sets are of very different sizes."""
    names = {"web": 0.05, "code": 0.2, "my books": 0.4}
    for seed, (name, held_out) in enumerate(names.items()):
        texts = make_texts(1500, seed, longest=60)
        build(
            write_jsonl(tmp_path / f"{seed}.jsonl", texts), tmp_path / name, val_fraction=held_out
        )
    return [tmp_path / name for name in names]


def test_val_has_the_training_weights_and_each_source_stays_whole(cli, folders, out, small):
    cli("mix", *(f"{f}={w}" for f, w in zip(folders, (60, 30, 10))), "--output", out)
    cli("verify", out)
    val, tokens = tokenbeam.open(out, "val"), Counter()
    for number, ids in enumerate(val):
        tokens[val.source(number).file.partition("/")[0]] += len(ids)
    shares = [tokens[folder.name] / tokens.total() for folder in folders]
    assert shares == pytest.approx([0.6, 0.3, 0.1], abs=0.02)
    assert tokens["web"] == tokenbeam.open(folders[0], "val").num_tokens, "as large as it can be"
    for folder, name in zip(folders, ("val_web", "val_code", "val_my_books")):
        assert sorted(documents(out, name)) == sorted(documents(folder, "val"))
    trained = sum(len(tokenbeam.open(folder)) for folder in folders)
    assert manifest_of(out)["skipped"] == {"not_sampled": trained - len(tokenbeam.open(out))}


def test_a_source_with_nothing_held_out_is_pointed_out(cli, folders, corpus, tmp_path, out):
    build(corpus, tmp_path / "bare")
    result = cli("mix", f"{folders[0]}=1", f"{tmp_path}/bare=1", "--output", out)
    assert "bare has no val split" in result.out


def test_without_weights_all_is_taken_day_after_day(cli, folders, tmp_path, out):
    cli("mix", *folders[:2], "--output", tmp_path / "two days")
    manifest = tokenbeam.mix([tmp_path / "two days", folders[2]], out)
    assert list(manifest.splits) == ["train", "val", "val_code", "val_my_books", "val_web"]
    for split in ("train", "val"):
        expected = [ids for folder in folders for ids in documents(folder, split)]
        assert sorted(documents(out, split)) == sorted(expected)
    assert not manifest.skipped
    assert (
        "every dataset" in cli("mix", folders[0], f"{folders[1]}=2", "--output", out, status=2).err
    )


def test_convert_takes_one_split(cli, folders, out):
    cli("convert", folders[1], "--split", "validation", "--no-shuffle", "--output", out)
    assert list(manifest_of(out)["splits"]) == ["val"]
    assert documents(out, "val") == documents(folders[1], "val")
    wrong = cli("convert", folders[1], "--split", "test", "--output", out, status=2)
    assert "It has: train, val" in wrong.err
