"""Scalar expressions are interned and typed, and kernels use only what is defined."""

import pytest

from canela.errors import VerificationError
from canela.ir import scalar
from canela.ir.loops import For, If, Kernel, Store, Vector
from canela.ir.verifier import verify
from canela.types import sizes
from canela.types.dtypes import FLOAT32, INT32

X, Y = scalar.Buffer("x", FLOAT32), scalar.Buffer("y", FLOAT32)
N, BEGIN, END, ROW, LANE = map(sizes.symbol, ("n", "begin", "end", "row", "lane"))
COPY = Store(Y, ROW * N + LANE, (scalar.load(X, LANE),))


def kernel(*body, given=(N,)):
    return Kernel("k", (X, Y), given, BEGIN, END, (For(ROW, BEGIN, END, body),), 1, 1)


def test_equal_expressions_are_one_object_and_zeros_differ_by_sign():
    assert scalar.load(X, N + 1) * 2 is scalar.load(X, 1 + N) * 2
    assert scalar.constant(0.0, FLOAT32) is not scalar.constant(-0.0, FLOAT32)


def test_operands_are_never_promoted():
    with pytest.raises(TypeError, match="one type"):
        scalar.load(X, 0) + scalar.constant(1, INT32)


def test_a_replaced_load_still_knows_its_symbols():
    argument = scalar.argument(0, FLOAT32)
    assert N in scalar.replace(scalar.load(X, N) + argument, {argument: scalar.load(Y, 0)}).uses


def test_a_kernel_may_use_only_the_sizes_that_it_is_given():
    verify(kernel(Vector(LANE, 0, N, 8, (COPY,))))
    with pytest.raises(VerificationError, match="n is not defined"):
        verify(kernel(Vector(LANE, 0, 8, 8, (COPY,)), given=()))


@pytest.mark.parametrize(
    ("inner", "problem"),
    [
        (If(scalar.load(X, LANE) < 0, (COPY,)), "branch depends on the lane"),
        (Vector(sizes.symbol("other"), 0, 8, 8, ()), "nested"),
        (For(ROW, 0, 2, (COPY,)), "two nested loops"),
    ],
)
def test_what_lanes_cannot_do_together_is_malformed(inner, problem):
    with pytest.raises(VerificationError, match=problem):
        verify(kernel(Vector(LANE, 0, N, 8, (inner,))))
