"""Users' text, made safe for a terminal."""

import warnings


def printable(text: str) -> str:
    """Spells out control characters, so that a key cannot drive the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def warn(message: str, stacklevel: int = 2) -> None:
    """`warnings.warn`, for a message that may hold users' text."""
    warnings.warn(printable(message), stacklevel=stacklevel + 1)
