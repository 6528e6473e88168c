"""Every scalar function: its prototypes, reference, derivative and portable expansion."""

from canela.catalogue.entries import CATALOGUE, Intrinsic

__all__ = ["CATALOGUE", "Intrinsic"]
