"""What a run of tfmetrics says of itself in status.json."""

import time

import psutil

from tfmetrics_logs.files.status_file import (
    LOST_AFTER_SECONDS,
    STATUS_FILE,
    Status,
    parse_status,
    this_machine,
)
from tfmetrics_logs.read import tree


def status_of(path: str) -> Status:
    """Returns the status of the run in a folder, or {} if it has none that we can read.

    A run that claims to be running is "lost" if its process is gone or has long been silent.
    """
    status = _parsed(path)
    if status.get("state") != "running":
        return status
    is_gone = status["machine"] == this_machine() and not psutil.pid_exists(status["pid"])
    if is_gone or time.time() - status["updated"] > LOST_AFTER_SECONDS:
        if (again := _parsed(path)) != status:  # It has ended properly this very moment.
            return again
        status |= {"state": "lost", "reason": "it died without a word, as when it is killed"}
    return status


def _parsed(path: str) -> Status:
    return parse_status(tree.read(tree.join(path, STATUS_FILE)) or b"")
