"""`LocalRunner` on pipelines such as users write."""

import os
import signal
import time

import apache_beam as beam
import psutil
import pytest
from apache_beam.io.restriction_trackers import OffsetRange, OffsetRestrictionTracker
from apache_beam.metrics import Metrics, MetricsFilter
from apache_beam.runners.portability.fn_api_runner import worker_handlers
from apache_beam.testing.util import assert_that, equal_to
from apache_beam.transforms import userstate

from tests.support import TEXTS, documents, reference, small_tokenizer
from tokenbeam.errors import TokenbeamError, UsageError
from tokenbeam.pipelines.runners.launcher import Launcher
from tokenbeam.transforms import ReadDocuments, Tokenize, WriteTokenShards
from tokenbeam.transforms.plumbing.internals import probe
from tokenbeam.transforms.plumbing.local.runner import LocalRunner


class SumAtTheEnd(beam.DoFn):
    SEEN = userstate.BagStateSpec("seen", beam.coders.VarIntCoder())
    END = userstate.TimerSpec("end", beam.TimeDomain.WATERMARK)

    def process(self, pair, seen=beam.DoFn.StateParam(SEEN), end=beam.DoFn.TimerParam(END)):  # noqa: B008
        seen.add(pair[1])
        end.set(10)

    @userstate.on_timer(END)
    def fire(self, key=beam.DoFn.KeyParam, seen=beam.DoFn.StateParam(SEEN)):  # noqa: B008
        yield key, sum(seen.read())


class CountWithPauses(beam.DoFn, beam.RestrictionProvider):
    """Puts the rest of its work off after each number."""

    def initial_restriction(self, element):
        return OffsetRange(0, element)

    def create_tracker(self, restriction):
        return OffsetRestrictionTracker(restriction)

    def restriction_size(self, element, restriction):
        return restriction.size()

    def process(self, element, tracker=beam.DoFn.RestrictionParam()):  # noqa: B008
        number = tracker.current_restriction().start
        if tracker.try_claim(number):
            yield number
            tracker.defer_remainder()


class Traced(beam.DoFn):
    def __init__(self, folder):
        self.folder = folder

    def process(self, number, finalizer=beam.DoFn.BundleFinalizerParam):
        Metrics.counter("test", "numbers").inc()
        Metrics.distribution("test", "sizes").update(number)
        finalizer.register((self.folder / "finalized").touch)

    def teardown(self):
        (self.folder / "torn-down").touch()


def test_what_users_pipelines_have(tmp_path):
    lines = [f"line {n}" for n in range(500)]
    (tmp_path / "in.txt").write_text("\n".join(lines))
    pipeline = beam.Pipeline(LocalRunner(2))
    numbers = pipeline | beam.Create(range(100))
    parity = numbers | beam.Map(lambda n: beam.TaggedOutput("odd", n) if n % 2 else n).with_outputs(
        "odd", main="even"
    )
    pairs = numbers | beam.Map(lambda n: (n % 2, n)).with_output_types(tuple[int, int])
    sums = pairs | beam.CombinePerKey(sum)
    total = beam.pvalue.AsSingleton(numbers | beam.CombineGlobally(sum))
    windows = numbers | beam.Map(lambda n: beam.window.TimestampedValue((0, 1), n))
    windows |= beam.WindowInto(beam.window.Sessions(5))
    checks = {
        "tags": (parity.odd, range(1, 100, 2)),
        "flatten": ((parity.odd, parity.even) | beam.Flatten(), range(100)),
        "side inputs": (
            numbers | beam.Map(lambda n, t, s: t - s[n % 2], total, beam.pvalue.AsDict(sums)),
            [2500, 2450] * 50,
        ),
        "join": (
            (pairs, sums) | beam.CoGroupByKey() | beam.MapTuple(lambda k, v: (len(v[0]), *v[1])),
            [(50, 2450), (50, 2500)],
        ),
        "timers": (pairs | beam.ParDo(SumAtTheEnd()), [(0, 2450), (1, 2500)]),
        "sessions": (windows | "Count" >> beam.CombinePerKey(sum), [(0, 100)]),
        "pauses": (
            pipeline | "Ends" >> beam.Create([2, 3, 4]) | beam.ParDo(CountWithPauses()),
            [0, 1, 0, 1, 2, 0, 1, 2, 3],
        ),
        "nothing": (numbers | beam.Filter(lambda n: n < 0) | beam.Reshuffle(), []),
    }
    for label, (actual, expected) in checks.items():
        assert_that(actual, equal_to(list(expected)), label=label)
    numbers | beam.ParDo(Traced(tmp_path))
    text = pipeline | beam.io.ReadFromText(str(tmp_path / "in.txt"))
    text | beam.io.WriteToText(str(tmp_path / "copy"))
    metrics = pipeline.run().metrics().query(MetricsFilter().with_namespace("test"))

    copied = [line for file in tmp_path.glob("copy*") for line in file.read_text().splitlines()]
    assert sorted(copied) == sorted(lines)
    assert [counter.result for counter in metrics["counters"]] == [100]
    assert [each.result.sum for each in metrics["distributions"]] == [4950]
    assert (tmp_path / "finalized").exists() and (tmp_path / "torn-down").exists()


