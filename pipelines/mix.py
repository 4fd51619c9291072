"""The job that blends datasets by token weight."""

import pathlib
from collections.abc import Mapping, Sequence
from typing import Any, Unpack, overload

from tokenbeam.core.manifest import Manifest
from tokenbeam.errors import UsageError
from tokenbeam.pipelines.keywords import MixOptions, Path, Ratio
from tokenbeam.pipelines.outcomes import Written, result_of
from tokenbeam.pipelines.preview import Preview
from tokenbeam.pipelines.request import as_path, as_ratio, checked
from tokenbeam.pipelines.runners.launcher import Submitted
from tokenbeam.pipelines.writing import write_blend

# A mapping's key type must match exactly, so each kind of path is named.
Weights = Mapping[str, Ratio] | Mapping[pathlib.Path, Ratio] | Mapping[Path, Ratio] | Sequence[Path]


@overload
def mix(datasets: Weights, output: Path, **options: Unpack[MixOptions]) -> Manifest: ...
@overload
def mix(
    datasets: Weights,
    output: Path,
    *,
    dry_run: bool = False,
    wait: bool = True,
    **options: Unpack[MixOptions],
) -> Manifest | Preview | Submitted: ...
def mix(datasets: Weights, output: Path, **options: Any) -> Any:
    """Blends finished datasets, whose weights are shares of tokens, and returns the new manifest.

    >>> manifest = tokenbeam.mix({"web": 0.7, "code": 0.3}, "out")

    A list of folders takes all of each.

    The options are the command's. With `dry_run=True` it returns a `Preview`, and on Dataflow with
    `wait=False` the `Submitted` job.
    """
    return result_of(run, _pairs(datasets), output, options)


def _pairs(datasets: Weights) -> list[tuple[Path, Ratio | None]]:
    if isinstance(datasets, list | tuple) and datasets:
        return [(folder, None) for folder in datasets]
    if not isinstance(datasets, Mapping) or not datasets:
        raise UsageError(
            '`datasets` must give each folder a weight, as in {"a": 0.7, "b": 0.3}, or be a list.'
        )
    return list(datasets.items())


def run(
    datasets: Sequence[tuple[Path, Ratio | None]], output: Path, given: Mapping[str, Any]
) -> Written | Preview:
    options = checked("mix", given)
    if not options.get("shuffle", True):
        raise UsageError("A mix is one global shuffle, so --no-shuffle cannot apply.")
    if options.get("val_fraction"):
        raise UsageError(
            "--val-fraction would upset the weights. Split the datasets before mixing."
        )
    folders = [as_path("A dataset", folder) for folder, _ in datasets]
    weights = [
        as_ratio(f"The weight of {folder}", weight)
        for folder, weight in datasets
        if weight is not None
    ]
    if 0 < len(weights) < len(folders):
        raise UsageError("Give a weight to every dataset, or to none to take all of each.")
    return write_blend("mix", folders, weights or None, as_path("`output`", output), options)
