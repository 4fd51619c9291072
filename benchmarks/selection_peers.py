"""Peers that filter and deduplicate: `python selection_peers.py PEER TOKENIZER INPUT ITEMS OUTPUT`.

This runs in an environment of their own.
"""

import json
import multiprocessing
import sys
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from peers import CORES, datatrove_tokens, texts_in


def _words() -> Any:
    """Splits at spaces, which is far quicker than datatrove's default, spaCy."""
    from datatrove.utils.word_tokenizers import WordTokenizer

    class Words(WordTokenizer):
        def word_tokenize(self, text: str) -> list[str]:
            return text.split()

        def sent_tokenize(self, text: str) -> list[str]:
            return [text]

        def span_tokenize(self, text: str) -> list[tuple[int, int]]:
            return [(0, len(text))]

    return Words()


def _index_items(items: Path, folder: Path, language: Any) -> None:
    """As `NGramsDecontIndexer`, which needs lighteval and its downloads."""
    from datatrove.pipeline.decont import NGramsDecontFilter
    from datatrove.utils.text import ngrams, simplify_text

    step = NGramsDecontFilter(str(folder), language=language)
    hashes = {
        step.hash_func(" ".join(ngram))
        for text in texts_in(items)
        for ngram in ngrams(step.tokenizer.word_tokenize(simplify_text(text)), step.config.n_grams)
    }
    folder.mkdir(exist_ok=True)
    np.array(list(hashes), step.config.hash_config.np_descr).tofile(folder / "test.index.hashes")


def datatrove(
    tokenizer: str, source: Path, items: Path, out: Path, language: Any = "en"
) -> dict[str, int]:
    """Filters, removes near duplicates, decontaminates, tokenizes and shuffles."""
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.decont import NGramsDecontFilter
    from datatrove.pipeline.dedup import minhash
    from datatrove.pipeline.filters import LambdaFilter
    from datatrove.pipeline.readers import JsonlReader

    # The index is made once for all runs, since its cost would not grow with the corpus.
    index = items.parent.with_name(f"{items.parent.name}-datatrove-{type(language).__name__}")
    if not index.exists():
        _index_items(items, index, language)
    read = [JsonlReader(str(source)), LambdaFilter(lambda document: len(document.text) > 200)]
    signatures, buckets, removed = (f"{out}/{name}" for name in ("signed", "buckets", "removed"))
    stages = [
        ([*read, minhash.MinhashDedupSignature(signatures, language=language)], CORES),
        ([minhash.MinhashDedupBuckets(signatures, buckets)], minhash.MinhashConfig().num_buckets),
        ([minhash.MinhashDedupCluster(buckets, removed)], 1),
    ]
    for n, (steps, tasks) in enumerate(stages):
        workers, logs = min(tasks, CORES), f"{out}/stage{n}"
        LocalPipelineExecutor(steps, tasks=tasks, workers=workers, logging_dir=logs).run()
    clean = [minhash.MinhashDedupFilter(removed), NGramsDecontFilter(str(index), language=language)]
    return {"tokens": datatrove_tokens([*read, *clean], tokenizer, out)}


def datatrove_at_spaces(tokenizer: str, source: Path, items: Path, out: Path) -> dict[str, int]:
    return datatrove(tokenizer, source, items, out, _words())


def _dupekit_file(path: Path) -> int:
    import pyarrow as pa
    from dupekit import Transformation, transform

    steps = [
        Transformation.CleanText("text", "clean"),
        Transformation.MinHash("clean", "signature", num_perms=286, ngram_size=5, seed=42),
        Transformation.MinHashLSH("signature", "buckets", num_bands=26),
    ]
    texts, total = texts_in(path), 0
    while batch := list(islice(texts, 1000)):
        total += transform(pa.RecordBatch.from_pydict({"text": batch}), steps).num_rows
    return total


def dupekit(tokenizer: str, source: Path, items: Path, out: Path) -> dict[str, int]:
    """Makes signatures and bands as Marin does. The library does no more of the job."""
    with multiprocessing.Pool(CORES) as pool:
        return {"documents": sum(pool.imap_unordered(_dupekit_file, sorted(source.iterdir())))}


if __name__ == "__main__":
    peer, name, *paths = sys.argv[1:]
    print(json.dumps(globals()[peer](name, *map(Path, paths))))
