"""Keeps the tests on loopback, and gives them tokenizers, text and servers."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests import assets
from tests.servers.hub import Hub

HOME = Path(tempfile.mkdtemp(prefix="tokenbeam-tests-"))
GUARD = Path(__file__).parent / "guard"
HUB = Hub()  # its address must be set before the Hub's client is imported
atexit.register(shutil.rmtree, HOME, ignore_errors=True)
for name in [name for name in os.environ if name.startswith(("HF_", "AWS_", "GOOGLE_"))]:
    del os.environ[name]
os.environ.update(
    TEST_GUARD_LOG=str(HOME / "guard.log"),
    PYTHONPATH=str(GUARD),
    NO_PROXY="*",
    XDG_CACHE_HOME=str(HOME / "cache"),
    TIKTOKEN_CACHE_DIR=str(assets.TIKTOKEN_CACHE),
    HF_ENDPOINT=HUB.url,
    HF_HOME=str(HOME / "hf"),
    HF_HUB_DISABLE_XET="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    HF_UPDATE_DOWNLOAD_COUNTS="0",
    NO_GCE_CHECK="true",
    STORAGE_EMULATOR_HOST="http://127.0.0.1:9",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    FASTOKENS_BPE_THREADS="1",
    RAYON_NUM_THREADS="1",
    TOKENIZERS_PARALLELISM="false",
)
exec((GUARD / "sitecustomize.py").read_text(), {})
settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


def pytest_configure():
    from tokenbeam.pipelines.runners.launcher import own_process

    own_process()
    if not assets.is_fetched():
        raise pytest.UsageError("Fetch the test tokenizers first: python -m tests.assets")


@pytest.fixture(autouse=True)
def _stays_on_loopback():
    yield
    log = HOME / "guard.log"
    if log.exists():
        attempts = log.read_text()
        log.unlink()
        pytest.fail(f"The test reached beyond loopback:\n{attempts}")


@pytest.fixture
def hub():
    HUB.reset()
    return HUB


@pytest.fixture(scope="session")
def _gcs():
    from tests.servers.stores import Gcs

    return Gcs()


@pytest.fixture
def gcs(_gcs):
    _gcs.requests.clear()
    _gcs.fault = None
    return _gcs


@pytest.fixture(scope="session")
def s3():
    from tests.servers.stores import S3

    return S3()


@pytest.fixture
def dataflow(gcs):
    from tests.servers.dataflow import Dataflow

    return Dataflow()


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, with the small tokenizer unless it names another."""
    from tests.support import Result, with_tokenizer
    from tokenbeam.pipelines.cli.main import main

    def run(*words, status=0):
        capsys.readouterr()
        actual = main(with_tokenizer(words))
        result = Result(actual, *capsys.readouterr())
        assert status is None or actual == status, result
        return result

    return run


@pytest.fixture
def corpus(tmp_path):
    """A folder of three JSON Lines files, which hold `support.TEXTS`."""
    from tests.support import TEXTS, write_jsonl

    for n in range(3):
        write_jsonl(tmp_path / "corpus" / f"part-{n}.jsonl", TEXTS[n * 100 : (n + 1) * 100])
    return tmp_path / "corpus"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def small(monkeypatch):
    """Shrinks every size limit, so that a small corpus has many units, parts and buckets."""
    monkeypatch.setattr("tokenbeam.core.origin.LARGEST_UNIT", 20_000)
    monkeypatch.setattr("tokenbeam.corpus.filetypes.scan.BLOCK", 4096)
    monkeypatch.setattr("tokenbeam.corpus.batcher.BATCH", 2048)
    monkeypatch.setattr("tokenbeam.corpus.filetypes.columnar.BLOCK", 4096)
    monkeypatch.setattr("tokenbeam.writer.collect.PART_COST", 5000)
    monkeypatch.setattr("tokenbeam.writer.buckets.BUCKET_COST", 12_000)
    monkeypatch.setattr("tokenbeam.writer.cuts.PIECE_TOKENS", 9000)
