"""The emulator notices the mistakes that it is there to catch."""

import numpy as np
import pytest

from tests.targets.gpu.handwritten import Signature, build

KERNELS = {
    "reverse": "SHARED(int, s, 64); s[t] = x[t]; if (flaw == 0) barrier(); x[t] = s[63 - t];",
    "wait": "if (t < 32 || flaw == 0) barrier();",
    "trade": "if (t < 5 || flaw == 0) x[t] = shuffle(x[t], 0);",
    "fill": "x[t + flaw] = 1;",
}


@pytest.fixture(scope="module")
def kernels():
    text = "".join(
        f"KERNEL(64) void {name}(int *x, int64 flaw) {{ const int t = thread_index(); {body} }}"
        for name, body in KERNELS.items()
    )
    signatures = [Signature(name, range(1), range(1)) for name in KERNELS]
    return dict(zip(KERNELS, build("emulated", text, signatures), strict=True))


def test_a_missing_barrier_gives_a_wrong_answer(kernels):
    for flaw in (0, 1):
        x = np.arange(64, dtype=np.int32) + 100 * flaw
        wanted = x[::-1].copy()
        kernels["reverse"](64, x, flaw)
        assert (x == wanted).all() == (not flaw)


@pytest.mark.parametrize(
    ("name", "message"), [("wait", "warps of a block"), ("trade", "lanes of"), ("fill", "outside")]
)
def test_a_fault_is_reported(kernels, name, message):
    with pytest.raises(AssertionError, match=message):
        kernels[name](64, np.zeros(64, np.int32), 1)
    kernels[name](64, np.zeros(64, np.int32), 0)
