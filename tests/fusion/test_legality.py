"""Stages share an axis only if no row touches what another row writes."""

import itertools

import numpy as np
import pytest

from canela.fusion.legality import obstacle, shared_axes
from canela.fusion.stages import Storage, make_stage
from canela.graph import ops
from canela.graph.builder import Builder, emit
from canela.graph.staged import Product
from canela.types import sizes
from canela.types.dtypes import FLOAT32

SHAPE, WHOLE = (4, 4), (9, 9)
I, J = sizes.axes(SHAPE)  # noqa: E741
INDICES = [(I, J), (J, I), (I + 1, J), (I, J + 1), (I, 0), (0, J), (I // 2, J), (2 * I, 3 - J)]
WRITTEN = [index for index in INDICES if 0 not in index and index != (I // 2, J)]


@pytest.fixture(autouse=True)
def building():
    with Builder():
        yield


def array(shape=WHOLE):
    node = ops.parameter("x", shape, FLOAT32)
    return node, Storage.like(node)


def stage(target, written, source, read):
    node, home = source
    return make_stage(target[1], -ops.view(node, SHAPE, read), written, {node: home}, None, "")


def rows_by_element(index, shared):
    found = {}
    for point in np.ndindex(SHAPE):
        found.setdefault(sizes.index_at(index, SHAPE, point), set()).add(point[:shared])
    return found


def is_safe(written, other, shared):
    """By brute force: whether each element that both touch belongs to one row."""
    first, second = rows_by_element(written, shared), rows_by_element(other, shared)
    return all(len(first[element] | second[element]) == 1 for element in first.keys() & second)


@pytest.mark.parametrize("hazard", ["read after write", "write after read", "write after write"])
def test_the_shared_axes_are_safe(hazard):
    for written, other in itertools.product(WRITTEN, INDICES):
        x = array()
        writer = stage(x, written, array(), (I, J))
        second = stage(array(), (I, J), x, other)
        if hazard == "write after write":
            second = stage(x, other, array(), (I, J))
        pair = (second, writer) if hazard == "write after read" else (writer, second)
        assert is_safe(written, other, shared_axes([pair[0]], [pair[1]], 2)), (written, other)


@pytest.mark.parametrize(
    ("read", "shared"), [((I, J), 2), ((I, 0), 1), ((I, J + 1), 1), ((J, I), 0)]
)
def test_a_reader_shares_the_axes_along_which_it_follows_the_writer(read, shared):
    x = array()
    writer, reader = stage(x, (I, J), array(), (I, J)), stage(array(), (I, J), x, read)
    assert shared_axes([writer], [reader], 2) == shared


def test_parts_of_one_whole_never_conflict():
    x = array()
    top, bottom = (stage(x, (I + start, J), array(), (I, J)) for start in (0, 4))
    assert shared_axes([top], [bottom], 2) == 0
    top.whole, bottom.whole = object(), object()
    assert shared_axes([top], [bottom], 2) == 0
    bottom.whole = top.whole
    assert shared_axes([top], [bottom], 2) == 2


def test_a_product_needs_its_rows_shared_and_tiles_of_its_own():
    def product():
        homes = dict([array(SHAPE), array(SHAPE)])
        value = emit(Product(0, 1, panel=4, packed=False), list(homes), SHAPE, FLOAT32)
        return make_stage(Storage.like(value), value, (I, J), homes, None, "")

    assert [obstacle([product()], shared) is None for shared in (0, 1, 2)] == [False, True, True]
    assert [obstacle([product(), product()], shared) is None for shared in (1, 2)] == [True, False]
