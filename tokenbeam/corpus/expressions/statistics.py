"""Tells by a Parquet row group's statistics that a condition would keep none of its rows."""

import contextlib
import math
from collections.abc import Collection
from itertools import product
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from sqlglot import exp

from tokenbeam.corpus.expressions.condition import (
    COMPARISONS,
    Condition,
    Node,
    bounds,
    constant,
    evaluator,
    field_name,
)
from tokenbeam.corpus.expressions.values import join

# The results that a node may have in a group. None in place of the set means anything, even a
# bad record.
Outcomes = set[bool | None] | None
Chunks = dict[str, pq.ColumnChunkMetaData]


def _extremes(chunk: pq.ColumnChunkMetaData | None) -> list[Any] | None:
    """A column's least and greatest value, then None if it may hold nulls.

    A column of nothing but nulls gives `[None]`. Without usable statistics there is no list.
    """
    stats = chunk.statistics if chunk else None
    if chunk is None or stats is None:
        return None
    if stats.has_null_count and stats.null_count == chunk.num_values:
        return [None]
    is_plain = stats.logical_type.type in ("NONE", "INT", "STRING")
    if not (stats.has_min_max and is_plain):
        return None
    may_be_null = not stats.has_null_count or stats.null_count > 0
    with contextlib.suppress(UnicodeDecodeError):  # a bound may be cut within a character
        ends = [stats.min, stats.max]
        if isinstance(ends[0], float):
            if any(map(math.isnan, ends)):
                return None
            may_be_null = True  # NaN is null, and statistics do not count it
        if stats.physical_type == "FLOAT":  # as the reader widens them
            ends = [float(str(np.float32(end))) for end in ends]
        if isinstance(ends[0], int | float | str):
            return [*ends, None] if may_be_null else ends
    return None


def _kind(value: object) -> type:
    return float if type(value) is int else type(value)


def _compared(node: Node, chunks: Chunks) -> Outcomes:
    """A comparison with a constant gives nothing new between the bounds but at the constant."""
    for field, other in ((node.this, node.expression), (node.expression, node.this)):
        name, value = field_name(field) or "", constant(other)
        samples = _extremes(chunks.get(name))
        if samples is None or value is None:
            continue
        if samples[0] is not None:
            if _kind(samples[0]) is not _kind(value):
                return None
            if samples[0] <= value <= samples[1]:
                samples.append(value)
        evaluate = evaluator(node)
        return {evaluate({name: sample}) for sample in samples}
    return None


def _joined(decisive: bool, parts: list[Node], chunks: Chunks) -> Outcomes:
    each = [_outcomes(part, chunks) for part in parts]
    if {decisive} in each:
        return {decisive}
    found: set[bool | None] = {not decisive}
    for outcomes in each:
        if outcomes is None:
            return None
        found = {join(decisive, pair) for pair in product(found, outcomes)}
    return found


def _outcomes(node: Node, chunks: Chunks) -> Outcomes:
    kind = type(node)
    if kind is exp.Paren:
        return _outcomes(node.this, chunks)
    if kind is exp.Between:
        return _outcomes(bounds(node), chunks)
    if kind in COMPARISONS:
        return _compared(node, chunks)
    if kind in (exp.And, exp.Or):
        return _joined(kind is exp.Or, list(node.flatten()), chunks)
    if kind is exp.In:
        tests = [exp.EQ(this=node.this.copy(), expression=one.copy()) for one in node.expressions]
        return _joined(True, tests, chunks)
    if kind is exp.Not and (inner := _outcomes(node.this, chunks)):
        return {None if one is None else not one for one in inner}
    if kind is exp.Is and isinstance(node.expression, exp.Null):
        name = field_name(node.this) or ""
        if samples := _extremes(chunks.get(name)):
            return {evaluator(node)({name: sample}) for sample in samples}
    return None


def rules_out(condition: Condition, group: pq.RowGroupMetaData, fields: Collection[str]) -> bool:
    """Only the statistics of these fields are looked at."""
    columns = [group.column(i) for i in range(group.num_columns)]
    paths = [column.path_in_schema for column in columns]
    # A column named "a.b" has the same path as the field b of a column a.
    chunks = {name: columns[paths.index(name)] for name in fields if paths.count(name) == 1}
    each = (_outcomes(term, chunks) for term in condition.terms)
    return any(outcomes is not None and True not in outcomes for outcomes in each)
