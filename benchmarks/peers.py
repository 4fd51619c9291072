"""The peers, as their users run them: `python peers.py PEER TOKENIZER INPUT OUTPUT`.

This runs in an environment of their own. Each peer writes its ids with one separator a document,
and the total is printed.
"""

import functools
import json
import multiprocessing
import os
import sys
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

CORES = len(os.sched_getaffinity(0))
LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def texts_in(path: Path) -> Iterator[str]:
    import orjson

    with path.open("rb") as file:
        yield from (orjson.loads(line)["text"] for line in file)


def _dtype(vocab_size: int) -> type:
    return np.uint16 if vocab_size <= 1 << 16 else np.uint32


def gigatoken(name: str, paths: list[Path], out: Path) -> int:
    import awkward
    import gigatoken as g

    tokenizer = g.Tokenizer(name) if name.endswith(".json") else g.Tokenizer.from_tiktoken(name)
    documents = tokenizer.encode_files(g.JsonlFileSource(list(map(str, paths))))
    ids = awkward.to_numpy(awkward.flatten(documents)).astype(
        _dtype(tokenizer.vocab_size), copy=False
    )
    ids = np.insert(ids, np.cumsum(awkward.to_numpy(awkward.num(documents))), 0)
    ids.tofile(out / "tokens.bin")
    return len(ids)


@functools.cache
def _encoding(name: str) -> Any:
    import tiktoken.load

    if not name.endswith(".tiktoken"):
        return tiktoken.get_encoding(name)
    ranks = tiktoken.load.load_tiktoken_bpe(name)
    return tiktoken.Encoding("", pat_str=LLAMA3_PATTERN, mergeable_ranks=ranks, special_tokens={})


def _tiktoken_file(task: tuple[str, Path, Path]) -> int:
    name, path, out = task
    encoding = _encoding(name)
    dtype = _dtype(encoding.n_vocab)
    ids = np.concatenate(
        [np.array([*encoding.encode_ordinary(t), 0], dtype) for t in texts_in(path)]
    )
    np.save(out / path.stem, ids)
    return len(ids)


def tiktoken(name: str, paths: list[Path], out: Path) -> int:
    with multiprocessing.Pool(CORES) as pool:
        return sum(pool.imap_unordered(_tiktoken_file, [(name, path, out) for path in paths]))


def tokenizers(name: str, paths: list[Path], out: Path) -> int:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(name)
    tokenizer.encode_special_tokens = True
    tokenizer.no_truncation()
    texts, dtype, total = chain(*map(texts_in, paths)), _dtype(tokenizer.get_vocab_size()), 0
    with (out / "tokens.bin").open("wb") as file:
        while batch := list(islice(texts, 1000)):
            for encoding in tokenizer.encode_batch_fast(batch, add_special_tokens=False):
                total += len(ids := np.array([*encoding.ids, 0], dtype))
                file.write(ids)
    return total


def sentencepiece(name: str, paths: list[Path], out: Path) -> int:
    from sentencepiece import SentencePieceProcessor

    processor, texts, total = SentencePieceProcessor(name), chain(*map(texts_in, paths)), 0
    with (out / "tokens.bin").open("wb") as file:
        while batch := list(islice(texts, 1000)):
            for found in processor.encode(batch, add_eos=True, num_threads=CORES):
                total += len(ids := np.array(found, _dtype(processor.vocab_size())))
                file.write(ids)
    return total


def datatrove_tokens(first_steps: list[Any], name: str, out: Path) -> int:
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.tokens import DocumentTokenizer, DocumentTokenizerMerger

    steps = [
        *first_steps,
        DocumentTokenizer(f"{out}/parts", name, eos_token="<|endoftext|>", batch_size=1000),
    ]
    LocalPipelineExecutor(steps, tasks=CORES, workers=CORES, logging_dir=f"{out}/log1").run()
    merge = DocumentTokenizerMerger(f"{out}/parts", f"{out}/merged", "all", progress=False)
    LocalPipelineExecutor([merge], logging_dir=f"{out}/log2").run()
    return sum(path.stat().st_size // 2 for path in (out / "merged").glob("*.ds"))


def datatrove(name: str, paths: list[Path], out: Path) -> int:
    from datatrove.pipeline.readers import JsonlReader

    return datatrove_tokens([JsonlReader(str(paths[0].parent))], name, out)


if __name__ == "__main__":
    peer, name, source, output = sys.argv[1:]
    total = globals()[peer](name, sorted(Path(source).iterdir()), Path(output))
    print(json.dumps({"tokens": total}))
