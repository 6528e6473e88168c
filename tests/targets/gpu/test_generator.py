"""Index widths, device parameters, users' device source, and users' text in the output."""

import ctypes
from dataclasses import replace

import numpy as np
import pytest

import canela
from canela.errors import Location
from canela.graph import ops
from canela.graph.builder import current
from canela.hardware.architecture import CPU, GPU
from canela.pipeline import compile_graph
from canela.runtime.gpu.device import Dispatch
from canela.targets.cuda.compiler import compile_cubin
from canela.targets.gpu.generator import types_used
from canela.types import dtypes
from tests.graphs import agree, build, sample
from tests.targets.gpu.emulation.emulator import DEVICE, EMULATED


@pytest.mark.parametrize(("step", "width"), [(2**10, "int32"), (2**26 + 1, "int64")])
def test_indices_are_only_as_wide_as_they_need_to_be(step, width):
    x, found = np.zeros(40 * step, np.int8), np.zeros(40, np.int8)
    x[::step] = range(40)
    compiled = compile_graph(build(lambda x: ops.slice_axis(x, 0, 0, 40, step), x), EMULATED)
    assert f"const {width} thread" in compiled.source
    # The kernel runs on the array where it lies, so its untouched pages cost nothing.
    (function,) = DEVICE.load(compiled.source, compiled.kernels)
    DEVICE.record([Dispatch(function, 1, (x.ctypes.data, found.ctypes.data))])()
    assert found.tolist() == list(range(40))


@pytest.mark.parametrize("architecture", [CPU, replace(GPU, block=32)], ids=["cpu", "small blocks"])
def test_the_schedules_hold_for_other_devices(architecture):
    def mixed(x):
        turned = ops.transpose(x, (1, 0))
        sums = [ops.reduce("add", y, [axis]) for y in (x, turned) for axis in (0, 1)]
        return [*sums, turned, ops.matmul(x, turned), x - ops.reduce("maximum", x, [1], True)]

    target = replace(EMULATED, architecture=architecture)
    agree(mixed, sample(40, 1100), tolerance=2e-6, target=target)


def test_a_line_of_source_stays_a_comment():
    def named(x):
        current().location = Location("a\nstatic_assert(false); \u2028 ??/\\")
        return x + 1.0

    assert "static_assert" in compile_graph(build(named, sample(5)), EMULATED).source
    agree(named, sample(5), symbolic=[False], target=EMULATED)


def test_the_types_used_include_those_that_are_never_stored():
    def widened(x):
        return ops.cast(ops.cast(x, dtypes.FLOAT64) / 3.0, dtypes.FLOAT32)

    plain, wide = (compile_graph(build(f, sample(9)), EMULATED) for f in (lambda x: -x, widened))
    assert dtypes.FLOAT64 in types_used(wide.kernels) - types_used(plain.kernels)


GAP = """
template <class T> T larger(T a, T b) { return a < b ? b : a; }
template <class T> T gap(T a, T b) { return larger(a, b) - smaller(a, b); }  // Ends in \\"""


@pytest.mark.parametrize("target", [EMULATED, "sycl"], ids=["emulated", "sycl"])
def test_an_intrinsic_from_device_source(target):
    prototypes = ["(float32, float32) -> float32", "(int64, int64) -> int64"]
    gap = canela.register_intrinsic("gap", prototypes, device_source=GAP)

    def both(x, n):
        return gap(x, x[::-1]).max(), gap(n, 3)

    x, n = sample(301), sample(50, dtype=np.int64)
    largest, gaps = canela.jit(both, target=target)(x, n)
    assert largest == abs(x - x[::-1]).max()
    np.testing.assert_array_equal(gaps, abs(n - 3))
    compile_cubin(canela.jit(both, target="cuda").compile(x, n).source, "sm_80")


def test_a_function_in_the_wrong_form_for_a_target_is_refused():
    prototype, x = "(int32) -> int32", np.int32([-4, 2])
    source = "int32 magnitude(int32 x) { return x < 0 ? -x : x; }"
    forms = {"pointer": ctypes.CDLL(None).abs, "device_source": source}
    for target, missing in (("cpu", "pointer"), (EMULATED, "device_source")):
        given = {form: value for form, value in forms.items() if form != missing}
        lacking = canela.register_intrinsic("magnitude", prototype, **given)
        with pytest.raises(canela.UnsupportedError, match=f"(?s)magnitude.*{missing}="):
            canela.jit(lambda x, f=lacking: f(x), target=target)(x)
        complete = canela.register_intrinsic("magnitude", prototype, **forms)
        assert canela.jit(lambda x, f=complete: f(x), target=target)(x).tolist() == [4, 2]
