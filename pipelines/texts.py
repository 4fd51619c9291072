"""The steps from text files to tokens, which `tokenize` and `count` share."""

from collections.abc import Collection
from typing import Any

import msgspec

from tokenbeam.core.options import Encoding
from tokenbeam.corpus.corpus import Corpus
from tokenbeam.select.decontaminate.benchmarks import Benchmarks
from tokenbeam.tokenizer.frozen import FrozenTokenizer


def tokens_of(
    pipeline: Any,
    corpus: Corpus,
    tokenizer: FrozenTokenizer,
    encoding: Encoding,
    benchmarks: Benchmarks | None,
    val_fraction: float,
    finished: Collection[int] = (),
) -> Any:
    from tokenbeam.transforms import Decontaminate, ReadDocuments, Tokenize

    documents = pipeline | ReadDocuments.resuming(corpus, finished)
    if benchmarks:
        documents |= Decontaminate.loaded(benchmarks, val_fraction, tokenizer, encoding)
    return documents | Tokenize(tokenizer, **msgspec.structs.asdict(encoding))
