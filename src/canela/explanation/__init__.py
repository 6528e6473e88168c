"""Explains a compiled program: as text, in a notebook, and as a page."""

from canela.explanation.explanation import Explanation, explain

__all__ = ["Explanation", "explain"]
