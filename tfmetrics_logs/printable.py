"""Users' text, made safe for a terminal."""


def printable(text: str) -> str:
    """Spells out control characters, so that a key cannot drive the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
