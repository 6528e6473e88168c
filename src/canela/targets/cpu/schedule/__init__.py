"""Schedules: from a group of stages to the loop nests of a CPU kernel."""
