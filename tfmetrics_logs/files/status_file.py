"""What the writer and the readers of status.json agree on. docs/formats.md has its fields."""

import contextlib
import json
import os
import socket
from typing import TypedDict

STATUS_FILE = "status.json"
STATUS_VERSION = 1
# A live run rewrites the file far more often. The rest allows for slow stores and unequal clocks.
LOST_AFTER_SECONDS = 300
_FIELDS = {"state", "reason", "step", "num_steps", "seconds", "updated", "resumes"}


class Status(TypedDict, total=False):
    """The fields that readers use. A run without the file has none."""

    state: str
    reason: str | None
    step: int
    num_steps: int | None
    seconds: float
    updated: float
    returns: dict[str, dict[str, float | str]]
    resumes: list[dict[str, int]]
    machine: str
    pid: int
    git: dict[str, str] | None


def parse_status(content: bytes) -> Status:
    """Returns the fields, or {} for a file that is damaged, newer or another tool's."""
    with contextlib.suppress(ValueError, TypeError, KeyError, RecursionError):
        status = json.loads(content)
        if status["format_version"] == STATUS_VERSION and status.keys() >= _FIELDS:
            return status
    return {}


def this_machine() -> str:
    """Returns a name under which process ids are unique. Containers may share a host's name."""
    with contextlib.suppress(OSError):
        return f"{socket.gethostname()} {os.readlink('/proc/self/ns/pid')}"
    return socket.gethostname()
