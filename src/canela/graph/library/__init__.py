"""Library calls as functions from nodes to nodes, which all front ends share.

As in `canela.graph.ops`, axes are never negative and types are never promoted.
"""

from canela.graph.library.convolutions import convolution, transposed_convolution
from canela.graph.library.normalisation import (
    attention,
    layer_norm,
    log_softmax,
    mean,
    moments,
    softmax,
)
from canela.graph.library.pooling import average_pool, max_pool, max_pool_positions
from canela.graph.library.selection import top_k
from canela.graph.library.summation import einsum

__all__ = [
    "attention",
    "average_pool",
    "convolution",
    "einsum",
    "layer_norm",
    "log_softmax",
    "max_pool",
    "max_pool_positions",
    "mean",
    "moments",
    "softmax",
    "top_k",
    "transposed_convolution",
]
