"""What the writer and the readers of status.json agree on. docs/formats.md has its fields."""

import contextlib
import os
import socket

STATUS_FILE = "status.json"
STATUS_VERSION = 1
# A live run rewrites the file far more often. The rest allows for slow stores and unequal clocks.
LOST_AFTER_SECONDS = 300


def this_machine() -> str:
    """Returns a name under which process ids are unique. Containers may share a host's name."""
    with contextlib.suppress(OSError):
        return f"{socket.gethostname()} {os.readlink('/proc/self/ns/pid')}"
    return socket.gethostname()
