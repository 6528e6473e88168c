"""Loops and branches that run inside one kernel."""
