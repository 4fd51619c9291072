"""The command line's grammar."""

import argparse
import difflib
import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NoReturn

from tokenbeam.core import options
from tokenbeam.corpus.filetypes import FILE_TYPES
from tokenbeam.errors import UsageError
from tokenbeam.formats import FORMATS
from tokenbeam.tokenizer.resolve import DEFAULT
from tokenbeam.version import VERSION

_SCALES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "b": 10**9, "t": 10**12}
_BEAM = "Beam's own options pass through, as in --runner DataflowRunner --project P --region R."


def count(text: str) -> int:
    """A whole number such as 2048, 100M or 1.5B."""
    match = re.fullmatch(r"(\d[\d_]*\.?\d*(?:e\d\d?)?)([kmgbt]?)", text.lower())
    value = Fraction(match[1].replace("_", "")) * _SCALES[match[2]] if match else None
    if not value or value.denominator != 1 or value >= 1 << 62:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a count above zero, such as 500, 100M or 1B"
        )
    return int(value)


def size(text: str) -> int:
    return count(text.lower().removesuffix("b"))


def ratio(text: str) -> Fraction:
    if not re.fullmatch(r"\d*\.?\d+", text) or not Fraction(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above zero, such as 0.7")
    return Fraction(text)


def weighted(text: str) -> tuple[str, Fraction]:
    folder, _, weight = text.rpartition("=")
    if not folder:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form DIR=WEIGHT")
    return folder, ratio(weight)


def separator(text: str) -> str:
    escapes = {"n": "\n", "t": "\t", "f": "\f", "0": "\0", "\\": "\\"}
    return re.sub(r"\\([ntf0\\])", lambda match: escapes[match[1]], text)


class _Once(argparse.Action):
    """Stores an option's value. argparse would let a second one replace it without a word."""

    def __call__(
        self, parser: Any, namespace: argparse.Namespace, value: Any, option: str | None = None
    ) -> None:
        first = parser.given.setdefault(option, value)
        if option and str(first) != str(value):
            parser.error(f"{option} takes one value, and was given both {first} and {value}")
        setattr(namespace, self.dest, value)


class Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)
        self.given: dict[str | None, object] = {}
        self.register("action", None, _Once)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")

    def group(self, title: str) -> Callable[..., object]:
        return self.add_argument_group(title).add_argument


def _selection(parser: Parser, field: str) -> Callable[..., object]:
    add = parser.group("input")
    add(
        "--text-field",
        metavar="NAME",
        help=f"the column to read; dots reach into records ({field})",
    )
    add("--id-field", metavar="NAME", help="a column to keep as each document's id")
    add("--config", metavar="NAME", help="which config of a Hub dataset (its default)")
    add("--split", metavar="NAME", help="read only this split of a Hub dataset or folder")
    add("--revision", metavar="REV", help="a Hub dataset's branch, tag or commit (main)")
    add(
        "--val-input",
        action="append",
        default=[],
        metavar="INPUT",
        help="files for the val split; repeatable",
    )
    add(
        "--split-rule",
        choices=options.SPLIT_RULES,
        help="whether names such as test.jsonl give splits (auto: where that is plain)",
    )
    add("--file-type", choices=FILE_TYPES, help="the type of every file, whatever its name")
    return add


def _text(parser: Parser) -> None:
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="INPUT",
        help="a file, folder or glob (local, gs://, s3://), or hf://datasets/ORG/NAME",
    )
    add = _selection(parser, "text")
    add(
        "--separator",
        type=separator,
        metavar="TEXT",
        help=r"split plain text at this; \n is a line end (a document a file)",
    )
    add(
        "--quoting",
        choices=options.QUOTINGS,
        help="whether quotes in CSV and TSV enclose cells, or are text (whichever is plain)",
    )
    add("--max-documents", type=count, metavar="N", help="read only the first N of each split")
    add("--max-document-bytes", type=size, metavar="SIZE", help="the largest record (64MB)")
    add("--on-bad-record", choices=options.BAD_RECORD_ACTIONS, help="(fail)")
    add = parser.group("tokenizer")
    add(
        "--tokenizer",
        default=DEFAULT,
        metavar="NAME",
        help=f"a Hub id[@revision], folder, tokenizer.json or tiktoken encoding ({DEFAULT})",
    )
    add(
        "--engine",
        choices=options.ENGINES,
        default="auto",
        help="the fastest exact one, or the reference (auto)",
    )
    add(
        "--special-tokens",
        choices=options.SPECIAL_TOKENS,
        help="whether text that spells one stays text, or is kept as that token (text, if rare)",
    )


def _documents(parser: Parser, default: str = "auto") -> None:
    add = parser.group("documents")
    add("--markers", choices=options.MARKERS, help=f"the tokens around each document ({default})")
    add("--bos-token", metavar="TOKEN", help="the marker before, as text or id")
    add("--eos-token", metavar="TOKEN", help="the marker after, as text or id")
    add("--val-fraction", type=float, metavar="F", help="move this share to val, by content")


def _layout(parser: Parser) -> None:
    add = parser.group("output")
    add("--output", required=True, metavar="DIR", help="the dataset's folder (local, gs://, s3://)")
    add("--format", choices=list(FORMATS), metavar="FORMAT", help=f"{', '.join(FORMATS)} (npy)")
    add("--shard-tokens", type=count, metavar="N", help="the size of a shard (100M)")
    add("--num-shards", type=count, metavar="N", help="or how many to write")
    add("--name", help="a prefix for the shards' names")
    add("--seed", type=int, help="of the order and of samples (0)")
    add("--no-shuffle", dest="shuffle", action="store_false", help="keep the input's order")
    add("--max-tokens", type=count, metavar="N", help="a token budget for train, drawn uniformly")
    add("--seq-len", type=count, metavar="N", help="write rows of this many tokens")
    add("--packing", choices=options.PACKINGS, help="how rows are filled (concat)")
    add("--pad-token", metavar="TOKEN", help="for best-fit (the tokenizer's, or else EOS)")
    add("--work-dir", metavar="DIR", help="where parts wait (inside the output)")
    add("--overwrite", action="store_true", help="replace another dataset in the output")


