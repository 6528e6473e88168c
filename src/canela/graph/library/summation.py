"""Einstein summation, as a sequence of matrix products between pairs of operands."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import combinations
from math import prod
from string import ascii_letters

from canela.graph import builder, ops
from canela.graph.library.normalisation import widen
from canela.graph.nodes import Node
from canela.types import sizes
from canela.types.dtypes import BOOL
from canela.types.sizes import Size

_Label = str | int
"""A letter or, for an axis under the ellipsis, its position counted back from the last."""
_UNKNOWN_SIZE = 1024


@dataclass(frozen=True, slots=True)
class _Term:
    node: Node
    labels: tuple[_Label, ...]


def einsum(subscripts: str, operands: Sequence[Node]) -> Node:
    """`np.einsum` of operands that have one type."""
    inputs, output = parse(subscripts, operands)
    extents = _extents(operands, inputs)
    terms = [
        _diagonal(widen(x) if len(operands) > 1 else x, labels, extents)
        for x, labels in zip(operands, inputs, strict=True)
    ]
    terms = [
        _sum_out(term, _needed(terms[:k] + terms[k + 1 :], output)) for k, term in enumerate(terms)
    ]
    while len(terms) > 1:
        pair = min(
            combinations(range(len(terms)), 2), key=lambda p: _cost(terms, p, output, extents)
        )
        rest = [term for k, term in enumerate(terms) if k not in pair]
        terms = [_multiply(terms[pair[0]], terms[pair[1]], _needed(rest, output), extents), *rest]
    return ops.cast(_arrange(terms[0], output, extents), operands[0].dtype)


def _labels(text: str, broadcast_rank: int, where: str) -> tuple[_Label, ...]:
    head, dots, tail = text.partition("...")
    for letter in head + tail:
        if letter not in ascii_letters:
            raise ValueError(
                f"invalid subscript {letter!r} in {where} of the einstein sum subscripts string; "
                "subscripts must be letters, with at most one ellipsis ('...')"
            )
    return (*head, *(range(-broadcast_rank, 0) if dots else ()), *tail)


def parse(
    subscripts: str, operands: Sequence[Node]
) -> tuple[list[tuple[_Label, ...]], tuple[_Label, ...]]:
    """The labels of each operand's axes, and those of the result's."""
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    texts = left.split(",")
    if len(texts) != len(operands):
        raise ValueError(
            f"the einstein sum subscripts {subscripts!r} name {len(texts)} operands, "
            f"but {len(operands)} were given"
        )
    inputs = []
    for k, (text, x) in enumerate(zip(texts, operands, strict=True)):
        inputs.append(_labels(text, x.ndim - len(text.replace("...", "")), f"operand {k}"))
        if len(inputs[k]) != x.ndim:
            raise ValueError(
                f"the einstein sum subscripts {text!r} do not fit operand {k}, "
                f"of shape {ops.show_shape(x.shape)}"
            )
    counts = Counter(label for labels in inputs for label in labels)
    broadcast_rank = sum(isinstance(label, int) for label in counts)
    if not arrow:
        once = sorted(label for label, n in counts.items() if n == 1 and isinstance(label, str))
        return inputs, (*range(-broadcast_rank, 0), *once)
    if broadcast_rank and "..." not in right:
        raise ValueError("the operands have axes under an ellipsis, but the output has no '...'")
    output = _labels(right, broadcast_rank, "the output")
    for label in output:
        if label not in counts:
            raise ValueError(f"the output subscript {label!r} never appeared in an input")
        if output.count(label) > 1:
            raise ValueError(f"the output subscript {label!r} appears multiple times")
    return inputs, output


def _extents(operands: Sequence[Node], inputs: Sequence[Sequence[_Label]]) -> dict[_Label, Size]:
    """An axis of size 1 broadcasts against another operand's, but not along a diagonal."""
    shapes = " and ".join(ops.show_shape(x.shape) for x in operands)
    extents: dict[_Label, Size] = {}
    for x, labels in zip(operands, inputs, strict=True):
        for label, size in zip(labels, x.shape, strict=True):
            name = repr(label) if isinstance(label, str) else "the ellipsis"
            message = f"einsum operands {shapes} disagree on {name}: {{}} != {{}}"
            ops.require_same(x.shape[labels.index(label)], size, message)
            if extents.get(label, 1) == 1:
                extents[label] = size
            elif size != 1:
                ops.require_same(extents[label], size, message)
    return extents


def _diagonal(x: Node, labels: Sequence[_Label], extents: dict[_Label, Size]) -> _Term:
    """Each label once, at its full extent."""
    distinct = tuple(dict.fromkeys(labels))
    shape = tuple(extents[label] for label in distinct)
    at = dict(zip(distinct, sizes.axes(shape), strict=True))
    index = tuple(0 if n == 1 else at[label] for label, n in zip(labels, x.shape, strict=True))
    return _Term(ops.view(x, shape, index), distinct)


def _needed(others: Sequence[_Term], output: Sequence[_Label]) -> set[_Label]:
    return {*output, *(label for term in others for label in term.labels)}


def _sum_out(term: _Term, needed: Collection[_Label]) -> _Term:
    summed = [axis for axis, label in enumerate(term.labels) if label not in needed]
    kept = tuple(label for label in term.labels if label in needed)
    return _Term(ops.reduce("add", term.node, summed), kept)


def _cost(
    terms: Sequence[_Term],
    pair: tuple[int, int],
    output: Sequence[_Label],
    extents: dict[_Label, Size],
) -> tuple[bool, int, int]:
    """Greedy: outer products last, then the smallest result, then the least work.

    A symbolic size counts as its hint, so that the order suits the call being compiled.
    """

    def count(labels: Collection[_Label]) -> int:
        hints = (builder.hint(extents[label]) for label in labels)
        return prod(_UNKNOWN_SIZE if hint is None else hint for hint in hints)

    a, b = ({*terms[k].labels} for k in pair)
    needed = _needed([term for k, term in enumerate(terms) if k not in pair], output)
    return a.isdisjoint(b), count((a | b) & needed), count(a | b)


def _arrange(term: _Term, labels: Sequence[_Label], extents: dict[_Label, Size]) -> Node:
    """Transposed to `labels`, and broadcast along those that it lacks."""
    shape = tuple(extents[label] for label in labels)
    at = dict(zip(labels, sizes.axes(shape), strict=True))
    return ops.view(term.node, shape, tuple(at[label] for label in term.labels))


def _multiply(a: _Term, b: _Term, needed: Collection[_Label], extents: dict[_Label, Size]) -> _Term:
    batch = [label for label in a.labels if label in b.labels and label in needed]
    depth = [label for label in a.labels if label in b.labels and label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    if not depth or not (rows or columns):
        wider, other = (a, b) if len(a.labels) >= len(b.labels) else (b, a)
        labels = tuple(dict.fromkeys(wider.labels + other.labels))
        left, right = _arrange(a, labels, extents), _arrange(b, labels, extents)
        product = left & right if left.dtype == BOOL else left * right
        return _sum_out(_Term(product, labels), needed)

    def matrices(term: _Term, first: list[_Label], second: list[_Label]) -> Node:
        flat = [sizes.product(extents[label] for label in group) for group in (first, second)]
        arranged = _arrange(term, batch + first + second, extents)
        return ops.reshape(arranged, (*arranged.shape[: len(batch)], *flat))

    product = ops.matmul(matrices(a, rows, depth), matrices(b, depth, columns))
    labels = (*batch, *rows, *columns)
    return _Term(ops.reshape(product, [extents[label] for label in labels]), labels)
