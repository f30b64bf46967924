"""Reads JSON objects into a table. Nested keys become "a/b"; our reports, our CSV's columns."""

import collections
import contextlib
import functools
import json
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tfmetrics_logs.files import log_format
from tfmetrics_logs.read.parsers.growing import NotALogError, not_a_log
from tfmetrics_logs.read.table import CUT_SHORT, LogTable

# An irrational offset, so that the items of two lists share rows only if they are equally many.
_OFFSET = 0.5**0.5
_Cells = dict[str, dict[float, object]]  # By column and line.


class JsonParser:
    """Adds objects to a table, over any number of calls."""

    def __init__(self, table: LogTable) -> None:
        self._table, table.is_json = table, True
        self._version: object = ()  # That of the last line of ours.
        self._column_of = functools.cache(log_format.escape_cell)
        self._last_steps: dict[str, float] = {}  # By category.

    def read(self, text: str, first: int) -> int:
        """Adds complete lines, numbered from `first`. Returns the number of lines."""
        texts = text.split("\n")
        self.add((n, self._parse(text, n)) for n, text in enumerate(texts, first) if text.strip())
        return len(texts) - 1

    def finish(self, text: str, line: int) -> None:
        """Adds a last line that has no line end, unless it was cut: then it is not JSON."""
        try:
            records = [(line, self._parse(text, line))] if text.strip() else []
        except NotALogError:
            raise
        except ValueError:
            self._table.note(line, CUT_SHORT)
        else:
            self.add(records)

    def add(self, records: Iterable[tuple[int, object]]) -> None:
        """Adds objects, each with its line."""
        cells: _Cells = collections.defaultdict(dict)
        for line, record in records:
            if not isinstance(record, dict):
                raise self._table.error(line, "expected a JSON object.")
            if "format_version" in record or self._table.kind == "reports":
                self._add_ours(cells, record, line)
                continue
            if isinstance(record.get("config"), dict):  # RLlib repeats it on every line.
                self._table.properties[""].values |= record.pop("config")
            for key, value in record.items():
                _add_foreign(cells, key, value, line)
        self._table.declare(list(cells))
        for name, values in cells.items():
            self._table.add(name, pd.Index(list(values)), _array(list(values.values())))

    def _parse(self, text: str, line: int) -> object:
        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", error)
            if line == 1 and "format_version" not in text:
                raise not_a_log(self._table.name, f"line 1 is not JSON ({reason})") from None
            raise self._table.error(line, f"expected a JSON object a line ({reason}).") from None

    def _add_ours(self, cells: _Cells, record: dict[str, Any], line: int) -> None:
        if "format_version" not in record:
            raise self._table.error(line, "no format_version, unlike the lines above.")
        if record["format_version"] != self._version:
            self._version, self._table.is_verbatim = record["format_version"], True
            self._table.check_version(self._version, line)
            self._table.declare([*log_format.REPORT_COLUMNS, log_format.RESUME_COLUMN])
        category, stats = record.get("category"), record.get("stats", {})
        if isinstance(properties := record.get("properties"), dict):
            continues = record.get(log_format.CONTINUES)
            after = self._last_steps.get(str(category)) if continues else None
            for key, value in properties.items():
                self._table.properties[str(category)].add(key, value, after)
        if isinstance(record.get("step"), int | float):
            self._last_steps[str(category)] = record["step"]
        if "stats" in record and not (isinstance(category, str) and isinstance(stats, dict)):
            raise self._table.error(line, "a report needs a category and an object of stats.")
        if "stats" in record or log_format.RESUME_COLUMN in record:
            for name in ("category", "step", "time", log_format.RESUME_COLUMN):
                if name in record:
                    cells[name][line] = record[name]
        for key, value in stats.items():
            cells[self._column_of(key)][line] = value
        if "seeds" in record:
            self._add_seeds(record["seeds"], line)

    def _add_seeds(self, seeds: dict[str, list[float | None]], line: int) -> None:
        try:
            for key, values in seeds.items():
                own = np.ma.array(np.array(values, np.float64), mask=[v is None for v in values])
                self._table.seeds.setdefault(self._column_of(key), {})[line] = own
        except (AttributeError, TypeError, ValueError, np.ma.MaskError):
            raise self._table.error(line, "seeds must be an object of lists of numbers.") from None


def _add_foreign(cells: _Cells, name: str, value: object, line: float) -> None:
    """Flattens as it goes, since `leaves` would triple the time for a nested line of RLlib's."""
    if type(value) is dict:
        for key, part in value.items():
            _add_foreign(cells, f"{name}/{key}", part, line)
    elif type(value) is list and type(line) is int:  # A list within a list stays text.
        cells.setdefault(name, {})
        for index, item in enumerate(value):
            _add_foreign(cells, name, item, line + (index + _OFFSET) / len(value))
    else:
        cells[name][line] = value


def _array(values: list[object]) -> pa.Array:
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {bool}:
        return pa.array(values)
    if kinds <= {int, float}:
        with contextlib.suppress(pa.ArrowInvalid):  # An integer that a float would round.
            return pa.array(values, pa.float64())
    texts = (v if v is None else str(v).encode(errors="backslashreplace") for v in values)
    return pa.array(texts, pa.string())
