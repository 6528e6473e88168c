"""Turns stored tensors into NumPy arrays, as views of the mapped file where they are large."""

import math
import mmap
import os
import stat
import weakref
from pathlib import Path
from typing import ClassVar

import numpy as np
from onnx import SparseTensorProto, TensorProto, numpy_helper

from canela.errors import UnsupportedError
from canela.frontends.onnx.errors import ModelError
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
TYPE_CODES = {dtype: code for code, dtype in ELEMENT_TYPES.items()}
LFS_POINTER = b"version https://git-lfs"
_COPIED_BYTES = 1 << 16
_DESCRIPTORS_PER_MAP = 8
"""A mapping takes two, so three quarters of the limit are left to the rest of the process."""
_SPARSE_BYTES = 1 << 31


def element_type(code: int) -> DType:
    if code not in ELEMENT_TYPES:
        known = code in TensorProto.DataType.values()
        name = TensorProto.DataType.Name(code) if known else code
        raise UnsupportedError(f"the element type {name} is not supported")
    return ELEMENT_TYPES[code]


class MappedFile:
    """A file that is read through the page cache, so that its weights are never held twice.

    A mapping keeps descriptors open. So a small file is copied, and any once those grow scarce.
    """

    _mapped: ClassVar[weakref.WeakSet["MappedFile"]] = weakref.WeakSet()

    def __init__(self, path: Path) -> None:
        self.path, status = path, path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise ModelError(f"{str(path)!r} is not a regular file")
        self._map = None
        scarce = 0 <= os.sysconf("SC_OPEN_MAX") <= len(self._mapped) * _DESCRIPTORS_PER_MAP
        if status.st_size <= _COPIED_BYTES or scarce:
            self.data = memoryview(path.read_bytes())
            return
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        self._version = self._stamp()
        self._map = mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ)
        self.data = memoryview(self._map)
        self._mapped.add(self)

    def _stamp(self) -> tuple[int, int]:
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns

    def require_unchanged(self) -> None:
        if self._map is not None and self._stamp() != self._version:
            raise ModelError(f"{self.path}: the file was rewritten while in use; load it again")

    def release_pages(self) -> None:
        """Take what has been read out of the resident set. It comes back when it is next used."""
        if self._map is not None and hasattr(mmap, "MADV_DONTNEED"):
            self._map.madvise(mmap.MADV_DONTNEED)


class WeightFiles:
    """The files behind one model. With no folder, external data is refused."""

    def __init__(self, model: Path | None = None) -> None:
        self._model = model
        self._files: dict[Path, MappedFile] = {}
        self.in_use: list[MappedFile] = []
        """The files that some array is a view of."""

    @property
    def paths(self) -> tuple[Path, ...]:
        return tuple(self._files)

    def open(self, path: Path) -> MappedFile:
        if path not in self._files:
            self._files[path] = MappedFile(path)
        return self._files[path]

    def release_pages(self) -> None:
        for file in self._files.values():
            file.release_pages()

    def array(self, tensor: TensorProto, raw: tuple[MappedFile, slice] | None = None) -> Array:
        """`raw` is where the tensor's `raw_data` lies, if it was left out of the message."""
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
        if needed <= _COPIED_BYTES:
            return array.copy()
        if raw is not None and raw[0] not in self.in_use:
            self.in_use.append(raw[0])
        return array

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
        if self._model is None:
            raise ModelError(f"{source} has no folder to be read from; load the model by its path")
        try:
            file = self.open(self._confined(self._model, location, source))
        except FileNotFoundError:
            raise ModelError(f"{source} is missing") from None
        except OSError as error:
            raise ModelError(f"{source} cannot be read: {error.strerror}") from None
        if file.data[: len(LFS_POINTER)] == LFS_POINTER:
            raise ModelError(f"{source} is a Git LFS pointer; run `git lfs pull`")
        span = entries.get("offset", "0"), entries.get("length", str(needed))
        if not all(isinstance(n, str) and n.isdecimal() and len(n) < 20 for n in span):
            raise ModelError(f"{source} has a malformed offset or length")
        start, stop = int(span[0]), int(span[0]) + int(span[1])
        if stop > len(file.data):
            raise ModelError(f"{source} is truncated: {len(file.data)} bytes of {stop}")
        return file, slice(start, stop)

    @staticmethod
    def _confined(model: Path, location: str | bytes, source: str) -> Path:
        """Links are followed first. Where the model is itself a link, as in Hugging Face's cache,
        the folder of its target counts too, for a link that lies beside the model."""
        if isinstance(location, str) and "\0" not in location and not os.path.isabs(location):
            folder = Path(os.path.realpath(model.parent))
            named = Path(os.path.normpath(folder / location))
            path = Path(os.path.realpath(named))
            beside_target = path.parent == Path(os.path.realpath(model)).parent
            if named.is_relative_to(folder) and (path.is_relative_to(folder) or beside_target):
                return path
        raise ModelError(f"{source} lies outside the model's folder")
