"""Scalar expressions and the loop nests that hold them."""
