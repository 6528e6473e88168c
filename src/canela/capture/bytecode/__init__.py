"""Rewrites a function's bytecode. Only this folder knows each release's instructions."""
