"""Structured arrays from outside. Each field that is used is an input of its own."""

import operator
from typing import Any

import numpy as np

from canela.arrays.values.array import TracedArray
from canela.arrays.values.tagged import apparent_type, as_index, is_scalar
from canela.arrays.values.traced import is_traced
from canela.capture.hooks.own import call_own
from canela.capture.hooks.rows import Rows, refuse_records
from canela.capture.kinds import is_structured
from canela.capture.recorder import Recorder


def holds_records(recorder: Recorder, value: Any) -> bool:
    return type(value) is Rows or (is_structured(value) and recorder.source(value) is not None)


def _names(records: Any) -> list[str]:
    """Of the fields that hold numbers."""
    if type(records) is Rows:
        return _names(records.whole)
    return [name for name in records.dtype.names if records.dtype[name].base.kind in "biufc"]


def load(recorder: Recorder, records: Any, key: Any) -> Any:
    if type(key) is not str:
        parts = key if type(key) is tuple else (key,)
        if not all(
            x is None or type(x) is slice or is_traced(x) or is_scalar(x) for x in parts
        ) or not _names(records):
            refuse_records()
        is_copied = any(map(_makes_a_copy, parts))
        rows = Rows(records, as_index(key), None)
        copies = {name: load(recorder, rows, name) for name in _names(records) if is_copied}
        if not is_copied:  # An index that is out of range raises now.
            load(recorder, rows, _names(records)[0])
        return Rows(records, rows.key, copies or None)
    if type(records) is not Rows:
        source = recorder.sources[id(records)]
        fetch = f"{source.expression}[{recorder.script.constant(key)}]"
        field = recorder.read(records[key], fetch, f"{source.name}[{key!r}]")
        return field[...] if type(field) is TracedArray else field
    if key not in _names(records):
        refuse_records()
    if records.copies is not None:
        return records.copies[key]
    return call_own(recorder, operator.getitem, (_field(recorder, records, key), records.key), {})


def _makes_a_copy(index: Any) -> bool:
    kind = apparent_type(index)
    return issubclass(kind, bool | np.bool_ | np.ndarray)


def _is_array(value: Any) -> bool:
    return apparent_type(value) is np.ndarray and is_traced(value)


def _field(recorder: Recorder, rows: Rows, name: str) -> TracedArray:
    """Of the array that the rows were taken from. Its own axes would be mistaken for the rows'."""
    field, whole = load(recorder, rows.whole, name), rows.whole
    if not _is_array(field) or (type(rows.key) is tuple and len(rows.key) > _rank(whole)):
        refuse_records()
    return field


def _rank(records: Any) -> int:
    return 1 if type(records) is Rows else records.ndim


def store(recorder: Recorder, value: Any, records: Any, key: Any) -> None:
    if type(key) is not str or key not in _names(records):
        refuse_records()
    if type(records) is Rows and records.copies is None:
        field, place = _field(recorder, records, key), records.key
    else:
        field, place = load(recorder, records, key), ...
    if not _is_array(field):
        refuse_records()
    call_own(recorder, operator.setitem, (field, place, value), {})


def length(recorder: Recorder, records: Any) -> Any:
    if type(records) is Rows:
        refuse_records()
    source = recorder.sources[id(records)]
    return recorder.read(len(records), f"len({source.expression})", f"len({source.name})")
