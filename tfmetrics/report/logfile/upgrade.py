"""Brings a log of an earlier release to today's form, as it opens.

Those releases left abandoned rows in the log, and added a marker with the step of the resume. A
marker cancels the rows of its category above it that have a higher step. A report at its step is
cancelled if one below it has all the same keys.
"""

import collections
from collections.abc import Callable, Iterator
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog

from tfmetrics.report.logfile.archive import Archive
from tfmetrics.report.logfile.events import EventFormat, event_of, file_header, framed
from tfmetrics.report.logfile.rows import Format, Row, Span, excerpt
from tfmetrics.report.logfile.text import CsvFormat, as_step, contains, json_fields
from tfmetrics_logs.files.log_format import OUR_EVENT_FILES, RESUME_COLUMN
from tfmetrics_logs.files.replace import replacing

_MarkedStep = Callable[[Row], int | None]  # None for a row that is no marker.
_KeysOfReport = Callable[[Row], set[str]]


def upgrade(path: Path, format: Format, archive: Archive) -> bool:
    """Drops the markers, and archives the rows that they cancel. Returns whether there were any."""

    def drop_markers(marked_step: _MarkedStep, keys_of: _KeysOfReport) -> bool:
        if all(marked_step(row) is None for row in format.forwards(path)):
            return False
        cancelled = _cancelled(format.forwards(path), marked_step, keys_of)
        spans = [(row.start, row.end) for row in format.forwards(path) if marked_step(row) is None]
        if cancelled:
            archive.add(None, path, sorted(cancelled))
        with replacing(path, locked=True) as file:
            file.writelines(excerpt(path, format, (s for s in spans if s not in cancelled)))
        return True

    if isinstance(format, EventFormat):
        _join_event_files(path, format)
        return drop_markers(_event_marker, _event_keys)
    if not isinstance(format, CsvFormat):
        may_have_markers = contains(path, f'"{RESUME_COLUMN}"'.encode())
        return may_have_markers and drop_markers(_json_marker, _json_keys)
    if RESUME_COLUMN not in (columns := format.columns(path)):
        return False
    had_markers = drop_markers(_csv_marker, _csv_keys)
    format.rewrite(path, [name for name in columns if name != RESUME_COLUMN])
    return had_markers


def _cancelled(rows: Iterator[Row], marked_step: _MarkedStep, keys_of: _KeysOfReport) -> set[Span]:
    cancelled = set[Span]()
    standing: dict[str, list[tuple[Span, int, set[str]]]] = collections.defaultdict(list)
    at_marker: dict[str, list[tuple[Span, int, set[str]]]] = collections.defaultdict(list)
    for row in rows:
        above = standing[row.category]
        if (marked := marked_step(row)) is not None:
            cancelled |= {span for span, step, _ in above if step > marked}
            above[:] = [each for each in above if each[1] <= marked]
            at_marker[row.category] = [each for each in above if each[1] == marked]
        elif row.step is not None:
            keys, rivals = keys_of(row), at_marker[row.category]
            if keys:
                cancelled |= {span for span, at, its in rivals if at == row.step and its <= keys}
            above.append(((row.start, row.end), row.step, keys))
    return cancelled


def _json_marker(row: Row) -> int | None:
    fields = json_fields(row.content)
    return None if "stats" in fields else as_step(fields.get(RESUME_COLUMN))


def _json_keys(row: Row) -> set[str]:
    stats = json_fields(row.content).get("stats")
    return set(stats) if isinstance(stats, dict) else set()


def _csv_marker(row: Row) -> int | None:
    cells = dict(zip(*row.content, strict=False))
    return as_step(cells[RESUME_COLUMN]) if row.step is None else None


def _csv_keys(row: Row) -> set[str]:
    """An episode or a sample has no category, and is no report."""
    return {name for name, cell in zip(*row.content, strict=False) if cell and row.category}


def _event_marker(row: Row) -> int | None:
    event = event_of(row.content)
    return event.step - 1 if event.HasField("session_log") else None


def _event_keys(row: Row) -> set[str]:
    return {value.tag for value in event_of(row.content).summary.value}


def _join_event_files(path: Path, format: EventFormat) -> None:
    """Formats 1 and 2 have a file for each restart. `path` is the last of them."""
    if others := sorted(set(path.parent.glob(OUR_EVENT_FILES)) - {path}):
        for each in others:
            format.repair(each)
        with replacing(path, locked=True) as file:
            file.writelines([file_header(), *_events_in([*others, path], format)])
        for each in others:
            each.unlink()


def _events_in(paths: list[Path], format: EventFormat) -> Iterator[bytes]:
    """A file that repeats earlier steps without a marker is given one."""
    steps: dict[str, int] = {}
    for path in paths:
        is_marked = False
        for row in format.forwards(path):
            if row.step is not None and _event_marker(row) is None:
                tags = _event_keys(row)
                if not is_marked and any(steps.get(tag, -1) >= row.step for tag in tags):
                    yield framed(Event(step=row.step, session_log=SessionLog()))
                steps |= dict.fromkeys(tags, row.step)
            is_marked |= row.step is not None
            yield row.content
