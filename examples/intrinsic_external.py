"""A whole-array C function with a shape rule. It needs a C compiler, as `cc`."""

import ctypes
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import canela

SOURCE = """
#include <stdint.h>

/* DLPack's DLTensor. */
typedef struct {
  void *data;
  int32_t device_type, device_id, ndim, dtype;
  int64_t *shape, *strides;
  uint64_t byte_offset;
} Tensor;

/* Multiplies two polynomials. The tensors are the arguments and then the result. */
int32_t multiply(Tensor **tensors, int32_t count) {
  const double *a = tensors[0]->data, *b = tensors[1]->data;
  double *product = tensors[2]->data;
  for (int64_t k = 0; k < tensors[2]->shape[0]; k++) product[k] = 0;
  for (int64_t i = 0; i < tensors[0]->shape[0]; i++)
    for (int64_t j = 0; j < tensors[1]->shape[0]; j++) product[i + j] += a[i] * b[j];
  return 0;
}
"""

with tempfile.TemporaryDirectory() as folder:
    path = str(Path(folder, "polynomials.so"))
    command = ["cc", "-O2", "-shared", "-fPIC", "-x", "c", "-", "-o", path]
    subprocess.run(command, input=SOURCE, text=True, check=True)
    library = ctypes.CDLL(path)


def product_shape(a, b):
    (m,), (n,) = a, b  # This also refuses anything but vectors.
    return (m + n - 1,)


multiply_polynomials = canela.register_intrinsic(
    "multiply_polynomials",
    "(float64, float64) -> float64",
    external=library.multiply,
    shape_rule=product_shape,
)


@canela.jit
def monic_square(p):
    return multiply_polynomials(p, p) / p[0] ** 2


square = monic_square(np.array([2.0, 4.0, 2.0]))
np.testing.assert_array_equal(square, [1, 4, 6, 4, 1])
print("(x^2 + 2x + 1)^2:", square)
