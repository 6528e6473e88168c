"""The release number, which packaging and the compile cache both read."""

__version__ = "0.1.0"
