"""Crashes, storage errors and work that runs twice, none of which may change a byte."""

import contextlib
import errno
import itertools
import os
import random
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support import (
    TEXTS,
    build,
    command,
    documents,
    jsonl,
    make_texts,
    manifest_of,
    reference,
    snapshot,
    token_files,
    write,
    write_jsonl,
)
from tokenbeam import storage
from tokenbeam.core.manifest import find_manifest
from tokenbeam.core.passes import Pass
from tokenbeam.corpus.corpus import Corpus
from tokenbeam.dataset.verify import CHECK_SHARDS, check_dataset
from tokenbeam.transforms.plumbing.passes import RunPass

OPERATIONS = ("walk", "stat", "read", "read_into", "create", "delete", "join")
FAULT_STRIDE = int(os.environ.get("FAULT_STRIDE", 11))  # at 1, every operation fails in turn


@contextlib.contextmanager
def failing(uri, chosen, code):
    """Fails the storage operations whose numbers `chosen` picks, before or after their effect."""
    store, numbers, chance, failed = (
        storage.files.store(uri),
        itertools.count(),
        random.Random(0),
        [],
    )

    def fail(number):
        failed.append(number)
        raise OSError(code, os.strerror(code))

    def wrap(name, real):
        def plain(*args):
            if chosen(number := next(numbers)):
                if chance.random() < 0.5 or number % 2:
                    with contextlib.suppress(FileNotFoundError):
                        real(*args)
                fail(number)
            return real(*args)

        @contextlib.contextmanager
        def create(*args, **options):
            fails = chosen(number := next(numbers))
            with real(*args, **options) as target:
                yield target
                if fails and number % 2:
                    fail(number)
            if fails:
                fail(number)

        return create if name == "create" else plain

    with pytest.MonkeyPatch.context() as patch:
        for name in OPERATIONS:
            patch.setattr(store, name, wrap(name, getattr(store, name)))
        yield failed


def assert_whole_or_plainly_not(folder):
    if manifest := find_manifest(folder):
        assert check_dataset(folder, manifest) + CHECK_SHARDS.run({folder: manifest}, None) == []


@pytest.mark.parametrize(
    ("store", "format"), [("local", "megatron"), ("local", "nanogpt"), ("gcs", "nanogpt")]
)
def test_each_storage_operation_fails_in_turn(request, tmp_path, store, format, monkeypatch):
    monkeypatch.setattr("tokenbeam.writer.cuts.PIECE_TOKENS", 2000)
    monkeypatch.setattr("os.fsync", lambda _: None)
    root = request.getfixturevalue("gcs").bucket() if store == "gcs" else str(tmp_path)
    source = write_jsonl(f"{root}/in.jsonl", TEXTS[:12])
    job = {"format": format, "unit_bytes": 7000, "overwrite": True}
    build(source, f"{root}/clean", **job)
    expected, names = token_files(f"{root}/clean"), storage.walk(f"{root}/clean").keys()
    build(source, tmp_path / "other", format="npy", num_shards=2)
    stride = FAULT_STRIDE if store == "local" else 3 * FAULT_STRIDE  # the emulator is slow
    for first in itertools.count(random.Random(store + format).randrange(stride), stride):
        out = f"{root}/{first}"
        if store == "local":
            shutil.copytree(tmp_path / "other", out)
        with (
            failing(root, first.__le__, errno.ENOSPC) as failed,
            contextlib.suppress(OSError),
        ):
            build(source, out, **job)
        assert_whole_or_plainly_not(out)
        build(source, out, **job)
        assert (token_files(out), storage.walk(out).keys()) == (expected, names)
        storage.delete_folder(out)
        if not failed:
            break
    assert first > 60


