"""The rules of S3, and of the services that speak its protocol."""

import itertools
import os
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import write
from tokenbeam import storage
from tokenbeam.errors import TokenbeamError
from tokenbeam.storage import remote

MB = 1 << 20


def test_uploaded_parts_are_equal(s3, monkeypatch):
    monkeypatch.setattr(remote, "CHUNK", 5 * MB)
    blocks = [os.urandom(size) for size in (5 * MB + 1, 11 * MB, 3)]
    storage.write(uri := f"{s3.bucket()}/file", blocks)
    assert storage.read_all(uri) == b"".join(blocks)


@pytest.mark.parametrize("sizes", [(5 * MB, 11 * MB + 1, 10), (7, 0, 6 * MB, 3), (1, 2), (0,)])
def test_joined_parts_are_equal(s3, sizes):
    bucket, blocks = s3.bucket(), [os.urandom(size) for size in sizes]
    pieces = [storage.stat(write(f"{bucket}/{n}", block)) for n, block in enumerate(blocks)]
    storage.join(f"{bucket}/joined", pieces, lambda: None)
    assert storage.read_all(f"{bucket}/joined") == b"".join(blocks)


def test_only_the_seams_are_downloaded(moto):
    bucket = moto.bucket()
    pieces = [storage.stat(write(f"{bucket}/{n}", bytes(11 * MB))) for n in range(2)]
    storage.join(f"{bucket}/joined", pieces, lambda: None)
    assert [headers["Range"] for method, _, headers in moto.requests if method == "GET"] == [
        f"bytes={10 * MB}-{11 * MB - 1}",
        f"bytes=0-{4 * MB - 1}",
    ]


@given(st.integers(1, 3000), st.integers(0, 30), st.integers())
def test_parts_cover_the_pieces_within_the_limits(count, bits, seed):
    from tokenbeam.storage.s3_parts import equal_parts

    chance = random.Random(seed)
    pieces = [storage.File(str(n), chance.randint(0, 1 << bits)) for n in range(count)]
    parts = equal_parts(pieces)
    sizes = [sum(span.size for span in part) for part in parts]
    assert len(parts) <= 10_000 and len(set(sizes[:-1])) <= 1
    assert all(size >= max(5 * MB, sizes[-1]) for size in sizes[:-1])
    spans = list(itertools.chain(*parts))
    assert [int(span.piece.uri) for span in spans] == sorted(int(span.piece.uri) for span in spans)
    reached = {piece.uri: 0 for piece in pieces}
    for span in spans:
        assert span.start == reached[span.piece.uri]
        reached[span.piece.uri] += span.size
    assert reached == {piece.uri: piece.size for piece in pieces}


def test_too_many_parts_are_explained(s3, monkeypatch):
    monkeypatch.setattr(remote, "CHUNK", 10)
    monkeypatch.setattr("tokenbeam.storage.s3.MOST_PARTS", 2)
    with pytest.raises(TokenbeamError, match="too large to upload"):
        storage.write(f"{s3.bucket()}/file", [bytes(21)])


def test_deleting(s3):
    bucket = s3.bucket()
    write(f"{bucket}/kept", b"1")
    storage.delete([write(f"{bucket}/a & b", b"1"), f"{bucket}/absent"])
    assert list(storage.walk(bucket)) == ["kept"]


def test_a_public_bucket_needs_no_credentials(s3, new_clients, monkeypatch, tmp_path):
    public, private = s3.bucket(), s3.bucket()
    for bucket in (public, private):
        write(f"{bucket}/file", b"text")
    s3.publish(public)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    new_clients()
    assert list(storage.walk(public)) == ["file"]
    assert storage.read_all(f"{public}/file") == b"text"
    with pytest.raises(TokenbeamError, match="aws configure"):
        storage.walk(private)


def test_the_requester_pays_only_for_a_named_bucket(moto, monkeypatch):
    bucket, other = moto.bucket(), moto.bucket()
    moto.requester_pays.add(bucket.removeprefix("s3://"))
    with pytest.raises(PermissionError, match=f"TOKENBEAM_REQUESTER_PAYS={bucket}"):
        storage.walk(bucket)
    monkeypatch.setenv("TOKENBEAM_REQUESTER_PAYS", f"gs://x=project,{bucket}")
    storage.join(f"{bucket}/b", [storage.stat(write(f"{bucket}/a", b"text"))], lambda: None)
    storage.delete([f"{bucket}/a"])
    assert list(storage.walk(bucket)) == ["b"] and storage.read_all(f"{bucket}/b") == b"text"
    storage.walk(other)
    assert "X-Amz-Request-Payer" not in moto.requests[-1][2]


def test_a_busy_bucket_is_waited_for_aloud(moto, slept, caplog):
    bucket, numbers = moto.bucket(), itertools.count()
    moto.fault = lambda _: next(numbers) < 12 and 503
    storage.write(f"{bucket}/file", [b"text"])
    assert len(slept) == 12 and sum(slept) > 120
    assert caplog.messages == [f"Waiting for {bucket}, which is busy or limits requests."]


@pytest.mark.parametrize("uri", ["s3://nowhere/in", "s3://no where/in"])
def test_a_wrong_address_fails_at_once(s3, slept, uri):
    with pytest.raises(OSError, match=uri):
        storage.walk(uri)
    assert not slept
