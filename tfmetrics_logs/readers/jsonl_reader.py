"""Reads a JSON object a line into a table."""

import collections
import itertools
import json
from collections.abc import Iterable
from typing import Any

import numpy as np

from tfmetrics_logs import log_format
from tfmetrics_logs.readers.table import CUT_SHORT, Table

_LINES_PER_BATCH = 5_000


class JsonlReader:
    """Adds lines to a table, over any number of calls. Our reports get the columns of our CSV."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._lines_read = 0

    def read(self, lines: Iterable[str]) -> None:
        """Adds the next whole lines."""
        lines = iter(lines)
        while batch := list(itertools.islice(lines, _LINES_PER_BATCH)):
            fields: dict[str, dict[int, Any]] = collections.defaultdict(dict)
            stats: dict[str, dict[int, Any]] = collections.defaultdict(dict)
            for line, text in enumerate(batch, self._lines_read + 1):
                if text.strip():
                    record_fields, record_stats = self._split(self._parse(text, line), line)
                    for name, value in record_fields.items():
                        fields[name][line] = value
                    for name, value in record_stats.items():
                        stats[name][line] = value
            self._lines_read += len(batch)
            for name, values in fields.items():
                self._add(name, values)
            for name, values in stats.items():
                self._add(log_format.escape_cell(name), values)

    def read_unfinished(self, text: str) -> None:
        """Adds a last line that has no line end, unless it was cut: then it is not JSON."""
        try:
            self._parse(text, self._lines_read + 1)
        except ValueError:
            self._table.warn(self._lines_read + 1, CUT_SHORT)
        else:
            self.read([text])

    def _parse(self, text: str, line: int) -> dict[str, Any]:
        try:
            record = json.loads(text)
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", error)
            raise self._table.error(line, f"expected a JSON object a line ({reason}).") from None
        if not isinstance(record, dict):
            raise self._table.error(line, "expected a JSON object a line.")
        return record

    def _split(self, record: dict[str, Any], line: int) -> tuple[dict[str, Any], dict[str, Any]]:
        """Returns a record's own fields and, if it is a report of ours, its stats."""
        if "format_version" not in record:
            if self._table.category_lines:
                raise self._table.error(line, "no format_version, unlike the lines above.")
            return record, {}
        if record["format_version"] != log_format.FORMAT_VERSION:
            self._table.check_version(str(record["format_version"]), line)
        if "stats" not in record:
            return {}, {}
        category, stats = record.get("category"), record["stats"]
        if not isinstance(category, str) or not isinstance(stats, dict):
            raise self._table.error(line, "a report needs a category and an object of stats.")
        if not self._table.category_lines:
            for name in log_format.REPORT_COLUMNS:
                self._add(name, {})
        self._table.category_lines[category].append(line)
        return {"step": record.get("step"), "time": record.get("time")}, stats

    def _add(self, name: str, values: dict[int, Any]) -> None:
        column, lines = self._table.columns[name], np.fromiter(values, np.int64, len(values))
        if set(map(type, values.values())) <= {int, float}:
            try:
                return column.add_numbers(lines, np.fromiter(values.values(), float, len(values)))
            except OverflowError:
                pass  # Read as text, an integer too large for a float is infinite.
        column.add_cells(lines, [str(value) for value in values.values()])
