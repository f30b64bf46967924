"""What the writers and the readers of logs and of status.json agree on. See docs/formats.md."""

import contextlib
import json
import os
import socket
from typing import TypedDict

FORMAT_VERSION = 2

# The leading columns of a CSV log, and the leading fields of a line of a JSONL log.
REPORT_COLUMNS = ("format_version", "category", "step", "time")
EPISODE_COLUMNS = ("format_version", "step", "time", "environment", "return", "length")
LEADING_COLUMNS = {
    "reports": REPORT_COLUMNS,
    "episodes": EPISODE_COLUMNS,
    "samples": ("caseid", "reward"),
}
# The field or column of a marker, with which format 2 abandoned the earlier rows after that step.
RESUME_COLUMN = "resumed_from"
# The column of an episode log that is filled in a row which says that episodes are missing.
GAP_COLUMN = "episodes_missing"
# The label of each run within a `Run` of many seeds, and the column of its episode log.
SEED = "seed"
# Marks a property that was added to a log that already had rows of an earlier process.
CONTINUES = "continues"
# The folder beside a log for the rows that a restart has removed from it.
EARLIER = "earlier"
OUR_EVENT_FILES = "events.out.tfevents.*." + "[0-9]" * 9

_QUOTE = "'"
_FORMULA_STARTS = ("=", "+", "-", "@")

STATUS_FILE = "status.json"
STATUS_VERSION = 1
# A live run rewrites the file far more often. The rest allows for slow stores and unequal clocks.
LOST_AFTER_SECONDS = 300
_FIELDS = {"state", "reason", "step", "num_steps", "seconds", "updated", "resumes"}


def escape_cell(text: str) -> str:
    """Quotes text that a spreadsheet would evaluate, or a reader take for a leading column."""
    text = text.replace("\0", "\ufffd")  # In a log, a zero is the mark of a power cut.
    ambiguous = text.startswith((*_FORMULA_STARTS, _QUOTE)) or text[:1].isspace()
    return _QUOTE + text if ambiguous or text in (*REPORT_COLUMNS, RESUME_COLUMN) else text


def unescape_cell(cell: str) -> str:
    """Undoes `escape_cell`."""
    return cell.removeprefix(_QUOTE)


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
