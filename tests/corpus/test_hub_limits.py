"""Reading from a Hub that counts calls and lets its addresses expire."""

import io
import multiprocessing
import os
import pickle

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.servers.hub import TOKEN, Quota
from tests.support import jsonl, spawn
from tokenbeam.corpus.corpus import find_corpus

ADDRESS = "hf://datasets/org/set"


def texts_of(file, groups):
    return [f"text {row} of file {file}" for row in range(groups)]


def add_set(hub, files, groups, **settings):
    """A row group for each text, with larger columns between the texts."""
    found = {}
    for file in range(files):
        texts, sink = texts_of(file, groups), io.BytesIO()
        table = pa.table({"text": texts, "url": [os.urandom(150) for _ in texts]})
        pq.write_table(table, sink, row_group_size=1, write_statistics=False)
        found[f"{file:02d}.parquet"] = sink.getvalue()
    hub.add("org/set", found, **settings)
    return [text for file in range(files) for text in texts_of(file, groups)]


def read(corpus, numbers=None):
    numbers = range(len(corpus.units)) if numbers is None else numbers
    return [text for n in numbers for batch in corpus.read(n) for text in batch.texts]


def footers_read(hub):
    return sum(stop == size for _, stop, size in hub.ranges)


def test_calls_grow_with_files_and_no_footer_is_read_twice(cli, hub):
    texts = add_set(hub, 14, 700)
    hub.resolves = Quota(300, 1)
    assert cli("count", ADDRESS, "--json", "--workers", 2).json["documents"] == len(texts)
    assert hub.count("/resolve/") == footers_read(hub) == 14
    assert len(hub.ranges) < 300
    assert spawn("count", ADDRESS, "--workers", 1).status == 0
    assert footers_read(hub) == 14


def _work_elsewhere(parcel, worker, cache):
    from tokenbeam.corpus.filetypes import columnar
    from tokenbeam.storage import hub

    os.environ["XDG_CACHE_HOME"] = f"{cache}/{worker}"
    hub._ADDRESSES.clear()
    columnar._footer.cache_clear()
    corpus = pickle.loads(parcel)
    return read(corpus, range(worker, len(corpus.units), 64))


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("private", [False, True])
def test_64_workers_get_the_footers_and_only_public_addresses(hub, tmp_path, monkeypatch, private):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    texts = add_set(hub, 14, 700, private=private)
    size = len(hub.repos["org/set"].files["00.parquet"])
    corpus = find_corpus([ADDRESS], workers=64, unit_bytes=size // 24)
    parcel = pickle.dumps(corpus)
    assert TOKEN.encode() not in parcel and (b"Signature" in parcel) != private
    with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
        found = pool.starmap(_work_elsewhere, [(parcel, n, tmp_path) for n in range(64)], 1)
    assert sorted(text for some in found for text in some) == sorted(texts)
    print(len(corpus.units), "units", hub.count("/resolve/"), "calls")
    assert len(corpus.units) > 400 and footers_read(hub) == 14 and not hub.leaks
    assert hub.count("/resolve/") <= 28 + (len(corpus.units) if private else 0)


def test_an_expired_address_is_resolved_again(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    texts = add_set(hub, 1, 100, private=True)
    corpus = find_corpus([ADDRESS], workers=1, unit_bytes=10_000)
    hub.expire()
    before = hub.count("/resolve/")
    assert read(corpus) == texts
    assert hub.count("/resolve/") == before + 1 and not hub.leaks


def test_a_workers_wait_is_one_plain_line(hub):
    limited = []

    def fault(request):
        if "b.jsonl" in request.path and not limited and request.headers["Range"][6] != "0":
            limited.append(request.reply(429, {}, {"RateLimit": '"resolvers";r=0;t=1'}))
            return True
        return None

    hub.add("org/set", {"b.jsonl": jsonl(["word " * 200] * 2000)})
    hub.fault = fault
    result = spawn("count", ADDRESS, "--workers", 2)
    assert result.status == 0 and limited
    (line,) = [line for line in result.err.splitlines() if "limit" in line]
    assert line == "Waiting 1 s, as the Hub limits requests."
