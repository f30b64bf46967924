"""Takes the markers out of a log of an earlier release.

Those releases left abandoned rows in the log. A marker cancels the rows of its category above it
that have a higher step. A report at its step is cancelled if one below it has all the same keys.
"""

import collections
from pathlib import Path

from tfmetrics.report.logfile.archive import Archive
from tfmetrics.report.logfile.rows import Format, excerpt
from tfmetrics_logs.files.replace import replacing

_Span = tuple[int, int]


def drop_markers(path: Path, format: Format, archive: Archive) -> bool:
    """Moves the rows that markers cancel to the archive. Returns whether there were markers."""
    if not (format.may_have_markers(path) and any(row.is_marker for row in format.forwards(path))):
        return False
    cancelled = _cancelled(path, format)
    spans = [(row.start, row.end) for row in format.forwards(path) if not row.is_marker]
    if cancelled:
        archive.add(None, path, sorted(cancelled))
    with replacing(path, locked=True) as file:
        file.writelines(excerpt(path, format, (span for span in spans if span not in cancelled)))
    format.repair(path)  # A CSV file drops the markers' column.
    return True


def _cancelled(path: Path, format: Format) -> set[_Span]:
    cancelled = set[_Span]()
    standing: dict[str, list[tuple[_Span, int, set[str]]]] = collections.defaultdict(list)
    at_marker: dict[str, list[tuple[_Span, int, set[str]]]] = collections.defaultdict(list)
    for row in format.forwards(path):
        if row.step is None:
            continue
        above = standing[row.category]
        if row.is_marker:
            cancelled |= {span for span, step, _ in above if step > row.step}
            above[:] = [each for each in above if each[1] <= row.step]
            at_marker[row.category] = [each for each in above if each[1] == row.step]
            continue
        if keys := format.keys(row) or set():
            rivals = at_marker[row.category]
            cancelled |= {span for span, step, its in rivals if step == row.step and its <= keys}
        above.append(((row.start, row.end), row.step, keys))
    return cancelled
