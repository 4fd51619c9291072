"""Turns an SQL condition into a function of a record.

sqlglot only parses. What runs is built here from a fixed list of operations, none of which opens
anything. Patterns go to RE2, whose time is linear in the text.
"""

import functools
import operator
from collections.abc import Callable, Mapping
from typing import Any

import re2
import sqlglot
from sqlglot import exp

from tokenbeam.corpus.expressions import values
from tokenbeam.corpus.expressions.values import Cell, apply, calculate, compare, join, text
from tokenbeam.corpus.filetypes.scan import Bad
from tokenbeam.errors import UsageError

Node = Any  # of sqlglot's tree
Evaluate = Callable[[Mapping[str, Any]], Any]

COMPARISONS: dict[type, Callable[[Any, Any], bool]] = {
    exp.EQ: operator.eq,
    exp.NEQ: operator.ne,
    exp.LT: operator.lt,
    exp.LTE: operator.le,
    exp.GT: operator.gt,
    exp.GTE: operator.ge,
}
_UNARY: dict[type, Callable[[Any], Any]] = {
    exp.Not: lambda a: not values.truth(a),
    exp.Neg: functools.partial(calculate, operator.neg),
    exp.Abs: functools.partial(calculate, abs),
    exp.Length: values.length,
    exp.Lower: lambda a: text(a).lower(),
    exp.Upper: lambda a: text(a).upper(),
    exp.Trim: lambda a: text(a).strip(" "),
}
_BINARY: dict[type, Callable[[Any, Any], Any]] = {
    **{kind: functools.partial(compare, test) for kind, test in COMPARISONS.items()},
    exp.Add: functools.partial(calculate, operator.add),
    exp.Sub: functools.partial(calculate, operator.sub),
    exp.Mul: functools.partial(calculate, operator.mul),
    exp.Div: functools.partial(calculate, operator.truediv),
    exp.Mod: functools.partial(calculate, values.remainder),
    exp.Contains: lambda a, b: text(b) in text(a),
    exp.StartsWith: lambda a, b: text(a).startswith(text(b)),
    exp.EndsWith: lambda a, b: text(a).endswith(text(b)),
    exp.ArrayContains: values.list_contains,
}
_CASTS: dict[str, Callable[[Any], Any]] = {
    "DOUBLE": functools.partial(calculate, float),
    "TEXT": text,
    "BOOLEAN": values.truth,
}


def _unsupported(node: Node) -> UsageError:
    return UsageError(
        f"--where cannot use {node.sql('duckdb')}. It has comparisons, arithmetic, and, or, not, "
        "in, between, is, like, ilike, regexp_matches, regexp_full_match, length, lower, upper, "
        "trim, abs, contains, starts_with, ends_with, list_contains, coalesce, and cast or "
        "try_cast as double, text or boolean."
    )


def _only(node: Node, *parts: str) -> None:
    """Refuses a node with a part that would be ignored, such as a further argument."""
    if any(part and name not in parts for name, part in node.args.items()):
        raise _unsupported(node)


def field_name(node: Node) -> str | None:
    if isinstance(node, exp.Column) and isinstance(node.this, exp.Identifier):
        return ".".join(part.name for part in node.parts)
    is_step = isinstance(node, exp.Dot) and isinstance(node.expression, exp.Identifier)
    if is_step and (parent := field_name(node.this)):
        return f"{parent}.{node.expression.name}"
    return None


def constant(node: Node) -> Any:
    """The text, number or truth value that a node spells, or else None."""
    if isinstance(node, exp.Boolean):
        return node.this
    if isinstance(node, exp.Literal):
        if node.is_string:
            return node.this
        if isinstance(number := apply(values.number, node.this), Bad):
            raise _unsupported(node)
        return number
    if isinstance(node, exp.Neg) and node.this.is_number:
        return -constant(node.this)
    return None


def bounds(node: Node) -> Node:
    """`between` as two comparisons."""
    _only(node, "this", "low", "high")
    return exp.And(
        this=exp.GTE(this=node.this.copy(), expression=node.args["low"].copy()),
        expression=exp.LTE(this=node.this.copy(), expression=node.args["high"].copy()),
    )


def _quoted(node: Node) -> str:
    if not node.is_string:
        raise UsageError(f"In --where, a pattern is text in single quotes, not {node.sql()}.")
    return str(node.this)


