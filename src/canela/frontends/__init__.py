"""Translators from what users write into the graph."""
