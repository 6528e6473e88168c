"""The stand-ins for SSE2, on the inputs that random samples do not reach."""

import ml_dtypes
import numpy as np
import pytest

from canela.catalogue import CATALOGUE
from canela.types.dtypes import FLOATS
from tests.catalogue.native import apply, differences


@pytest.mark.usefixtures("each_machine")
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_fma_rounds_once_beside_ties_and_among_subnormals(dtype):
    rng, info, count = np.random.default_rng(0), ml_dtypes.finfo(dtype), 1500

    def short(exponents):
        """Few bits at each end of the significand, so that many products are near a tie."""
        significand = rng.integers(4, 8, count) / 4 + rng.integers(-2, 3, count) * float(info.eps)
        return np.ldexp(significand * rng.choice([-1, 1], count), exponents).astype(dtype)

    total = rng.choice([0, info.minexp - 2, info.minexp - info.nmant, info.maxexp - 1], count)
    gap = rng.choice([0, 1, -1, -2, -5], count) * info.nmant + rng.integers(-3, 4, count)
    arrays = [short(total // 2), short(total - total // 2), short(total + gap)]
    wanted = CATALOGUE["fma"].reference(*arrays)
    assert differences("fma", apply("fma", *arrays), wanted, arrays) == []
