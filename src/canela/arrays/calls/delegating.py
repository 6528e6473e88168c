"""Leaves to NumPy the functions for which it has a faster method than Canela's kernels."""

from canela.arrays.calls import calling
from canela.graph import builder
from canela.graph.library import derivatives
from canela.types.sizes import Size

_FEW = 2048
"""On fewer elements, a kernel has finished before a call of NumPy would have started."""


def pays(elements: Size) -> bool:
    """Whether to call NumPy. A size that the data decides counts as large."""
    is_open = calling.is_possible() and not derivatives.is_wanted()
    return is_open and builder.decided(elements, _FEW) is not False
