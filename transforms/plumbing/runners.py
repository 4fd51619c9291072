"""What the transforms must know about the runner under them."""

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions
from apache_beam.pvalue import PCollection, PValue

from tokenbeam.core.machine import CLUSTER_WORKERS, cpu_count
from tokenbeam.errors import UsageError
from tokenbeam.transforms.plumbing.internals import notebook
from tokenbeam.transforms.plumbing.local.runner import PoolRunner

notebook.mend()


def is_dask(pipeline: beam.Pipeline) -> bool:
    return type(pipeline.runner).__name__ == "DaskRunner"


def is_ours(pipeline: beam.Pipeline) -> bool:
    return isinstance(pipeline.runner, PoolRunner)


def is_local(pipeline: beam.Pipeline) -> bool:
    if is_ours(pipeline):
        return True
    return any(word in type(pipeline.runner).__name__ for word in ("Direct", "FnApi", "Prism"))


def workers_of(pipeline: beam.Pipeline) -> int:
    if isinstance(pipeline.runner, PoolRunner):
        return pipeline.runner.workers
    if not is_local(pipeline):
        return CLUSTER_WORKERS
    return int(pipeline.options.view_as(DirectOptions).direct_num_workers or cpu_count())


def runs_alone(pipeline: beam.Pipeline) -> bool:
    """Whether one process does all the work, so that spreading it would only add stages."""
    return is_ours(pipeline) and workers_of(pipeline) == 1


def even_order(weights: dict[int, int], workers: int) -> list[int]:
    """Orders units so that dealing them round, as Beam's local runner does, gives even shares."""
    # Units of about one weight keep their order, so an early bad record is met early.
    order = sorted(weights, key=lambda unit: -(weights[unit] >> 12))
    rounds = [order[i : i + workers] for i in range(0, len(order), workers)]
    return [unit for i, hand in enumerate(rounds) for unit in (hand[::-1] if i % 2 else hand)]


def prepare(value: PValue | beam.Pipeline) -> None:
    """Refuses what would run wrongly. Every public transform begins with this."""
    if isinstance(value, PCollection) and not value.windowing.is_default():
        raise UsageError(
            "tokenbeam's transforms batch their input, so they need the global window."
        )
    pipeline = value if isinstance(value, beam.Pipeline) else value.pipeline
    if is_dask(pipeline):
        from tokenbeam.transforms.plumbing.internals import dask

        dask.prepare(pipeline.runner)
