"""Users' programs and their baselines: `python -m benchmarks.programs NAME ARGUMENT...`.

One that returns `seconds` is timed from within, without its start.
"""

import json
import multiprocessing
import os
import random
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

Result = dict[str, float]
CORES = len(os.sched_getaffinity(0))
_engine: Any = None


def _batches(path: Path) -> Iterator[list[str]]:
    import msgspec

    decode = msgspec.json.Decoder(msgspec.defstruct("Record", ["text"])).decode
    with path.open("rb", buffering=1 << 20) as file:
        while lines := file.readlines(1 << 18):
            yield [decode(line).text for line in lines]


def _count_file(path: Path) -> int:
    encoded = (
        _engine.encode_batch_flat(texts, split_special_tokens=True) for texts in _batches(path)
    )
    return sum(len(ids) // 4 + len(bounds) // 8 - 1 for ids, bounds in encoded)


def floor(tokenizer: str, source: str) -> Result:
    """Parses and tokenizes on every core, and does nothing else."""
    global _engine
    os.environ.update(FASTOKENS_BPE_THREADS="1", RAYON_NUM_THREADS="1")
    import fastokens

    _engine = fastokens.Tokenizer.from_json_str(Path(tokenizer, "tokenizer.json").read_text())
    with multiprocessing.get_context("fork").Pool(CORES) as pool:
        return {"tokens": sum(pool.imap_unordered(_count_file, sorted(Path(source).iterdir())))}


def _texts(path: Path) -> Iterator[str]:
    return (text for batch in _batches(path) for text in batch)


def _pipeline() -> Any:
    import apache_beam as beam

    from tokenbeam.transforms import LocalRunner

    return beam.Pipeline(LocalRunner())


def _over_strings(source: str, folder: str, count: Callable[[Any], Any]) -> Result:
    import apache_beam as beam

    out = Path(folder, "total")
    with _pipeline() as pipeline:
        texts = pipeline | beam.Create(sorted(Path(source).iterdir())) | beam.FlatMap(_texts)
        count(texts) | beam.Map(lambda total: out.write_text(str(total)))
    return {"tokens": int(out.read_text())}


def tokenize_strings(tokenizer: str, source: str, out: str) -> Result:
    import apache_beam as beam

    from tokenbeam.transforms import CountTokens, Tokenize

    return _over_strings(
        source,
        out,
        lambda texts: (
            texts | Tokenize(tokenizer) | CountTokens() | beam.Map(lambda c: c.total.tokens)
        ),
    )


def map_auto_tokenizer(tokenizer: str, source: str, out: str) -> Result:
    import apache_beam as beam
    from transformers import AutoTokenizer

    loaded = AutoTokenizer.from_pretrained(tokenizer)

    def length(text: str) -> int:
        return (
            len(loaded(text, add_special_tokens=False, split_special_tokens=True)["input_ids"]) + 1
        )

    return _over_strings(
        source, out, lambda texts: texts | beam.Map(length) | beam.CombineGlobally(sum)
    )


def write_shards(tokenizer: str, source: str, step: str, out: str) -> Result:
    """The main job in a user's pipeline, with a step of `FilterDocuments`, `ToRecords` or none."""
    import apache_beam as beam

    from tokenbeam import transforms

    with _pipeline() as pipeline:
        documents = pipeline | transforms.ReadDocuments(source)
        if step == "FilterDocuments":
            documents |= transforms.FilterDocuments(lambda record: record["text"])
        if step == "ToRecords":
            documents |= transforms.ToRecords() | beam.Filter(lambda record: record["text"])
        documents | transforms.Tokenize(tokenizer) | transforms.WriteTokenShards(out)
    return dict(json.loads(Path(out, "manifest.json").read_text()))


def call_function(tokenizer: str, source: str, out: str) -> Result:
    import tokenbeam

    manifest = tokenbeam.tokenize(source, out, tokenizer=tokenizer, quiet=True)
    return {"tokens": manifest.splits["train"].tokens}


def read_files(folder: str) -> Result:
    """Reads every shard and takes its CRC, on one core."""
    import zlib

    buffer = bytearray(1 << 20)
    for path in Path(folder).glob("*.npy"):
        with path.open("rb", buffering=0) as file:
            while size := file.readinto(buffer):
                zlib.crc32(memoryview(buffer)[:size])
    return {}


def windows(folder: str, reader: str) -> Result:
    """200,000 random windows of 2,049 tokens, as 64-bit arrays."""
    import numpy as np

    import tokenbeam

    ours = tokenbeam.open(folder).windows(2049, stride=2048)
    maps = [np.load(path, mmap_mode="r") for path in sorted(Path(folder).glob("*.npy"))]
    each = min(map(len, maps)) // 2048 - 1

    def bare(i: int) -> Any:
        shard, n = divmod(i, each)
        return maps[shard][n * 2048 : n * 2048 + 2049].astype(np.int64)

    get = ours.__getitem__ if reader == "tokenbeam" else bare
    picks = random.Random(0).choices(range(each * len(maps)), k=200_000)
    started = time.perf_counter()
    for i in picks:
        get(i)
    return {"seconds": time.perf_counter() - started}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
