"""A scalar function of your own, written in Python, that fuses with the code around it."""

import numpy as np

import canela
from canela.intrinsics import expand, sigmoid
from canela.ir.scalar import select

softplus = canela.register_intrinsic(
    "softplus",
    expansion=lambda x: select(x > 0, x, 0) + expand("log1p", expand("exp", -abs(x))),
    derivative=sigmoid,
)


@canela.jit
def mish(x):
    return x * np.tanh(softplus(x))


x = np.linspace(-4, 4, 5, dtype=np.float32)
np.testing.assert_allclose(mish(x), x * np.tanh(np.logaddexp(x, 0)), rtol=1e-5)
print("mish:", mish(x))
print("kernels:", len(mish.compile(x).kernels))
print("slope of softplus at 0:", canela.grad(softplus)(0.0))
