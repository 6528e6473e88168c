"""Python's loops and branches, in a C program."""

import numpy as np
import pytest

import canela
from tests.capture import test_loops as loops
from tests.exporting.hosts import Refused, hosted

QUICK = [loops.swapped_arrays, loops.list_as_a_table, loops.generator_helper]
OTHERS = [loops.every_iterator, loops.shrinking_array, loops.stack_and_queue, loops.largest_three]


def conditions_in_c(x, k):
    return loops.conditions(x, k)[:3]


@pytest.mark.parametrize(
    "function",
    [conditions_in_c, *QUICK, *(pytest.param(f, marks=pytest.mark.full) for f in OTHERS)],
)
def test_an_export_gives_pythons_values(tmp_path, function):
    calls = loops.draws([9] * 4)
    program = hosted(function, calls[0], tmp_path)
    for x, k in calls:
        x /= 2
        found, expected = program(x, k), function(x, k)
        for have, want in zip(
            found, expected if type(expected) is tuple else [expected], strict=True
        ):
            np.testing.assert_array_equal(have, want)
        np.testing.assert_array_equal(program.inputs_after[0], x)


def test_a_raise_is_a_failed_check_with_its_message(tmp_path):
    program = hosted(loops.first_crossing, loops.draws()[0], tmp_path)
    assert program(np.full(9, 2.0), np.zeros(9, int)) == [4]
    with pytest.raises(Refused, match="the sum stays at"):
        program(np.zeros(9), np.zeros(9, int))


def test_a_result_that_may_be_none_is_refused(tmp_path):
    with pytest.raises(canela.UnsupportedError, match="-1 for None"):
        canela.export(loops.else_and_a_return_from_the_depths, loops.draws()[0], tmp_path)
