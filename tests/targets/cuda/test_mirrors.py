import ctypes
import gc

import ml_dtypes
import numpy as np
import pytest

import canela
from canela.runtime.gpu import dlpack
from tests.targets.cuda.simulation import cupy
from tests.targets.cuda.simulation.driver import CALLS
from tests.targets.cuda.simulation.process import simulated

X = np.arange(24, dtype=np.float32).reshape(4, 6)


@canela.jit(target="cuda")
def double(x):
    return x + x


@simulated
def test_device_arrays_pass_with_no_copy_and_no_wait():
    double(cupy.asarray(X))
    CALLS.clear()
    result = double(double(cupy.asarray(X)))
    assert CALLS["bytes in"] == CALLS["bytes out"] == 0
    assert isinstance(result, cupy.ndarray) and CALLS["wait"] == 0
    np.testing.assert_array_equal(result.get(), 4 * X, strict=True)


@simulated
def test_the_callers_stream_is_followed_and_then_led():
    x = cupy.asarray(X)
    result = double(x)
    x.set(-1)
    np.testing.assert_array_equal(result.get(), 2 * X)


@simulated
def test_a_results_memory_is_not_reused_while_the_caller_reads_it():
    gc.collect()
    double(X)
    pending = double(cupy.asarray(X)).get_later()
    for _ in range(2):
        double(-X)
    cupy.asarray(X).get()
    np.testing.assert_array_equal(pending, 2 * X)


@simulated
def test_views_containers_scalars_and_writes_work_as_in_numpy():
    def step(state, shift, left, right):
        state["x"][0] += shift
        z = left * 1j + right
        return state["x"], {"view": state["x"][::-1, 1:], "z": z}, z.sum(), left.T * 2

    host, device = X.copy(), cupy.asarray(X)
    shift, other = np.ones(6, np.float32), cupy.asarray(X)
    want = step({"x": host}, shift, X.T[::-2], X.T[1::2])
    got = canela.jit(step, target="cuda")({"x": device}, shift, other.T[::-2], other.T[1::2])
    assert got[0] is device and got[2] == want[2] and type(got[2]) is np.complex64
    assert np.shares_memory(got[1]["view"].memory, device.memory)
    for ours, numpys in zip(
        (got[0], *got[1].values(), got[3]), (host, *want[1].values(), want[3]), strict=True
    ):
        np.testing.assert_array_equal(ours.get(), numpys, strict=True)


@simulated
def test_overlapping_arguments_are_one_memory():
    def shift(target, source):
        target += source
        return source * 1

    host, device = X.copy(), cupy.asarray(X)
    result = canela.jit(shift, target="cuda")(device[1:], device[:-1])
    np.testing.assert_array_equal(result.get(), shift(host[1:], host[:-1]))
    np.testing.assert_array_equal(device.get(), host)


@simulated
def test_a_program_runs_on_the_device_of_its_arguments():
    result = double(cupy.asarray(X, ordinal=1))
    assert result.ordinal == 1
    np.testing.assert_array_equal(result.get(), 2 * X)
    assert double(cupy.asarray(X)[:0]).get().shape == (0, 6)
    assert "add" in str(double.explain(result)) and len(double.compile(result).kernels) == 1


@simulated
def test_what_would_need_the_values_on_the_host_is_refused():
    class Box:
        pass

    def boxed(x):
        box = Box()
        box.x = x + x
        return box

    def add_to(target, source):
        target += source

    kept, x = [], cupy.asarray(X)
    for function, arguments, message in [
        (np.add, (x, cupy.asarray(X, ordinal=1)), "different CUDA devices: 0, 1"),
        (lambda x: kept.append(x + 1), (x,), "changes outside state"),
        (add_to, (x[:, 0], x[:, 1]), "interleaved"),
        (boxed, (x,), "returns a Box"),
    ]:
        with pytest.raises(canela.UnsupportedError, match=message):
            canela.jit(function, target="cuda")(*arguments)
    assert not kept
    np.testing.assert_array_equal(x.get(), X)


def test_pytorch_and_canela_agree_on_a_capsule():
    import torch

    class Exporter:
        def __dlpack__(self, stream):
            return tensor.__dlpack__()

    tensor = torch.arange(24, dtype=torch.bfloat16).reshape(4, 6).T[1:, ::2]
    address, geometry = dlpack.read(Exporter())
    assert (address, geometry) == (tensor.data_ptr(), ((5, 2), (2, 24), ml_dtypes.bfloat16))
    model = np.empty((4, 6), ml_dtypes.bfloat16).T[1:, ::2]
    capsule = dlpack.Export(model, address, 0).__dlpack__()
    ctypes.c_int32.from_address(cupy._contents(capsule, b"dltensor") + 8).value = 1  # The CPU.
    assert torch.equal(torch.from_dlpack(capsule), tensor)


@pytest.mark.gpu
def test_pytorch_tensors_stay_on_a_real_device_and_in_order():
    import torch

    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.ones(1 << 24, device="cuda")
        for _ in range(20):
            x = double(x) - 1
        assert x.is_cuda and bool((x == 1).all())
