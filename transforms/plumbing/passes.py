"""Spreads tasks over workers and gathers their results.

The graphs are straight lines with no side inputs, which is what every runner runs alike.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PCollection

from tokenbeam.core.machine import CLUSTER_WORKERS
from tokenbeam.core.passes import Pass
from tokenbeam.transforms.plumbing.runners import is_dask, runs_alone
from tokenbeam.transforms.plumbing.shipping import Shipped

Numbered = tuple[int, Any]
_STATE = -1


def start(pipeline: beam.Pipeline, value: Any) -> PCollection[Any]:
    created: PCollection[Any] = pipeline | "Start" >> beam.Create([value], reshuffle=False)
    return created


def _first(group: tuple[int, Iterable[Any]]) -> Numbered:
    return group[0], next(iter(group[1]))


def spread(numbered: PCollection[Any], width: int = CLUSTER_WORKERS) -> PCollection[Numbered]:
    """Lets any worker take any element. Dask must be told how many may be taken at once."""
    if is_dask(numbered.pipeline):
        from tokenbeam.transforms.plumbing.internals import dask

        numbered |= "Spread" >> dask.spread(width)
    else:
        numbered |= "Spread" >> beam.GroupByKey()
        numbered |= "Take" >> beam.Map(_first)
    return numbered


def combine_all(
    elements: PCollection[Any], combine: Callable[[], beam.CombineFn]
) -> PCollection[Any]:
    """Combines all elements into one."""
    if is_dask(elements.pipeline):
        from tokenbeam.transforms.plumbing.internals import dask

        elements |= "Combine" >> dask.combine_all(combine())
    else:
        elements |= "OneKey" >> beam.Map(lambda x: (0, x)).with_output_types(Numbered)
        elements |= "Combine" >> beam.CombinePerKey(combine())
        elements |= "DropKey" >> beam.Map(lambda pair: pair[1]).with_output_types(Any)
    return elements


class ToDict(beam.CombineFn):
    """Gathers pairs. A repeated key, as from work that ran twice, counts once."""

    def create_accumulator(self) -> dict[Any, Any]:
        return {}

    def add_input(self, accumulator: dict[Any, Any], pair: tuple[Any, Any]) -> dict[Any, Any]:
        accumulator[pair[0]] = pair[1]
        return accumulator

    def merge_accumulators(self, accumulators: Iterable[dict[Any, Any]]) -> dict[Any, Any]:
        return {key: value for one in accumulators for key, value in one.items()}

    def extract_output(self, accumulator: dict[Any, Any]) -> dict[Any, Any]:
        return accumulator


class RunPass(beam.PTransform[PCollection[Any], PCollection[Any]]):
    """Takes a collection of one state to a collection of the next."""

    def __init__(self, step: Pass[Any, Any], context: Shipped[Any], parallel: bool) -> None:
        super().__init__(step.name)
        self._step, self._context, self._parallel = step, context, parallel

    def expand(self, states: PCollection[Any]) -> PCollection[Any]:
        step, context = self._step, self._context

        def whole(state: Any) -> Any:
            return step.run(context.get(), state)

        def tasks(state: Any) -> Iterator[Numbered]:
            count = 0
            for count, task in enumerate(step.tasks(context.get(), state), 1):
                yield count - 1, task
            yield _STATE, (state, count)

        def work(task: Numbered) -> Numbered:
            return task if task[0] == _STATE else (task[0], step.work(context.get(), task[1]))

        def finish(results: dict[int, Any]) -> Any:
            state, count = results[_STATE]
            return step.gather(context.get(), state, [results[n] for n in range(count)])

        if self._parallel and not runs_alone(states.pipeline):
            done = spread(states | "Tasks" >> beam.FlatMap(tasks)) | "Work" >> beam.Map(work)
            states = combine_all(done, ToDict) | "Gather" >> beam.Map(finish)
        else:
            states |= "Run" >> beam.Map(whole)
        return states
