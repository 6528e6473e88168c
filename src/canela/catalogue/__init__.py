"""Every scalar function: its prototypes, reference, derivative and portable expansion.

Importing a module of entries registers them.
"""

from canela.catalogue import (  # noqa: F401
    angles,
    arithmetic,
    circular,
    division,
    error_function,
    exponential,
    fused,
    hyperbolic,
    logarithm,
    logic,
    power,
    representation,
    roots,
)
from canela.catalogue.entries import CATALOGUE, Intrinsic

__all__ = ["CATALOGUE", "Intrinsic"]
