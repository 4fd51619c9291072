"""Finds and loads what a job's options name: its corpus, its benchmarks and its tokenizer."""

from collections.abc import Sequence
from typing import Any

from tokenbeam.chat.batch import encoder_for, with_template
from tokenbeam.core.options import Encoding, Layout, Reading, Selection
from tokenbeam.corpus.corpus import Corpus, find_corpus
from tokenbeam.corpus.special import refuse_ambiguous_text, refuse_doubled_markers
from tokenbeam.pipelines.request import Options, choosing_from, struct_from
from tokenbeam.select.decontaminate.benchmarks import Benchmarks, load_benchmarks
from tokenbeam.tokenizer.encode import as_asked
from tokenbeam.tokenizer.frozen import FrozenTokenizer
from tokenbeam.tokenizer.resolve import DEFAULT, load_tokenizer
from tokenbeam.writer.job import markers_for


def corpus_from(
    inputs: Sequence[str],
    options: Options,
    workers: int,
    commits: dict[str, str] | None = None,
    ignore: Sequence[str] = (),
    **defaults: Any,
) -> Corpus:
    return find_corpus(
        inputs,
        options.get("val_inputs", ()),
        struct_from(options, Selection),
        struct_from(options, Reading, **defaults),
        workers=workers,
        commits=commits,
        ignore=ignore,
    )


def benchmarks_from(options: Options, corpus: Corpus, commits: dict[str, str]) -> Benchmarks | None:
    """Adds their notes to the corpus's. They are read here, so workers need not reach them."""
    choosing = choosing_from(options)
    if not choosing.decontaminate:
        return None
    benchmarks = load_benchmarks(choosing, commits)
    benchmarks.refuse_training_on(corpus)
    corpus.notes += benchmarks.notes
    return benchmarks


def tokenizer_from(options: Options, corpus: Corpus, layout: Layout) -> FrozenTokenizer:
    """Also refuses text whose special tokens could mean two things, and a bad chat template."""
    encoding = struct_from(options, Encoding)
    tokenizer = as_asked(load_tokenizer(options.get("tokenizer", DEFAULT)), encoding)
    if layout.train_on:
        tokenizer = with_template(tokenizer, options.get("chat_template"))
        encoder_for(tokenizer, encoding, layout.train_on)
    if encoding.special_tokens is None:
        refuse_ambiguous_text(corpus, tokenizer)
    elif encoding.special_tokens == "keep" and layout.markers == "auto" and not layout.train_on:
        refuse_doubled_markers(corpus, markers_for(layout, tokenizer))
    return tokenizer
