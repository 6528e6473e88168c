import cv2
import numpy as np
import pytest

import canela
from canela.image import resize

FLAGS = {"bilinear": cv2.INTER_LINEAR, "bicubic": cv2.INTER_CUBIC}


@pytest.mark.parametrize("method", FLAGS)
@pytest.mark.parametrize(
    ("old", "new"), [((7, 9), (20, 4)), ((1, 2), (3, 5)), ((64, 700), (32, 333)), ((5, 6), (5, 1))]
)
def test_resize_matches_opencv(old, new, method):
    floats = np.random.default_rng(0).random((*old, 3), np.float32)
    # Only the extremes, so that cubic overshoot must saturate.
    levels = np.where(floats > 0.5, 255, 0).astype(np.uint8)
    both = canela.jit(
        lambda x, y: (
            resize(x, new, method, "NHWC"),
            resize(y.transpose(2, 0, 1)[None], new, method),
        )
    )
    smooth, rounded = both(floats, levels)
    expected = [cv2.resize(x, new[::-1], interpolation=FLAGS[method]) for x in (floats, levels)]
    np.testing.assert_allclose(smooth, expected[0], 0, 1e-4, strict=True)
    assert rounded.dtype == np.uint8
    assert abs(rounded[0].transpose(1, 2, 0).astype(int) - expected[1]).max() <= 1


def test_integers_round_to_nearest():
    assert resize(np.uint8([[0, 1]]), (1, 4)).tolist() == [[0, 0, 1, 1]]


def test_the_gradient_is_the_transposed_map():
    x = np.random.default_rng(0).random((4, 5))
    units = np.eye(20).reshape(20, 4, 5)
    expected = [cv2.resize(unit, (3, 8), interpolation=cv2.INTER_CUBIC)[5].sum() for unit in units]
    found = canela.grad(lambda x: resize(x, (8, 3), "bicubic")[5].sum())(x)
    np.testing.assert_allclose(found.ravel(), expected, 0, 1e-6)


@pytest.mark.parametrize(
    ("shape", "arguments", "message"),
    [
        ((3, 3), [(0, 2)], "to a size of 0"),
        ((0, 3), [(2, 2)], "a side of 0"),
        ((3, 3), [2], r"\(height, width\)"),
        ((3, 3), [(2, 2), "nearest"], "bilinear.*bicubic"),
        ((3,), [(2, 2)], "no image"),
    ],
)
def test_bad_input_is_named(shape, arguments, message):
    with pytest.raises(ValueError, match=message):
        resize(np.zeros(shape), *arguments)
