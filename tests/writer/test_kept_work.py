"""Work from an earlier run, or from another job, that no longer fits."""

import gzip
import os

import msgspec
import numpy as np
import pytest

from tests.support import (
    TEXTS,
    build,
    documents,
    jsonl,
    make_texts,
    manifest_of,
    reference,
    token_files,
    write,
    write_jsonl,
)
from tests.writer.test_histories import engines_differ, stopping_after  # noqa: F401
from tokenbeam import TokenbeamError, storage
from tokenbeam.corpus import corpus as corpora
from tokenbeam.corpus.batcher import Batcher
from tokenbeam.writer import finish, output
from tokenbeam.writer.buckets import LoadedBucket

STOP_AFTER_READING = ["--seq-len", "16M"]


def test_a_higher_limit_does_not_keep_the_other_stripe(cli, small, tmp_path, out):
    texts = make_texts(600)
    texts[70] = "long " * 12_000
    source = write(tmp_path / "a.jsonl.gz", gzip.compress(jsonl(texts)))
    words = ["tokenize", source, "--output", out, "--workers", 2, "--on-bad-record", "skip"]
    cli(*words, "--max-document-bytes", "10k", *STOP_AFTER_READING, status=1)
    cli(*words, "--max-document-bytes", "10M")
    assert sorted(documents(out)) == sorted(reference(texts))


def test_a_file_replaced_with_its_size_and_time(cli, corpus, out):
    cli("tokenize", corpus, "--output", out, *STOP_AFTER_READING, status=1)
    path, texts = corpus / "part-0.jsonl", [text.replace("the", "teh") for text in TEXTS[:100]]
    before = path.stat()
    path.write_bytes(jsonl(texts))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    cli("tokenize", corpus, "--output", out)
    assert sorted(documents(out)) == sorted(reference(texts + TEXTS[100:]))


@pytest.mark.parametrize("name", ["convert", "mix"])
def test_nothing_is_kept_of_a_damaged_dataset(cli, small, corpus, tmp_path, out, name):
    build(corpus, source := tmp_path / "a")
    shard = source / "shard_train_000000.npy"
    whole = shard.read_bytes()
    shard.write_bytes(whole[:1000].ljust(len(whole), b"\0"))
    words = [name, f"{source}=1" if name == "mix" else source, "--output", out, "--workers", 2]
    assert "is damaged" in cli(*words, status=1).err
    shard.write_bytes(whole)
    cli(*words)
    assert sorted(documents(out)) == sorted(reference(TEXTS))


@pytest.mark.usefixtures("engines_differ")
def test_shards_of_another_engine_are_not_kept(cli, corpus, out):
    words = ["tokenize", corpus, "--output", out, "--num-shards", 9, "--seq-len", 50]
    with stopping_after(20):
        cli(*words, "--workers", 1, status=1)
    assert list(out.glob("*.npy"))
    cli(*words, "--engine", "reference")
    cli("verify", out)
    assert sorted(documents(out)) == sorted(reference(TEXTS))


def test_a_kept_shard_is_checked_byte_by_byte(cli, corpus, out):
    words = ["tokenize", corpus, "--output", out, "--num-shards", 9, "--workers", 1]
    with stopping_after(20):
        cli(*words, status=1)
    first, second = sorted(out.glob("*.npy"))[:2]
    first.write_bytes(bytes(first.stat().st_size))
    kept = second.stat().st_ino
    cli(*words)
    assert sorted(documents(out)) == sorted(reference(TEXTS)) and second.stat().st_ino == kept


@pytest.mark.usefixtures("engines_differ")
def test_a_finished_dataset_is_built_again_on_request(cli, corpus, out):
    words = ["tokenize", corpus, "--output", out]
    cli(*words)
    before = (out / "shard_train_000000.npy").stat().st_ino
    assert "Wrote" in cli(*words, "--overwrite").out
    assert (out / "shard_train_000000.npy").stat().st_ino != before
    assert "--overwrite" in cli(*words, "--engine", "reference", status=1).err
    cli(*words, "--engine", "reference", "--overwrite")
    assert sorted(documents(out)) == sorted(reference(TEXTS))
    assert "Nothing to do" in cli(*words).out


