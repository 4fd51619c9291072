"""Times one loader on one core: `python loaders.py LOADER FOLDER`. Each has its own environment.

Each gives shuffled batches of the same rows, in its own process with no workers. The peers give
ids alone, in the type that is stored. Imports and the first batch are not timed.
"""

import json
import os
import sys
import time
from collections.abc import Iterator
from itertools import islice
from types import ModuleType
from typing import Any

ROW, BATCH = 2048, 32
MOST_STEPS = 3000


def tokenbeam(folder: str) -> Iterator[Any]:
    import tokenbeam

    return (batch["input_ids"] for batch in tokenbeam.open(folder).loader(BATCH))


def mosaicml_streaming(folder: str) -> Iterator[Any]:
    # Its image datasets import torchvision, whose PyPI build fails beside a CPU-only torch.
    sys.modules["streaming.vision"] = ModuleType("streaming.vision")
    from streaming import StreamingDataset
    from torch.utils.data import DataLoader

    dataset = StreamingDataset(local=f"{folder}/train", batch_size=BATCH, shuffle=True)
    return (batch["tokens"] for batch in DataLoader(dataset, batch_size=BATCH))


def litdata(folder: str) -> Iterator[Any]:
    from litdata import StreamingDataLoader, StreamingDataset, TokensLoader

    dataset = StreamingDataset(f"{folder}/train", item_loader=TokensLoader(ROW), shuffle=True)
    return iter(StreamingDataLoader(dataset, batch_size=BATCH))


def main(loader: str, folder: str) -> None:
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    with open(f"{folder}/manifest.json") as file:
        steps = min(MOST_STEPS, json.load(file)["splits"]["train"]["tokens"] // (ROW * BATCH) - 1)
    batches = globals()[loader](folder)
    next(batches)
    started, cpu_started = time.perf_counter(), time.process_time()
    tokens = sum(ids.shape[0] * ids.shape[1] for ids in islice(batches, steps))
    seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu_started
    print(json.dumps({"tokens": tokens, "seconds": seconds, "cpu_seconds": cpu_seconds}))


if __name__ == "__main__":
    main(*sys.argv[1:])
