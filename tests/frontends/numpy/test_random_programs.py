"""Random programs against NumPy. For a long run from fresh seeds, set CANELA_TEST_PROGRAMS."""

import os
from functools import partial
from random import Random

from hypothesis import HealthCheck, given, note, settings
from hypothesis import strategies as st

from tests.frontends.numpy.agreement import assert_agrees
from tests.frontends.numpy.random_programs import draw_program

LONG_RUN = int(os.environ.get("CANELA_TEST_PROGRAMS", "0"))


@settings(
    max_examples=LONG_RUN or 60,
    derandomize=not LONG_RUN,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(st.integers(0, 2**32))
def test_random_programs_agree_with_numpy(seed):
    program = draw_program(Random(seed))
    note(repr(program))
    # The second call's new sizes make them symbolic, and the third reuses that program.
    assert_agrees(program.function(), *(partial(program.build, growth) for growth in (0, 1, 4)))
