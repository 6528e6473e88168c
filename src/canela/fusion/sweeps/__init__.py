"""Stencils that share a kernel: it sweeps down the rows, with each stage a few behind the last."""
