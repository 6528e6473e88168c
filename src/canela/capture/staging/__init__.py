"""Turns Python's own loops and branches into those of the graph, without the source text.

Rewritten code can stop at the start of a loop, at a join and at a test, and go on from there as
often as wanted (`resuming`). When a frame meets a long loop or a test of data, it hands itself to
the `driver`. That runs each arm, or one pass, in a region of the graph (`regions`), takes down the
state in which it stops (`states`), undoes its changes to objects (`heap`), and joins the states
(`joining`). `flow` finds the loops and what dominates what, and knows no instruction.
"""
