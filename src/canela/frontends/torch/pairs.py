"""Complex arithmetic, defined on the real and imaginary parts. AOTAutograd traces these.

A program sees a complex tensor only through `view_as_real`, and makes one by `view_as_complex`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor, fx
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes

from canela.frontends.torch.tensors import memory_order

aten = torch.ops.aten
Pair: TypeAlias = tuple[Any, Any]
_AS_REAL = aten.view_as_real.default
PAIRED = frozenset([torch.complex64, torch.complex128])


def _joined(real: Tensor, imaginary: Tensor) -> Tensor:
    """With the strides that a pointwise operator would give."""
    if real.dtype not in (torch.float32, torch.float64):
        return NotImplemented
    like = real + imaginary
    order = memory_order(like)
    parts = [part.expand_as(like).permute(order).unsqueeze(-1) for part in (real, imaginary)]
    stored = torch.view_as_complex(torch.cat(parts, -1).contiguous())
    back = [order.index(axis) for axis in range(like.ndim)]
    return stored if back == sorted(back) else stored.permute(back)


def _parts(z: Any, dtype: torch.dtype | None = None) -> Pair:
    """Of a tensor or a number, which is converted to the complex `dtype`."""
    if not isinstance(z, Tensor):
        return (z.real, z.imag) if isinstance(z, complex) else (z, 0)
    if z.is_conj():
        real, imaginary = _parts(z.conj(), dtype)
        return real, -imaginary
    half = (dtype or z.dtype).to_real()
    if not z.is_complex():
        return z.to(half), torch.zeros_like(z, dtype=half)
    both = torch.view_as_real(z).to(half)
    return both.select(-1, 0), both.select(-1, 1)


def _product(a: Pair, b: Pair) -> Pair:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def _binary(combine: Callable[[Pair, Pair], Pair], a: Any, b: Any, alpha: Any = 1) -> Tensor:
    dtype = elementwise_dtypes(a, b, type_promotion_kind=ELEMENTWISE_TYPE_PROMOTION_KIND.DEFAULT)[1]
    if dtype not in PAIRED:
        return NotImplemented
    second = _parts(b, dtype) if alpha == 1 else _product(_parts(b, dtype), _parts(alpha))
    return _joined(*combine(_parts(a, dtype), second))


def _clone(z: Tensor, memory_format: torch.memory_format | None = None) -> Tensor:
    chosen = memory_format or torch.preserve_format
    return _joined(*(part.clone(memory_format=chosen) for part in _parts(z)))


def _conjugate_number(z: Any) -> Tensor:
    """Autograd asks for this of the number in a product. A tensor's conjugate is a view."""
    if isinstance(z, Tensor):
        return NotImplemented
    return _joined(*(torch.scalar_tensor(part, dtype=torch.float64) for part in (z.real, -z.imag)))


def _sign(z: Tensor) -> Tensor:
    length = torch.hypot(*_parts(z))
    return _joined(*(torch.where(length == 0, 0, part / length) for part in _parts(z)))


TO_PAIRS: dict[Any, Callable[..., Tensor]] = {
    aten.complex.default: _joined,
    aten.polar.default: lambda size, angle: _joined(size * angle.cos(), size * angle.sin()),
}
"""Those whose operands are real."""
ON_PAIRS: dict[Any, Callable[..., Tensor]] = {
    aten._conj.default: _conjugate_number,
    aten.abs.default: lambda z: torch.hypot(*_parts(z)),
    aten.add.Tensor: partial(_binary, lambda a, b: (a[0] + b[0], a[1] + b[1])),
    aten.angle.default: lambda z: torch.atan2(*reversed(_parts(z))),
    aten.clone.default: _clone,
    aten.mul.Scalar: partial(_binary, _product),
    aten.mul.Tensor: partial(_binary, _product),
    aten.neg.default: lambda z: _joined(*(-part for part in _parts(z))),
    aten.sgn.default: _sign,
    aten.sub.Tensor: partial(_binary, lambda a, b: (a[0] - b[0], a[1] - b[1])),
}


def simplify_views(graph: fx.Graph) -> None:
    """Drops views that undo each other, so that complex arithmetic stays in one program.

    Any other `view_as_real` must accept a lazy conjugate, since a gradient may arrive as one.
    """
    undone = {aten._conj.default: aten._conj.default, _AS_REAL: aten.view_as_complex.default}
    for node in list(graph.nodes):
        if node.target not in undone:
            continue
        (source,) = node.all_input_nodes
        if source.target is undone[node.target]:
            node.replace_all_uses_with(source.all_input_nodes[0])
            graph.erase_node(node)
        elif node.target is _AS_REAL:
            with graph.inserting_before(node):
                resolved = graph.call_function(aten.resolve_conj.default, (source,))
            resolved.meta, node.args = dict(source.meta), (resolved,)
