"""What `torch.compile(model, backend="canela")` calls, through the package's entry point."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache
from typing import Any

import torch
from torch import fx
from torch._decomp import decomposition_table
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._ops import OpOverload

from canela.errors import UnsupportedError
from canela.frontends.torch.compiled import CompiledGraph
from canela.frontends.torch.translate import find_operator


def canela(module: fx.GraphModule, examples: Sequence[Any], **settings: Any) -> Callable[..., Any]:
    if settings:
        raise UnsupportedError(f"the canela back end takes no {' or '.join(settings)}.")
    compiler = aot_autograd(
        fw_compiler=lambda graph, _: CompiledGraph(graph),
        decompositions=decompositions(),
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=True,
    )
    # With oneDNN on, an LSTM is traced as one of that library's calls, and not as its steps.
    recurrent = any(node.target is torch.lstm for node in module.graph.nodes)
    with torch.backends.mkldnn.flags(False, None, None, None) if recurrent else nullcontext():
        return compiler(module, examples)


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """PyTorch's own definitions of the operators that have none here.

    Tracing through one is slow, which is why common operators outside Core ATen have their own.
    """
    return {
        target: definition
        for target, definition in decomposition_table.items()
        if isinstance(target, OpOverload)
        and not target._schema.is_mutable
        and find_operator(target) is None
    }
