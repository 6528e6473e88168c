"""Calls of cuBLAS and cuSOLVER.

Both are column-major, so they see the transpose of each of our matrices: a product has its operands
exchanged, a lower triangle is an upper one, and a system on the left is one on the right.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from nvmath.bindings import cublas, cusolver, cusolverDn

from canela.errors import DeviceError
from canela.runtime.gpu.binding import address_of
from canela.runtime.gpu.device import Invocation, Operand
from canela.targets.cuda.device import CudaDevice
from canela.targets.cuda.libraries.workspace import workspace
from canela.types.dtypes import FLOAT32, FLOAT64

_PREFIXES = {FLOAT32: "s", FLOAT64: "d"}
_ZERO_AND_ONE = {dtype: np.array([0, 1], dtype) for dtype in _PREFIXES}
_UPPER = cublas.FillMode.UPPER


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except (cublas.cuBLASError, cusolver.cuSOLVERError) as error:
        statuses = (cublas if isinstance(error, cublas.cuBLASError) else cusolver).Status
        if error.status == statuses.ALLOC_FAILED:
            raise MemoryError(f"The CUDA device is out of memory, in {function.__name__}") from None
        raise DeviceError(
            f"{function.__name__} failed: {error}",
            'With target="cuda:generated", Canela uses its own kernels and no library.',
        ) from None


@cache
def _blas(device: CudaDevice) -> int:
    memory = workspace(device)
    handle = _call(cublas.create)
    _call(cublas.set_math_mode, handle, cublas.Math.DEFAULT_MATH)  # It has no TF32.
    _call(cublas.set_stream, handle, device.stream)
    # After the stream, since setting that resets the workspace.
    _call(cublas.set_workspace, handle, memory.address, memory.capacity)
    return handle


@cache
def _solver(device: CudaDevice) -> int:
    handle = _call(cusolverDn.create)
    _call(cusolverDn.set_stream, handle, device.stream)
    return handle


def _typed(library: Any, name: str, operand: Operand) -> Callable[..., Any]:
    return partial(_call, getattr(library, _PREFIXES[operand.dtype] + name))


def _scalar(value: int, operand: Operand) -> int:
    return address_of(_ZERO_AND_ONE[operand.dtype]) + value * operand.dtype.itemsize


def _bytes(operand: Operand) -> int:
    return math.prod(operand.shape) * operand.dtype.itemsize


def _point(device: CudaDevice, table: Operand, matrices: Operand) -> Invocation:
    """Fills `table` with the address of each matrix, as the batched routines want them."""
    count = math.prod(table.shape)
    addresses = matrices.address + np.arange(count, dtype=np.int64) * (_bytes(matrices) // count)
    return Invocation(
        lambda: device.copy_in(table.address, address_of(addresses), addresses.nbytes),
        replayable=False,
    )


@dataclass(frozen=True)
class Factor:
    """How an operand of a product lies in memory."""

    transposed: bool
    shared: bool
    """One matrix serves the whole batch."""

    @property
    def operation(self) -> int:
        return cublas.Operation.T if self.transposed else cublas.Operation.N

    def steps(self, rows: int, columns: int) -> tuple[int, int]:
        """The leading dimension, and the distance from one matrix to the next."""
        return rows if self.transposed else columns, 0 if self.shared else rows * columns


@dataclass(frozen=True)
class Multiply:
    """c = a @ b. Of the operands' shapes only the number of elements counts."""

    left: Factor
    right: Factor

    def __call__(
        self, device: CudaDevice, a: Operand, b: Operand, c: Operand
    ) -> Iterator[Invocation]:
        left, right = self.left, self.right
        if not _bytes(c):
            return
        batch, (rows, columns) = math.prod(c.shape[:-2]), c.shape[-2:]
        depth = math.prod(a.shape) // (rows if left.shared else batch * rows)
        if not depth:
            yield Invocation(partial(device.clear, c.address, _bytes(c)))
            return
        if right.shared and not (left.shared or left.transposed):
            batch, rows = 1, batch * rows
        yield Invocation(partial(
            _typed(cublas, "gemm_strided_batched_64", c), _blas(device),
            right.operation, left.operation,
            columns, rows, depth,
            _scalar(1, c),
            b.address, *right.steps(depth, columns),
            a.address, *left.steps(rows, depth),
            _scalar(0, c),
            c.address, columns, rows * columns,
            batch,
        ))  # fmt: skip


def substitute(
    device: CudaDevice, a: Operand, b: Operand, x: Operand, a_table: Operand, x_table: Operand
) -> Iterator[Invocation]:
    """Solves `tril(a) @ x == b`. The tables have room for an address of each matrix."""
    if not _bytes(x):
        return
    batch, (order, columns) = math.prod(x.shape[:-2]), x.shape[-2:]
    modes = cublas.SideMode.RIGHT, _UPPER, cublas.Operation.N, cublas.DiagType.NON_UNIT
    system = _blas(device), *modes, columns, order, _scalar(1, x)
    yield Invocation(partial(device.copy, x.address, b.address, _bytes(x)))
    if batch == 1:
        solve = _typed(cublas, "trsm_64", x)
        yield Invocation(partial(solve, *system, a.address, order, x.address, columns))
    else:
        yield from (_point(device, a_table, a), _point(device, x_table, x))
        solve, matrices = _typed(cublas, "trsm_batched_64", x), (a_table.address, order)
        yield Invocation(partial(solve, *system, *matrices, x_table.address, columns, batch))


def cholesky(
    device: CudaDevice, a: Operand, factor: Operand, statuses: Operand, table: Operand
) -> Iterator[Invocation]:
    """Leaves rubbish above each diagonal, and a nonzero int32 status for a matrix that fails."""
    if not _bytes(a):
        return
    batch, order, handle = math.prod(a.shape[:-2]), a.shape[-1], _solver(device)
    yield Invocation(partial(device.copy, factor.address, a.address, _bytes(a)))
    if batch == 1:
        matrix = handle, _UPPER, order, factor.address, order
        elements = _typed(cusolverDn, "potrf_buffer_size", a)(*matrix)
        room = workspace(device, elements * a.dtype.itemsize).address
        queue = partial(_typed(cusolverDn, "potrf", a), *matrix, room, elements, statuses.address)
    else:
        yield _point(device, table, factor)
        matrices = handle, _UPPER, order, table.address, order
        queue = partial(_typed(cusolverDn, "potrf_batched", a), *matrices, statuses.address, batch)
    # cuSOLVER does not promise that a graph can capture it.
    yield Invocation(queue, replayable=False)
