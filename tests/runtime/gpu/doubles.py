"""A device whose kernels are Python functions, for plans that are written by hand."""

import ctypes
from contextlib import nullcontext

import numpy as np

from canela.plan.memory import plan_memory
from canela.plan.steps import Block, Parameter, Plan
from canela.runtime.gpu.device import Function
from canela.runtime.gpu.driver import link
from canela.types.sizes import contiguous_strides, product


class PythonDevice:
    most_blocks = 7

    def __init__(self, capacity=1 << 30):
        self.capacity, self.blocks = capacity, {}
        self.allocations = self.recordings = self.copies_in = 0
        self.grids = []

    def current(self):
        return nullcontext()

    def allocate(self, size):
        if size + sum(room for _, room in self.blocks.values()) > self.capacity:
            raise MemoryError
        memory = np.full(size + 256, 0xA5, np.uint8)
        address = memory.ctypes.data + -memory.ctypes.data % 256
        self.blocks[address] = memory, size
        self.allocations += 1
        return address

    def free(self, address):
        del self.blocks[address]

    def _require(self, address, size):
        assert any(a <= address <= a + room - size for a, (_, room) in self.blocks.items())

    def copy_in(self, target, source, size):
        self._require(target, size)
        self.copies_in += 1
        ctypes.memmove(target, source, size)

    def copy_out(self, target, source, size):
        self._require(source, size)
        ctypes.memmove(target, source, size)

    def record(self, dispatches):
        self.recordings += 1

        def launch():
            for function, blocks, arguments in dispatches:
                self.grids.append(blocks)
                function.handle(*arguments)

        return launch


def at(address, count=1, step=1):
    """The int64 elements from an address."""
    first = np.ctypeslib.as_array((ctypes.c_int64 * 1).from_address(address))
    return np.lib.stride_tricks.as_strided(first, (count,), (8 * step,))


def parameter(shape, strides=None, written=False, symbol=None, dtype=np.int64):
    block = Block("argument", product(shape) * np.dtype(dtype).itemsize)
    strides = contiguous_strides(shape) if strides is None else strides
    return Parameter("x", block, shape, np.dtype(dtype), strides, symbol, written)


def linked(device, parameters, steps=(), outputs=(), kernels=(), guards=(), constants=()):
    plan = plan_memory(Plan(*map(tuple, (parameters, guards, constants, steps, outputs))))
    return link(plan, lambda: (device, [Function(kernel, 32) for kernel in kernels]))
