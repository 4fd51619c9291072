"""The rules of Google Cloud Storage."""

import gzip
import itertools
import os
import pickle
import re
import socket
import subprocess
from importlib.metadata import version

import apache_beam as beam
import pytest
from google.auth.compute_engine import _metadata

from tests.support import TEXTS, build, command, documents, jsonl, write
from tokenbeam import storage
from tokenbeam.errors import TokenbeamError, UsageError
from tokenbeam.storage import payers
from tokenbeam.transforms.plumbing.shipping import Shipped


def test_deletes_go_in_batches(gcs):
    bucket = gcs.bucket()
    uris = [write(f"{bucket}/a b/{n}", b"1") for n in range(4)]
    gcs.requests.clear()
    storage.delete([uris[0], *(f"{bucket}/absent-{n}" for n in range(200)), *uris[1:3]])
    assert [path for _, path, _ in gcs.requests] == ["/batch/storage/v1"] * 3
    assert list(storage.walk(bucket)) == ["a b/3"]


def test_a_failure_inside_a_batch_is_not_lost(gcs, slept, monkeypatch):
    from gcp_storage_emulator.handlers import objects

    uris = [write(f"{gcs.bucket()}/{n}", b"1") for n in range(3)]
    statuses, delete = iter([0, 429, 0, 0, 403]), objects._BATCH_METHOD_HANDLERS["DELETE"]

    def answer(*args):
        if not (status := next(statuses)):
            return delete(*args)
        args[-1].write(f"\r\nHTTP/1.1 {status} No\r\nContent-Length: 2\r\n\r\n{{}}\r\n")
        return True

    monkeypatch.setitem(objects._BATCH_METHOD_HANDLERS, "DELETE", answer)
    storage.delete(uris)
    assert len(slept) == 1 and not any(map(storage.stat, uris))
    with pytest.raises(PermissionError):
        storage.delete(uris[:1])


def test_a_public_bucket_needs_no_credentials(gcs, new_clients, monkeypatch, tmp_path):
    uri = write(f"{gcs.bucket()}/file", b"text")
    monkeypatch.setenv("API_ENDPOINT_OVERRIDE", os.environ["STORAGE_EMULATOR_HOST"])
    monkeypatch.delenv("STORAGE_EMULATOR_HOST")
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path))
    with socket.create_server(("127.0.0.1", 0)) as silent:  # in the metadata server's place
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        monkeypatch.setenv("GCE_METADATA_IP", address)
        monkeypatch.setattr(_metadata, "_GCE_METADATA_HOST", address)
        monkeypatch.setattr(_metadata, "_NO_GCE_CHECK", False, raising=False)
        monkeypatch.setattr(_metadata, "detect_gce_residency_linux", lambda: False)
        new_clients()
        assert storage.read_all(uri) == b"text"
        silent.setblocking(False)
        silent.accept()[0].close()
        with pytest.raises(BlockingIOError):  # it was asked once
            silent.accept()
    gcs.fault = lambda _: 401
    with pytest.raises(TokenbeamError, match="gcloud auth"):
        storage.stat(uri)


def test_the_requester_pays_only_for_a_named_bucket(gcs, monkeypatch):
    bucket, other = gcs.bucket(), gcs.bucket()
    gcs.requester_pays.add(bucket.removeprefix("gs://"))
    with pytest.raises(OSError, match=f"TOKENBEAM_REQUESTER_PAYS={bucket}=PROJECT"):
        storage.walk(bucket)
    monkeypatch.setenv("TOKENBEAM_REQUESTER_PAYS", bucket)
    with pytest.raises(UsageError, match="=PROJECT"):
        storage.walk(bucket)
    monkeypatch.setenv("TOKENBEAM_REQUESTER_PAYS", f"{bucket}=mine")
    storage.join(f"{bucket}/b", [storage.stat(write(f"{bucket}/a", b"text"))], lambda: None)
    storage.delete([f"{bucket}/a"])
    assert list(storage.walk(bucket)) == ["b"] and storage.read_all(f"{bucket}/b") == b"text"
    storage.walk(other)
    assert "userProject" not in gcs.requests[-1][1]


