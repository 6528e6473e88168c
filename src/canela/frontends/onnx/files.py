"""Reads a model file, leaving the initialisers' bytes where they are.

Protobuf would copy every weight. So the outer three levels of the wire format (model, graph,
initialiser) are walked here, and the parser sees only what remains.
"""

from collections.abc import Iterator

from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, TensorProto

from canela.frontends.onnx.errors import ModelError
from canela.frontends.onnx.mapping import MappedFile
from canela.frontends.onnx.tensors import WeightFiles
from canela.types.dtypes import Array

_VARINT, _DELIMITED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}
_GRAPH = ModelProto.GRAPH_FIELD_NUMBER << 3 | _DELIMITED
_INITIALISER = GraphProto.INITIALIZER_FIELD_NUMBER << 3 | _DELIMITED
_RAW_DATA = TensorProto.RAW_DATA_FIELD_NUMBER << 3 | _DELIMITED
_DAMAGED = "the file is truncated, damaged or not an ONNX model"


def read(file: MappedFile, storage: WeightFiles) -> tuple[ModelProto, dict[str, Array]]:
    """The model without its main graph's initialisers, and those by name."""
    if len(file.data) == 0:
        raise ModelError("the file is empty")
    try:
        return _parse(file, storage)
    except DecodeError:
        raise ModelError(_DAMAGED) from None


def _parse(file: MappedFile, storage: WeightFiles) -> tuple[ModelProto, dict[str, Array]]:
    rest, graphs = _separate(file.data, slice(0, len(file.data)), _GRAPH)
    model, initialisers = ModelProto.FromString(rest), {}
    for graph in graphs:
        rest, tensors = _separate(file.data, graph, _INITIALISER)
        model.graph.MergeFromString(rest)
        for span in tensors:
            rest, raw = _separate(file.data, span, _RAW_DATA)
            tensor = TensorProto.FromString(rest)
            initialisers[tensor.name] = storage.array(tensor, (file, raw[-1]) if raw else None)
    if not graphs or not model.opset_import:
        raise ModelError(_DAMAGED)
    return model, initialisers


def _separate(data: memoryview, message: slice, wanted: int) -> tuple[bytes, list[slice]]:
    """The message without the fields of one tag, and where the contents of those lie."""
    kept, found = [], []
    for tag, whole, content in _fields(data, message):
        if tag == wanted:
            found.append(content)
        else:
            kept.append(data[whole])
    return b"".join(kept), found


def _fields(data: memoryview, message: slice) -> Iterator[tuple[int, slice, slice]]:
    position, end = message.start, message.stop
    while position < end:
        tag, content = _varint(data, position, end)
        if tag & 7 == _DELIMITED:
            length, content = _varint(data, content, end)
            stop = content + length
        elif tag & 7 == _VARINT:
            stop = _varint(data, content, end)[1]
        elif tag & 7 in _FIXED_WIDTHS:
            stop = content + _FIXED_WIDTHS[tag & 7]
        else:
            raise DecodeError
        if stop > end or tag < 8:
            raise DecodeError
        yield tag, slice(position, stop), slice(content, stop)
        position = stop


def _varint(data: memoryview, start: int, end: int) -> tuple[int, int]:
    value = 0
    for position in range(start, min(end, start + 10)):
        value |= (data[position] & 0x7F) << 7 * (position - start)
        if data[position] < 0x80:
            return value, position + 1
    raise DecodeError
