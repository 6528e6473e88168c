"""Random programs against NumPy. For a long run from fresh seeds, set CANELA_TEST_PROGRAMS."""

import os
from functools import partial
from random import Random

import pytest

from tests.arrays.agreement import assert_agrees
from tests.arrays.random_programs import draw_program

LONG_RUN = int(os.environ.get("CANELA_TEST_PROGRAMS", "0"))


@pytest.mark.parametrize("number", range(LONG_RUN or 60))
def test_random_programs_agree_with_numpy(number):
    seed = Random().getrandbits(32) if LONG_RUN else number
    program = draw_program(Random(seed))
    print(f"Random({seed}) draws:", program, sep="\n")
    # The second call's new sizes make them symbolic, and the third reuses that program.
    assert_agrees(program.function(), *(partial(program.build, growth) for growth in (0, 1, 4)))
