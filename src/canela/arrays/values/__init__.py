"""The stand-ins for arrays and numbers, and the trace that they add their nodes to."""
