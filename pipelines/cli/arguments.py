"""The command line's grammar. The jobs' options come from `pipelines/keywords.py`."""

import argparse
import difflib
import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NoReturn

from tokenbeam import storage
from tokenbeam.core.manifest import MANIFEST
from tokenbeam.errors import UsageError
from tokenbeam.pipelines import keywords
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


def weighted(text: str) -> tuple[str, Fraction | None]:
    """A folder's own name may have an `=`, as in date=2024-05-01."""
    folder, _, weight = text.rpartition("=")
    if not folder or storage.stat(f"{storage.absolute(text)}/{MANIFEST}"):
        return text, None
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
        self._headings: dict[str, Callable[..., object]] = {}
        self.register("action", None, _Once)

    def group(self, title: str) -> Callable[..., object]:
        """A way to add arguments under a heading."""
        if title not in self._headings:
            self._headings[title] = self.add_argument_group(title).add_argument
        return self._headings[title]

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See `{self.prog} --help`.")


# How a flag's text becomes a value: by its keyword, or else by the keyword's type.
_READERS: dict[Any, Callable[[str], object]] = {
    "max_document_bytes": size,
    "seed": int,
    "separator": separator,
    "template": separator,
    int: count,
    int | None: count,
    float: float,
    float | None: float,
    keywords.Ratio: ratio,
}
_HELP_WORDS = {"field": "text", "markers": "auto"}
_HELP_WORDS_OF = {
    "convert": {"field": "input_ids", "markers": "as the source has"},
    "mix": {"markers": "as the sources have"},
}


def help_of(flag: keywords.Flag, job: str) -> str:
    return flag.help.format_map(_HELP_WORDS | _HELP_WORDS_OF.get(job, {}))


def _add_keyword(add: Callable[..., object], keyword: keywords.Keyword, job: str) -> None:
    """A flag that is not given leaves no value, so the job's own default holds."""
    flag = keyword.flag
    if flag is None:
        return
    settings: dict[str, Any] = {"metavar": flag.metavar, "choices": flag.choices}
    if keyword.type is bool:
        settings = {"action": "store_false" if keyword.is_negative else "store_true"}
    elif keyword.type == keywords.Paths | None:
        settings["action"] = "append"
    else:
        settings["type"] = _READERS.get(keyword.name) or _READERS.get(keyword.type)
    help = help_of(flag, job)
    add(keyword.flag_name, dest=keyword.name, default=argparse.SUPPRESS, help=help, **settings)


def _add_keywords(parser: Parser, job: str) -> None:
    headings = {
        name: heading
        for heading, groups in keywords.HEADINGS.items()
        for group in groups
        for name in group.__annotations__
    }
    if job == "publish":
        del headings["overwrite"]
    for keyword in keywords.keywords_of(job).values():
        heading = headings.get(keyword.name)
        _add_keyword(parser.group(heading) if heading else parser.add_argument, keyword, job)
    if "beam_args" in keywords.keywords_of(job):
        parser.epilog = _BEAM


def _text_inputs(parser: Parser) -> None:
    help = "a file, folder or glob (local, gs://, s3://), or hf://datasets/ORG/NAME"
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help=help)


def _output_folder(parser: Parser) -> None:
    help = "the dataset's folder (local, gs://, s3://)"
    parser.add_argument("--output", required=True, metavar="DIR", help=help)


def _tokenize(parser: Parser) -> None:
    _text_inputs(parser)
    _output_folder(parser)


def _count(parser: Parser) -> None:
    _text_inputs(parser)
    parser.add_argument("--output", metavar="FILE", help="also write the counts here, as JSON")


def _verify(parser: Parser) -> None:
    parser.add_argument("folder", metavar="DIR")


def _inspect(parser: Parser) -> None:
    add = parser.add_argument
    add("folder", metavar="DIR")
    add("--split", metavar="NAME", help="the split to look into (train)")
    add("--samples", type=int, default=3, metavar="N", help="how many documents to show (3)")
    add("--document", type=int, metavar="N", help="show this document and where it came from")
    add("--shard", metavar="NAME", help="a shard's file name or number, for --position")
    add("--position", type=int, metavar="N", help="trace this token of the shard, or of the split")
    add("--removed", action="store_true", help="show removed documents beside their partners")
    add("--html", metavar="FILE", help="write a report as one self-contained page")
    parser.group("running")("--quiet", action="store_true", help="show no progress")


def _convert(parser: Parser) -> None:
    help = "a dataset; or, with --tokenizer, Parquet or Arrow files of ids"
    parser.add_argument("inputs", nargs="+", metavar="DIR", help=help)
    _output_folder(parser)


def _mix(parser: Parser) -> None:
    help = "weights are shares of tokens; without any, all of each is taken"
    parser.add_argument("inputs", nargs="+", type=weighted, metavar="DIR[=WEIGHT]", help=help)
    _output_folder(parser)


def _publish(parser: Parser) -> None:
    parser.add_argument("folder", metavar="DIR")
    parser.add_argument("repo", metavar="REPO", help="the Hub dataset to write, as ORG/NAME")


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
            from tokenbeam.transforms.plumbing.internals.flags import beam_actions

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


def parser_of(command: str) -> Parser:
    add_arguments, summary = _COMMANDS[command]
    parser = Parser(prog=f"tokenbeam {command}", description=f"{summary[0].upper()}{summary[1:]}.")
    add_arguments(parser)
    if command in keywords.JOBS:
        _add_keywords(parser, command)
    parser.group("running")("--json", action="store_true", help="print the result as JSON")
    return parser


def parse(words: list[str]) -> argparse.Namespace:
    """The result also has the `command`, and Beam's words as `beam_args`."""
    top = Parser(
        prog="tokenbeam", description="Text corpora to shuffled token shards and exact counts."
    )
    top.add_argument("--version", action="version", version=f"tokenbeam {VERSION}")
    commands = top.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, (_, summary) in _COMMANDS.items():
        commands.add_parser(name, help=summary)
    command = top.parse_args(words[:1] or ["--help"]).command
    parser = parser_of(command)
    ours, theirs = _take_beam_flags(words[1:], parser)
    return parser.parse_intermixed_args(ours, argparse.Namespace(command=command, beam_args=theirs))


def options_of(args: argparse.Namespace) -> dict[str, Any]:
    return {
        name: getattr(args, name) for name in keywords.keywords_of(args.command) if name in args
    }
