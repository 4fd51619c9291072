"""Finds out whether `bundles` works on the installed Beam."""

import contextlib
import functools
import logging
from typing import Any

import apache_beam as beam
from apache_beam.metrics.metric import Metrics
from apache_beam.testing.util import assert_that, equal_to

_NEWEST_TESTED = (2, 79)


class _InThisProcess:
    """A pool with no processes."""

    size = 2
    bundles_run = 0

    def run(self, stage: bytes, bundles: list[Any], read_state: Any) -> list[Any]:
        from tokenbeam.transforms.plumbing.internals.bundles import Executor

        self.bundles_run += len(bundles)
        with contextlib.closing(Executor(read_state)) as executor:
            executor.begin(stage)
            return [executor.run(bundle) for bundle in bundles]


def _scaled(number: int, factor: int) -> tuple[int, int]:
    Metrics.counter("tokenbeam", "probe").inc()
    return number % 2, number * factor


def _try_a_pipeline() -> None:
    from tokenbeam.transforms.plumbing.internals.bundles import Coordinator

    workers = _InThisProcess()
    pipeline = beam.Pipeline(Coordinator(workers))
    factor = beam.pvalue.AsSingleton(pipeline | "Factor" >> beam.Create([10]))
    sums = pipeline | beam.Create(range(5)) | beam.Map(_scaled, factor) | beam.CombinePerKey(sum)
    assert_that(sums, equal_to([(0, 60), (1, 40)]))
    counters = pipeline.run().metrics().query()["counters"]
    counted = [each.result for each in counters if each.key.metric.name == "probe"]
    if not workers.bundles_run or counted != [5]:
        raise RuntimeError("the trial's work did not pass through the pool")


@functools.cache
def bundles_work() -> bool:
    """A Beam that is newer than the tested ones must first run a small pipeline rightly."""
    if tuple(map(int, beam.__version__.split(".")[:2])) <= _NEWEST_TESTED:
        return True
    try:
        _try_a_pipeline()
    except Exception as error:  # moved internals can fail in any way
        logging.getLogger("tokenbeam").warning(
            "tokenbeam's worker processes do not work with Beam %s (%r). Using Beam's threads, "
            "which are slower.",
            beam.__version__,
            error,
        )
        return False
    return True
