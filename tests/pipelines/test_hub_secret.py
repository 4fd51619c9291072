"""A private Hub dataset on Dataflow, with its token in Secret Manager."""

import pickle
import zlib

import pytest

from tests.servers.hub import TOKEN
from tests.servers.secrets import Secrets
from tests.support import TEXTS, jsonl
from tokenbeam import storage
from tokenbeam.corpus.corpus import Corpus
from tokenbeam.storage import hub_token

ADDRESS, SECRET = "hf://datasets/org/set", "projects/p/secrets/hub"


def forget():
    hub_token.use_secret(None)
    hub_token._fetch.cache_clear()


@pytest.fixture(autouse=True)
def secrets(hub, monkeypatch):
    hub.add("org/set", {"train.jsonl": jsonl(TEXTS)}, private=True)
    service = Secrets({f"{SECRET}/versions/latest": f"{TOKEN}\n", f"{SECRET}/versions/1": "a\nb"})
    monkeypatch.setattr(hub_token, "_client", service.client)
    yield service
    forget()


def test_without_a_secret_it_is_refused_before_submission(cli, dataflow, gcs, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    result = cli("tokenize", ADDRESS, "--output", f"{gcs.bucket()}/out", *dataflow.flags, status=2)
    assert "--hf-token-secret" in result.err and not dataflow.jobs


def test_only_the_name_travels_and_a_worker_fetches_the_token(cli, dataflow, gcs, secrets):
    bucket = gcs.bucket()
    flags = ["--no-wait", "--hf-token-secret", SECRET, *dataflow.flags]
    result = cli("tokenize", ADDRESS, "--output", f"{bucket}/out", *flags)
    stored = {name: storage.read_all(file.uri) for name, file in storage.walk(bucket).items()}
    parcels = [zlib.decompress(data) for data in stored.values() if data.startswith(b"x\x01")]
    everything = [*dataflow.jobs, *stored.values(), *parcels, (result.out + result.err).encode()]
    assert not any(TOKEN.encode() in data for data in everything)
    forget()
    corpus = next(one for one in map(pickle.loads, parcels) if isinstance(one, Corpus))
    batches = [batch for n in range(len(corpus.units)) for batch in corpus.read(n)]
    assert [text for batch in batches for text in batch.texts] == TEXTS
    assert secrets.asked == [f"{SECRET}/versions/latest"] * 2


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (TOKEN, "takes a secret's name"),
        ("projects/p/secrets/other", "Secret Manager Secret Accessor"),
        (f"{SECRET}/versions/1", "a Hub token and nothing else"),
    ],
)
def test_a_wrong_secret_is_explained(cli, name, message):
    result = cli("count", ADDRESS, "--hf-token-secret", name, status=None)
    assert result.status and message in result.err and TOKEN not in result.err
