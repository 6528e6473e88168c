"""Writes the Python that stands for one specialisation: guards, effects and result."""