def _running(parser: Parser, is_job: bool = True, is_beam: bool = True) -> None:
    add = parser.group("running")
    if is_beam:
        parser.epilog = _BEAM
        add("--workers", type=count, metavar="N", help="local parallelism (the CPUs available)")
    if is_job:
        add("--dry-run", action="store_true", help="show what would be done, and write nothing")
        add("--no-wait", action="store_true", help="on Dataflow, return once the job is submitted")
    add("--json", action="store_true", help="print the result as JSON")
    add("--quiet", action="store_true", help="show no progress")


def _tokenize(parser: Parser) -> None:
    _text(parser)
    _documents(parser)
    _layout(parser)
    _running(parser)


def _count(parser: Parser) -> None:
    _text(parser)
    _documents(parser)
    parser.add_argument("--output", metavar="FILE", help="also write the counts here, as JSON")
    _running(parser)


def _verify(parser: Parser) -> None:
    parser.add_argument("folder", metavar="DIR")
    parser.add_argument(
        "--against-source",
        action="store_true",
        help="also tokenize a sample of the original documents with the reference, and compare",
    )
    _running(parser, is_job=False)


def _inspect(parser: Parser) -> None:
    add = parser.add_argument
    add("folder", metavar="DIR")
    add("--split", metavar="NAME", help="the split to look into (train)")
    add("--samples", type=int, default=3, metavar="N", help="how many documents to show (3)")
    add("--document", type=int, metavar="N", help="show this document and where it came from")
    add("--shard", metavar="NAME", help="a shard's file name or number, for --position")
    add("--position", type=int, metavar="N", help="trace this token of the shard, or of the split")
    add("--html", metavar="FILE", help="write a report as one self-contained page")
    _running(parser, is_job=False, is_beam=False)


def _convert(parser: Parser) -> None:
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="DIR",
        help="a dataset; or, with --tokenizer, Parquet or Arrow files of ids",
    )
    add = _selection(parser, "input_ids")
    add("--tokenizer", metavar="NAME", help="the one that made ids from elsewhere")
    _documents(parser, "as the source has")
    _layout(parser)
    _running(parser)


def _mix(parser: Parser) -> None:
    parser.add_argument(
        "datasets",
        nargs="+",
        type=weighted,
        metavar="DIR=WEIGHT",
        help="weights are shares of tokens",
    )
    parser.add_argument(
        "--max-epochs",
        type=ratio,
        default=Fraction(1),
        metavar="N",
        help="how often a document may appear (1)",
    )
    _documents(parser, "as the sources have")
    _layout(parser)
    _running(parser)


def _publish(parser: Parser) -> None:
    add = parser.add_argument
    add("folder", metavar="DIR")
    add("repo", metavar="REPO", help="the Hub dataset to write, as ORG/NAME")
    add("--public", action="store_true", help="let anyone read it (private)")
    add("--overwrite", action="store_true", help="replace another dataset in the repository")
    _running(parser, is_job=False, is_beam=False)


_COMMANDS = {
    "tokenize": (_tokenize, "turn text into shuffled token shards"),
    "count": (_count, "count tokens exactly, and write no shards"),
    "verify": (_verify, "check a dataset's checksums, ids, boundaries and totals"),
    "inspect": (
        _inspect,
        "show a dataset's statistics and samples, and trace a token to its source",
    ),
    "convert": (_convert, "write a dataset in another format, shard size, packing or order"),
    "mix": (_mix, "blend datasets by token weight"),
    "publish": (_publish, "upload a dataset to the Hugging Face Hub"),
}


def _take_beam_flags(words: list[str], parser: Parser) -> tuple[list[str], list[str]]:
    """Separates our words from Beam's. Beam is imported only if some option is not ours."""
    ours: list[str] = []
    theirs: list[str] = []
    rest = iter(words)
    for word in rest:
        name = word.partition("=")[0]
        if word == "--":
            ours += [word, *rest]
        elif not name.startswith("--") or name in parser._option_string_actions:
            ours.append(word)
        else:
            from tokenbeam.pipelines.runners.launch import beam_actions

            known = beam_actions() if parser.epilog == _BEAM else {}
            if name not in known:
                close = difflib.get_close_matches(
                    name, [*parser._option_string_actions, *known], 1, 0.7
                )
                parser.error(
                    f"There is no option {name}" + "".join(f" (did you mean {c}?)" for c in close)
                )
            takes_value = known[name].nargs != 0 and "=" not in word
            theirs += [word, next(rest, "")] if takes_value else [word]
    return ours, theirs


def parse(words: list[str]) -> argparse.Namespace:
    """The result also has the `command`, and Beam's words as `beam`."""
    top = Parser(
        prog="tokenbeam", description="Text corpora to shuffled token shards and exact counts."
    )
    top.add_argument("--version", action="version", version=f"tokenbeam {VERSION}")
    commands = top.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, (_, summary) in _COMMANDS.items():
        commands.add_parser(name, help=summary)
    command = top.parse_args(words[:1] or ["--help"]).command
    define, summary = _COMMANDS[command]
    parser = Parser(prog=f"tokenbeam {command}", description=f"{summary[0].upper()}{summary[1:]}.")
    define(parser)
    ours, theirs = _take_beam_flags(words[1:], parser)
    return parser.parse_intermixed_args(ours, argparse.Namespace(command=command, beam=theirs))
