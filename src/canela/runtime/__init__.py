"""The pipeline from a graph to a callable program, with its memory plan and cache."""
