"""`canela.register_intrinsic`: users' own scalar and whole-array functions.

Each registration makes a new function that never changes. Compiled code guards on which function
it called, so registering a name again can give no stale answer.
"""

import ctypes
import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from canela.api import prototypes as calls
from canela.arrays.values.array import wrap
from canela.arrays.values.operands import from_size, parts_as, to_shape
from canela.capture.hooks.exposure import recorded
from canela.catalogue import CATALOGUE, Intrinsic
from canela.catalogue.entries import Prototype
from canela.frontends.numpy.jit import eager
from canela.graph import ops
from canela.graph.builder import Builder
from canela.graph.nodes import Extern, Node
from canela.ir import scalar
from canela.ir.scalar import Expr
from canela.pipeline import compile_graph
from canela.types import dtypes
from canela.types.dtypes import Array, DType

_TYPES = {dtype.name: dtype for dtype in dtypes.ALL}
_REGISTERED: set[str] = set()
_POINTERS: list[Any] = []
"""Kept for good, because compiled code that calls one may outlive its registration."""


@dataclass(frozen=True, slots=True)
class _Signature:
    arguments: tuple[DType, ...]
    results: tuple[DType, ...]

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.arguments))}) -> {', '.join(map(str, self.results))}"


def register_intrinsic(
    name: str,
    prototypes: str | Sequence[str] | None = None,
    *,
    expansion: Callable[..., Expr] | None = None,
    pointer: Any = None,
    device_source: str | None = None,
    external: Any = None,
    shape_rule: Callable[..., Any] | None = None,
    derivative: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    """Define a function in one of three forms, and return it. It is `canela.intrinsics.<name>` too.

    prototypes: each as "(float32, int32) -> float32". For an expansion, the default is all floats.
    expansion: scalar expressions to a scalar expression. It fuses and vectorises.
    pointer: a scalar C function, or one for each prototype.
    device_source: C++ that defines `name` for CUDA and SYCL, alone or beside `pointer`.
    external: a C function `int32_t f(DLTensor **tensors, int32_t count)`, or one for each
        prototype. `shape_rule` takes the arguments' shapes, and gives the shape of each result.
    derivative: for the scalar forms, NumPy code from the arguments to their partial derivatives.
    """
    module = import_module("canela.intrinsics")
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name)):
        raise ValueError(f"a name is ASCII letters, digits and underscores, not {name!r}")
    if name in CATALOGUE or (hasattr(module, name) and name not in _REGISTERED):
        raise ValueError(f"the name {name!r} is taken by Canela itself; choose another")
    if not isinstance(device_source, str | None):
        raise TypeError(f"device_source= is C++ text, not {type(device_source).__name__}")
    foreign = device_source if pointer is None else pointer
    if sum(form is not None for form in (expansion, foreign, external)) != 1:
        raise TypeError(
            "give exactly one of expansion=, pointer= and external=; "
            "device_source= goes with pointer=, or in its place"
        )
    if (external is None) != (shape_rule is None):
        raise TypeError("external= and shape_rule= go together")
    signatures = _signatures(prototypes, expansion)
    if shape_rule is None:
        define = partial(_foreign, name, pointer, device_source)
        if expansion:
            define = partial(_expanded, expansion)
        run = partial(calls.apply, _intrinsic(name, signatures, define, derivative))
    elif derivative is None:
        addresses = _addresses(external, signatures)
        run = partial(_call_external, name, signatures, addresses, shape_rule)
    else:
        raise TypeError("only a scalar function can have a derivative")

    def function(*arguments: Any) -> Any:
        return run(*arguments)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = "\n".join(f"{name}{signature}" for signature in signatures)
    _REGISTERED.add(name)
    setattr(module, name, compiled := eager(function))
    return compiled


def _signatures(
    prototypes: str | Sequence[str] | None, expansion: Callable[..., Expr] | None
) -> list[_Signature]:
    if prototypes is None and expansion is not None:
        parameters = inspect.signature(expansion).parameters.values()
        count = sum(parameter.default is parameter.empty for parameter in parameters)
        return [_Signature((dtype,) * count, (dtype,)) for dtype in dtypes.FLOATS]
    if not prototypes:
        raise TypeError('give at least one prototype, such as "(float32) -> float32"')
    return [_parse(text) for text in ([prototypes] if isinstance(prototypes, str) else prototypes)]


def _parse(text: str) -> _Signature:
    sides = [side.strip(" ()").replace(" ", "").split(",") for side in str(text).split("->")]
    if len(sides) != 2 or not all(name in _TYPES for side in sides for name in side):
        raise ValueError(
            f'{text!r} is not a prototype such as "(float32, int32) -> float32". '
            f"The types are {', '.join(_TYPES)}."
        )
    return _Signature(*(tuple(_TYPES[name] for name in side) for side in sides))


def _addresses(given: Any, signatures: Sequence[_Signature]) -> list[int]:
    pointers = list(given) if isinstance(given, list | tuple) else [given]
    if len(pointers) != len(signatures):
        raise ValueError(f"{len(signatures)} prototypes need as many pointers, not {len(pointers)}")
    addresses = []
    for pointer in pointers:
        if isinstance(pointer, ctypes._CFuncPtr | ctypes.c_void_p):  # type: ignore[attr-defined]
            address = ctypes.cast(pointer, ctypes.c_void_p).value or 0
        elif type(address := getattr(pointer, "address", pointer)) is not int:
            raise TypeError(
                "a pointer is a ctypes function, a Numba cfunc or an address, "
                f"not {type(pointer).__name__}"
            )
        if not 0 < address < 2**63:
            raise ValueError(f"{address:#x} is not the address of a function")
        addresses.append(address)
    _POINTERS.extend(pointers)
    return addresses


