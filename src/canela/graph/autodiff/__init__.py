"""Reverse-mode differentiation of graphs. Gradients are ordinary nodes, so it applies again."""

from canela.graph.autodiff.reverse import Pullback, gradients, linearise

__all__ = ["Pullback", "gradients", "linearise"]
