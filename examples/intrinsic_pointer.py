"""A scalar C function, here `lgamma` from the C library, called from inside a fused kernel."""

import ctypes
import ctypes.util

import numpy as np

import canela

libm = ctypes.CDLL(ctypes.util.find_library("m"))
lgamma = canela.register_intrinsic(
    "lgamma",
    ["(float32) -> float32", "(float64) -> float64"],
    pointer=[libm.lgammaf, libm.lgamma],
)


@canela.jit
def binomial(n, k):
    return np.rint(np.exp(lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)))


row = binomial(6, np.arange(7))
np.testing.assert_array_equal(row, [1, 6, 15, 20, 15, 6, 1])
print("6 choose k:", row)
