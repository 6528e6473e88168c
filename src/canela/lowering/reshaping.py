"""Chooses the loops for a domain, so that as many addresses as possible are plain strides."""

from collections.abc import Iterator, Sequence

from canela.graph.ops import reshape_index
from canela.types import sizes
from canela.types.sizes import Operation, Shape, Size, Symbol


def counters(prefix: str, shape: Shape) -> Shape:
    return tuple(sizes.counter(f"{prefix}{k}", size) for k, size in enumerate(shape))


def point_in(shape: Shape, loops: Shape, positions: Shape) -> Shape:
    """The index into `shape` when loops with those sizes stand at `positions`."""
    return sizes.index_at(reshape_index(shape, loops), loops, positions)


def _quotients(size: Size) -> Iterator[Operation]:
    for atom in sizes.atoms_of(size):
        if isinstance(atom, Operation):
            if atom.kind == "//":
                yield atom
            yield from _quotients(atom.left)
            yield from _quotients(atom.right)


def _split(axis: Size, extent: Size, offsets: Sequence[Size]) -> list[Size]:
    """Cut an axis wherever an offset divides it evenly."""
    divisors = {q.right for offset in offsets for q in _quotients(offset) if q.left == axis}
    parts: list[Size] = []
    for divisor in sorted(divisors, key=lambda d: (-sizes.estimate(d), str(d))):
        outer = sizes.exact_quotient(extent, divisor)
        if outer is not None and outer != 1:
            parts.append(outer)
            extent = divisor
    return [*parts, extent]


def choose_loops(variables: Shape, shape: Shape, offsets: Sequence[Size]) -> Shape:
    """A reshape of `shape`, whose index in `offsets` is `variables`."""
    parts = tuple(
        p for a, size in zip(variables, shape, strict=True) for p in _split(a, size, offsets)
    )
    if parts != shape:
        split = counters("split", parts)
        values = zip(variables, point_in(shape, parts, split), strict=True)
        known = {a: value for a, value in values if isinstance(a, Symbol)}
        offsets = [sizes.substitute(offset, known) for offset in offsets]
        variables = split
    loops: list[Size] = []
    for k, size in enumerate(parts):
        if k and _continues(variables[k - 1], variables[k], size, offsets):
            loops[-1] *= size
        else:
            loops.append(size)
    return tuple(loops)


def _continues(outer: Size, inner: Size, extent: Size, offsets: Sequence[Size]) -> bool:
    assert isinstance(outer, Symbol)
    assert isinstance(inner, Symbol)
    return all(
        (step := sizes.coefficient(offset, inner)) is not None
        and sizes.coefficient(offset, outer) == step * extent
        for offset in offsets
    )
