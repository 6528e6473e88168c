"""Splits a training graph into a forward and a backward one, by PyTorch's minimum cut.

The cut may have the backward graph compute forward values again. That is wrong for a random draw,
and for a value that comes from an argument which has been overwritten by then.
"""

from typing import Any

import torch
from torch import fx
from torch._functorch._aot_autograd.descriptors import InputMutationAOTOutput
from torch.utils.checkpoint import CheckpointPolicy

from canela.frontends.torch.results import base_of

aten = torch.ops.aten


def partition(
    joint: fx.GraphModule, *operands: Any, num_fwd_outputs: int, **options: Any
) -> tuple[fx.GraphModule, fx.GraphModule]:
    # This import is slow, and inference has no need of it.
    from torch._functorch.partitioners import min_cut_rematerialization_partition

    for node in joint.graph.nodes:
        draws = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        if draws or (_is_snapshot(node) and "recompute" not in node.meta):
            _never_recompute(node)
    overwritten = _overwritten(joint.graph)
    forward, backward = min_cut_rematerialization_partition(
        joint, *operands, num_fwd_outputs=num_fwd_outputs, **options
    )
    _save_copies(forward, num_fwd_outputs, overwritten)
    return forward, backward


def _never_recompute(node: fx.Node) -> None:
    """Not even in a checkpointed block."""
    node.meta.pop("recompute", None)
    for value in node.users if isinstance(node.meta.get("val"), tuple | list) else [node]:
        value.meta["recompute"] = CheckpointPolicy.MUST_SAVE


def _is_snapshot(node: fx.Node) -> bool:
    """A `clone` of an argument, which leaves the caller free to change the argument afterwards."""
    return (
        node.target is aten.clone.default
        and node.kwargs.get("memory_format") in (None, torch.preserve_format)
        and base_of(node.all_input_nodes[0]).op == "placeholder"
    )


def _overwritten(joint: fx.Graph) -> set[str]:
    """The names of the arguments that the graph writes, or that AOTAutograd writes after it."""
    writes = joint.find_nodes(op="call_function", target=aten.copy_.default)
    outputs = joint.output_node().meta.get("desc") or ()
    later = [x.mutated_input for x in outputs if isinstance(x, InputMutationAOTOutput)]
    return {node.all_input_nodes[0].name for node in writes} | {
        node.name for node in joint.find_nodes(op="placeholder") if node.meta.get("desc") in later
    }


def _save_copies(forward: fx.GraphModule, first_saved: int, overwritten: set[str]) -> None:
    """Where an overwritten argument is saved for the backward graph, saves its old value."""
    graph = forward.graph
    output, last_argument = graph.output_node(), graph.find_nodes(op="placeholder")[-1]
    returned: Any = output.args[0]
    results = list(returned)
    for position, saved in enumerate(results[first_saved:], first_saved):
        if base_of(saved).name in overwritten:
            with graph.inserting_after(max(saved, last_argument)):
                results[position] = graph.call_function(aten.clone.default, (saved,))
            results[position].meta["val"] = saved.meta["val"].detach().clone()
    output.args = (tuple(results),)
    forward.recompile()
