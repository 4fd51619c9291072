"""The steps from text files to tokens, which `tokenize` and `count` share."""

from collections.abc import Collection
from typing import Any

from tokenbeam.core.options import Encoding, Layout
from tokenbeam.corpus.corpus import Corpus
from tokenbeam.select.decontaminate.benchmarks import Benchmarks
from tokenbeam.tokenizer.frozen import FrozenTokenizer


def tokens_of(
    pipeline: Any,
    corpus: Corpus,
    tokenizer: FrozenTokenizer,
    encoding: Encoding,
    benchmarks: Benchmarks | None,
    layout: Layout,
    finished: Collection[int] = (),
) -> Any:
    from tokenbeam.transforms import Decontaminate, ReadDocuments, Tokenize, TokenizeChat

    documents = pipeline | ReadDocuments.resuming(corpus, finished)
    if benchmarks:
        documents |= Decontaminate.loaded(benchmarks, layout.val_fraction, tokenizer, encoding)
    how: dict[str, Any] = {"engine": encoding.engine, "special_tokens": encoding.special_tokens}
    if layout.train_on and encoding.chat_date:
        return documents | TokenizeChat(
            tokenizer, train_on=layout.train_on, chat_date=encoding.chat_date, **how
        )
    return documents | Tokenize(tokenizer, **how)
