"""RNN, GRU and LSTM: the inputs' product is taken once, and a native loop runs the rest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from canela.frontends.onnx.operators import elementwise
from canela.frontends.onnx.operators.indexing import gather, reverse_prefixes
from canela.frontends.onnx.operators.sequences import join
from canela.frontends.onnx.operators.shapes import pieces
from canela.frontends.onnx.operators.table import OPERATORS, Operator, choice
from canela.graph import ops
from canela.graph.library.normalisation import widen
from canela.graph.library.recurrence import recur
from canela.graph.nodes import Node
from canela.types.dtypes import INT64

_Activation = Callable[[Node], Node]

# Each with the parameters that it takes from the node's lists, in turn.
_ACTIVATIONS: dict[str, tuple[Callable[..., Node], tuple[str, ...]]] = {
    "affine": (lambda x, alpha=1.0, beta=0.0: x * alpha + beta, ("alpha", "beta")),
    "elu": (elementwise.elu, ("alpha",)),
    "hardsigmoid": (elementwise.hard_sigmoid, ("alpha", "beta")),
    "leakyrelu": (elementwise.leaky_relu, ("alpha",)),
    "relu": (elementwise.relu, ()),
    "scaledtanh": (
        lambda x, alpha=1.0, beta=1.0: ops.apply("tanh", x * beta) * alpha,
        ("alpha", "beta"),
    ),
    "sigmoid": (partial(ops.apply, "sigmoid"), ()),
    "softplus": (elementwise.softplus, ()),
    "softsign": (elementwise.softsign, ()),
    "tanh": (partial(ops.apply, "tanh"), ()),
    "thresholdedrelu": (elementwise.thresholded_relu, ("alpha",)),
}
_DIRECTIONS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


@dataclass(frozen=True, slots=True)
class _Cell:
    """The parameters of one direction."""

    weights: Node
    """[hidden, gates * hidden]."""
    bias: Node
    peepholes: Node | None
    activations: Sequence[_Activation]
    limit: float | None
    variant: bool
    """`linear_before_reset` for GRU, and `input_forget` for LSTM."""
    rounded: _Activation
    """What a quantised LSTM does to the left operand of a product."""

    def activate(self, which: int, x: Node) -> Node:
        bounded = x if self.limit is None else elementwise.clip(x, -self.limit, self.limit)
        return self.activations[which](bounded)


def _gates(x: Node, count: int) -> list[Node]:
    return pieces(x, x.ndim - 1, [x.shape[-1] // count] * count)


def _simple(cell: _Cell, driven: Node, hidden: Node) -> list[Node]:
    return [cell.activate(0, driven + (ops.matmul(hidden, cell.weights) + cell.bias))]


def _gated(cell: _Cell, driven: Node, hidden: Node) -> list[Node]:
    inputs, fed = _gates(driven, 3), _gates(ops.matmul(hidden, cell.weights) + cell.bias, 3)
    update, reset = (cell.activate(0, inputs[k] + fed[k]) for k in range(2))
    if cell.variant:
        recalled = reset * fed[2]
    else:
        recalled = ops.matmul(reset * hidden, _gates(cell.weights, 3)[2]) + _gates(cell.bias, 3)[2]
    return [(1 - update) * cell.activate(1, inputs[2] + recalled) + update * hidden]


def _long_short(cell: _Cell, driven: Node, hidden: Node, memory: Node) -> list[Node]:
    gates = _gates(driven + (ops.matmul(cell.rounded(hidden), cell.weights) + cell.bias), 4)

    def gate(k: int, seen: Node) -> Node:
        peeped = gates[k] + _gates(cell.peepholes, 3)[k] * seen if cell.peepholes else gates[k]
        return cell.activate(0, peeped)

    admit = gate(0, memory)
    keep = 1 - admit if cell.variant else gate(2, memory)
    memory = keep * memory + admit * cell.activate(1, gates[3])
    return [gate(1, memory) * cell.activations[2](memory), memory]


def _activations(names: Sequence[str], **parameters: Sequence[float]) -> list[_Activation]:
    left = {name: list(values) for name, values in parameters.items()}
    found: list[_Activation] = []
    for name in names:
        function, takes = choice("the activation", name.lower(), _ACTIVATIONS)
        found.append(partial(function, **{key: left[key].pop(0) for key in takes if left[key]}))
    return found


def _sweep(
    advance: Callable[..., list[Node]],
    driven: Node,
    state: Sequence[Node],
    lengths: Node | None,
    backwards: bool,
) -> list[Node]:
    """The final state, and then every step's hidden state."""

    def turned(x: Node) -> Node:
        if not backwards:
            return x
        return ops.flip(x, 0) if lengths is None else reverse_prefixes(x, lengths, 0, 1)

    def step(number: Node, *old: Node) -> list[Node]:
        new = advance(ops.take(ordered, number, 0), *old)
        if lengths is None:
            return [*new, new[0]]
        live = number < ops.expand_dims(ops.cast(lengths, INT64), [1])
        kept = [ops.where(live, a, b) for a, b in zip(new, old, strict=True)]
        return [*kept, ops.where(live, new[0], 0)]

    ordered = turned(driven)
    *final, history = recur(driven.shape[0], step, state, [(state[0].shape, state[0].dtype)])
    return [*final, turned(history)]


