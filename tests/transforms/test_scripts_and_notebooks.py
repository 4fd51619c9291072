"""Local runs from where users start them: a script with no guard, and a notebook's kernel."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
from jupyter_client.manager import KernelManager

from tests.support import TEXTS, documents, reference, small_tokenizer

IMPORTS = """
import apache_beam as beam
from apache_beam.testing.util import assert_that, equal_to
from tokenbeam.transforms import ReadDocuments, Tokenize, WriteTokenShards
from tokenbeam.transforms.plumbing.local.runner import LocalRunner
"""
OWN_DEFINITIONS = """
import dataclasses

FACTOR = 3

@dataclasses.dataclass
class Point:
    x: int

class Refused(Exception):
    pass

def scaled(point):
    assert isinstance(point, Point)
    return Point(point.x * FACTOR)

def refuse(_):
    raise Refused("no")

with beam.Pipeline(LocalRunner(2)) as pipeline:
    points = pipeline | beam.Create([Point(1), Point(2)]) | beam.Map(scaled) | beam.Reshuffle()
    assert_that(points, equal_to([Point(3), Point(6)]))
    points | beam.combiners.Count.Globally() | beam.Map(lambda count: print("points:", count))
try:
    with beam.Pipeline(LocalRunner(1)) as pipeline:
        pipeline | beam.Create([1]) | beam.Map(refuse)
except Refused as error:
    print("refused:", error)
"""


def tokenizing(runner, corpus, out):
    return f"""
with beam.Pipeline({runner}) as pipeline:
    tokens = pipeline | ReadDocuments({str(corpus)!r}) | Tokenize({str(small_tokenizer())!r})
    tokens | WriteTokenShards({str(out)!r})
"""


def assert_written(out):
    assert sorted(documents(out)) == sorted(reference([text for text in TEXTS if text]))


def script(folder, text):
    (folder / "script.py").write_text(text)
    return [sys.executable, str(folder / "script.py")]


def run(words, **settings):
    done = subprocess.run(words, capture_output=True, text=True, timeout=120, **settings)
    assert done.returncode == 0, done.stderr
    return done


def test_a_script_with_no_guard_runs_once_and_its_definitions_reach_workers(tmp_path):
    done = run(script(tmp_path, f"print('begun', flush=True){IMPORTS}{OWN_DEFINITIONS}"))
    assert (done.stdout, done.stderr) == ("begun\npoints: 2\nrefused: no\n", "")


def test_after_a_tokenizer_has_started_threads(tmp_path, corpus, out):
    threads = f"""
import psutil, tokenizers

def encode(_):
    tokenizer = tokenizers.Tokenizer.from_file("{small_tokenizer()}/tokenizer.json")
    return len(tokenizer.encode_batch(["some text"] * 1000))

before = psutil.Process().num_threads()
encode(None)
assert psutil.Process().num_threads() >= before + 4
with beam.Pipeline(LocalRunner(2)) as pipeline:
    assert_that(pipeline | beam.Create([1, 2]) | beam.Map(encode), equal_to([1000, 1000]))
"""
    text = IMPORTS + threads + tokenizing("LocalRunner()", corpus, out)
    parallel = {"TOKENIZERS_PARALLELISM": "true", "RAYON_NUM_THREADS": "4"}
    run(script(tmp_path, text), env=os.environ | parallel)
    assert_written(out)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_workers_end_with_their_parent(tmp_path, how):
    started = tmp_path / "started"
    waiting = f"""
import pathlib, signal, time

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it

def wait(_):
    pathlib.Path({str(started)!r}).touch()
    time.sleep(1000)

with beam.Pipeline(LocalRunner(2)) as pipeline:
    pipeline | beam.Create([1, 2]) | beam.Map(wait)
"""
    with subprocess.Popen(script(tmp_path, IMPORTS + waiting), stderr=subprocess.DEVNULL) as parent:
        while not started.exists():
            assert parent.poll() is None
            time.sleep(0.01)
        family = psutil.Process(parent.pid).children(recursive=True)
        listening = [
            each
            for one in family
            for each in one.net_connections("inet")
            if each.status == "LISTEN"
        ]
        parent.send_signal(how)
    assert len(family) >= 2 and not listening
    assert all(each.status() == "zombie" for each in psutil.wait_procs(family, 2)[1])


@pytest.fixture
def cell(tmp_path):
    """Runs code in a real kernel, and returns what it printed."""
    manager = KernelManager(
        transport="ipc", ip=str(tmp_path / "k"), connection_file=str(tmp_path / "kernel.json")
    )
    environment = os.environ | {"IPYTHONDIR": str(tmp_path / "ipython")}
    del environment["PYTEST_CURRENT_TEST"]  # or the kernel leaves other processes' output alone
    manager.start_kernel(env=environment)
    client = manager.client()
    client.start_channels()

    def run_cell(code):
        messages = []
        reply = client.execute_interactive(code, output_hook=messages.append, timeout=120)
        assert reply["content"]["status"] == "ok", "\n".join(reply["content"]["traceback"])
        return "".join(message["content"].get("text", "") for message in messages)

    try:
        client.wait_for_ready(60)
        yield run_cell
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_a_notebook(cell, corpus, tmp_path):
    cell(IMPORTS)
    printed = cell(OWN_DEFINITIONS)
    assert "points: 2" in printed and "refused: no" in printed
    for name, runner in {"ours": "LocalRunner()", "stock": "'FnApiRunner'"}.items():
        cell(tokenizing(runner, corpus, tmp_path / name))
        assert_written(tmp_path / name)
    job = """
from unittest.mock import Mock
from tokenbeam.pipelines.runners.launcher import Launcher
print(Launcher("test", workers=2).run(lambda p: p | beam.Create([6]) | beam.Map(hex), 2, Mock()))
"""
    assert cell(job) == "0x6\n"
