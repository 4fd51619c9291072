"""GCS and S3, against emulators, and the count of requests at scale."""

import gzip
import json
import os
from collections import Counter

import pytest

import tokenbeam
from tests.corpus.test_hub import parquet
from tests.support import (
    TEXTS,
    build,
    documents,
    jsonl,
    make_texts,
    snapshot,
    token_files,
    write,
    write_jsonl,
)
from tokenbeam import storage
from tokenbeam.formats import FORMATS
from tokenbeam.storage.local import LocalStore


@pytest.fixture(params=["gcs", "s3"])
def bucket(request):
    return request.getfixturevalue(request.param).bucket()


def test_every_command(cli, bucket, tmp_path):
    files = {
        "a.jsonl": jsonl(TEXTS[:100]),
        "b [1].jsonl.gz": gzip.compress(jsonl(TEXTS[100:200])),
        "c/d.parquet": parquet(TEXTS[200:]),
    }
    for root in (bucket, tmp_path):
        for name, data in files.items():
            write(f"{root}/in/{name}", data)
        cli(
            "tokenize",
            f"{root}/in",
            "--output",
            f"{root}/one",
            "--num-shards",
            3,
            "--work-dir",
            f"{root}/work",
        )
        cli("convert", f"{root}/one", "--output", f"{root}/two", "--seed", 1, "--format", "parquet")
        cli(
            "mix",
            f"{root}/one=1",
            f"{root}/two=3",
            "--output",
            f"{root}/mix",
            "--format",
            "megatron",
        )
    for name in ("one", "two", "mix"):
        assert token_files(f"{bucket}/{name}") == token_files(tmp_path / name)
    cli("verify", f"{bucket}/mix", "--against-source")
    cli("count", f"{bucket}/in/**/*.*", "--output", f"{bucket}/counts.json")
    assert (
        json.loads(storage.read_all(f"{bucket}/counts.json"))["tokens"]
        == tokenbeam.open(f"{bucket}/one").num_tokens
    )
    assert (
        cli("inspect", f"{bucket}/one", "--json").json
        == cli("inspect", tmp_path / "one", "--json").json
    )
    assert (
        storage.walk(bucket).keys() - {"counts.json"} == snapshot(tmp_path).keys()
    )  # no work file


@pytest.mark.parametrize("format", FORMATS)
def test_every_format(bucket, corpus, out, format):
    for place in (out, f"{bucket}/out"):
        build(corpus, place, format=format, seq_len=64)
    assert token_files(f"{bucket}/out") == token_files(out)
    assert documents(out)[7] == tokenbeam.open(f"{bucket}/out")[7].tolist()


def test_a_large_file_appears_whole_or_not_at_all(bucket, monkeypatch):
    monkeypatch.setattr("tokenbeam.storage.remote.CHUNK", 5 << 20)
    monkeypatch.setattr("tokenbeam.storage.gcs.CHUNK", 5 << 20)
    blocks = [os.urandom(3 << 20) for _ in range(5)]
    storage.write(f"{bucket}/whole.gz", blocks)
    assert storage.read_all(f"{bucket}/whole.gz") == b"".join(blocks)
    with pytest.raises(TypeError):
        storage.write(f"{bucket}/broken.gz", [*blocks, None])
    assert list(storage.walk(bucket)) == ["whole.gz"]


def test_gcs_composes_a_single_file(gcs, corpus, out, monkeypatch):
    monkeypatch.setattr("tokenbeam.writer.cuts.PIECE_TOKENS", 1000)
    sources, compose = [], storage.files.store("gs://x")._compose
    monkeypatch.setattr(
        storage.files.store("gs://x"),
        "_compose",
        lambda uri, some: sources.append(len(some)) or compose(uri, some),
    )
    build(corpus, remote := f"{gcs.bucket()}/out", format="nanogpt")
    assert max(sources) == 32 and len(sources) > 2
    assert not [
        path for method, path, _ in gcs.requests if "alt=media" in path and "pieces" in path
    ]
    build(corpus, out, format="nanogpt")
    assert token_files(remote) == token_files(out)


def test_reads_fetch_their_range_alone(gcs, corpus):
    build(corpus, out := f"{gcs.bucket()}/out")
    windows = tokenbeam.open(out).windows(5)
    gcs.requests.clear()
    windows[2]
    assert [wanted for *_, wanted in gcs.requests] == ["bytes=148-157"]


def test_a_missing_or_closed_bucket_is_named(cli, gcs, corpus):
    assert "gs://nowhere/in" in cli("count", "gs://nowhere/in", status=1).err
    bucket, gcs.fault = gcs.bucket(), lambda request: request.command == "POST" and 403
    assert bucket in cli("tokenize", corpus, "--output", f"{bucket}/out", status=1).err


def test_requests_do_not_grow_as_parts_times_shards(tmp_path, monkeypatch):
    source, counts, calls = (
        write_jsonl(tmp_path / "in.jsonl", make_texts(8000, longest=30)),
        {},
        Counter(),
    )
    monkeypatch.setattr("tokenbeam.writer.buckets.BUCKET_COST", 700)
    monkeypatch.setattr("os.fsync", lambda _: None)
    for name in ("walk", "stat", "read", "read_into", "create"):
        real = getattr(LocalStore, name)
        monkeypatch.setattr(
            LocalStore, name, lambda *args, real=real: calls.update(["any"]) or real(*args)
        )
    build(source, tmp_path / "one-round", num_shards=2000)
    monkeypatch.setattr("tokenbeam.writer.rewrite.FAN_IN", 16)
    for parts in (1000, 2000):
        calls.clear()
        build(
            source,
            tmp_path / str(parts),
            unit_bytes=source.stat().st_size // parts,
            num_shards=parts,
        )
        counts[parts] = calls["any"]
    assert token_files(tmp_path / "2000") == token_files(tmp_path / "one-round")
    assert counts[2000] < 2.5 * counts[1000] and counts[2000] < 2000 * 2000 / 15
