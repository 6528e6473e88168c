"""Turns stored tensors into NumPy arrays, as views of the mapped file where they are large."""

import math
from typing import Any

import numpy as np
from onnx import SparseTensorProto, TensorProto, numpy_helper

from canela.errors import UnsupportedError
from canela.frontends.onnx.errors import ModelError
from canela.frontends.onnx.mapping import COPIED_BYTES, MappedFile, ModelFiles
from canela.types import dtypes
from canela.types.dtypes import Array, DType

ELEMENT_TYPES: dict[int, DType] = {
    TensorProto.BOOL: dtypes.BOOL,
    TensorProto.INT8: dtypes.INT8,
    TensorProto.INT16: dtypes.INT16,
    TensorProto.INT32: dtypes.INT32,
    TensorProto.INT64: dtypes.INT64,
    TensorProto.UINT8: dtypes.UINT8,
    TensorProto.UINT16: dtypes.UINT16,
    TensorProto.UINT32: dtypes.UINT32,
    TensorProto.UINT64: dtypes.UINT64,
    TensorProto.FLOAT16: dtypes.FLOAT16,
    TensorProto.BFLOAT16: dtypes.BFLOAT16,
    TensorProto.FLOAT: dtypes.FLOAT32,
    TensorProto.DOUBLE: dtypes.FLOAT64,
}
FOUR_BIT_TYPES: dict[int, DType] = {TensorProto.INT4: dtypes.INT8, TensorProto.UINT4: dtypes.UINT8}
"""With the types that hold their values."""
TYPE_CODES = {dtype: code for code, dtype in ELEMENT_TYPES.items()}
_SPARSE_BYTES = 1 << 31


class Nibbles(np.ndarray[Any, np.dtype[np.uint8]]):
    """The bytes of a 4-bit tensor, as the file has them."""

    values: tuple[tuple[int, ...], DType]
    """The shape, and the type that holds an element."""


def element_type(code: int) -> DType:
    if code not in ELEMENT_TYPES:
        known = code in TensorProto.DataType.values()
        name = TensorProto.DataType.Name(code) if known else code
        raise UnsupportedError(f"the element type {name} is not supported")
    return ELEMENT_TYPES[code]


class WeightFiles:
    """Reads the tensors of one model. With no files, external data is refused."""

    def __init__(self, files: ModelFiles | None = None) -> None:
        self._files = files or ModelFiles(b"")

    def array(self, tensor: TensorProto, raw: tuple[MappedFile, slice] | None = None) -> Array:
        """`raw` is where the tensor's `raw_data` lies, if it was left out of the message."""
        if tensor.data_type in FOUR_BIT_TYPES:
            return self._nibbles(tensor, raw)
        dtype, shape = element_type(tensor.data_type), tuple(tensor.dims)
        declared = f"tensor {tensor.name!r} declares {dtype}{list(shape)}"
        extent = math.prod(size or 1 for size in shape) * dtype.itemsize
        if min(shape, default=0) < 0 or extent >= 1 << 62 or len(shape) > 32:
            raise ModelError(f"{declared}, which is not a possible size")
        needed = math.prod(shape) * dtype.itemsize
        if tensor.data_location == TensorProto.EXTERNAL:
            raw = self._external(tensor, needed)
        if raw is None and not tensor.HasField("raw_data"):
            fields = ("float_data", "int32_data", "int64_data", "uint64_data", "double_data")
            count = sum(len(getattr(tensor, field)) for field in fields)
            if count != math.prod(shape):
                raise ModelError(f"{declared} but holds {count} elements")
            try:
                return numpy_helper.to_array(tensor)
            except ValueError as error:
                raise ModelError(f"{declared} but holds elements of another type") from error
        data = tensor.raw_data if raw is None else raw[0].data[raw[1]]
        if len(data) != needed:
            raise ModelError(f"{declared}, which takes {needed} bytes, but holds {len(data)}")
        if dtype == dtypes.BOOL:
            return (np.frombuffer(data, np.uint8) != 0).reshape(shape)
        array = np.frombuffer(data, dtype).reshape(shape)
        return array.copy() if needed <= COPIED_BYTES else array

    def _nibbles(self, tensor: TensorProto, raw: tuple[MappedFile, slice] | None) -> Nibbles:
        shape, as_bytes = tuple(tensor.dims), TensorProto()
        if min(shape, default=0) < 0 or math.prod(shape) >= 1 << 62:
            raise ModelError(f"tensor {tensor.name!r} declares the impossible shape {list(shape)}")
        as_bytes.CopyFrom(tensor)
        as_bytes.data_type, as_bytes.dims[:] = TensorProto.UINT8, [(math.prod(shape) + 1) // 2]
        packed = self.array(as_bytes, raw).view(Nibbles)
        packed.values = shape, FOUR_BIT_TYPES[tensor.data_type]
        return packed

    def dense(self, sparse: SparseTensorProto) -> Array:
        values, indices = self.array(sparse.values), self.array(sparse.indices)
        shape = tuple(sparse.dims)
        described = f"sparse tensor {sparse.values.name!r} of shape {list(shape)}"
        if min(shape, default=1) < 1 or math.prod(shape) * values.itemsize > _SPARSE_BYTES:
            raise ModelError(f"{described} cannot be stored densely")
        result = np.zeros(shape, values.dtype)
        try:
            flat = indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), shape)
            result.reshape(-1)[flat] = values
        except (IndexError, ValueError, TypeError) as error:
            raise ModelError(f"{described} has indices that do not fit it") from error
        return result

    def _external(self, tensor: TensorProto, needed: int) -> tuple[MappedFile, slice]:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        source = f"the external data {location!r} of tensor {tensor.name!r}"
        file = self._files.external(location, source)
        span = entries.get("offset", "0"), entries.get("length", str(needed))
        if not all(isinstance(n, str) and n.isdecimal() and len(n) < 20 for n in span):
            raise ModelError(f"{source} has a malformed offset or length")
        start, stop = int(span[0]), int(span[0]) + int(span[1])
        if stop > len(file.data):
            raise ModelError(f"{source} is truncated: {len(file.data)} bytes of {stop}")
        return file, slice(start, stop)
