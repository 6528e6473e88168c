"""Code for the Array API gives what it gives on the standard's strict reference arrays."""

import array_api_strict as strict
import numpy as np
import pytest

import canela

RNG = np.random.default_rng(0)
REAL, UNIT = RNG.standard_normal((3, 3)), RNG.uniform(0.1, 0.9, (3, 3))
ARRAYS = {
    "x": REAL,
    "u": UNIT,
    "s": REAL @ REAL.T + np.eye(3),
    "v": np.array([0.5, 1.5, 1.5, 4.0]),
    "z": REAL + 1j * UNIT,
    "k": np.array([[2, 0, 1], [1, 1, 0], [0, 2, 2]]),
    "b": REAL > 0,
}
_BY_ARGUMENTS = {
    "u": "acos asin atanh log log10 log1p log2 sqrt",
    "u + 1": "acosh",
    "x": "abs asinh atan ceil cos cosh exp expm1 floor isfinite isinf isnan negative positive "
    "reciprocal round sign signbit sin sinh square tan tanh trunc max mean min prod std sum var "
    "argmax argmin argsort sort flip diff tril triu matrix_transpose unstack asarray from_dlpack "
    "ones_like zeros_like linalg.det linalg.diagonal linalg.inv linalg.matrix_norm "
    "linalg.matrix_rank linalg.matrix_transpose linalg.pinv linalg.qr linalg.slogdet linalg.svd "
    "linalg.svdvals linalg.trace linalg.vector_norm fft.rfft fft.rfftn fft.ihfft fft.fftshift "
    "fft.ifftshift",
    "s": "linalg.cholesky linalg.eigh linalg.eigvalsh",
    "z": "conj imag real fft.fft fft.ifft fft.fftn fft.ifftn fft.irfft fft.irfftn fft.hfft "
    "linalg.eig linalg.eigvals",
    "v": "cumulative_prod cumulative_sum unique_all unique_counts unique_inverse",
    "k": "bitwise_invert count_nonzero nonzero",
    "b": "all any logical_not",
    "u, x": "add atan2 copysign divide equal floor_divide greater greater_equal hypot less "
    "less_equal logaddexp maximum minimum multiply nextafter not_equal pow remainder subtract "
    "matmul vecdot tensordot broadcast_arrays linalg.cross linalg.matmul linalg.solve "
    "linalg.tensordot linalg.vecdot",
    "k, k.mT": "bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor isin",
    "b, b.mT": "logical_and logical_or logical_xor",
    "[x, u], axis=1": "concat stack",
    "v, v": "meshgrid searchsorted linalg.outer",
    "3, dtype=xp.float32, device=x.device": "arange eye ones zeros fft.fftfreq fft.rfftfreq",
    "x, 2": "full_like repeat roll linalg.matrix_power",
    "x, (1, 0)": "permute_dims",
    "x, (2, 1)": "tile",
    "x, (2, 3, 3)": "broadcast_to",
    "x.shape, (2, 1, 1)": "broadcast_shapes",
    "x, (9,), copy=True": "reshape",
    "x, 0, 1": "moveaxis",
    "x, min=0.0, max=u": "clip",
    "x, axis=1": "expand_dims",
    "x[:1, :], axis=0": "squeeze",
    "x, k, axis=1": "take_along_axis",
    "x, k[0, :], axis=1": "take",
    "b, x, 0.0": "where",
    "(2,), 1.5, device=x.device": "full",
    "0, 1, 4, endpoint=False": "linspace",
    "x, xp.float32, copy=False, device=x.device": "astype",
    "x, xp.complex128": "can_cast",
    'x.dtype, "real floating"': "isdtype",
}
CALLS = {
    name: f"xp.{name}({arguments})"
    for arguments, names in _BY_ARGUMENTS.items()
    for name in names.split()
} | {
    "empty": "xp.empty((2, 1), device=x.device).shape",
    "empty_like": "xp.empty_like(x).shape",
    "finfo": "xp.finfo(x.dtype).eps",
    "iinfo": "xp.iinfo(k.dtype).max",
    "result_type": "xp.result_type(x, z, 1.0) == xp.complex128",
    "unique_values": "xp.sort(xp.unique_values(v))",
    "__array_namespace_info__": 'xp.__array_namespace_info__().capabilities()["boolean indexing"]',
    "attributes": "x.T, x.mT, x.ndim, x.size, x.shape, x.to_device(x.device), x[b], x[0, ...]",
    "operators": "-x @ u + abs(x) ** 2 // u % 3, (k << 1 | k) ^ ~k, float(x[0, 0]), int(k[0, 0])",
    "constants": "x * xp.pi + xp.e, x[xp.newaxis, ...] < xp.inf",
}
_NOT_IN_NUMPY = {"fft.fftfreq", "fft.rfftfreq"}
"""Its functions of these names take no dtype."""
CALLS |= {name: f"xp.{name}(4, d=0.5, device=x.device)" for name in _NOT_IN_NUMPY}


def test_every_function_of_the_standard_is_listed():
    spaces = {"": strict, "linalg.": strict.linalg, "fft.": strict.fft}
    names = {
        prefix + name
        for prefix, space in spaces.items()
        for name in space.__all__
        if type(getattr(space, name)).__name__ == "function" and "strict" not in name
    }
    assert names <= CALLS.keys()


def assert_close(got, want):
    if isinstance(want, tuple | list):
        for pair in zip(got, want, strict=True):
            assert_close(*pair)
    else:
        want = np.from_dlpack(want) if hasattr(want, "__dlpack__") else np.asarray(want)
        np.testing.assert_allclose(np.asarray(got), want, rtol=1e-9, atol=1e-12, strict=True)


def batches(size):
    names = sorted(CALLS)
    groups = (names[start : start + size] for start in range(0, len(names), size))
    return [
        pytest.param(group, id=group[0], marks=[pytest.mark.full] * bool(k % 4))
        for k, group in enumerate(groups)
    ]


@pytest.mark.parametrize("names", batches(12))
def test_each_function_compiles_and_agrees(names):
    results = ", ".join(f"({CALLS[name]})" for name in names)
    body = f"(lambda xp: [{results}])(x.__array_namespace__())"
    function = eval(f"lambda {', '.join(ARRAYS)}: {body}")
    want = function(*map(strict.asarray, ARRAYS.values()))
    for name, *pair in zip(names, canela.jit(function)(*ARRAYS.values()), want, strict=True):
        try:
            assert_close(*pair)
        except AssertionError as error:
            error.add_note(name)
            raise
