"""Reports and properties as lines of JSON."""

import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfmetrics.config import configurable
from tfmetrics.report.line_log import LineLog, as_step, check_version
from tfmetrics.report.log import Log
from tfmetrics.report.record import Report
from tfmetrics.report.rows import Row, Rows
from tfmetrics_logs.files.append_file import AppendFile
from tfmetrics_logs.files.log_format import CONTINUES, FORMAT_VERSION, RESUME_COLUMN
from tfmetrics_logs.files.strict_json import strict_json


@configurable
class JsonlWriter(LineLog):
    """Appends each report and each property to a file, as a line of JSON.

    Reporters and threads may share one writer.

    Args:
        path: A local file, which is continued if it exists. Missing folders are created.

    Attributes:
        path: The absolute path of the file.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path, _JsonlFormat(), first_bytes=b'{"format_version": ')

    def write(self, report: Report) -> None:
        stats = {key: summary.value for key, summary in report.stats.items()}
        with self._writing() as file:
            self._make_way(file, report.category, report.step)
            self._add(
                file, category=report.category, step=report.step, time=report.time, stats=stats
            )

    def write_property(self, category: str, key: str, value: Any) -> None:
        with self._writing() as file:
            flag = {CONTINUES: True} if self._continues_a_run else {}
            self._add(file, category=category, time=time.time(), properties={key: value}, **flag)

    def log_of(self, category: str) -> Log:
        """Internal: the log that a restore rewinds. All categories share it."""
        return self

    def _add(self, file: AppendFile, **fields: Any) -> None:
        line = strict_json({"format_version": FORMAT_VERSION, **fields})
        file.append(line.encode() + b"\n")
        self._note_added(Row(fields["category"], fields.get("step"), line))

    def _check_lines(self, lines: Iterator[str]) -> None:
        for number, line in enumerate(lines, 1):
            if line.strip():
                record = _parse_object(line)
                if record is None or "format_version" not in record:
                    raise ValueError(f"line {number} is not a JSON object with a format_version")
                check_version(record["format_version"], number)

    def _is_whole(self, unterminated_line: bytes) -> bool:
        return _parse_object(unterminated_line) is not None


class _JsonlFormat:
    """A row's content is its line."""

    def read(self, path: Path) -> Iterator[Row]:
        with path.open(encoding="utf-8-sig", newline="\n") as content:
            for line in filter(None, map(str.strip, content)):
                record = _parse_object(line) or {}
                is_marker = RESUME_COLUMN in record and "stats" not in record
                step = as_step(record.get(RESUME_COLUMN if is_marker else "step"))
                yield Row(str(record.get("category")), step, line, is_marker)

    def encode(self, rows: Rows) -> Iterator[bytes]:
        return (f"{row.content}\n".encode() for row in rows())

    def identity(self, row: Row) -> object:
        return row.content

    def keys(self, row: Row) -> set[str]:
        return set(json.loads(row.content).get("stats", ()))


def _parse_object(line: str | bytes) -> dict[str, Any] | None:
    try:
        parsed = json.loads(line)
    except ValueError:
        return None
    return parsed if isinstance(parsed, dict) else None