@pytest.mark.parametrize("format", ["npy", "nanogpt"])
def test_a_writer_that_pauses_before_its_rename(corpus, tmp_path, out, format, monkeypatch):
    """It goes on when the second job has written the same file, and is about to end."""
    job, held, replace = {"format": format}, [], os.replace

    def pause(partial, target):
        if not target.endswith((".npy", ".bin")):
            return replace(partial, target)
        held.append((partial, target))
        monkeypatch.undo()
        real = finish.make_manifest

        def go_on(*args):
            with pytest.raises(FileNotFoundError):
                replace(*held[0])
            return real(*args)

        monkeypatch.setattr(finish, "make_manifest", go_on)
        build(corpus, out, seed=1, **job)
        return replace(partial, target)

    monkeypatch.setattr(os, "replace", pause)
    with pytest.raises((TokenbeamError, FileNotFoundError)):
        build(corpus, out, **job)
    monkeypatch.undo()
    build(corpus, tmp_path / "alone", seed=1, **job)
    assert held and token_files(out) == token_files(tmp_path / "alone")


def test_an_upload_that_lands_late_leaves_no_manifest(gcs, corpus, monkeypatch):
    out, real, paused = f"{gcs.bucket()}/out", output.check_claim, []

    def check_and_pause(job):
        real(job)
        if not paused:
            paused.append(True)
            build(corpus, out, seed=1)

    monkeypatch.setattr(output, "check_claim", check_and_pause)
    with pytest.raises(TokenbeamError, match="Another job"):
        build(corpus, out)
    assert storage.stat(f"{out}/manifest.json") is None
    build(corpus, out, seed=1)
    assert sorted(documents(out)) == sorted(reference(TEXTS))


def _lose_a_unit(monkeypatch):
    real = corpora.cut_units
    monkeypatch.setattr(corpora, "cut_units", lambda *args: real(*args)[:-1])


def _overlap_units(monkeypatch):
    real = corpora.cut_units

    def cut(*args):
        first, second, *rest = real(*args)
        return [msgspec.structs.replace(first, stop=second.stop), second, *rest]

    monkeypatch.setattr(corpora, "cut_units", cut)


def _forget_a_record(monkeypatch):
    real = Batcher.add

    def add(self, records, *args):
        columns = [column[1:] for column in records.columns]
        fewer = {"columns": columns, "rows": records.rows[1:], "places": records.places[1:]}
        real(self, msgspec.structs.replace(records, **fewer), *args)

    monkeypatch.setattr(Batcher, "add", add)


def _swap_a_document_for_its_twin(monkeypatch):
    real = LoadedBucket.__init__

    def read(self, *args):
        real(self, *args)
        self.entries["key"][1:2] = self.entries["key"][:1]

    monkeypatch.setattr(LoadedBucket, "__init__", read)


def _lose_a_document(monkeypatch):
    real = LoadedBucket.keep
    monkeypatch.setattr(LoadedBucket, "keep", lambda self, order: real(self, np.asarray(order)[1:]))


@pytest.mark.parametrize(
    "fault",
    [
        _lose_a_unit,
        _overlap_units,
        _forget_a_record,
        _swap_a_document_for_its_twin,
        _lose_a_document,
    ],
)
def test_a_fault_in_the_job_itself_leaves_no_manifest(cli, small, corpus, out, fault, monkeypatch):
    fault(monkeypatch)
    assert "accounts do not add up" in cli("tokenize", corpus, "--output", out, status=1).err
    assert not (out / "manifest.json").exists()


def test_a_rename_is_synced_with_its_folder(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append(os.fstat(fd).st_ino))
    storage.write_all(str(path := tmp_path / "new" / "file"), b"data")
    assert synced == [place.stat().st_ino for place in (tmp_path, path, path.parent)]


def test_fewer_shards_than_asked_for_are_explained(cli, tmp_path, out):
    source = write_jsonl(tmp_path / "a.jsonl", ["long " * 500, "a", "b", "c"])
    result = cli("tokenize", source, "--output", out, "--num-shards", 4)
    count = len(manifest_of(out)["splits"]["train"]["shards"])
    assert count < 4 and f"has {count} shards, not 4, since a shard holds whole" in result.out
