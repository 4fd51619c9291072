"""Which files an input names."""

import gzip
import os

import datasets
import pytest

from tests.corpus.support import read_texts
from tests.support import (
    TEXTS,
    jsonl,
    manifest_of,
    write,
    write_jsonl,
)
from tokenbeam.corpus.corpus import find_corpus
from tokenbeam.errors import TokenbeamError


def fill(folder, *names):
    for name in names:
        write_jsonl(folder / name, [name])
    return folder


def splits(*inputs, val=()):
    corpus = find_corpus(list(map(str, inputs)), list(map(str, val)), workers=1)
    return {source.name: source.split for source in corpus.sources}


def test_globs(tmp_path):
    fill(tmp_path, "0.jsonl", "d/1.jsonl", "d/e/2.jsonl")
    for pattern in ("d/**/*.jsonl", "d/**.jsonl", "d/*", "[cd]"):
        assert list(splits(tmp_path / pattern)) == ["1.jsonl", "e/2.jsonl"]
    assert list(splits(tmp_path / "d/?.jsonl")) == ["1.jsonl"]


def test_a_backward_range_in_a_glob_matches_nothing(tmp_path):
    fill(tmp_path, "0.jsonl", "2.jsonl", "3.jsonl", "-.jsonl")
    with pytest.raises(TokenbeamError, match="matches no file"):
        splits(tmp_path / "dump [2024-01].jsonl")
    with pytest.raises(TokenbeamError, match="matches no file"):
        splits(tmp_path / "[3-0].jsonl")
    assert list(splits(tmp_path / "[9-02-3].jsonl")) == ["2.jsonl", "3.jsonl"]
    assert list(splits(tmp_path / "[0-].jsonl")) == ["-.jsonl", "0.jsonl"]
    assert len(splits(tmp_path / "[!3-0].jsonl")) == 4


def test_a_negated_set_in_a_glob_stays_within_a_folder(tmp_path):
    fill(tmp_path, "a-1.jsonl", "a/1.jsonl")
    assert list(splits(tmp_path / "a[!_]1.jsonl")) == ["a-1.jsonl"]


def test_a_file_is_read_once(tmp_path):
    folder = fill(tmp_path / "in [1]", "a.jsonl", "b.jsonl")
    os.symlink(folder / "a.jsonl", folder / "link.jsonl")
    os.symlink(folder, folder / "loop")
    assert sorted(read_texts(folder, folder / "*.jsonl", folder / "../in [1]/a.jsonl")) == [
        "a.jsonl",
        "b.jsonl",
    ]
    assert splits(folder / "[ab].jsonl", val=[folder / "b.jsonl"]) == {
        "a.jsonl": "train",
        "b.jsonl": "val",
    }


def test_a_file_beside_its_compressed_copy_is_refused(tmp_path):
    write(fill(tmp_path, "a.jsonl") / "a.jsonl.gz", gzip.compress(jsonl(["a.jsonl"])))
    with pytest.raises(TokenbeamError, match="look like the same data"):
        splits(tmp_path)
    assert splits(tmp_path / "*.gz") == {"a.jsonl.gz": "train"}


def test_clutter_and_own_output_are_passed_over_and_unknown_files_named(cli, corpus):
    fill(
        corpus,
        "_SUCCESS",
        "README.md",
        "LICENSE.txt",
        ".hidden.jsonl",
        ".git/a.jsonl",
        "a.crc",
        "dump.xml",
    )
    cli("count", corpus, "--output", corpus / "counts.json")
    for output in (corpus / "first", corpus, corpus / "second"):
        result = cli("tokenize", corpus, "--output", output, "--format", "parquet")
        assert manifest_of(output)["splits"]["train"]["documents"] == 300
        assert "dump.xml (unknown type" in result.out
    assert cli("count", *corpus.glob("[!d.L]*"), "--json").json["documents"] == 300


def test_inputs_that_are_wrong(cli, tmp_path, corpus):
    assert "*.csv matches no file" in cli("count", corpus / "*.csv", status=1).err
    assert "does not exist" in cli("count", corpus, tmp_path / "typo", status=1).err
    assert "--file-type" in cli("count", fill(tmp_path, "dump") / "dump", status=2).err
    assert cli("count", tmp_path / "dump", "--file-type", "jsonl", "--json").json["documents"] == 1
    wrong = cli("count", corpus, "--text-field", "body", "--on-bad-record", "skip", status=1)
    assert "only: 'id', 'text'" in wrong.err
    assert "no field 'url'" in cli("count", corpus, "--id-field", "url", status=1).err
    os.symlink(tmp_path / "gone", corpus / "broken.jsonl")
    assert "broken.jsonl" in cli("count", corpus, status=1).err


def test_inputs_from_unrelated_places_name_no_folder(gcs, corpus):
    remote = write_jsonl(f"{gcs.bucket()}/data/a.jsonl", ["a"])
    assert list(splits(corpus / "part-0.jsonl", remote)) == [
        "input-1/part-0.jsonl",
        "input-2/a.jsonl",
    ]


def test_what_the_datasets_library_keeps_on_disk(tmp_path):
    files = {
        "train": write_jsonl(tmp_path / "a.jsonl", TEXTS[:50]),
        "validation": write_jsonl(tmp_path / "b.jsonl", TEXTS[50:60]),
    }
    loaded = datasets.load_dataset(
        "json", data_files={k: str(v) for k, v in files.items()}, cache_dir=str(tmp_path / "cache")
    )
    loaded.save_to_disk(str(tmp_path / "saved"), num_shards={"train": 3, "validation": 1})
    for copy in (loaded, datasets.load_from_disk(str(tmp_path / "saved"))):
        copy.map(lambda row: {"more": 1})  # leaves cache files with the same text
    for folder in ("cache", "saved"):
        assert read_texts(tmp_path / folder) == TEXTS[:60]
        assert sorted(set(splits(tmp_path / folder).values())) == ["train", "val"]
