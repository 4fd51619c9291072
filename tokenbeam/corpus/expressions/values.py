"""SQL's operations on single values. None is null, and a `Bad` is a result that cannot be known."""

import datetime
import decimal
import math
import operator
import re
import reprlib
from collections.abc import Callable, Iterable
from typing import Any

from tokenbeam.corpus.filetypes.scan import Bad

_WHOLE = re.compile(r"[+-]?[0-9]{1,100}")
_FRACTION = re.compile(r"[+-]?(([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity)", re.I)
_TRUTHS = {"true": True, "false": False, "1": True, "0": False}


class Cell(str):
    """Text from a file that has no types, so that it may stand for a number."""


class Mismatch(Exception):
    """A value is not of the kind that an operation needs."""

    def __init__(self, value: object, wanted: str) -> None:
        super().__init__(f"{reprlib.repr(value)} is not {wanted}")


def plain(value: Any) -> Any:
    """NaN is null, since that is how many programs write a missing number."""
    if isinstance(value, decimal.Decimal):
        return int(value) if value == value.to_integral_value() else float(value)
    return None if isinstance(value, float) and math.isnan(value) else value


def number(value: Any) -> Any:
    if isinstance(value, int | float):
        return value
    if isinstance(value, str) and _WHOLE.fullmatch(value.strip()):
        return int(value)
    if isinstance(value, str) and _FRACTION.fullmatch(value.strip()):
        return float(value)
    raise Mismatch(value, "a number")


def text(value: Any) -> str:
    if isinstance(value, str) or type(value) is int:
        return str(value)
    raise Mismatch(value, "text")


def truth(value: Any) -> bool:
    if isinstance(value, int | float) and value in (0, 1):
        return bool(value)
    if isinstance(value, str) and value.lower() in _TRUTHS:
        return _TRUTHS[value.lower()]
    raise Mismatch(value, "true or false")


def _moment(value: Any) -> datetime.datetime:
    try:
        moment = datetime.datetime.fromisoformat(str(value))
    except ValueError:
        raise Mismatch(value, "a date, such as '2024-01-31'") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=datetime.UTC)


def compare(test: Callable[[Any, Any], bool], a: Any, b: Any) -> bool:
    """Text that meets a number, a truth value or a date must spell one."""
    if isinstance(a, str) and isinstance(b, str):
        are_cells = isinstance(a, Cell) and isinstance(b, Cell)
        are_numbers = (
            are_cells and _FRACTION.fullmatch(a.strip()) and _FRACTION.fullmatch(b.strip())
        )
        if are_numbers and test(a, b) != test(float(a), float(b)):
            raise Mismatch((a, b), "plainly text or numbers, so cast one as text or as double")
        return test(a, b)
    if isinstance(a, datetime.date) or isinstance(b, datetime.date):
        return test(_moment(a), _moment(b))
    if isinstance(a, bool) or isinstance(b, bool):
        return test(truth(a), truth(b))
    return test(number(a), number(b))


def calculate(operation: Callable[..., Any], *values: Any) -> Any:
    numbers = [number(value) for value in values]
    try:
        return plain(operation(*numbers))
    except ZeroDivisionError:
        return None
    except OverflowError:
        raise Mismatch(values, "within the range of numbers") from None


def remainder(a: float, b: float) -> float:
    """With the sign of `a`, as in SQL."""
    return abs(a) % abs(b) if a >= 0 else -(abs(a) % abs(b))


def length(value: Any) -> int:
    return len(value if isinstance(value, list) else text(value))


def list_contains(items: Any, wanted: Any) -> bool:
    if not isinstance(items, list):
        raise Mismatch(items, "a list")
    return any(compare(operator.eq, one, wanted) for one in map(plain, items) if one is not None)


def apply(operation: Callable[..., Any], *values: Any) -> Any:
    """An operation's result, which is null if any value is."""
    if None in values:
        return None
    for value in values:
        if isinstance(value, Bad):
            return value
    try:
        return operation(*values)
    except Mismatch as error:
        return Bad("wrong_type", f"in the condition, {error}")


def join(decisive: bool, results: Iterable[Any]) -> Any:
    """`or` if true is decisive, and `and` if false is. It decides even beside a `Bad`."""
    joined: Any = not decisive
    for result in results:
        if result is decisive:
            return decisive
        if not isinstance(result, bool) and not isinstance(joined, Bad):
            joined = result
    return joined
