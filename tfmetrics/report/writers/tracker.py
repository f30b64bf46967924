"""What the trackers' writers share: their clients, and names that are safe there and in files."""

import hashlib
import importlib
import re
from collections.abc import Callable
from types import ModuleType

_DIGEST = re.compile(r"-[0-9a-f]{12}$")
LONGEST_STEM = 200  # In bytes, so that a name with a digest and a suffix can be a file's.


def import_client(name: str) -> ModuleType:
    """Imports a tracker's package, which has an extra of the same name."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"This writer needs {error.name}, which is not installed. Run `pip install {name}`."
        ) from error


class SafeNames:
    """Joins parts with slashes into names that a tracker takes, a different one for each.

    A name that it would refuse, or that other parts have taken, becomes a plain stem and a digest
    of its parts. So it is the same after a resume.
    """

    def __init__(self, is_accepted: Callable[[str], bool]) -> None:
        self._is_accepted = is_accepted
        self._owners: dict[str, tuple[str, ...]] = {}

    def of(self, *parts: str) -> str:
        name = "/".join(parts)
        is_usable = self._is_accepted(name) and not _DIGEST.search(name)
        if is_usable and self._owners.setdefault(name, parts) == parts:
            return name
        words = filter(None, re.sub(r"[^\w/]", "_", name).split("/"))
        digest = hashlib.sha256(ascii(parts).encode()).hexdigest()[:12]
        stem = "/".join(words).encode()[:LONGEST_STEM].decode(errors="ignore")
        return f"{stem}-{digest}"
