"""Every ONNX operator that is not expanded through its function body."""

from canela.frontends.onnx.operators import (
    control,
    draws,
    elementwise,
    indexing,
    linear,
    normalisation,
    pooling,
    quantisation,
    recurrent,
    reductions,
    regions,
    resampling,
    sequences,
    shapes,
    signals,
    sources,
)
from canela.frontends.onnx.operators.table import OPERATORS

__all__ = [
    "OPERATORS",
    "control",
    "draws",
    "elementwise",
    "indexing",
    "linear",
    "normalisation",
    "pooling",
    "quantisation",
    "recurrent",
    "reductions",
    "regions",
    "resampling",
    "sequences",
    "shapes",
    "signals",
    "sources",
]