def test_a_gzip_encoded_object_says_so(gcs):
    bucket, packed = gcs.bucket(), gzip.compress(b"text")
    blob = storage.files.store(bucket)._blob(f"{bucket}/packed.txt")
    blob.content_encoding = "gzip"
    blob.upload_from_string(packed)
    write(f"{bucket}/plain.txt", b"text")
    files = storage.walk(bucket)
    assert [name for name, file in files.items() if file.is_gzip_encoded] == ["packed.txt"]
    assert storage.stat(f"{bucket}/packed.txt") == files["packed.txt"]
    assert storage.read(f"{bucket}/packed.txt", 2, 9) == packed[2:11]


def test_a_busy_bucket_is_waited_for_aloud(gcs, slept, caplog):
    uri = f"{(bucket := gcs.bucket())}/file"
    for action in (
        lambda: storage.write(uri, [b"text"]),
        lambda: storage.walk(bucket),
        lambda: storage.stat(uri),
        lambda: storage.read(uri, 0, 4),
        lambda: storage.join(f"{uri}2", [storage.File(uri, 4)], lambda: None),
        lambda: storage.delete([uri]),
    ):
        slept.clear()
        gcs.fault = lambda _: len(slept) < 12 and len(gcs.requests) < 200 and 429
        action()
        assert len(slept) == 12 and sum(slept) > 120
    assert [r.message for r in caplog.records if r.name == "tokenbeam"] == [
        f"Waiting for {bucket}, which is busy or limits requests."
    ]


@pytest.mark.skipif(version("google-cloud-storage") < "3", reason="It repeats a chunk in silence.")
def test_a_refused_chunk_is_sent_again_aloud(gcs, slept, caplog, monkeypatch):
    monkeypatch.setattr("tokenbeam.storage.remote.CHUNK", 1 << 18)
    monkeypatch.setattr("tokenbeam.storage.gcs.CHUNK", 1 << 18)
    bucket, data, numbers = gcs.bucket(), os.urandom(700_000), itertools.count()
    gcs.fault = lambda request: request.command == "PUT" and next(numbers) == 1 and 503
    storage.write(f"{bucket}/file", [data])
    assert storage.read_all(f"{bucket}/file") == data
    assert f"Waiting for {bucket}, which is busy or limits requests." in caplog.messages


def test_gzip_encoded_input_is_unpacked(gcs, tmp_path, out):
    bucket = gcs.bucket()
    for name, texts in (("a.jsonl", TEXTS[:200]), ("b.jsonl.gz", TEXTS[200:])):
        blob = storage.files.store(bucket)._blob(f"{bucket}/{name}")
        blob.content_encoding = "gzip"
        blob.upload_from_string(gzip.compress(jsonl(texts)))
    build(bucket, out, unit_bytes=5000)
    build(write(tmp_path / "in.jsonl", jsonl(TEXTS)), tmp_path / "plain")
    assert sorted(documents(out)) == sorted(documents(tmp_path / "plain"))


def test_workers_say_once_that_they_wait(gcs, corpus):
    bucket, refused = gcs.bucket(), set()

    def first_try_of_each_part(request):
        name = re.search(rb'"name": "([^"]*parts/[^"]*)', request.body)
        if name and name[1] not in refused:
            refused.add(name[1])
            return 429
        return None

    gcs.fault = first_try_of_each_part
    for number in range(4):
        write(corpus / f"more-{number}.jsonl", jsonl(TEXTS * 8))
    words = command("tokenize", corpus, "--output", f"{bucket}/out", "--workers", 2)
    said = subprocess.run(words, capture_output=True, text=True, check=True).stderr
    assert len(refused) > 1 and said.count(f"Waiting for {bucket}") == 1


def test_consent_to_pay_travels_with_the_job(monkeypatch):
    monkeypatch.setenv(payers.VARIABLE, "gs://theirs=mine")
    pipeline = beam.Pipeline("FnApiRunner")
    sent = pickle.dumps(Shipped("job", pipeline))
    monkeypatch.delenv(payers.VARIABLE)
    assert pickle.loads(sent).get() == "job"
    assert payers.agreed() == {"gs://theirs": "mine"}
