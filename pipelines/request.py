"""Checks the arguments of a job's call, and turns them into the core's types."""

import difflib
import math
import numbers
import os
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any, TypeVar, get_args

import msgspec

from tokenbeam.core.options import DEFAULT_CHAT_DATE, Choosing, flag
from tokenbeam.errors import UsageError, listed
from tokenbeam.pipelines.keywords import Keyword, Path, Paths, Ratio, keywords_of
from tokenbeam.pipelines.runners.launcher import Launcher

S = TypeVar("S", bound=msgspec.Struct)
Options = Mapping[str, Any]  # checked, and without those that were left at their defaults

_TYPE_NAMES = {
    bool: "True or False",
    int: "an int, such as 100_000",
    float: "a number, such as 0.1",
    str: "a str",
}


def as_path(name: str, value: object) -> str:
    path = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(path, str) or not path:
        raise UsageError(f"{name} must be a path, as a str or os.PathLike, not {value!r}.")
    return path


def as_paths(name: str, value: object) -> list[str]:
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return [as_path(f"Each of {name}", one) for one in value]
    if not isinstance(value, str | os.PathLike):
        raise UsageError(f"{name} must be a path or a list of paths, not {value!r}.")
    return [as_path(name, value)]


def as_inputs(value: object) -> list[str]:
    if paths := as_paths("`inputs`", value):
        return paths
    raise UsageError("`inputs` is empty.")


def as_ratio(name: str, value: object) -> Fraction:
    """Reads 0.7 as seven tenths, as the command line does, and not as the float nearest to it."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise UsageError(f"{name} must be a number, such as 0.7, not {value!r}.")
    if not 0 < float(value) < math.inf:
        raise UsageError(f"{name} must be a number above zero, not {value}.")
    return Fraction(str(value))


def _checked_value(keyword: Keyword, value: Any) -> Any:
    name = f"`{keyword.name}`"
    if keyword.type is Any:
        return value
    if keyword.type == Path | None:
        return as_path(name, value)
    if keyword.type == Paths | None:
        return as_paths(name, value)
    if keyword.type == Ratio:
        return as_ratio(name, value)
    if keyword.type == Sequence[str]:
        if isinstance(value, list | tuple) and all(isinstance(word, str) for word in value):
            return list(value)
        raise UsageError(f"{name} must be a list with a str for each word, not {value!r}.")
    kinds = [kind for kind in get_args(keyword.type) or [keyword.type] if kind in _TYPE_NAMES]
    if type(value) in kinds or (str in kinds and isinstance(value, str)):
        return value
    if not isinstance(value, bool):  # NumPy's numbers will do, and an int for a float
        if int in kinds and isinstance(value, numbers.Integral):
            return int(value)
        if float in kinds and isinstance(value, numbers.Real):
            return float(value)
    wanted = " or ".join(_TYPE_NAMES[kind] for kind in kinds)
    raise UsageError(f"{name} must be {wanted}, not {value!r}.")


def checked(job: str, given: Mapping[str, Any]) -> Options:
    """The options as plain values. None stands for the default, except for a switch."""
    known, options = keywords_of(job), {}
    for name, value in given.items():
        if name not in known:
            close = difflib.get_close_matches(name, known, 1)
            advice = f"Did you mean `{close[0]}`?" if close else f"It has {listed(known, 99)}."
            if name in ("runner", "project", "region", "temp_location"):
                advice = "Beam's own options go in `beam_args`."
            raise UsageError(f"{job}() has no option {name!r}. {advice}")
        keyword = known[name]
        if value is None and keyword.type is not bool:
            continue
        options[name] = _checked_value(keyword, value)
        if keyword.flag and keyword.flag.choices and value not in keyword.flag.choices:
            choices = ", ".join(keyword.flag.choices)
            raise UsageError(f"{flag(name)} must be one of {choices}, not {value!r}.")
    if options.get("workers", 1) < 1:
        raise UsageError(f"--workers must be above zero, not {options['workers']}.")
    return _with_chat_defaults(options) if "chat" in known else options


def _with_chat_defaults(options: dict[str, Any]) -> Options:
    if options.get("chat"):
        return {"train_on": "assistant", "chat_date": DEFAULT_CHAT_DATE} | options
    for name in ("chat_layout", "chat_template", "chat_date", "train_on"):
        if name in options:
            raise UsageError(f"{flag(name)} applies to conversations, so it needs --chat.")
    return options


def struct_from(options: Options, kind: type[S], **defaults: Any) -> S:
    given = {field: options[field] for field in kind.__struct_fields__ if field in options}
    return kind(**defaults | given)


def choosing_from(options: Options) -> Choosing:
    benchmarks = tuple(options.get("decontaminate", ()))
    return struct_from({**options, "decontaminate": benchmarks}, Choosing)


def launcher_from(job: str, options: Options) -> Launcher:
    return Launcher(
        job,
        workers=options.get("workers"),
        beam_args=options.get("beam_args", ()),
        wait=options.get("wait", True),
        hf_token_secret=options.get("hf_token_secret"),
    )
