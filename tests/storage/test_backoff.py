"""How long errors are waited out, and what is said meanwhile."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tokenbeam.storage import backoff
from tokenbeam.storage.remote import http_error


def fail(status, uri="gs://bucket/file"):
    raise http_error(status, "no", uri)


@pytest.mark.parametrize(
    "status, least, most", [(429, 400, 800), (503, 400, 800), (500, 10, 20), (404, 0, 0)]
)
def test_only_a_busy_server_is_waited_for_minutes(slept, status, least, most):
    with pytest.raises(OSError):
        backoff.retry(backoff.retry, fail, status)
    assert least <= sum(slept) <= most


def test_many_threads_say_it_once(slept, caplog):
    with ThreadPoolExecutor(8) as pool:
        for number in range(8):
            pool.submit(backoff.retry, fail, 429, f"gs://bucket/{number}")
    assert caplog.messages == ["Waiting for gs://bucket, which is busy or limits requests."]


def test_the_wait_that_a_server_names_is_kept(slept, caplog):
    errors = [http_error(429, "no", "hf://datasets/a/b")]
    errors[0].seconds = 200

    def attempt():
        if errors:
            raise errors.pop()

    backoff.retry(attempt)
    assert 200 < sum(slept) < 201
    assert caplog.messages == ["Waiting 200 s, as the Hub limits requests."]
