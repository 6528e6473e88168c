"""Splits a function around the instructions that only Python can run.

The function keeps its real frame, with its variables, handlers and iterators. Each stretch of the
other instructions is outlined as a function of the values that it needs, which is then compiled
like any other, and split again if it must be. `stacks` tells which instructions belong together,
`stretches` chooses what is outlined, and `outlining` writes the code. None of them traces.
"""
