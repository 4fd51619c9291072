"""Turns parsed arguments into the core's options."""

import argparse
from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec

from tokenbeam.core.options import Encoding, Layout, Reading, Selection
from tokenbeam.corpus.corpus import Corpus, find_corpus
from tokenbeam.corpus.special import refuse_ambiguous_text, refuse_doubled_markers
from tokenbeam.pipelines.runners.launcher import Launcher
from tokenbeam.tokenizer.encode import as_asked
from tokenbeam.tokenizer.frozen import FrozenTokenizer
from tokenbeam.tokenizer.resolve import load_tokenizer
from tokenbeam.writer.job import markers_for

S = TypeVar("S", bound=msgspec.Struct)


def options_from(args: argparse.Namespace, kind: type[S], **defaults: Any) -> S:
    given = {field: getattr(args, field, None) for field in kind.__struct_fields__}
    return kind(**defaults | {field: value for field, value in given.items() if value is not None})


def tokenizer_from(args: argparse.Namespace, corpus: Corpus, layout: Layout) -> FrozenTokenizer:
    """Also refuses text whose special tokens could mean two things."""
    encoding = options_from(args, Encoding)
    tokenizer = as_asked(load_tokenizer(args.tokenizer), encoding)
    if encoding.special_tokens is None:
        refuse_ambiguous_text(corpus, tokenizer)
    elif encoding.special_tokens == "keep" and layout.markers == "auto":
        refuse_doubled_markers(corpus, markers_for(layout, tokenizer))
    corpus.is_unambiguous = True
    return tokenizer


def corpus_from(
    args: argparse.Namespace,
    workers: int,
    commits: dict[str, str] | None = None,
    ignore: Sequence[str] = (),
    **defaults: Any,
) -> Corpus:
    selection, reading = options_from(args, Selection), options_from(args, Reading, **defaults)
    return find_corpus(
        args.inputs,
        args.val_input,
        selection,
        reading,
        workers=workers,
        commits=commits,
        ignore=ignore,
    )


def launcher_from(args: argparse.Namespace) -> Launcher:
    wait = not getattr(args, "no_wait", False)
    return Launcher(args.command, workers=args.workers, beam_args=args.beam, wait=wait)
