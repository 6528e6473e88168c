"""Gives each library that is installed the operations that it can do."""

from importlib import import_module
from typing import NamedTuple

from canela.graph import nodes as op
from canela.graph.nodes import Graph, Node
from canela.graph.rewrite import all_nodes, rewrite
from canela.targets.cuda.libraries.calling import is_installed
from canela.types.dtypes import FLOAT32, FLOAT64, DType


class _Claim(NamedTuple):
    library: str
    dtypes: tuple[DType, ...]
    module: str
    """It is imported only once the library is known to be there."""
    rule: str


_CLAIMS: dict[type, _Claim] = {
    op.Contract: _Claim("cublas", (FLOAT32, FLOAT64), "matrices", "multiply"),
    op.Substitute: _Claim("cublas", (FLOAT32, FLOAT64), "matrices", "substitute"),
    op.Cholesky: _Claim("cusolver", (FLOAT32, FLOAT64), "matrices", "cholesky"),
    op.Convolve: _Claim("cudnn", (FLOAT32,), "convolutions", "convolve"),
}
LIBRARIES = tuple(dict.fromkeys(claim.library for claim in _CLAIMS.values()))


def _claim(node: Node) -> _Claim | None:
    claim = _CLAIMS.get(type(node.op))
    return claim if claim and node.dtype in claim.dtypes and is_installed(claim.library) else None


def use_libraries(graph: Graph) -> Graph:
    def rule(node: Node, operands: list[Node]) -> Node | None:
        if (claim := _claim(node)) is None or any(0 in x.shape for x in operands):
            return None
        return getattr(import_module(f"{__package__}.{claim.module}"), claim.rule)(node, *operands)

    return rewrite(graph, rule) if any(map(_claim, all_nodes(graph))) else graph