@pytest.mark.parametrize("seed", range(3))
def test_passing_errors_are_retried(cli, small, corpus, tmp_path, out, seed, monkeypatch):
    monkeypatch.setattr("tokenbeam.storage.backoff.WAITS", [0] * 6)
    build(corpus, tmp_path / "clean", num_shards=3)
    chance, log = random.Random(seed), tmp_path / "faults.log"

    def chosen(_):
        if fails := chance.random() < 0.03:
            with open(log, "a") as file:  # since workers are processes of their own
                print(os.getpid(), file=file)
        return fails

    with failing(str(out), chosen, errno.EIO):
        cli("tokenize", corpus, "--output", out, "--num-shards", 3)
    assert set(log.read_text().split()) - {str(os.getpid())}, "a worker met a fault"
    assert token_files(out) == token_files(tmp_path / "clean")


def test_a_busy_bucket_is_waited_for(gcs, corpus, out):
    numbers, remote = itertools.count(), f"{gcs.bucket()}/out"
    gcs.fault = lambda _: next(numbers) % 20 == 10 and 503
    for place in (remote, out):
        build(corpus, place)
    assert next(numbers) > 30, "at least two requests were turned away"
    assert token_files(remote) == token_files(out)


@pytest.mark.parametrize(
    "layout", [{"format": "nanogpt"}, {"format": "olmo", "num_shards": 5, "max_tokens": 60_000}]
)
def test_every_task_may_run_twice_and_at_once(small, corpus, tmp_path, out, layout, monkeypatch):
    monkeypatch.setattr("tokenbeam.writer.rewrite.FAN_IN", 4)
    build(corpus, tmp_path / "clean", **layout)

    def twice(function, *args):
        with ThreadPoolExecutor(2) as pool:
            return [future.result() for future in [pool.submit(function, *args) for _ in range(2)]][
                1
            ]

    def run(step, job, state):
        seen.append(step.name)
        tasks = twice(lambda: list(step.tasks(job, state)))
        results = [twice(step.work, job, task) for task in tasks]
        step.gather(job, state, results)
        state = step.gather(job, state, results)
        if step.name == "Write":  # a straggler, long after the job has ended
            with contextlib.suppress(Exception):
                step.work(job, tasks[0])
        return state

    # The pipeline hands each pass over whole, so that `run` gets its tasks.
    real, seen = RunPass.__init__, []
    monkeypatch.setattr(RunPass, "__init__", lambda *args, **_: real(*args[:3], parallel=False))
    monkeypatch.setattr(Pass, "run", run)
    build(corpus, out, **layout)
    assert "Write" in seen
    assert token_files(out) == token_files(tmp_path / "clean")
    assert snapshot(out).keys() == snapshot(tmp_path / "clean").keys()


def test_duplicated_bundles(cli, small, corpus, tmp_path, out, monkeypatch):
    from tokenbeam.transforms.plumbing.local.pool import Pool

    build(corpus, tmp_path / "clean", num_shards=4)
    counts, real = cli("count", corpus, "--json").json, Pool.run

    def twice(pool, stage, bundles, read_state):
        doubled = [bundle for bundle in bundles for _ in range(2)]
        return real(pool, stage, doubled, read_state)[1::2]

    monkeypatch.setattr(Pool, "run", twice)
    cli("tokenize", corpus, "--output", out, "--num-shards", 4, "--workers", 4)
    assert token_files(out) == token_files(tmp_path / "clean")
    assert snapshot(out).keys() == snapshot(tmp_path / "clean").keys()
    assert cli("count", corpus, "--json", "--workers", 4).json == counts


