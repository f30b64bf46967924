"""A file with a JSON object on each line."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tfmetrics.report.logfile.lines import Line, LineFormat, as_step, check_version, contains
from tfmetrics.report.logfile.rows import Row
from tfmetrics_logs.files.append_file import append
from tfmetrics_logs.files.log_format import FORMAT_VERSION, RESUME_COLUMN
from tfmetrics_logs.files.strict_json import strict_json


def json_row(**fields: Any) -> Row:
    """A new row of those fields, among which is its category."""
    line = strict_json({"format_version": FORMAT_VERSION, **fields})
    return Row(fields["category"], fields.get("step"), line)


class JsonlFormat(LineFormat):
    """A row's content is its line."""

    def __init__(self) -> None:
        super().__init__(b'{"format_version": ')

    def append(self, path: Path, rows: Sequence[Row]) -> None:
        append(path, "".join(f"{row.content}\n" for row in rows).encode())

    def identity(self, row: Row) -> object:
        return row.content

    def may_have_markers(self, path: Path) -> bool:
        return contains(path, f'"{RESUME_COLUMN}"'.encode())

    def keys(self, row: Row) -> set[str]:
        return set(_fields(row.content).get("stats", ()))

    def _rows(self, path: Path, records: Iterable[Line]) -> Iterator[Row]:
        for at, record in records:
            if line := record.decode("utf-8-sig", "replace").strip():
                fields = _fields(line)
                is_marker = RESUME_COLUMN in fields and "stats" not in fields
                step = as_step(fields.get(RESUME_COLUMN if is_marker else "step"))
                yield Row(str(fields.get("category")), step, line, at, at + len(record), is_marker)

    def _check_record(self, path: Path, start: int, text: str) -> None:
        if text.strip():
            if "format_version" not in (fields := _fields(text)):
                raise ValueError("is not a JSON object with a format_version")
            check_version(fields["format_version"])

    def _is_whole(self, line: bytes) -> bool:
        return super()._is_whole(line) or bool(_fields(line.decode("utf-8-sig", "replace")))


def _fields(line: str) -> dict[str, Any]:
    try:
        parsed = json.loads(line)
    except ValueError:
        return {}
    return parsed if isinstance(parsed, dict) else {}
