"""Reports and properties as lines of JSON."""

import json
import os
import time
from collections.abc import Iterator
from typing import Any

from tfmetrics.config import configurable
from tfmetrics.report.line_log import LineLog, check_version
from tfmetrics.report.record import Report
from tfmetrics_logs.log_format import FORMAT_VERSION
from tfmetrics_logs.strict_json import strict_json


@configurable
class JsonlWriter(LineLog):
    """Appends a line of strict JSON to `path` for each report and each property."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path, first_bytes=b'{"format_version": ')
        self._last_steps: dict[str, Any] = {}  # By category.

    def write(self, report: Report) -> None:
        stats = {key: summary.value for key, summary in report.stats.items()}
        self._write_line(category=report.category, step=report.step, time=report.time, stats=stats)
        self._last_steps[report.category] = report.step

    def write_property(self, category: str, key: str, value: Any) -> None:
        self._write_line(category=category, time=time.time(), properties={key: value})

    def resume(self, category: str, step: int) -> None:
        """Writes the marker that abandons the category's reports after `step`."""
        self.open()
        if not step:
            if category not in self._last_steps:
                return
            if self._last_steps[category]:
                self._warn_of_fresh_start()
        self._write_line(category=category, time=self._time_of_new_marker(), resumed_from=step)

    def retract(self, category: str, since: float) -> None:
        """Sets aside the category's reports and markers, from the time `since` on."""
        times = self._own_times(since)
        with self._writing() as file:
            kept: list[bytes] = []
            warm_up: list[bytes] = []
            for line in self.path.read_bytes().splitlines(keepends=True):
                record = _parse_object(line) or {}
                is_history = "properties" not in record and record.get("category") == category
                is_undone = is_history and (warm_up or record.get("time") in times)
                (warm_up if is_undone else kept).append(line)
            if warm_up:
                self._set_warm_up_aside(b"".join(warm_up))
                file.replace(kept)

    def _write_line(self, **fields: Any) -> None:
        line = strict_json({"format_version": FORMAT_VERSION, **fields})
        with self._writing() as file:
            file.append(line.encode() + b"\n")

    def _check_lines(self, lines: Iterator[str]) -> None:
        self._last_steps = {}
        for number, line in enumerate(lines, 1):
            if line.strip():
                record = _parse_object(line)
                if record is None or "format_version" not in record:
                    raise ValueError(f"line {number} is not a JSON object with a format_version")
                check_version(record["format_version"], number)
                if "stats" in record:
                    self._last_steps[str(record.get("category"))] = record.get("step")

    def _is_whole(self, unterminated_line: bytes) -> bool:
        return _parse_object(unterminated_line) is not None


def _parse_object(line: str | bytes) -> dict[str, Any] | None:
    try:
        parsed = json.loads(line)
    except ValueError:
        return None
    return parsed if isinstance(parsed, dict) else None
