"""The cases that docs/cinn.md lists. Those of block reductions are in tests/targets/gpu."""

import cv2
import numpy as np
import pytest

import canela
from canela import intrinsics
from tests.conformance.targets import on_every_target

SMALL = np.float32([1e-6, 1e-8])
LEAST = np.iinfo(np.int32).min

# A function, its arguments, the right answer, and the distance allowed in ULP.
ROWS = {
    "max of negatives": (np.max, [-np.arange(3, 900, dtype=np.float32)], -3, 0),
    "min of infinities": (np.min, [np.full(900, np.inf, np.float32)], np.inf, 0),
    "max with NaN": (np.max, [np.float32([*range(900), np.nan, 1])], np.nan, 0),
    "min with NaN": (np.min, [np.float32([1, np.nan, *range(900)])], np.nan, 0),
    "int64 power": (np.power, [np.int64([2, 3]), np.int64([5, 39])], [32, 3**39], 0),
    "int32 power": (np.power, [np.int32([3]), np.int32([17])], [3**17], 0),
    "tanh": (np.tanh, [SMALL], np.tanh(SMALL.astype(float)), 2),
    "sinh": (np.sinh, [SMALL], np.sinh(SMALL.astype(float)), 2),
    "cosh": (np.cosh, [np.float32([89])], np.cosh([89.0]), 2),
    "exp10": (intrinsics.exp10, [np.float32([38.5, -37.25])], [10**38.5, 10**-37.25], 2),
    "clz": (intrinsics.clz, [np.int32([0])], [32], 0),
    "left shift": (np.left_shift, [np.int32([1, 1]), np.int32([32, 70])], [0, 0], 0),
    "right shift": (np.right_shift, [np.int32([5, -5]), np.int32([32, 70])], [0, -1], 0),
    "remainder": (np.remainder, [np.int32([7, LEAST]), np.int32([0, -1])], [0, 0], 0),
    "zero remainder": (np.remainder, [np.float32([-4]), np.float32([2])], [0.0], 0),
}


@on_every_target(sycl=1)
def test_values(target):
    def every_row(arguments):
        return {name: ROWS[name][0](*arrays) for name, arrays in arguments.items()}

    found = canela.jit(every_row, target=target)({name: row[1] for name, row in ROWS.items()})
    for name, (_, arrays, wanted, ulps) in ROWS.items():
        wanted = np.asarray(wanted, arrays[0].dtype)
        if ulps:
            np.testing.assert_array_max_ulp(found[name], wanted, ulps)
        else:
            assert repr(np.asarray(found[name]).tolist()) == repr(wanted.tolist()), name


@on_every_target(sycl=1)
def test_zero_to_a_negative_power_raises(target):
    with pytest.raises(ValueError, match="negative integer powers"):
        canela.jit(np.power, target=target)(np.int32([1, 0]), np.int32([1, -1]))


@on_every_target(sycl=1)
def test_bicubic_resize_is_that_of_opencv(target):
    image = np.where(np.random.default_rng(0).random((7, 9)) > 0.5, 255, 0).astype(np.uint8)
    resize = canela.jit(lambda x: canela.image.resize(x, (20, 4), "bicubic"), target=target)
    wanted = cv2.resize(image.astype(np.float32), (4, 20), interpolation=cv2.INTER_CUBIC)
    assert abs(resize(image) - wanted.clip(0, 255)).max() <= 0.501


@pytest.mark.full
@pytest.mark.parametrize(
    "target", ["cpu", "sycl", pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True
)
def test_more_than_two_to_the_31_elements(target):
    """Too many to emulate; tests/targets/gpu emulates a few that lie so far apart."""
    x = np.zeros(2**31 + 1000, np.int8)
    x[[7, -3]] = 1, 2
    found = canela.jit(lambda x: (x.argmax(), (x == 0).sum()), target=target)(x)
    assert found == (x.size - 3, x.size - 2)
