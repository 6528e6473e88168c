import ctypes
import ctypes.util
import math

import numpy as np
import pytest

import canela
from canela import register_intrinsic
from canela.intrinsics import expand
from canela.ir import scalar

X = np.linspace(0.5, 4, 37)
LIBM = ctypes.CDLL(ctypes.util.find_library("m"))


def test_an_expansion_fuses_and_differentiates_twice():
    wave = register_intrinsic(
        "wave",
        expansion=lambda x, y: scalar.select(x > 1, expand("sin", x) * y, 0),
        derivative=lambda x, y: (np.cos(x) * y * (x > 1), np.sin(x) * (x > 1)),
    )
    function = canela.jit(lambda x: wave(x, 2) + 1)
    for x, tolerance in ((X, 1e-14), (X.astype(np.float16), 2e-3)):
        expected = np.where(x > 1, np.sin(x) * 2, 0) + 1
        np.testing.assert_allclose(function(x), expected, 0, tolerance, strict=True)
    assert len(function.compile(X).kernels) == 1
    second = canela.grad(canela.grad(lambda x: wave(x, x)))(2.0)
    assert second == pytest.approx(2 * math.cos(2) - 2 * math.sin(2), rel=1e-14)


def test_a_c_function_is_chosen_by_prototype():
    gamma = register_intrinsic(
        "gamma",
        ["(float32) -> float32", "(float64) -> float64"],
        pointer=[LIBM.tgammaf, ctypes.cast(LIBM.tgamma, ctypes.c_void_p).value],
    )
    for x in (X, X.astype(np.float32)):
        expected = np.array([math.gamma(value) for value in x], x.dtype)
        np.testing.assert_array_max_ulp(gamma(x), expected, 8)
    assert canela.jit(lambda: np.ones(int(gamma(4.0))))().shape == (6,)
    with pytest.raises(canela.UnsupportedError, match="gamma, which has no derivative"):
        canela.grad(gamma)(2.0)


def test_an_external_function_gets_tensors_that_its_rule_has_sized():
    # The data pointer is the first field of a DLTensor, and the shape pointer the fourth word.
    tensor = ctypes.POINTER(ctypes.POINTER(ctypes.c_int64))

    @ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.POINTER(tensor), ctypes.c_int32)
    def steps(tensors, count):
        source, differences, total = (tensors[k][0] for k in range(count))
        size = tensors[0][3][0]
        for k in range(size - 1):
            differences[k] = source[k + 1] - source[k]
        total[0] = sum(source[:size])
        return int(total[0] < 0)

    function = register_intrinsic(
        "steps",
        "(int64) -> (int64, int64)",
        external=steps,
        shape_rule=lambda shape: [(shape[0] - 1,), ()],
    )
    for count in (4, 6, 9):
        x = (np.arange(2 * count, dtype=np.int32) ** 2)[::2]
        differences, total = function(x)
        assert (differences.tolist(), total) == (np.diff(x).tolist(), x.sum())
    with pytest.raises(canela.CanelaError, match="steps returned status 1"):
        function(-x)
    with pytest.raises(canela.PrototypeError, match=r"steps\(int64\) -> int64, int64"):
        function(X)


def test_registering_again_gives_no_stale_answer():
    by_name = canela.jit(lambda x: canela.intrinsics.changing(x))
    earlier = []
    for factor in (2, 3):
        earlier.append(register_intrinsic("changing", expansion=lambda x, k=factor: x * k))
        np.testing.assert_array_equal(by_name(X), X * factor)
    for pointer, reference in ((LIBM.floor, np.floor), (LIBM.ceil, np.ceil)):
        earlier.append(register_intrinsic("changing", "(float64) -> float64", pointer=pointer))
        np.testing.assert_array_equal(by_name(X), reference(X))
    together = canela.jit(lambda x: [function(x) for function in earlier])(X)
    np.testing.assert_array_equal(together, [X * 2, X * 3, np.floor(X), np.ceil(X)])


def same(x):
    return x


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        (['f"; x'], {"expansion": same}, ValueError, "ASCII letters"),
        (["exp"], {"expansion": same}, ValueError, "taken by Canela"),
        (["top_k"], {"expansion": same}, ValueError, "taken by Canela"),
        (["f"], {}, TypeError, "exactly one of"),
        (["f", "float -> float"], {"expansion": same}, ValueError, "not a prototype"),
        (["f", "int8 -> float32"], {"expansion": same}, TypeError, "the expansion gave"),
        (["f"], {"pointer": LIBM.sin}, TypeError, "at least one prototype"),
        (["f", "float64 -> float64"], {"pointer": math.sin}, TypeError, "a pointer is"),
        (["f", "float64 -> float64"], {"pointer": 0}, ValueError, "not the address"),
        (["f", "float16 -> float16"], {"pointer": LIBM.sin}, TypeError, "half types"),
        (["f", "int8 -> int8"], {"external": LIBM.sin}, TypeError, "go together"),
    ],
)
def test_a_bad_definition_is_refused(arguments, options, error, message):
    with pytest.raises(error, match=message):
        register_intrinsic(*arguments, **options)
