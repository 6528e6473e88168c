"""Errors and names from files, as text that is safe for a terminal."""

from canela.errors import CanelaError


def explained(error: Exception) -> str:
    if isinstance(error, CanelaError | ModuleNotFoundError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return " ".join([*getattr(error, "__notes__", ()), f"{type(error).__name__}: {error}"])


def printable(text: str) -> str:
    """With control characters spelled out, so that a name in a file cannot drive the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
