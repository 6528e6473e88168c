"""On a CPU device, kernels work on the caller's arrays and results are handed over, not copied."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from canela.runtime.gpu.binding import address_of
from canela.runtime.gpu.device import Operand
from canela.runtime.gpu.pool import Lease, Pool
from canela.targets.sycl.device import SyclDevice
from canela.types.dtypes import Array


@dataclass(eq=False)
class _Memory:
    """The base of a result. Its block returns to the pool when the last view dies."""

    __array_interface__: dict[str, Any]


class HostMemory:
    def locate(self, array: Array) -> int | None:
        return address_of(array) if array.flags.aligned else None

    def adopt(self, pool: Pool, lease: Lease, result: Operand) -> Array:
        data = lease.address, False
        memory = _Memory({"version": 3, "data": data, "shape": (lease.capacity,), "typestr": "|u1"})
        weakref.finalize(memory, pool.abandon, lease, reuse=True)
        return np.ndarray(result.shape, result.dtype, np.asarray(memory))

    @contextmanager
    def ordered(self, device: SyclDevice) -> Iterator[None]:
        try:
            yield
        finally:
            device.wait()