def _matcher(pattern: str, whole: bool) -> Callable[[Any], bool]:
    options = re2.Options()
    options.log_errors, options.never_capture = False, True
    try:
        compiled = re2.compile(pattern.encode(), options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        raise UsageError(f"In --where, {pattern!r} is no RE2 pattern: {cause}.") from None
    find = compiled.fullmatch if whole else compiled.search
    return lambda value: find(text(value).encode(errors="surrogatepass")) is not None


def _like(node: Node, escape: str | None = None) -> Callable[[Any], bool]:
    _only(node, "this", "expression", "negate")
    pieces, letters = [], iter(_quoted(node.expression))
    for letter in letters:
        if letter != escape:
            pieces.append({"%": ".*", "_": "."}.get(letter) or re2.escape(letter))
        elif escaped := next(letters, None):
            pieces.append(re2.escape(escaped))
        else:
            raise UsageError(f"In --where, {node.expression.sql()} ends in its escape character.")
    flags = "(?si)" if isinstance(node, exp.ILike) else "(?s)"
    # A search for what lies between the outer wildcards can stop at the first match.
    pieces = pieces[1:] if pieces[:1] == [".*"] else ["^", *pieces]
    pieces = pieces[:-1] if pieces[-1:] == [".*"] else [*pieces, "$"]
    matches = _matcher(flags + "".join(pieces), whole=False)
    return (lambda value: not matches(value)) if node.args.get("negate") else matches


def _operation(operation: Callable[..., Any], *nodes: Node) -> Evaluate:
    operands = [evaluator(node) for node in nodes]
    return lambda record: apply(operation, *[operand(record) for operand in operands])


def _among(node: Node) -> Evaluate:
    _only(node, "this", "expressions")
    subject, items = evaluator(node.this), [evaluator(item) for item in node.expressions]
    constants = [constant(item) for item in node.expressions]
    kinds, listed = set(map(type, constants)), set(constants)
    comparable: tuple[type, ...] = ()  # the types of value that equal a constant only as they are
    if kinds == {str}:
        comparable = (str, Cell)
    elif kinds <= {int, float}:
        comparable = (int, float)

    def evaluate(record: Mapping[str, Any]) -> Any:
        value = subject(record)
        if type(value) in comparable:  # which keeps a long list quick
            return value in listed
        return join(True, (apply(_BINARY[exp.EQ], value, item(record)) for item in items))

    return evaluate


def _is(node: Node) -> Evaluate:
    _only(node, "this", "expression", "negate")
    if not isinstance(node.expression, exp.Null | exp.Boolean):
        raise _unsupported(node)
    wanted, negated = constant(node.expression), bool(node.args.get("negate"))
    subject = evaluator(node.this) if wanted is None else _operation(values.truth, node.this)

    def evaluate(record: Mapping[str, Any]) -> Any:
        value = subject(record)
        return value if isinstance(value, Bad) else (value is wanted) != negated

    return evaluate


def _cast(node: Node) -> Evaluate:
    _only(node, "this", "to", "safe")
    if node.to.this.name not in _CASTS or node.to.expressions:
        raise _unsupported(node)
    convert = _CASTS[node.to.this.name]

    def or_null(value: Any) -> Any:
        try:
            return convert(value)
        except values.Mismatch:
            return None

    return _operation(or_null if isinstance(node, exp.TryCast) else convert, node.this)


def _coalesce(node: Node) -> Evaluate:
    choices = [evaluator(part) for part in (node.this, *node.expressions)]

    def evaluate(record: Mapping[str, Any]) -> Any:
        for choice in choices:
            if (value := choice(record)) is not None:
                return value
        return None

    return evaluate


def evaluator(node: Node) -> Evaluate:
    kind = type(node)
    if name := field_name(node):
        return lambda record: record[name]
    if (value := constant(node)) is not None or kind is exp.Null:
        return lambda record: value
    if kind is exp.Paren:
        return evaluator(node.this)
    if kind in _UNARY:
        _only(node, "this")
        return _operation(_UNARY[kind], node.this)
    if kind in _BINARY:
        _only(node, "this", "expression")
        return _operation(_BINARY[kind], node.this, node.expression)
    if kind in (exp.And, exp.Or):
        tests = [_operation(values.truth, part) for part in node.flatten()]
        return lambda record: join(kind is exp.Or, (test(record) for test in tests))
    if kind is exp.Between:
        return evaluator(bounds(node))
    if kind is exp.In:
        return _among(node)
    if kind is exp.Is:
        return _is(node)
    if kind in (exp.Cast, exp.TryCast):
        return _cast(node)
    if kind is exp.Coalesce:
        return _coalesce(node)
    if kind in (exp.Like, exp.ILike):
        return _operation(_like(node), node.this)
    if kind is exp.Escape and isinstance(node.this, exp.Like | exp.ILike):
        if len(escape := _quoted(node.expression)) != 1:
            raise UsageError(f"In --where, the escape must be one character, not {escape!r}.")
        return _operation(_like(node.this, escape), node.this.this)
    if kind in (exp.RegexpLike, exp.RegexpFullMatch):
        _only(node, "this", "expression")
        matches = _matcher(_quoted(node.expression), whole=kind is exp.RegexpFullMatch)
        return _operation(matches, node.this)
    raise _unsupported(node)


def _fields(node: Node) -> list[str]:
    if name := field_name(node):
        return [name]
    return [name for child in node.iter_expressions() for name in _fields(child)]


def _parse(sql: str) -> Node:
    try:
        trees = sqlglot.parse(sql, dialect="duckdb")
    except sqlglot.errors.SqlglotError as error:
        places = getattr(error, "errors", None)
        where = f", near {places[0]['highlight']!r}" if places else ""
        raise UsageError(f"--where is not valid SQL{where}: {sql}") from None
    if len(trees) != 1 or trees[0] is None:
        raise UsageError(f'--where takes one condition, such as "score >= 3", not {sql!r}.')
    return trees[0]


class Condition:
    """`terms` are the parts that `and` joins at the top. A record must meet them all."""

    def __init__(self, sql: str) -> None:
        try:
            tree = _parse(sql)
            self.terms: list[Node] = list(tree.flatten()) if isinstance(tree, exp.And) else [tree]
            self._tests = [_operation(values.truth, term) for term in self.terms]
            self.fields = tuple(dict.fromkeys(name for one in self.terms for name in _fields(one)))
        except RecursionError:
            raise UsageError("--where is nested too deeply. Use `in` for a long list.") from None

    def keeps(self, record: Mapping[str, Any]) -> bool | Bad:
        """A `Bad` only if the value that it stands for could change the answer."""
        results = (test(record) for test in self._tests)
        verdict: bool | Bad = join(False, (False if one is None else one for one in results))
        return verdict
