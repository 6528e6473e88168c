"""The layers of small convolutional networks, on sizes that change, against ONNX Runtime."""

import numpy as np
import pytest

from canela.graph import nodes
from tests.frontends.onnx.models import agrees, normal, parse

STEM = "g (float[n, 3, h, w] x) => (float[] y) { a = Conv<pads=[1, 1, 1, 1]>(x, stem) %s }"
WEIGHTS = {
    "stem": normal(20, 3, 3, 3),
    "five": normal(20, 1, 5, 5),
    "twice": normal(40, 1, 2, 3),
    "up": normal(20, 1, 2, 2),
    "wide": normal(20, 5, 4, 4),
    "one": normal(1, 20, 3, 3),
    "last": normal(4, 20, 1, 1),
    "whole": np.float32([1, 1, 2, 3]),
    "part": np.float32([1, 1, 1.5, 2]),
    "parts": np.array([8, 12]),
}
RESIZES = [
    'Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(a, "", whole)',
    'Resize(a, "", whole)',
    'Resize<nearest_mode="floor">(a, "", whole)',
    'Resize<mode="linear">(a, "", part)',
]
CALLS = [{"x": normal(*shape)} for shape in [(1, 3, 6, 10), (2, 3, 2, 4), (3, 3, 8, 34)]]


@pytest.mark.parametrize(
    "layer",
    [
        "y = Conv<group=20, pads=[2, 2, 2, 2], strides=[2, 1]>(a, five)",
        "y = Conv<group=20, pads=[0, 2, 1, 2], dilations=[1, 2]>(a, twice)",
        "y = ConvTranspose<strides=[2, 2]>(a, up)",
        "y = ConvTranspose<strides=[2, 2], pads=[0, 1, 0, 0]>(a, wide)",
        "y = Conv<pads=[1, 1, 1, 1]>(a, one)",
        "p, q = Split<axis=1>(a, parts)  r = Relu(q)  s = Concat<axis=1>(r, p)  y = Conv(s, last)",
    ],
)
def test_layers(layer):
    assert agrees(parse(STEM % layer, **WEIGHTS), *CALLS).compilations == 1


@pytest.mark.parametrize("resize", RESIZES)
def test_resizing_keeps_the_channels_last(resize):
    model = agrees(parse(STEM % f"b = {resize}  c = Relu(b)  y = Conv(c, last)", **WEIGHTS), *CALLS)
    stages = [x for _, group in model.compile(**CALLS[0]).launches for x in group.stages]
    images = [x.value for x in stages if x.value.ndim == 4 and 20 in x.value.shape]
    assert any(isinstance(x.op, nodes.Map) for x in images)
    assert all(x.shape[-1] == 20 for x in images)
