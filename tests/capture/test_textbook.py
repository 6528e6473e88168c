"""The programs of the loop benchmark, at small sizes, beside plain Python."""

import numpy as np
import pytest

import canela
from benchmarks.textbook import nests, scalar, slices
from canela.frontends.numpy.containers import flatten

PROGRAMS = scalar.PROGRAMS | slices.PROGRAMS | nests.PROGRAMS


def outcome(function, program, size):
    arguments = program.arguments(size)
    return flatten((function(*arguments), arguments))


def assert_same(program, compiled, size):
    (found, shape), (expected, expected_shape) = (
        outcome(function, program, size) for function in (compiled, program.function)
    )
    assert shape == expected_shape
    for have, want in zip(found, expected, strict=True):
        assert type(have) is type(want)
        assert np.asarray(have).dtype == np.asarray(want).dtype
        # Only math functions and products may round in another way.
        np.testing.assert_allclose(have, want, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_textbook_program_gives_pythons_answer_at_any_size(name):
    program = PROGRAMS[name]
    compiled = canela.jit(program.function)
    for size in (program.small, program.small + 3):
        assert_same(program, compiled, size)
