"""Users' text, made safe for a terminal."""

import re
import warnings

# A user and a password, which may hold a slash, or a query, which may hold a token.
CREDENTIALS = re.compile(r"(?<=://)(?:[^/@]*:.*|[^/]*)@|\?[^/=]*=.*")


def printable(text: str) -> str:
    """Spells out control characters, so that a key cannot drive the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def without_credentials(path: object) -> str:
    """Returns a path as it is, and a URL as it may be shown."""
    return CREDENTIALS.sub("", str(path)) if "://" in str(path) else str(path)


def warn(message: str, stacklevel: int) -> None:
    """`warnings.warn`, for a message that may hold users' text."""
    warnings.warn(printable(message), stacklevel=stacklevel + 1)
