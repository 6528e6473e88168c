"""Builds kernels that a test writes in C++, and launches one block of them."""

from typing import NamedTuple

import numpy as np

from canela.runtime.cache import cached
from canela.runtime.gpu.device import Dispatch
from canela.targets.cuda.dialect import CUDA
from canela.targets.sycl.device import default_device
from canela.targets.sycl.dialect import SYCL
from tests.targets.gpu.emulation.emulator import DEVICE


class Signature(NamedTuple):
    name: str
    buffers: range
    sizes: range = range(0)
    threads: int = 1


def build(target, text, signatures):
    """For each kernel, a function of the block's size, the arrays and the sizes."""
    if target == "sycl":
        device = default_device(cached)
        functions = device.load(SYCL.prelude + text, SYCL.options, signatures, cached)
    else:
        device, functions = DEVICE, DEVICE.load(CUDA.prelude + text, signatures)

    def launcher(function):
        def launch(threads, *arguments):
            arrays = [x for x in arguments if isinstance(x, np.ndarray)]
            addresses = [device.allocate(x.nbytes) for x in arrays]
            try:
                for x, address in zip(arrays, addresses, strict=True):
                    device.copy_in(address, x.ctypes.data, x.nbytes)
                words = (*addresses, *arguments[len(arrays) :])
                device.record([Dispatch(function._replace(threads=threads), 1, words)])()
                for x, address in zip(arrays, addresses, strict=True):
                    device.copy_out(x.ctypes.data, address, x.nbytes)
            finally:
                for address in addresses:
                    device.free(address)

        return launch

    return [launcher(function) for function in functions]
