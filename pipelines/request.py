"""Turns parsed arguments into the core's options."""

import argparse
from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec

from tokenbeam.corpus.corpus import Corpus, find_corpus
from tokenbeam.options import Reading, Selection

S = TypeVar("S", bound=msgspec.Struct)


def options_from(args: argparse.Namespace, kind: type[S], **defaults: Any) -> S:
    given = {field: getattr(args, field, None) for field in kind.__struct_fields__}
    return kind(**defaults | {field: value for field, value in given.items() if value is not None})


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
