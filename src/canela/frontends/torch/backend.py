"""What `torch.compile(model, backend="canela")` calls, through the package's entry point."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch.utils.checkpoint import CheckpointPolicy

from canela.errors import UnsupportedError
from canela.frontends.torch.compiled import CompiledGraph
from canela.frontends.torch.decompositions import decompositions


def canela(module: fx.GraphModule, examples: Sequence[Any], **settings: Any) -> Callable[..., Any]:
    if settings:
        raise UnsupportedError(f"the canela back end takes no {' or '.join(settings)}.")
    compiler = aot_autograd(
        fw_compiler=lambda graph, _: CompiledGraph(graph),
        decompositions=decompositions(),
        partition_fn=_partition,
        keep_inference_input_mutations=True,
    )
    # With oneDNN on, an LSTM is traced as one of that library's calls, and not as its steps.
    recurrent = any(node.target is torch.lstm for node in module.graph.nodes)
    with torch.backends.mkldnn.flags(False, None, None, None) if recurrent else nullcontext():
        return compiler(module, examples)


def _partition(joint: fx.GraphModule, *operands: Any, **options: Any) -> Any:
    """Splits forward from backward. Even in a checkpointed block, nothing is drawn twice."""
    # This import is slow, and inference has no need of it.
    from torch._functorch.partitioners import min_cut_rematerialization_partition

    for node in joint.graph.nodes:
        if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
            several = isinstance(node.meta.get("val"), tuple | list)
            for drawn in node.users if several else [node]:
                drawn.meta["recompute"] = CheckpointPolicy.MUST_SAVE
            if several:
                node.meta.pop("recompute", None)
    return min_cut_rematerialization_partition(joint, *operands, **options)
