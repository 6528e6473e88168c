"""Recognises a Dask array, without importing Dask."""

import sys

from canela.errors import UnsupportedError


class ChunkedArrayError(UnsupportedError):
    """A Dask array was met where one program is wanted. A call answers it by going lazy."""


def is_chunked(value: object) -> bool:
    module = sys.modules.get("dask.array")
    return module is not None and issubclass(type(value), module.Array)