def _arguments(signature: _Signature) -> list[Expr]:
    return [scalar.argument(k, dtypes.computed_in(t)) for k, t in enumerate(signature.arguments)]


def _expanded(expansion: Callable[..., Expr], signatures: Sequence[_Signature]) -> list[Expr]:
    """It runs now, so that the definition cannot change with what the expansion reads."""
    bodies = []
    for signature in signatures:
        body = expansion(*_arguments(signature))
        if not isinstance(body, Expr) or body.dtype != dtypes.computed_in(signature.results[0]):
            raise TypeError(f"for the prototype {signature}, the expansion gave {body!r}")
        bodies.append(body)
    return bodies


def _foreign(
    name: str, pointer: Any, source: str | None, signatures: Sequence[_Signature]
) -> list[Expr]:
    bodies = []
    addresses = [None] * len(signatures) if pointer is None else _addresses(pointer, signatures)
    for k, (address, signature) in enumerate(zip(addresses, signatures, strict=True)):
        if not {*signature.arguments, *signature.results}.isdisjoint(dtypes.HALVES):
            raise TypeError(f"a scalar C function cannot pass half types, as in {signature}")
        symbol = f"user{len(_POINTERS)}_{k}_{name}"
        function = scalar.Foreign(
            symbol, signature.arguments, signature.results[0], address, name, source
        )
        bodies.append(scalar.call(function, _arguments(signature)))
    return bodies


def _intrinsic(
    name: str,
    signatures: Sequence[_Signature],
    define: Callable[[Sequence[_Signature]], list[Expr]],
    derivative: Callable[..., Any] | None,
) -> Intrinsic:
    if any(len(signature.results) != 1 for signature in signatures):
        raise TypeError("a scalar function has one result")
    pairs = zip(signatures, define(signatures), strict=True)
    bodies = {tuple(_arguments(signature)): body for signature, body in pairs}

    def expansion(*values: Expr) -> Expr:
        arguments = tuple(scalar.argument(k, value.dtype) for k, value in enumerate(values))
        return scalar.replace(bodies[arguments], dict(zip(arguments, values, strict=True)))

    def reference(*arrays: Array) -> Array:
        return _run(lambda *nodes: [ops.apply(intrinsic, *nodes)], *arrays)[0]

    prototypes = tuple(Prototype(s.arguments, s.results[0]) for s in signatures)
    partials = None if derivative is None else partial(_partials, name, derivative)
    intrinsic = Intrinsic(name, prototypes, reference, expansion, partials)
    return intrinsic


def _run(build: Callable[..., Sequence[Node]], *values: Array) -> Sequence[Array]:
    """A user's function has no definition but its own, so that is its reference too."""
    arrays = [np.array(value, order="C") for value in values]
    with Builder() as builder:
        graph = builder.finish(build(*(ops.parameter("x", x.shape, x.dtype) for x in arrays)))
    results = compile_graph(graph).entry(*arrays)
    assert results is not None
    return results


def _partials(
    name: str, derivative: Callable[..., Any], _call: object, result: Node, *operands: Node
) -> list[Node | None]:
    found = recorded(derivative)(*map(wrap, operands))
    slopes = list(found) if isinstance(found, tuple | list) else [found]
    if len(slopes) != len(operands):
        raise TypeError(
            f"the derivative of {name} must give one partial derivative for each of its "
            f"{len(operands)} arguments, but gave {len(slopes)}"
        )
    return [
        None if slope is None else ops.broadcast_to(parts_as(slope, result.dtype)[0], result.shape)
        for slope in slopes
    ]


def _call_external(
    name: str,
    signatures: Sequence[_Signature],
    addresses: Sequence[int],
    shape_rule: Callable[..., Any],
    *values: Any,
) -> Any:
    if (chosen := calls.best_fit([s.arguments for s in signatures], values)) is None:
        raise calls.no_prototype(name, signatures, values)
    signature = signatures[chosen]
    operands = [parts_as(x, t)[0] for x, t in zip(values, signature.arguments, strict=True)]
    ruled = recorded(shape_rule)(*(tuple(map(from_size, x.shape)) for x in operands))
    shapes = [to_shape(shape) for shape in (ruled if signature.results[1:] else [ruled])]
    if len(shapes) != len(signature.results):
        raise ValueError(f"the shape rule of {name}{signature} gave {len(shapes)} shapes")
    for size in (size for shape in shapes for size in shape):
        ops.require_at_least(size, 0, f"the shape rule of {name} gave a size of {{}}")

    def reference(*arrays: Array) -> Sequence[Array]:
        return _run(lambda *nodes: ops.extern(op, nodes), *arrays)

    op = Extern(
        name, addresses[chosen], tuple(zip(shapes, signature.results, strict=True)), reference
    )
    results = tuple(map(wrap, ops.extern(op, operands)))
    return results if results[1:] else results[0]
