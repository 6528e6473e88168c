import numpy as np
import pytest

import canela

AWKWARD = 'x {0} %s "must" be\n\\00 positive'


@canela.jit
def doubled(x, warn=False):
    canela.check(x > 0, AWKWARD, warn=warn)
    return 2 * x


def test_a_failed_check_gives_its_text_and_the_first_false_index():
    x = np.ones((300, 400), order="F")
    np.testing.assert_array_equal(doubled(x), 2 * x)
    x[200, 1] = x[7, 399] = -1
    with pytest.raises(canela.CheckError) as caught:
        doubled(x)
    assert f"{AWKWARD} (first false at index (7, 399))" in str(caught.value)


def test_a_warning_lets_the_program_finish_on_every_call():
    for _ in range(2):
        with pytest.warns(RuntimeWarning, match="first false at index 1"):
            assert doubled(np.array([1, 0, 0]), warn=True).tolist() == [2, 0, 0]


def test_it_works_outside_jit_and_holds_of_nothing():
    assert canela.check(np.zeros(0, bool), "empty") is None
    for condition in (False, np.float32(0), np.arange(3)):
        with pytest.raises(canela.CheckError, match="no good"):
            canela.check(condition, "no good")


def test_it_stays_in_a_gradient():
    with pytest.raises(canela.CheckError):
        canela.grad(lambda x: doubled(x).sum())(np.array([1.0, -1.0]))
