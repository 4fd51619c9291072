"""Makes up for what Beam's DaskRunner lacks.

Its `GroupByKey` cannot change the number of partitions, it has no way to send a constant once, and
it runs some graphs wrongly without a word.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import apache_beam as beam
import distributed
from apache_beam.pipeline import AppliedPTransform, PipelineVisitor
from apache_beam.pvalue import PCollection
from apache_beam.runners.dask.dask_runner import DaskOptions
from apache_beam.runners.dask.transform_evaluator import TRANSLATIONS, DaskBagOp

from tokenbeam.errors import UsageError
from tokenbeam.transforms.plumbing.internals.objects import attached


class OnBag(beam.PTransform[PCollection[Any], PCollection[Any]]):
    """Applies a function to the Dask bag behind a collection."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        super().__init__()
        self.function = function

    def expand(self, elements: PCollection[Any]) -> PCollection[Any]:
        return PCollection.from_(elements)


class _Apply(DaskBagOp):
    def apply(self, input_bag: Any, side_inputs: Any = None) -> Any:
        return self.transform.function(input_bag)


TRANSLATIONS[OnBag] = _Apply


def spread(width: int) -> OnBag:
    return OnBag(lambda bag: bag.repartition(npartitions=max(1, width)))


def combine_all(combine: Any) -> OnBag:
    def fold(elements: Iterable[Any]) -> Any:
        return combine.add_inputs(combine.create_accumulator(), elements)

    def total(accumulators: Iterable[Any]) -> list[Any]:
        return [combine.extract_output(combine.merge_accumulators(accumulators))]

    return OnBag(
        lambda bag: (
            bag.map_partitions(lambda some: [fold(some)]).repartition(1).map_partitions(total)
        )
    )


class _Leaves(PipelineVisitor):
    def __init__(self) -> None:
        self.leaves: dict[AppliedPTransform, None] = {}
        self.tagged: list[str] = []

    def visit_transform(self, node: AppliedPTransform) -> None:
        for value in (*node.inputs, *(side.pvalue for side in node.side_inputs)):
            self.leaves.pop(value.producer, None)
        self.leaves[node] = None
        if getattr(node.transform, "output_tags", None):
            self.tagged.append(node.full_label)


def parcels(pipeline: beam.Pipeline) -> dict[str, bytes]:
    """Data by name, which workers can `fetch`. The runner holds it, since Beam runs a copy."""
    return attached(pipeline.runner, "parcels", {})


def fetch(name: str) -> bytes:
    return bytes(distributed.Variable(name).get(timeout=120))


def _run_if_sound(run: Any, pipeline: beam.Pipeline, options: Any) -> Any:
    visitor = _Leaves()
    pipeline.visit(visitor)
    if len(visitor.leaves) > 1 or visitor.tagged:
        names = visitor.tagged or [leaf.full_label for leaf in visitor.leaves]
        raise UsageError(
            "DaskRunner drops all but one of a pipeline's branches, and merges tagged outputs, so "
            f"it would run this one wrongly ({', '.join(names)}). Use another runner, or Flatten."
        )
    if str(options.view_as(DaskOptions).address).startswith("inproc:"):
        raise UsageError("DaskRunner's tasks would share their state here. Use worker processes.")
    result = run(pipeline, options)
    for name, data in parcels(pipeline).items():
        distributed.Variable(name, result.client).set(data)
    return result


def prepare(runner: Any) -> None:
    """The graph can be judged only once it is whole, so this waits for the run."""
    if "run_pipeline" not in vars(runner):
        runner.run_pipeline = functools.partial(_run_if_sound, runner.run_pipeline)


def only_element(result: Any) -> Any:
    """The one element of a finished pipeline's last collection."""
    return result.futures[0].result()[0]
