"""What is already in the output folder, and other jobs that want it."""

import json

import pytest

from tests.support import (
    TEXTS,
    build,
    documents,
    manifest_of,
    reference,
    snapshot,
    write,
    write_jsonl,
)
from tests.writer.test_recovery import assert_whole_or_plainly_not
from tokenbeam import TokenbeamError
from tokenbeam.writer import finish
from tokenbeam.writer.shards import ShardWriter


def test_another_dataset_is_replaced_only_on_request_and_only_on_success(
    cli, corpus, tmp_path, out
):
    build(corpus, out, format="datatrove", num_shards=5, val_fraction=0.2)
    write(out / "notes.txt", "mine")
    before = snapshot(out)
    assert "--overwrite" in cli("tokenize", corpus, "--output", out, status=1).err
    assert snapshot(out) == before
    broken = write(tmp_path / "broken.jsonl", '{"text": "a"}\n{oops}\n')
    cli("tokenize", broken, "--output", out, "--overwrite", status=1)
    assert before.items() <= snapshot(out).items()
    cli("verify", out)
    cli("tokenize", corpus, "--output", out, "--overwrite")
    assert sorted(path.name for path in out.iterdir()) == [
        "index",
        "manifest.json",
        "notes.txt",
        "shard_train_000000.npy",
        "tokenizer",
    ]


@pytest.mark.parametrize(
    "name",
    ["shard_train_000000.npy", "my_train_data.npy", "tokenizer/tokenizer.json", "manifest.json"],
)
def test_other_peoples_files_are_never_replaced(cli, corpus, out, name):
    write(out / name, "mine")
    assert name in cli("tokenize", corpus, "--output", out, "--overwrite", status=1).err
    assert snapshot(out) == {name: b"mine"}


@pytest.mark.parametrize(
    "path", ["thesis.tex", "../thesis.tex", "{out}/thesis.tex", "index/../thesis.tex"]
)
def test_a_manifest_cannot_have_a_file_deleted(cli, corpus, out, path):
    build(corpus, out)
    precious = [write(folder / "thesis.tex", "mine") for folder in (out, out.parent)]
    manifest = manifest_of(out)
    manifest["files"].append({"path": path.format(out=out), "bytes": 4, "checksum": "crc32:0"})
    write(out / "manifest.json", json.dumps(manifest))
    cli("tokenize", corpus, "--output", out, "--seed", 1, "--overwrite", status=None)
    assert [file.read_text() for file in precious] == ["mine"] * 2


def test_a_job_does_not_replace_its_own_input(cli, corpus, out):
    build(corpus, out)
    assert (
        "its own input"
        in cli("convert", out, "--output", out, "--seed", 1, "--overwrite", status=1).err
    )


def test_a_damaged_dataset_is_made_again(cli, corpus, out):
    cli("tokenize", corpus, "--output", out, "--num-shards", 2)
    before = snapshot(out)
    (out / "shard_train_000001.npy").unlink()
    cli("tokenize", corpus, "--output", out, "--num-shards", 2)
    assert snapshot(out) == before


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("moment", range(4))
def test_two_jobs_cannot_make_a_mixed_dataset(
    corpus, tmp_path, out, moment, overwrite, monkeypatch
):
    """The second job runs from start to end in the middle of the first."""
    other, calls = write_jsonl(tmp_path / "other.jsonl", TEXTS[::-1]), iter(range(100))

    def interrupted(real):
        def call(*args):
            if next(calls) == moment:
                build(other, out, num_shards=3, overwrite=overwrite, work_dir=str(tmp_path))
            return real(*args)

        return call

    monkeypatch.setattr(ShardWriter, "write", interrupted(ShardWriter.write))
    monkeypatch.setattr(finish, "make_manifest", interrupted(finish.make_manifest))
    with pytest.raises(TokenbeamError, match=r"Another job|other inputs"):
        build(corpus, out, num_shards=3)
    assert_whole_or_plainly_not(str(out))
    assert sorted(documents(out)) == sorted(reference(TEXTS))
