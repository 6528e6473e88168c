import ctypes
import gc
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import canela
from canela.plan.steps import (
    Address,
    Block,
    Branch,
    Call,
    Failure,
    Launch,
    Loop,
    Read,
    Require,
    Swap,
    Tensor,
)
from canela.types.dtypes import INT64
from canela.types.sizes import symbol
from tests.runtime.gpu.doubles import PythonDevice, at, linked, parameter

n, step, value = symbol("n"), symbol("step", None), symbol("value", None)


def add(target, source, count, amount, target_step=1, source_step=1):
    at(target, count, target_step)[:] = at(source, count, source_step) + amount


def adding(target, source, count, *rest):
    return Launch(0, (Address(target), Address(source), count, *rest), count, count)


def vector(count):
    return Tensor(Address(Block("output", 8 * count)), (count,), INT64)


def increment(device):
    x, y = parameter((n,), (step,)), vector(n)
    return linked(device, [x], [adding(y.address.block, x.block, n, 1, 1, step)], [y], [add])


@pytest.mark.parametrize("count", [0, 1, 5, 5000])
def test_strided_reversed_and_broadcast_arguments_are_copied_in(count):
    entry, x = increment(PythonDevice()), np.arange(3 * count)
    unaligned = np.frombuffer(b"." + x.tobytes(), np.int64, offset=1)
    for view in (x, x[::3], x[::-1], x[::-2], np.broadcast_to(7, count), unaligned):
        np.testing.assert_array_equal(entry(view)[0], view + 1, strict=True)


def test_the_grid_is_capped_and_never_empty():
    entry = increment(device := PythonDevice())
    for count in (0, 3, 100):
        entry(np.arange(count))
    assert device.grids == [3, device.most_blocks]


def test_nothing_is_loaded_for_arguments_that_do_not_fit():
    assert increment(None)(np.ones(3)) is None


def test_a_repeated_call_allocates_and_records_nothing():
    entry = increment(device := PythonDevice())
    results = [entry(np.arange(9) * k)[0] for k in range(4)]
    assert (device.allocations, device.recordings) == (2, 1)
    np.testing.assert_array_equal(results, np.outer(range(4), range(9)) + 1)


def test_constants_go_up_once_and_are_freed_with_the_program():
    device, table, y = PythonDevice(), Block("constant", 24), vector(3)
    steps, constants = [adding(y.address.block, table, 3, 1)], [(table, np.array([4, 5, 6]))]
    entry = linked(device, [], steps, [y], [add], constants=constants)
    assert [entry()[0].tolist() for _ in range(2)] == [[5, 6, 7]] * 2
    assert device.copies_in == 1
    before = set(device.blocks)
    del entry
    gc.collect()
    increment(device)(np.arange(2))
    assert len(device.blocks) == len(before)  # Its argument took the constant's place.


@pytest.mark.parametrize("part", [np.s_[:], np.s_[1::2], np.s_[::-3]])
@pytest.mark.parametrize("count", [10, 10_000])
def test_writes_before_an_error_land_and_later_ones_do_not(part, count):
    x = parameter((n,), (step,), written=True)
    failure = Failure(IndexError, "{} elements".format, None)
    write = adding(x.block, x.block, n, 100, step, step)
    entry = linked(PythonDevice(), [x], [write, Require(0, failure, (n,)), write], kernels=[add])
    whole, expected = np.arange(count), np.arange(count)
    expected[part] += 100
    with pytest.raises(IndexError, match=f"^{len(whole[part])} elements"):
        entry(whole[part])
    np.testing.assert_array_equal(whole, expected)


def test_what_lies_between_written_elements_is_not_put_back():
    whole, x = np.arange(6), parameter((3,), (2,), written=True)

    def meanwhile(address):
        whole[1::2] = -1
        at(address, 3, 2)[:] = 9

    linked(PythonDevice(), [x], [Launch(0, (Address(x.block),), 1, 1)], kernels=[meanwhile])(
        whole[::2]
    )
    assert whole.tolist() == [9, -1] * 3


def test_a_warning_does_not_end_the_run():
    x = parameter((1,), written=True)
    steps = Require(0, Failure(UserWarning, "odd".format, None), ()), adding(x.block, x.block, 1, 1)
    with pytest.warns(UserWarning, match="odd"):
        linked(PythonDevice(), [x], steps, kernels=[add])(counter := np.array([0]))
    assert counter == 1


def test_a_loop_swaps_its_state_until_a_value_says_stop():
    x, y = parameter((2,)), vector(2)
    state, spare = Block("state", 16), Block("spare", 16)
    body = adding(spare, state, 2, -1), Swap(state, spare)
    steps = (
        adding(state, x.block, 2, 0),
        Loop((Read(value, Address(state), INT64),), value, body),
        adding(y.address.block, state, 2, 0),
    )
    entry = linked(PythonDevice(), [x], steps, [y], [add])
    assert [entry(np.array([k, 50]))[0][1] for k in (0, 1, 4, 7)] == [50, 49, 46, 43]


def test_a_branch_may_size_a_result_from_data():
    x, count = parameter((5,)), symbol("count")
    y = vector(count)
    then = Read(count, Address(x.block, 8), INT64), adding(y.address.block, x.block, count, 1)
    steps = Read(value, Address(x.block), INT64), Branch(value, then, ())
    entry = linked(PythonDevice(), [x], steps, [y], [add])
    assert entry(np.array([1, 3, 7, 8, 9]))[0].tolist() == [2, 4, 8]
    assert entry(np.array([1, 2, 7, 8, 9]))[0].tolist() == [2, 3]
    assert entry(np.array([0, 3, 7, 8, 9]))[0].tolist() == []


def test_a_c_function_gets_its_tensors_on_the_host():
    @ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_int32)
    def negate(tensors, count):
        source, target = (at(int(address), 6) for address in at(tensors, count))
        size = int(at(int(source[3]))[0])
        at(int(target[0]), size)[:] = -at(int(source[0]), size)
        return 0 if size < 5 else size

    x, y = parameter((n,)), vector(n)
    tensors = Tensor(Address(x.block), (n,), INT64), y
    failure = Failure(canela.CanelaError, "status {}".format, None)
    call = Call("negate", ctypes.cast(negate, ctypes.c_void_p).value, tensors, failure)
    entry = linked(PythonDevice(), [x], [call], [y])
    assert entry(np.arange(3))[0].tolist() == [0, -1, -2]
    with pytest.raises(canela.CanelaError, match="status 6"):
        entry(np.arange(6))


def test_the_call_after_running_out_of_memory_works():
    entry = increment(PythonDevice(capacity=20_000))
    for count in (2000, 2**59):
        with pytest.raises(MemoryError):
            entry(np.broadcast_to(1, count) if count > 2000 else np.arange(count))
    np.testing.assert_array_equal(entry(np.arange(1000))[0], np.arange(1, 1001))


def test_threads_share_a_program():
    entry = increment(PythonDevice())
    inputs = [np.arange(50 + k % 3) * k for k in range(200)]
    with ThreadPoolExecutor(4) as threads:
        for x, (y,) in zip(inputs, threads.map(entry, inputs), strict=True):
            np.testing.assert_array_equal(y, x + 1)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_told_to_spawn():
    entry = increment(PythonDevice())
    entry(np.arange(3))

    def child():
        with pytest.raises(canela.DeviceError, match="spawn"):
            entry(np.arange(3))

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(60)
    assert process.exitcode == 0
