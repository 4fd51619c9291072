from types import SimpleNamespace

import pytest

from tokenbeam.storage import backoff, files


@pytest.fixture
def slept(monkeypatch):
    """The waits between tries, which are noted and not made."""
    waits = []
    monkeypatch.setattr(backoff, "_announced", {})
    monkeypatch.setattr(backoff, "time", SimpleNamespace(sleep=waits.append, monotonic=lambda: 0))
    return waits


@pytest.fixture
def new_clients():
    """Returns a function that has the stores read their credentials again."""
    yield files._remote_store.cache_clear
    files._remote_store.cache_clear()


@pytest.fixture
def moto(s3):
    if s3.is_real:
        pytest.skip("It needs the stand-in's faults.")
    s3.requests.clear()
    yield s3
    s3.fault = None
