"""Writes for people. Text from a corpus or a file name is shown, never obeyed."""

import contextlib
import json
import sys
from collections.abc import Iterable
from typing import Any

import msgspec

from tokenbeam.errors import printable


def _encodable(text: str, encoding: str | None) -> str:
    return text.encode(encoding or "utf-8", "backslashreplace").decode(encoding or "utf-8")


def say(text: str) -> None:
    """A result, on standard output."""
    print(_encodable(printable(text), sys.stdout.encoding))


def tell(text: str) -> None:
    """Anything else, on standard error."""
    print(printable(text), file=sys.stderr, flush=True)


def say_json(value: Any) -> None:
    print(json.dumps(msgspec.to_builtins(value), indent=2))


def flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()


def table(rows: Iterable[tuple[str, str]]) -> str:
    """Labels and values, indented and aligned."""
    pairs = list(rows)
    width = max((len(label) for label, _ in pairs), default=0)
    return "\n".join(f"  {label:<{width}}  {value}" for label, value in pairs)


def scaled(number: float, unit: str = "") -> str:
    """Three figures, as in 446M or 1.13 GB."""
    names = [f" {prefix}{unit}" for prefix in ("", *"kMGTP")] if unit else ["", *"kMBTP"]
    step = 0
    while number >= 999.5 and step < len(names) - 1:
        number, step = number / 1000, step + 1
    return f"{number:.3g}{names[step]}"


def plural(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
