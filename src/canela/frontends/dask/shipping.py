"""Packs the graphs of a call's stages, and their weights, for other processes."""

import hashlib
import io
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np

from canela.catalogue import CATALOGUE, Intrinsic
from canela.errors import UnsupportedError
from canela.frontends.dask.tasks import TaskGraph
from canela.graph.nodes import Extern
from canela.ir.scalar import Expr, Foreign, rebuild
from canela.types import sizes
from canela.types.dtypes import Array, DType
from canela.version import __version__


@dataclass(frozen=True)
class Recipe:
    """One key of the Dask graph, so that a worker fetches it once for all its tasks."""

    token: str
    version: str
    target: str
    graphs: bytes
    weights: tuple[Array, ...]
    """Apart from the graphs, so that Dask sends them without a copy."""

    def __sizeof__(self) -> int:
        return len(self.graphs) + sum(array.nbytes for array in self.weights)

    def unpack(self) -> list[TaskGraph]:
        return _Unpacker(self).load()


def pack(stages: Sequence[TaskGraph], target: str) -> Recipe:
    file = io.BytesIO()
    packer = _Packer(file)
    packer.dump(list(stages))
    graphs, weights = file.getvalue(), tuple(packer.weights)
    return Recipe(digest(weights, target.encode() + graphs), __version__, target, graphs, weights)


def digest(arrays: Sequence[Array], prefix: bytes = b"") -> str:
    hashed = hashlib.sha256(prefix)
    for array in arrays:
        hashed.update(f"{array.dtype}{array.shape}".encode())
        hashed.update(array.ravel().view(np.uint8).data)
    return hashed.hexdigest()[:32]


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.weights: list[Array] = []
        self._positions: dict[int, int] = {}

    def persistent_id(self, value: Any) -> int | str | None:
        if isinstance(value, Foreign | Extern):
            raise UnsupportedError(
                f"`{value.name}` calls native code at an address that only this process has.",
                "Define it by an expansion, or call the function on each chunk with map_blocks.",
            )
        if isinstance(value, Intrinsic) and CATALOGUE.get(value.name) is value:
            return value.name
        if isinstance(value, np.ndarray):
            if id(value) not in self._positions:
                self._positions[id(value)] = len(self.weights)
                self.weights.append(value)
            return self._positions[id(value)]
        return None

    def reducer_override(self, value: Any) -> Any:
        """What is interned is built again, to be the receiving process's own."""
        match value:
            case sizes.Symbol():
                bounds = value.low, value.high
                return sizes.symbol, (value.text, *bounds, value.definition, value.sweeps)
            case sizes.Operation():
                return sizes.OPERATIONS[value.kind], (value.left, value.right)
            case sizes.Symbolic():
                return _polynomial, (value.terms, value.constant)
            case Expr():
                return _expression, (value.op, value.dtype, value.attribute, value.args)
        return super().reducer_override(value)


def _polynomial(terms: Sequence[tuple[sizes.Monomial, int]], constant: sizes.Size) -> sizes.Size:
    return sum((sizes.product(atoms) * factor for atoms, factor in terms), constant)


def _expression(op: str, dtype: DType, attribute: Any, args: Sequence[Expr]) -> Expr:
    model = Expr()
    model.op, model.dtype, model.attribute = op, dtype, attribute
    return rebuild(model, args)


class _Unpacker(pickle.Unpickler):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__(io.BytesIO(recipe.graphs))
        self._weights = recipe.weights

    def persistent_load(self, key: int | str) -> Any:
        return (
            CATALOGUE[key]
            if isinstance(key, str)
            else np.require(self._weights[key], None, ["C", "A"])
        )
