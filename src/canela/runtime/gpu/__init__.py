"""Runs a plan on a device that has memory of its own."""
