"""TensorFlow reads a checkpoint's path as a glob and also literally, so no escape can help."""

import functools
import re
import tempfile
from pathlib import Path

_WILDCARD = re.compile(r"[*?[\\]")


def for_tensorflow(prefix: Path) -> str:
    """`prefix` itself, or if it has wildcards, a link to it that lasts as long as the process."""
    if not any(map(_WILDCARD.search, prefix.parts[1:])):
        return str(prefix)
    link = Path(_home_of_link(prefix.parent).name, "checkpoints")
    if not link.is_symlink():  # Temporary files get cleared away during a long run.
        link.parent.mkdir(mode=0o700, exist_ok=True)
        link.symlink_to(prefix.parent, target_is_directory=True)
    return str(link / prefix.name)


@functools.cache
def _home_of_link(folder: Path) -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="tfmetrics-")
