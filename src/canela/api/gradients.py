"""`canela.grad`, `value_and_grad` and `vjp`, with JAX's call conventions.

The function is traced into a graph of its own, on copies of its arguments. So its writes to them
stay inside, and an array that it also reaches through a closure counts there as a constant.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial, update_wrapper
from itertools import islice
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from canela.arrays.values import context
from canela.arrays.values.array import TracedArray, TracedScalar, fresh, scalar, wrap
from canela.arrays.values.numbers import TracedFloat
from canela.arrays.values.operands import as_traced, is_weak, parts_as, weak_type
from canela.capture.hooks.exposure import recorded
from canela.frontends.numpy.containers import Structure, flatten
from canela.frontends.numpy.jit import eager
from canela.graph import builder, ops
from canela.graph.autodiff import Pullback, linearise
from canela.graph.builder import Builder
from canela.graph.nodes import Graph, Node
from canela.pipeline import compile_graph
from canela.types import dtypes

_Function = Callable[..., Any]
_Positions = int | tuple[int, ...]


@dataclass(frozen=True, slots=True)
class _Linearised:
    """A call of the function, and what its backward pass needs."""

    value: Any
    aux: Any
    pullback: Pullback
    graph: Graph
    """Its first inputs are the chosen arguments' leaves, and its first outputs the value's."""
    arguments: list[Node]
    chosen: Structure


def grad(function: _Function, argnums: Any = 0, has_aux: bool = False) -> _Function:
    """The gradient of a scalar function, for the argument at `argnums` or a tuple of them.

    With `has_aux`, the function returns (scalar, aux), and the result is (gradient, aux).
    """
    return _differentiated(function, argnums, has_aux, with_value=False)


def value_and_grad(function: _Function, argnums: Any = 0, has_aux: bool = False) -> _Function:
    """As `grad`, giving (value, gradient) or, with `has_aux`, ((value, aux), gradient)."""
    return _differentiated(function, argnums, has_aux, with_value=True)


def vjp(function: _Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """(value, pullback) or, with `has_aux`, (value, pullback, aux).

    The pullback takes a cotangent like the value, and gives a tuple with one for each primal.
    """
    _require_callable(function)
    if context.active() is None:
        value, aux, pullback = _remembered(_forward_pass, function, has_aux)(*primals)
    else:
        call = _linearise(function, primals, {}, range(len(primals)), has_aux)
        value, aux, pullback = call.value, call.aux, partial(_pull_back, call)
    return (value, pullback, aux) if has_aux else (value, pullback)


def _require_callable(function: Any) -> None:
    if not callable(function):
        raise TypeError(f"only a function has a gradient, not a {type(function).__name__}")


def _differentiated(function: _Function, argnums: Any, has_aux: bool, with_value: bool) -> Any:
    _require_callable(function)
    several = isinstance(argnums, Sequence)
    positions = tuple(map(operator.index, argnums)) if several else operator.index(argnums)
    return _remembered(_gradient_function, function, positions, bool(has_aux), with_value)


def _remembered(make: _Function, function: _Function, *options: Any) -> Any:
    """So that `grad(f)(x)` in a loop compiles once."""
    if context.active() is None and isinstance(function, FunctionType | MethodType):
        return _made(make, function, *options)
    return make(function, *options)


@lru_cache(32)
def _made(make: _Function, function: _Function, *options: Any) -> Any:
    return make(function, *options)


def _gradient_function(
    function: _Function, argnums: _Positions, has_aux: bool, with_value: bool
) -> _Function:
    def gradient(*args: Any, **kwargs: Any) -> Any:
        positions = argnums if isinstance(argnums, tuple) else (argnums,)
        call = _linearise(function, args, kwargs, positions, has_aux)
        if not isinstance(call.value, TracedArray) or call.value.ndim:
            raise TypeError(
                f"a gradient needs a scalar result, but the function gave {_shown(call.value)}. "
                "Sum it, use canela.vjp, or pass has_aux=True for a (scalar, aux) pair."
            )
        if not dtypes.is_float(call.value.dtype):
            raise TypeError(f"a gradient needs a float result, not {call.value.dtype}")
        gradients = _pull_back(call, 1.0)
        found = gradients if isinstance(argnums, tuple) else gradients[0]
        if with_value:
            return (call.value, call.aux) if has_aux else call.value, found
        return (found, call.aux) if has_aux else found

    update_wrapper(gradient, function, ("__name__", "__qualname__"), updated=())
    return eager(gradient)


def _shown(value: Any) -> str:
    if isinstance(value, TracedArray):
        return f"an array of shape {ops.show_shape(value.sizes)}"
    return "None" if value is None else f"a {type(value).__name__}"


def _is_numeric(leaf: Any) -> bool:
    return is_weak(leaf) or isinstance(leaf, TracedArray | np.ndarray | np.generic)


def _primal(leaf: Any, position: int) -> TracedArray:
    array = as_traced(leaf) if _is_numeric(leaf) else None
    if array is None or not dtypes.is_float(array.dtype):
        kind = type(leaf).__name__ if array is None else str(array.dtype)
        integer = "the integer type " if array is not None and array.dtype.kind in "iu" else ""
        raise TypeError(
            f"a gradient is asked for argument {position}, which holds {integer}{kind}; only "
            "floats have one. Convert it to floats, or leave it out of argnums."
        )
    return array


def _like(model: Any, parts: Sequence[Node]) -> Any:
    """A new value of the same kind and layout: array, NumPy scalar or Python float."""
    if is_weak(model) and weak_type(model) is float:
        return TracedFloat(tuple(parts))
    if isinstance(model, TracedScalar) or is_weak(model):
        return scalar(parts)
    return fresh(parts, as_traced(model).order)


def _copied(tree: Any) -> Any:
    leaves, rebuild = flatten(tree)
    if not any(isinstance(leaf, TracedArray) for leaf in leaves):
        return tree
    return rebuild(_like(x, x.parts) if isinstance(x, TracedArray) else x for x in leaves)


def _made_inside(leaf: Any) -> bool:
    return isinstance(leaf, TracedArray) or (isinstance(leaf, TracedFloat) and not leaf.formula)


def _linearise(
    function: _Function,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    positions: Sequence[int],
    has_aux: bool,
) -> _Linearised:
    if not all(-len(args) <= k < len(args) for k in positions):
        raise TypeError(f"argnums is {tuple(positions)}, but {len(args)} arguments are positional")
    positions = [k % len(args) for k in positions]
    if len(set(positions)) != len(positions):
        raise ValueError(f"argnums names an argument twice: {tuple(positions)}")
    primals = [_primal(leaf, k).node for k in positions for leaf in flatten(args[k])[0]]
    leaves, chosen = flatten(tuple(args[k] for k in positions))
    with Builder(parent=builder.current()) as inner:
        inner.is_differentiated = True
        inputs = [ops.parameter("primal", x.shape, x.dtype) for x in primals]
        stand_ins = chosen(_like(leaf, [x]) for leaf, x in zip(leaves, inputs, strict=True))
        given = dict(zip(positions, stand_ins, strict=True))
        result = recorded(function)(
            *(given[k] if k in given else _copied(x) for k, x in enumerate(args)),
            **{name: _copied(x) for name, x in kwargs.items()},
        )
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError(f"with has_aux, the function must return a pair, not {_shown(result)}")
        values, value_structure = flatten(result[0] if has_aux else result)
        extras, aux_structure = flatten(result[1] if has_aux else None)
        if (odd := next((x for x in values if not _is_numeric(x)), None)) is not None:
            raise TypeError(f"the result holds {_shown(odd)}; return that as aux, with has_aux")
        outputs = [as_traced(x).node for x in values]
        outputs += [part for x in extras if _made_inside(x) for part in x.parts]
        forms = [(x, len(x.parts) if _made_inside(x) else 0) for x in extras]
        outputs = [inner.localise(x) for x in outputs]
        graph = inner.finish(outputs, [*inputs, *inner.captures.values()])
    arguments = [*primals, *inner.captures]
    results, pullback = linearise(graph, arguments, range(len(primals)))
    remaining = iter(results)
    value = value_structure(wrap(x) for x in islice(remaining, len(values)))
    aux = aux_structure(_like(x, [*islice(remaining, n)]) if n else x for x, n in forms)
    return _Linearised(value, aux, pullback, graph, arguments, chosen)


def _matched(cotangent: Any, structure: Structure) -> list[Any]:
    """Its leaves, in the order of the value's. As in JAX, the order of a dict's keys is free."""
    if structure.kind is None:
        return [cotangent]
    if isinstance(cotangent, dict) and cotangent.keys() == set(structure.keys):
        items = [cotangent[key] for key in structure.keys]
    else:
        leaves, found = flatten(cotangent)
        if found.kind is None or (found.keys, len(found.children)) != (
            structure.keys,
            len(structure.children),
        ):
            raise TypeError("the cotangent must have the same containers as the function's value")
        remaining = iter(leaves)
        items = [child(islice(remaining, child.size)) for child in found.children]
    pairs = zip(items, structure.children, strict=True)
    return [leaf for item, child in pairs for leaf in _matched(item, child)]


def _misfit(found: object, wanted: object) -> ValueError:
    return ValueError(f"a cotangent of shape {found} does not fit a value of shape {wanted}")


def _padded(graph: Graph, cotangents: Sequence[Node]) -> list[Node | None]:
    return [*cotangents, *[None] * (len(graph.outputs) - len(cotangents))]


def _pull_back(call: _Linearised, cotangent: Any) -> Any:
    nodes = []
    leaves = _matched(cotangent, flatten(call.value)[1])
    for leaf, output in zip(leaves, call.graph.outputs, strict=False):
        (node,) = parts_as(leaf, output.dtype)
        misfit = _misfit(ops.show_shape(node.shape), ops.show_shape(output.shape))
        if node.ndim != output.ndim:
            raise misfit
        for have, want in zip(node.shape, output.shape, strict=True):
            ops.require_same(have, want, str(misfit))
        nodes.append(node)
    return call.chosen(map(wrap, call.pullback(_padded(call.graph, nodes))))


class _BackwardPass:
    """The pullback of a `vjp` outside `jit`: a program of its own, which redoes the forward pass.

    It runs on saved copies of all that the function read, so later changes cannot reach it.
    """

    def __init__(self, call: _Linearised) -> None:
        self._values, self._chosen = flatten(call.value)[1], call.chosen
        self._types = [x.dtype for x in call.graph.outputs[: self._values.size]]
        with Builder(parent=builder.current()) as inner:
            inputs = [ops.parameter("saved", x.shape, x.dtype) for x in call.arguments]
            outputs = call.graph.outputs[: self._values.size]
            cotangents = [ops.parameter("cotangent", x.shape, x.dtype) for x in outputs]
            _, pullback = linearise(call.graph, inputs, range(call.chosen.size), again=True)
            gradients = pullback(_padded(call.graph, cotangents))
            self.symbols = list(inner.hints)
            """The sizes and ints of the forward pass, whose values are saved too."""
            ints = [ops.parameter("size", (), dtypes.INT64, symbol=s) for s in self.symbols]
            graph = inner.finish(gradients, [*inputs, *ints, *cotangents])
        self._program = compile_graph(graph)

    def run(self, saved: tuple[list[Any], list[tuple[int, ...]]], cotangent: Any) -> Any:
        arguments, shapes = saved
        leaves = zip(_matched(cotangent, self._values), self._types, strict=True)
        arrays = [np.asarray(leaf, dtype, order="C") for leaf, dtype in leaves]
        for array, shape in zip(arrays, shapes, strict=True):
            if array.shape != shape:
                raise _misfit(array.shape, shape)
        gradients = self._program.entry(*arguments, *arrays)
        assert gradients is not None
        return self._chosen(x if x.ndim else x[()] for x in gradients)


def _forward_pass(function: _Function, has_aux: bool) -> _Function:
    passes: list[_BackwardPass] = []

    @eager
    def forward(*primals: Any) -> Any:
        call = _linearise(function, primals, {}, range(len(primals)), has_aux)
        passes.append(_BackwardPass(call))
        saved = [fresh(x) for x in (*call.arguments, *map(ops.size_value, passes[-1].symbols))]
        shapes = [x.shape for x in flatten(call.value)[0]]
        return call.value, call.aux, len(passes) - 1, (saved, shapes)

    def run(*primals: Any) -> tuple[Any, Any, _Function]:
        value, aux, which, saved = forward(*primals)
        return value, aux, partial(passes[which].run, saved)

    return run