def _layer(
    advance: Callable[..., list[Node]],
    defaults: Sequence[str],
    x: Node,
    w: Node,
    r: Node,
    bias: Node | None = None,
    lengths: Node | None = None,
    hidden: Node | None = None,
    memory: Node | None = None,
    peepholes: Node | None = None,
    *,
    direction: str = "forward",
    layout: int = 0,
    rounded: _Activation = lambda x: x,
    **options: Any,
) -> tuple[Node, ...]:
    def time_first(y: Node) -> Node:
        return ops.move_axis(y, 1, 0) if layout else y

    senses, each = choice("direction", direction, _DIRECTIONS), len(defaults)
    activations = _activations(
        options.get("activations") or [*defaults] * len(senses),
        alpha=options.get("activation_alpha", ()),
        beta=options.get("activation_beta", ()),
    )
    variant = bool(options.get("linear_before_reset") or options.get("input_forget"))
    sequence = time_first(widen(x))
    blank = ops.full((len(senses), sequence.shape[1], r.shape[2]), 0, sequence.dtype)
    starts = [hidden, memory] if advance is _long_short else [hidden]
    initial = [blank if y is None else time_first(y) for y in starts]
    biases = bias or ops.full((len(senses), 2 * r.shape[1]), 0, x.dtype)
    sweeps = []
    for k, backwards in enumerate(senses):
        own = partial(_of_direction, k)
        input_bias, state_bias = _gates(own(biases), 2)
        driven = ops.matmul(rounded(sequence), ops.transpose(own(w), (1, 0))) + input_bias
        cell = _Cell(
            ops.transpose(own(r), (1, 0)),
            state_bias,
            peepholes and own(peepholes),
            activations[k * each : (k + 1) * each],
            options.get("clip"),
            variant,
            rounded,
        )
        state = [own(y) for y in initial]
        sweeps.append(_sweep(partial(advance, cell), driven, state, lengths, backwards))
    *finals, history = (
        ops.cast(join(list(parts), axis=-3, new_axis=1), x.dtype)
        for parts in zip(*sweeps, strict=True)
    )
    return ops.move_axis(history, 2, 0) if layout else history, *map(time_first, finals)


def _of_direction(direction: int, x: Node) -> Node:
    return widen(gather(x, ops.constant(direction, INT64)))


_SHARED = frozenset(
    [
        "activation_alpha",
        "activation_beta",
        "activations",
        "clip",
        "direction",
        "hidden_size",
        "layout",
    ]
)
OPERATORS["RNN"] = Operator(partial(_layer, _simple, ["tanh"]), _SHARED)
OPERATORS["GRU"] = Operator(
    partial(_layer, _gated, ["sigmoid", "tanh"]), _SHARED | {"linear_before_reset"}
)
long_short_layer = partial(_layer, _long_short, ["sigmoid", "tanh", "tanh"])
OPERATORS["LSTM"] = Operator(long_short_layer, _SHARED | {"input_forget"})