def test_a_free_worker_takes_the_next_bundle(tmp_path):
    def work(number):
        """The first waits for all the others, of which a fixed deal would give it half."""
        deadline = time.monotonic() + 20
        while number == 0 and len(os.listdir(tmp_path)) < 9:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        (tmp_path / str(number)).write_text(str(os.getpid()))

    with beam.Pipeline(LocalRunner(2)) as pipeline:
        pipeline | beam.Create(range(10)) | beam.Map(work)
    pids = {int(file.read_text()) for file in tmp_path.iterdir()}
    assert len(pids - {os.getpid()}) == 2
    assert not any(map(psutil.pid_exists, pids))


class Fussy(Exception):
    def __init__(self, code, *, reason):
        super().__init__(f"{code}: {reason}")


def fail(number, how):
    if number:
        time.sleep(1000)
    if how == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    raise Fussy(7, reason="no") if how == "fussy" else FileNotFoundError(2, "Gone", "a.txt")


@pytest.mark.parametrize(
    ("how", "kind", "message"),
    [
        ("fussy", Fussy, "7: no"),
        ("missing", FileNotFoundError, "Gone: 'a.txt'"),
        ("killed", TokenbeamError, "A worker was killed"),
    ],
)
def test_the_first_error_stops_the_run_and_keeps_its_type(how, kind, message):
    with pytest.raises(kind, match=message), beam.Pipeline(LocalRunner(2)) as pipeline:
        pipeline | beam.Create([0, 1]) | beam.Map(fail, how)


def test_a_runner_serves_again_and_a_wrong_assertion_fails():
    runner = LocalRunner(1)
    with beam.Pipeline(runner) as pipeline:
        assert_that(pipeline | beam.Create([1]), equal_to([1]))
    with pytest.raises(Exception, match="Failed assert"), beam.Pipeline(runner) as pipeline:
        assert_that(pipeline | beam.Create([1]), equal_to([2]))


def test_no_workers_is_refused():
    with pytest.raises(UsageError, match="workers"):
        LocalRunner(0)


def tokenize(corpus, out):
    with beam.Pipeline(LocalRunner(2)) as pipeline:
        tokens = pipeline | ReadDocuments(corpus) | Tokenize(small_tokenizer())
        tokens | WriteTokenShards(str(out))
    assert sorted(documents(out)) == sorted(reference([text for text in TEXTS if text]))


@pytest.mark.parametrize("forks", [True, False])
def test_the_transforms(corpus, out, monkeypatch, forks):
    monkeypatch.setattr("tokenbeam.core.processes.FORKS", forks)
    tokenize(corpus, out)


@pytest.fixture
def future_beam(monkeypatch):
    monkeypatch.setattr(beam, "__version__", "2.999.0")
    probe.bundles_work.cache_clear()
    yield
    probe.bundles_work.cache_clear()


def test_a_newer_beam_that_passes_the_trial_gets_processes(future_beam):
    assert not LocalRunner(2).uses_threads


@pytest.mark.parametrize("moved", ["class", "hook"])
def test_a_beam_whose_internals_moved_uses_its_stock_workers(
    future_beam, moved, monkeypatch, corpus, out, caplog
):
    if moved == "class":
        monkeypatch.delattr(worker_handlers, "EmbeddedWorkerHandler")
    else:  # as if Beam no longer called it
        monkeypatch.delattr(
            "tokenbeam.transforms.plumbing.internals.bundles.Coordinator._get_bundle_manager"
        )
    tokenize(corpus, out)
    assert "Using Beam's threads" in caplog.text
    assert pid_of_a_job(workers=2) == os.getpid()
    with pytest.raises(Fussy), beam.Pipeline(LocalRunner(2)) as pipeline:
        pipeline | beam.Create([0]) | beam.Map(fail, "fussy")


class Reports(list):
    def add(self, *report):
        self.append(report)

    def show(self):
        pass

    def close(self):
        self.append("closed")


def pid_of_a_job(workers):
    def work(_):
        from tokenbeam.core import monitor

        monitor.report("read", 1, 2, 3)
        return os.getpid()

    reports = Reports()
    launcher = Launcher("test", workers=workers)
    pid = launcher.run(lambda pipeline: pipeline | beam.Create([0]) | beam.Map(work), 9, reports)
    assert reports == [("read", 1, 2, 3), "closed"]
    return pid


@pytest.mark.parametrize(
    ("own", "workers", "is_here"), [(True, 1, True), (True, 2, False), (False, 2, False)]
)
def test_where_a_job_runs(own, workers, is_here, monkeypatch):
    monkeypatch.setattr("tokenbeam.pipelines.runners.launcher._is_own_process", own)
    if not own:
        monkeypatch.delattr(os, "fork")
    assert (pid_of_a_job(workers) == os.getpid()) == is_here
