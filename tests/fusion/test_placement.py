"""Placement writes in place wherever no later read, and no error, could tell."""

import numpy as np

from canela.fusion.controls import Control
from canela.fusion.placement import place
from canela.fusion.stages import Stage, Storage
from canela.graph import ops
from canela.types import sizes
from tests.graphs import build

X = np.zeros((6, 100), np.float32)
(COLUMN,) = sizes.axes((100,))


def placed(function):
    """The argument's storage, and the program."""
    graph = build(function, X)
    argument = Storage.like(graph.inputs[0], "argument")
    return argument, place(graph, [argument])


def stores(program):
    return [(item.storage, item.domain) for item in program.items if isinstance(item, Stage)]


def with_row(x, row):
    return ops.update(x, ops.full((100,), 1.0, x.dtype), (row, COLUMN))


def test_an_update_of_an_argument_stores_its_own_region_and_no_more():
    argument, program = placed(lambda x: ops.write(x, with_row(x, 2)) or [])
    assert stores(program) == [(argument, (100,))]


def test_a_chain_of_updates_copies_its_base_once():
    argument, program = placed(lambda x: with_row(with_row(with_row(x, 0), 1), 2))
    (result,) = program.outputs
    assert stores(program) == [(result, (6, 100)), *[(result, (100,))] * 3]
    assert result is not argument


def test_a_version_that_is_still_needed_is_not_overwritten():
    def function(x):
        first = with_row(x, 0)
        return [first, with_row(first, 1)]

    _, program = placed(function)
    assert [domain for _, domain in stores(program)].count((6, 100)) == 2
    assert len(set(program.outputs)) == 2


def test_the_caller_sees_no_write_before_a_check_that_precedes_it():
    def function(x):
        updated = with_row(x, 2)
        ops.check(ops.reduce("add", updated, (0, 1)) > 0, ValueError, str)
        ops.write(x, updated)
        return []

    argument, program = placed(function)
    check = next(k for k, item in enumerate(program.items) if isinstance(item, Control))
    assert all(stage.storage is not argument for stage in program.items[:check])
    assert program.items[-1].storage is argument
