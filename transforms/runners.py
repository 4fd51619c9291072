"""What the transforms must know about the runner under them."""

import functools
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions
from apache_beam.pipeline import AppliedPTransform, PipelineVisitor
from apache_beam.pvalue import PCollection, PValue

from tokenbeam.errors import UsageError
from tokenbeam.machine import CLUSTER_WORKERS, cpu_count


def runner_name(pipeline: beam.Pipeline) -> str:
    return type(pipeline.runner).__name__


def is_local(pipeline: beam.Pipeline) -> bool:
    return any(word in runner_name(pipeline) for word in ("Direct", "FnApi", "Prism"))


def workers_of(pipeline: beam.Pipeline) -> int:
    if not is_local(pipeline):
        return CLUSTER_WORKERS
    return int(pipeline.options.view_as(DirectOptions).direct_num_workers or cpu_count())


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


def _run_if_sound(run: Any, pipeline: beam.Pipeline, options: Any) -> Any:
    visitor = _Leaves()
    pipeline.visit(visitor)
    if len(visitor.leaves) > 1 or visitor.tagged:
        names = visitor.tagged or [leaf.full_label for leaf in visitor.leaves]
        raise UsageError(
            "DaskRunner drops all but one of a pipeline's branches, and merges tagged outputs, so "
            f"it would run this one wrongly ({', '.join(names)}). Use another runner, or Flatten."
        )
    return run(pipeline, options)


def prepare(value: PValue | beam.Pipeline) -> None:
    """Refuses what would run wrongly. Every public transform begins with this."""
    if isinstance(value, PCollection) and not value.windowing.is_default():
        raise UsageError(
            "tokenbeam's transforms batch their input, so they need the global window."
        )
    pipeline = value if isinstance(value, beam.Pipeline) else value.pipeline
    runner = pipeline.runner
    if runner_name(pipeline) == "DaskRunner" and "run_pipeline" not in vars(runner):
        from apache_beam.runners.dask.dask_runner import DaskOptions

        # The graph can be judged only once it is whole.
        runner.run_pipeline = functools.partial(_run_if_sound, runner.run_pipeline)  # type: ignore[method-assign]
        options = pipeline.options.view_as(DaskOptions)
        if not options.npartitions:  # a partition is held in memory whole
            options.partition_size = options.partition_size or 1
