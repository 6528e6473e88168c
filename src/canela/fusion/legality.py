"""Whether stages may share a kernel.

A kernel runs the first `shared` axes of its stages' domains as independent rows, and the stages
one after another within a row. That is right if no row touches what another row writes.
"""

from collections.abc import Sequence
from functools import lru_cache

from canela.fusion.stages import Stage
from canela.graph import staged
from canela.types import sizes
from canela.types.sizes import Shape, Symbol, axes


def _common_axes(first: Shape, second: Shape) -> int:
    pairs = list(zip(first, second, strict=False))
    return next((k for k, (a, b) in enumerate(pairs) if a != b), len(pairs))


@lru_cache(1 << 12)
def _local_axes(written: Shape, other: Shape, domain: Shape) -> int:
    """For how many leading axes of the domain one element always belongs to the same row."""
    agreed = [a for a, b in zip(written, other, strict=True) if a == b]
    for count, axis in enumerate(axes(domain)):
        assert isinstance(axis, Symbol)
        if not any(
            sizes.sweeping(position) == {axis}
            and isinstance(slope := sizes.coefficient(position, axis), int)
            and slope
            for position in agreed
        ):
            return count
    return len(domain)


def _are_disjoint(first: Stage, second: Stage) -> bool:
    """Whether both write parts of one assembled array, which never overlap."""
    return first.whole is not None and first.whole is second.whole


def shared_axes(earlier: Sequence[Stage], later: Sequence[Stage], most: int) -> int:
    """The most leading axes, up to `most`, that two runs of stages can share."""
    most = min(most, _common_axes(earlier[0].domain, later[0].domain))
    rows = earlier[0].domain[:most]
    for first in earlier:
        for second in later:
            for writer, reader in ((first, second), (second, first)):
                for storage, index in reader.reads:
                    if storage is writer.storage:
                        most = min(most, _local_axes(writer.written, index, rows))
            if first.storage is second.storage and not _are_disjoint(first, second):
                most = min(most, _local_axes(first.written, second.written, rows))
    return most


def products(stages: Sequence[Stage]) -> list[Stage]:
    return [s for s in stages if isinstance(s.value.op, staged.Product) and not s.copies]


def obstacle(stages: Sequence[Stage], shared: int) -> str | None:
    """Why the stages cannot form a kernel with so many shared axes, if they cannot."""
    if any(isinstance(s.value.op, staged.Winograd) and not s.copies for s in stages):
        return "a Winograd convolution has tiles of its own"
    found = products(stages)
    if found and any(isinstance(s.value.op, staged.Butterflies) and not s.copies for s in stages):
        return "a Fourier transform and a matrix product need different tiles"
    if any(shared < len(stage.domain) - 1 for stage in found):
        return "a matrix product is tiled over more axes than the two have in common"
    forms = {
        (s.value.op.batch, len(s.domain)) for s in found if isinstance(s.value.op, staged.Product)
    }
    if len(forms) > 1 or (len(found) > 1 and shared == len(found[0].domain)):
        return "two matrix products need different tiles"
    return None
