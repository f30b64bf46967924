"""What the writers and the readers of log files agree on. docs/formats.md has examples."""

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


def escape_cell(text: str) -> str:
    """Quotes text that a spreadsheet would evaluate, or a reader take for a leading column."""
    text = text.replace("\0", "\ufffd")  # In a log, a zero is the mark of a power cut.
    ambiguous = text.startswith((*_FORMULA_STARTS, _QUOTE)) or text[:1].isspace()
    return _QUOTE + text if ambiguous or text in (*REPORT_COLUMNS, RESUME_COLUMN) else text


def unescape_cell(cell: str) -> str:
    """Undoes `escape_cell`."""
    return cell.removeprefix(_QUOTE)
