"""Rewrites of a serial kernel's loops. None changes a bit of any result, or which error is met."""
