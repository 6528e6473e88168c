"""The prelude's warp and block reductions, for any size of warp and block."""

from functools import cache

import numpy as np
import pytest

from canela.runtime.cache import cached
from canela.targets.cuda.compiler import compile_cubin
from canela.targets.cuda.dialect import CUDA
from canela.targets.sycl.device import default_device
from canela.types import dtypes
from tests.targets.gpu.handwritten import Signature, build

STRIDE = 3
OPERATIONS = {"Sum": np.add, "Product": np.multiply, "Maximum": np.maximum, "Minimum": np.minimum}

# For a value and then a range, over the warp and then the block; all share their scratch.
EVERY_REDUCTION = """
template <class T, class X>
void reduce(X x, T *results, float64 *others, Wide<T> *scratch, bool *flags, float64 *sums) {
  results[0] = warp_reduce<Sum>(x), results[4] = block_reduce<Sum>(x, scratch);
  results[1] = warp_reduce<Product>(x), results[5] = block_reduce<Product>(x, scratch);
  results[2] = warp_reduce<Maximum>(x), results[6] = block_reduce<Maximum>(x, scratch);
  results[3] = warp_reduce<Minimum>(x), results[7] = block_reduce<Minimum>(x, scratch);
  others[0] = warp_all(x), others[3] = block_all(x, flags);
  others[1] = warp_any(x), others[4] = block_any(x, flags);
  others[2] = warp_mean<float64>(x), others[5] = block_mean<float64>(x, sums);
}
"""
KERNEL = """
KERNEL(1024) void reduce_{0}(const {0} *x, {0} *results, float64 *others, int32 *warp, int64 n) {{
  SHARED(Wide<{0}>, scratch, 1024);
  SHARED(bool, flags, 1024);
  SHARED(float64, sums, 1024);
  const int t = thread_index();
  *warp = warp_size();
  reduce(x[t], results + 16 * t, others + 12 * t, scratch, flags, sums);
  reduce(Range<{0}>{{x, n, 3}}, results + 16 * t + 8, others + 12 * t + 6, scratch, flags, sums);
}}
"""


def source(types):
    return EVERY_REDUCTION + "".join(KERNEL.format(dtype) for dtype in types)


@cache
def kernels(target, types):
    signatures = [Signature(f"reduce_{dtype}", range(4), range(1)) for dtype in types]
    return dict(zip(types, build(target, source(types), signatures), strict=True))


def operands(dtype, count):
    """Every sum and product of them is exact in float32, whatever its order."""
    rng = np.random.default_rng(count)
    if not dtypes.is_float(dtype):
        yield (rng.integers(0, 2**62, count) | 1).astype(dtype) >> (30 * (dtype.itemsize == 8))
        yield (rng.random(count) < 0.02).astype(dtype)
        return
    negative = -rng.choice([1.0, 2.0, 0.5], count, p=[0.96, 0.02, 0.02])
    yield negative.astype(dtype)
    yield np.full(count, np.inf, dtype)
    yield np.where(rng.random(count) < 0.02, np.nan, negative + 1).astype(dtype)


def reduced(x):
    wide = x.astype(dtypes.computed_in(x.dtype))
    same = [ufunc.reduce(wide, dtype=wide.dtype) for ufunc in OPERATIONS.values()]
    return np.array(same).astype(x.dtype), [wide.all(), wide.any(), wide.astype(float).mean()]


@np.errstate(all="ignore")
def check_every_reduction(launch, dtype):
    for threads, count in ((1, 5), (5, 3), (32, 33), (33, 1), (100, 250), (1024, 1500)):
        for x in operands(dtype, max(threads, STRIDE * count)):
            x = x.astype(dtype)
            results, others = np.zeros((threads, 4, 4), dtype), np.zeros((threads, 4, 3))
            launch(threads, x, results, others, warp := np.zeros(1, np.int32), count)
            own, strided = x[:threads], x[: STRIDE * count : STRIDE]
            for first in range(0, threads, warp[0]):
                lanes = slice(first, first + warp[0])
                for k, values in enumerate((own[lanes], own, strided, strided)):
                    for found, wanted in zip((results, others), reduced(values), strict=True):
                        found = found[lanes, k]
                        wanted = np.broadcast_to(wanted, found.shape)
                        if dtype in dtypes.HALVES:
                            found, wanted = found.astype(float), wanted.astype(float)
                        np.testing.assert_array_equal(found, wanted, f"{k} of {threads} threads")


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_every_reduction_on_emulated_cuda(dtype):
    check_every_reduction(kernels("emulated", dtypes.ALL)[dtype], dtype)


@pytest.mark.full
@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_every_reduction_on_sycl(dtype):
    check_every_reduction(kernels("sycl", (dtype,))[dtype], dtype)


@pytest.mark.full
def test_nvrtc_compiles_every_reduction():
    assert compile_cubin(CUDA.prelude + source(dtypes.ALL), "sm_80").startswith(b"\x7fELF")


SIZED = """
SYCL_EXT_ONEAPI_FUNCTION_PROPERTY((experimental::sub_group_size<{0}>))
void sized{0}(const float32 *x, float32 *results, int64 teams) {{
  SHARED(float32, scratch, 8192);
  const int t = thread_index();
  results[5 * t] = warp_size();
  results[5 * t + 1] = warp_reduce<Maximum>(x[t]);
  results[5 * t + 2] = block_reduce<Maximum>(x[t], scratch);
  results[5 * t + 3] = block_reduce<Sum>(math::rint(x[t]), scratch);
  if (teams) results[5 * t + 4] = team_reduce<Sum, 32, 2>(x[t], scratch);
}}
"""


def test_every_size_of_sub_group_and_work_group():
    traits = default_device(cached).traits
    widths = [1 << power for power in range(8) if traits.sub_group_sizes >> power & 1]
    text = "".join("KERNEL(0)" + SIZED.format(width) for width in widths)
    signatures = [Signature(f"sized{width}", range(2), range(1)) for width in widths]
    assert widths
    for width, launch in zip(widths, build("sycl", text, signatures), strict=True):
        for threads in (*range(1, 70), 127, 256, 1000, traits.largest_group):
            x = np.random.default_rng(threads).normal(-50, 9, threads).astype(np.float32)
            launch(threads, x, results := np.zeros((threads, 5), np.float32), threads % 64 == 0)
            warps = np.maximum.reduceat(x, range(0, threads, width)).repeat(width)[:threads]
            wanted = np.broadcast_arrays(warps, x.max(), np.rint(x).sum())
            np.testing.assert_array_equal(results.T[1:4], wanted, f"{threads} in {width}s")
            assert threads < width or (results[:, 0] == width).all()
            if threads % 64 == 0:
                folded = x.reshape(-1, 32, 2)
                while folded.shape[1] > 1:
                    folded = np.add(*np.split(folded, 2, axis=1))
                np.testing.assert_array_equal(results[:, 4], folded.repeat(32, axis=1).ravel())
