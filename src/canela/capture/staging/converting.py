"""Makes one array of a list whose length depends on data."""

from functools import reduce
from operator import or_

import numpy as np

from canela.arrays.values.array import TracedArray, fresh
from canela.arrays.values.operands import cast_parts
from canela.capture.staging.tables import Grown
from canela.errors import RareOutcomeError
from canela.graph import ops
from canela.graph.nodes import Node
from canela.types.dtypes import BOOL


def _is_of_kind(table: Grown, column: int, position: int) -> Node:
    """For each item, whether that column has the kind at this position."""
    if len(table.columns.kinds[column]) == 1:
        return ops.full((table.size,), True, BOOL)
    tags = table.arrays()[table.columns.buffers.index((column, None))]
    return ops.apply("equal", tags.node, position)


def promoted(table: Grown) -> TracedArray:
    """In a type that holds every kind of number that the list could have. A tuple is a row."""
    arrays, dtype = (
        dict(zip(table.columns.buffers, table.arrays(), strict=True)),
        table.columns.dtype,
    )
    columns = []
    for column, kinds in enumerate(table.columns.kinds):
        parts, *others = (cast_parts(arrays[column, np.dtype(kind)].parts, dtype) for kind in kinds)
        for position, other in enumerate(others, 1):
            is_other = _is_of_kind(table, column, position)
            parts = tuple(ops.where(is_other, *pair) for pair in zip(other, parts, strict=True))
        columns.append(parts)
    if not table.columns.are_tuples:
        return fresh(columns[0])
    by_part = zip(*columns, strict=True)
    return fresh([ops.concatenate([ops.expand_dims(x, (1,)) for x in part], 1) for part in by_part])


def exactly(table: Grown) -> TracedArray:
    """As `np.array` of a list that is not empty. Its type is rare unless some item has it."""
    places = [
        (column, position, np.dtype(kind) == table.columns.dtype)
        for column, kinds in enumerate(table.columns.kinds)
        for position, kind in enumerate(kinds)
    ]
    if not all(is_widest for *_, is_widest in places):
        widest = (_is_of_kind(table, *place) for *place, is_widest in places if is_widest)
        is_empty = ops.apply("equal", ops.size_value(table.size), 0)
        holds = reduce(or_, (ops.reduce("maximum", found, (0,)) for found in widest), is_empty)
        message = "the type of this array depends on which kinds of number the list holds."
        ops.check(holds, RareOutcomeError, message.format)
    return promoted(table)
