"""One run of a function on traced values.

    with Trace() as trace:
        boundary = trace.finish([function(trace.lift("x", x))])
    (result,) = outputs.bind(compile_graph(outputs.graph).entry)(x)

If `finish` raises `Retrace`, run the function again under `Trace(previous=trace)`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from canela.arrays import registry
from canela.arrays.boundary import arguments, marshalling, outputs
from canela.arrays.boundary.arguments import Argument, Identity, Loan, Plan
from canela.arrays.boundary.chunked import ChunkedArrayError
from canela.arrays.boundary.outputs import Boundary
from canela.arrays.values import context
from canela.arrays.values.array import TracedArray, TracedScalar
from canela.arrays.values.context import active
from canela.arrays.values.evaluation import Evaluator
from canela.arrays.values.formulas import Formula, Script
from canela.arrays.values.numbers import INT_LIMIT, from_formula
from canela.arrays.values.operands import checked_dtype
from canela.arrays.values.storage import Storage, interleaved, part_type
from canela.arrays.values.traced import is_traced
from canela.graph import builder, ops
from canela.graph.builder import Builder
from canela.graph.nodes import Input, Iota, Node, View, has_effect
from canela.types import sizes
from canela.types.dtypes import FLOAT64, INT64, DType
from canela.types.sizes import Shape, Size, Symbol

__all__ = ["Boundary", "Retrace", "Trace", "active", "is_traced"]

_LOOSE_FLOATS = 16
_PACK = 256
"""Past the first few, Python floats reach the program in vectors of this size."""


class Retrace(BaseException):
    """The trace learnt that arguments overlap, and the next one will allow for it."""


class Trace:
    def __init__(self, previous: Trace | None = None) -> None:
        self.plan: Plan = previous.next_plan if previous else Plan()
        self.next_plan: Plan = self.plan
        self.builder: Builder = Builder()
        self.script: Script = Script()
        self.evaluator = Evaluator()
        self.builder.before_check = self._before_check
        self.defers_writes = False
        """Whether writes wait for the end, so that a call which fails has changed nothing."""
        self.before_write: Callable[[Storage], None] = lambda _: None
        """Lets a branch or loop body see the writes to arrays that are older than it."""
        self.operations = 0
        self.parameters: list[Formula] = []
        """All that was lifted."""
        self.arguments: list[Argument] = []
        self.loans: dict[Storage, Loan] = {}
        self.spans: dict[tuple[Identity, ...], Storage] = {}
        self.written: dict[Storage, None] = {}
        self.unwritten: dict[Storage, None] = {}
        """Storages that have changed since they were last written to the caller's arrays."""
        self.scalars: dict[Node, Formula] = {}
        """The nodes that carry a number which may be specialised."""
        self.symbols: dict[Symbol, Callable[[], Formula]] = {}
        """How Python finds each size and int of the call, should it need to."""
        self.bound: dict[Symbol, Node] = {}
        """The node from which each int that depends on data was read."""
        self._feeds: dict[Node, Formula] = {}
        self._packs: dict[Node, list[Formula]] = {}
        self._floats: dict[Formula, Node] = {}
        self._ints: dict[Formula, Symbol] = {}
        self._sizes: dict[int, Symbol] = {}

    def __enter__(self) -> Self:
        registry.load()
        self.builder.__enter__()
        self._token = context.ACTIVE.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        context.ACTIVE.reset(self._token)
        self.builder.__exit__()

    def lift(self, name: str, value: Any, varying: frozenset[int] = frozenset()) -> Any:
        """The traced stand-in for an ndarray, NumPy scalar or Python number that the call gives.

        The sizes of the `varying` axes become symbolic, unless they are 0 or 1.
        """
        formula = self.script.parameter(value)
        self.parameters.append(formula)
        if isinstance(value, np.ndarray):
            return arguments.lift_array(self, name, formula, frozenset(varying))
        if not isinstance(value, np.generic):
            return from_formula(formula)
        dtype = checked_dtype(value.dtype)
        sources = [formula]
        if dtype.kind == "c":
            sources = [self.script.apply(getattr, formula, part) for part in ("real", "imag")]
        parts = tuple(self.feed(Input(name), source, (), part_type(dtype)) for source in sources)
        self.scalars.update(zip(parts, sources, strict=True))
        return TracedScalar(Storage(parts, owner=self.builder), (), ())

    def stand_in(self, array: Any) -> Any:
        """The ndarray that is lifted in place of a Dask array. Only a lazy call has one."""
        raise ChunkedArrayError(
            "a Dask array has no single program, and only a call can take one.",
            "Pass one of its chunks, such as `x.blocks[0].compute()`.",
            context.here(),
        )

    def is_writeable(self, x: TracedArray) -> bool:
        """The flag, to which the trace is then tied if it is an argument's."""
        for argument in self.arguments:
            if argument.storage is x.storage:
                self.script.decide(marshalling.is_writeable, argument.formula)
        return x.writeable

    @property
    def has_effects(self) -> bool:
        """Whether the program so far writes to an argument or may raise."""
        return bool(self.unwritten) or any(map(has_effect, self.builder.nodes))

    def finish(self, results: Sequence[Any]) -> Boundary:
        """Call it inside the `with`. After an error, `finish(())` gives what came before that."""
        self._write_back()
        self.next_plan = arguments.plan_for(self)
        if self.next_plan != self.plan:
            raise Retrace
        arguments.guard_writes(self)
        return outputs.close(self, results)

    def _before_check(self) -> None:
        if not self.defers_writes:
            self._write_back()

    def _write_back(self) -> None:
        for storage in self.unwritten:
            ops.write(self.loans[storage].input, interleaved(storage.parts))
        self.written |= self.unwritten
        self.unwritten.clear()

    def feed(self, op: Input, formula: Formula, shape: Shape, dtype: DType) -> Node:
        """An input of the whole graph, which gets the formula's value."""
        node = self.builder.emit(op, (), shape, dtype)
        self._feeds[node] = formula
        return node

    def close_feeds(self) -> dict[Node, Formula]:
        for node, formulas in self._packs.items():
            padding = [0.0] * (_PACK - len(formulas))
            self._feeds[node] = self.script.apply(marshalling.pack, *formulas, *padding)
        return self._feeds

    def float_input(self, formula: Formula) -> Node:
        if formula in self._floats:
            return self._floats[formula]
        if len(self._floats) < _LOOSE_FLOATS:
            node = self.feed(Input(formula.name), formula, (), FLOAT64)
        else:
            slot = (len(self._floats) - _LOOSE_FLOATS) % _PACK
            if slot == 0:
                self._packs[self.builder.emit(Input("floats"), (), (_PACK,), FLOAT64)] = []
            pack = next(reversed(self._packs))
            self._packs[pack].append(formula)
            node = self.builder.emit(View((slot,)), (pack,), (), FLOAT64)
        self._floats[formula], self.scalars[node] = node, formula
        return node

    def _symbol(self, letter: str, hint: int, low: int | None, high: int | None) -> Symbol:
        symbol = sizes.symbol(f"{letter}{len(self.builder.hints)}", low, high)
        self.builder.hints[symbol] = hint
        return symbol

    def int_input(self, formula: Formula) -> Size:
        if formula not in self._ints:
            symbol = self._ints[formula] = self._symbol("k", formula.value, -INT_LIMIT, INT_LIMIT)
            self.symbols[symbol] = lambda: formula
            self.feed(Input(formula.name, symbol=symbol), formula, (), INT64)
        return self._ints[formula]

    def size_symbol(self, array: Formula, axis: int) -> Size:
        """The size of an argument's axis. Equal sizes share a symbol."""
        count: int = array.value.shape[axis]
        if count < 2:
            return count
        if count not in self._sizes:
            symbol = self._sizes[count] = self._symbol("n", count, 2, None)
            apply = self.script.apply
            self.symbols[symbol] = lambda: apply(
                operator.getitem, apply(getattr, array, "shape"), axis
            )
        return self._sizes[count]

    def stride_symbol(self, stride: int) -> Symbol:
        return self._symbol("s", stride, *((1, None) if stride > 0 else (None, -1)))

    def size_from(self, node: Node, low: Size | None = None, high: Size | None = None) -> Size:
        """The value of a 0-d integer node as a size. The caller vouches for the bounds."""
        if isinstance(node.op, Iota):
            return node.op.formula
        if node in self.scalars:
            number = from_formula(self.script.apply(int, self.scalars[node]))
            return number if isinstance(number, int) else number.size
        if (value := self.evaluator.value(node, specialising=True)) is not None:
            return int(value)
        shared: dict[Any, Any] = builder.current().shared
        key = (Symbol, node, low, high)
        if key not in shared:
            shared[key] = ops.bind(ops.cast(node, INT64), low, high)
            self.bound[shared[key]] = node
        return shared[key]
