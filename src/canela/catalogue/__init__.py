"""Every scalar function: its prototypes, reference, derivative and portable expansion.

Importing a module of entries registers them.
"""

from canela.catalogue import arithmetic, division, logic, pending, representation  # noqa: F401
from canela.catalogue.entries import CATALOGUE, Intrinsic

__all__ = ["CATALOGUE", "Intrinsic"]