def heed_ctrl_c():
    """A shell starts its background commands with the signal ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def test_real_kills(cli, tmp_path, out):
    source = write_jsonl(tmp_path / "in.jsonl", make_texts(60_000))
    build(source, tmp_path / "clean", num_shards=400)
    stages = [
        (".tokenbeam-work/parts/*.json", signal.SIGKILL),
        (".tokenbeam-work/parts/*.json", signal.SIGINT),
        ("*.npy", signal.SIGKILL),
    ]
    for workers, (sign, how) in enumerate(stages, 1):
        seen = len(list(out.glob(sign)))
        words = command(
            "tokenize", source, "--output", out, "--num-shards", 400, "--workers", workers
        )
        with subprocess.Popen(
            words, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, preexec_fn=heed_ctrl_c
        ) as process:
            while process.poll() is None and len(list(out.glob(sign))) == seen:
                time.sleep(0.005)
            children = psutil.Process(process.pid).children()
            process.send_signal(how)
            assert b"Traceback" not in process.communicate()[1]
        assert bool(children) == (workers > 1)
        assert process.returncode == (130 if how == signal.SIGINT else -how)
        assert not (out / "manifest.json").exists(), "the signal landed before the end"
        assert all(child.status() == "zombie" for child in psutil.wait_procs(children, 1)[1])
    cli("tokenize", source, "--output", out, "--num-shards", 400)
    assert token_files(out) == token_files(tmp_path / "clean")
    assert snapshot(out).keys() == snapshot(tmp_path / "clean").keys()


@pytest.fixture
def stopped(cli, small, corpus, out, monkeypatch):
    """A job that stopped at a bad record in its last unit, and a way to see what is read."""
    write(corpus / "part-3.jsonl", '{"text": "last"}\n{oops}\n')
    monkeypatch.setattr("tokenbeam.transforms.read.even_order", lambda units, _: list(units))
    cli("tokenize", corpus, "--output", out, "--workers", 1, status=1)
    log, real = out.parent / "read.log", Corpus.read

    def read(self, number):
        with open(log, "a") as file:
            print(*(self.sources[n].name for n in self.units[number].sources), file=file)
        return real(self, number)

    monkeypatch.setattr(Corpus, "read", read)
    return lambda: set(log.read_text().split())


def test_only_unfinished_units_are_redone(cli, stopped, corpus, out):
    words = [
        "tokenize",
        corpus,
        "--output",
        out,
        "--on-bad-record",
        "skip",
        "--num-shards",
        2,
        "--workers",
        3,
    ]
    assert "Resuming" in cli(*words).err and stopped() == {"part-3.jsonl"}
    assert sorted(documents(out)) == sorted(reference([*TEXTS, "last"]))
    before = storage.walk(str(out))
    assert "Nothing to do" in cli(*words).out and storage.walk(str(out)) == before


def test_work_on_a_changed_file_is_redone(cli, stopped, corpus, out):
    changed = [
        text.swapcase() if text.isascii() else text for text in TEXTS[:100]
    ]  # of the same size
    write(corpus / "part-0.jsonl", jsonl(changed))
    cli("tokenize", corpus, "--output", out, "--on-bad-record", "skip")
    assert stopped() == {"part-0.jsonl", "part-3.jsonl"}
    assert sorted(documents(out)) == sorted(reference([*changed, *TEXTS[100:], "last"]))


@pytest.mark.parametrize(
    "change", [["--seed", 1], ["--markers", "both"], ["--text-field", "id"], ["--id-field", "id"]]
)
def test_work_for_other_options_is_redone(cli, stopped, corpus, tmp_path, out, change):
    for place in (out, tmp_path / "fresh"):
        cli("tokenize", corpus, "--output", place, "--on-bad-record", "skip", *change)
    assert manifest_of(out)["splits"] == manifest_of(tmp_path / "fresh")["splits"]


def test_a_part_lost_to_a_power_cut_is_redone(cli, stopped, corpus, out):
    for part in out.glob(".tokenbeam-work/parts/*-train-0"):
        part.write_bytes(bytes(part.stat().st_size))
    cli("tokenize", corpus, "--output", out, "--on-bad-record", "skip")
    assert sorted(documents(out)) == sorted(reference([*TEXTS, "last"]))


@pytest.mark.parametrize("name", ["tokenize", "count"])
def test_an_input_that_changes_during_the_run(cli, corpus, out, name, monkeypatch):
    real = Corpus.read

    def read(self, number):
        yield from real(self, number)
        os.utime(corpus / "part-0.jsonl", (1, 1))

    monkeypatch.setattr(Corpus, "read", read)
    assert (
        "part-0.jsonl changed while the job ran" in cli(name, corpus, "--output", out, status=1).err
    )
    assert not (out / "manifest.json").exists() and not out.is_file()
