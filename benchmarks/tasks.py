"""Counts the tasks of each stage of a job for 64 workers, on however many cores there are."""

import argparse
import re
import shutil
from typing import Any
from unittest import mock

import tokenbeam
from benchmarks.cases import GPT2
from benchmarks.inputs import Inputs
from benchmarks.measure import OUT
from tokenbeam.transforms.plumbing.local.pool import Pool

WORKERS = 64
_SPREAD_STEP = re.compile(rb"([A-Za-z0-9.]+)/Work|ReadDocuments/(Read)")


def task_counts(source: Any, **options: Any) -> dict[str, int]:
    """By the name of each stage that is spread. A pass has one more, which carries its state."""
    counts, run = {}, Pool.run

    def counting(pool: Pool, stage: bytes, bundles: list[Any], read_state: Any) -> Any:
        if found := _SPREAD_STEP.search(stage):
            name = (found[1] or found[2]).decode().rpartition(".")[2]
            tasks = len(bundles) - 1 if found[1] else len(bundles)
            counts[name] = max(tasks, counts.get(name, 0))  # the stages beside it name it too
        return run(pool, stage, bundles, read_state)

    shutil.rmtree(OUT, ignore_errors=True)
    with mock.patch.object(Pool, "run", counting):
        tokenbeam.tokenize(source, OUT, tokenizer=GPT2, workers=WORKERS, quiet=True, **options)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", help="a folder of .jsonl files; if empty, the installed packages")
    source = Inputs(parser.parse_args().corpus).even()
    for options in ({}, {"format": "nanogpt"}, {"num_shards": WORKERS, "dedup": "near"}):
        print(options, task_counts(source, **options), flush=True)


if __name__ == "__main__":
    main()
