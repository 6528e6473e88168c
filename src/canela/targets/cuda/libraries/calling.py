"""Puts a call of a library routine in a graph."""

from collections.abc import Callable, Sequence
from functools import cache
from importlib.util import find_spec
from typing import Any

from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

from canela.graph import ops
from canela.graph.interpreter import evaluate
from canela.graph.nodes import Constant, Extern, Node, View
from canela.types import sizes
from canela.types.dtypes import DType
from canela.types.sizes import Shape


@cache
def is_installed(library: str) -> bool:
    """Whether "cublas", "cusolver" or "cudnn" is here, with the bindings that it needs."""
    if library != "cudnn" and find_spec("nvmath") is None:
        return False
    try:
        load_nvidia_dynamic_lib(library)
    except DynamicLibNotFoundError:
        return False
    return True


def call_library(
    name: str, routine: Callable[..., Any], operands: Sequence[Node], *results: tuple[Shape, DType]
) -> list[Node]:
    return ops.extern(Extern(name, 0, results, None, routine), [*map(_folded, operands)])


def _folded(x: Node) -> Node:
    """A constant is put in the library's order once, here, and not in each call."""
    if isinstance(x.op, View) and not sizes.symbols_of(*x.shape):
        (source,) = x.operands
        fixed = sizes.symbols_of(*x.op.index) <= sizes.symbols_of(*sizes.axes(x.shape))
        if isinstance(source.op, Constant) and fixed and x.size == source.size:
            return ops.constant(evaluate(x, [source.op.value], {}))
    return x
