"""Reads JSON objects into a table. Nested keys become "a/b"; our reports, our CSV's columns."""

import collections
import contextlib
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from tfmetrics_logs.files import log_format
from tfmetrics_logs.files.labels import KeyPath, Labels, leaves
from tfmetrics_logs.read.parsers.files import ARROW_BLOCK_BYTES, Lines
from tfmetrics_logs.read.parsers.table import CUT_SHORT, Table

_ARROW_TYPES = {int: pa.float64(), float: pa.float64(), str: pa.string(), bool: pa.bool_()}
_QUOTED_NUMBER = re.compile(r': "(NaN|-?Infinity)"')  # Arrow takes these only without quotes.


class JsonReader:
    """Adds objects to a table, over any number of calls.

    Python reads lines that bring something new, such as a key, a property or a fault. Arrow reads
    those that hold only what has been seen before.
    """

    def __init__(self, table: Table) -> None:
        self._table, table.is_json = table, True
        self._seen: dict[KeyPath, tuple[str, pa.DataType]] = {}  # Each field's column and type.
        self._labels: dict[str, Labels] = collections.defaultdict(Labels)  # By category.
        self._last_steps: dict[str, Any] = {}  # By category.

    def read(self, lines: Lines) -> None:
        columns = self._familiar_columns(lines)
        for name, cells in columns.items():
            self._table.add(name, pd.RangeIndex(lines.numbers), cells)
        if columns and self._table.kind == "reports":
            categories = columns["category"]
            for category in categories.unique():
                steps = columns["step"].filter(pc.equal(categories, category))
                self._last_steps[category.as_py()] = steps[-1].as_py()
        if not columns:
            texts = zip(lines.numbers, lines.text.split("\n"), strict=False)
            self.add((line, self._parse(text, line)) for line, text in texts if text.strip())

    def finish(self, text: str, line: int) -> None:
        """Adds a last line that has no line end, unless it was cut: then it is not JSON."""
        if text.strip():
            try:
                record = self._parse(text, line)
            except ValueError:
                return self._table.warn(line, CUT_SHORT)
            self.add([(line, record)])

    def add(self, records: Iterable[tuple[int, Any]]) -> None:
        """Adds objects, each with its line."""
        columns: dict[str, dict[int, Any]] = collections.defaultdict(dict)
        for line, record in records:
            if not isinstance(record, dict):
                raise self._table.error(line, "expected a JSON object a line.")
            is_ours = "format_version" in record or self._table.kind == "reports"
            for name, value in (self._ours if is_ours else self._foreign)(record, line):
                columns[name][line] = value
        self._table.declare(list(columns))
        for name, values in columns.items():
            self._table.add(name, pd.Index(list(values)), _cells(list(values.values())))

    def _parse(self, text: str, line: int) -> Any:
        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", error)
            raise self._table.error(line, f"expected a JSON object a line ({reason}).") from None

    def _foreign(self, record: dict[str, Any], _: int) -> Iterator[tuple[str, Any]]:
        if isinstance(record.get("config"), dict):  # RLlib repeats it on every line.
            self._table.properties |= {("", k): v for k, v in record.pop("config").items()}
        for path, value in leaves(record):
            name = "/".join(path)
            if type(value) in _ARROW_TYPES:
                self._seen[path] = name, _ARROW_TYPES[type(value)]
            yield name, value

    def _ours(self, record: dict[str, Any], line: int) -> Iterator[tuple[str, Any]]:
        if "format_version" not in record:
            raise self._table.error(line, "no format_version, unlike the lines above.")
        self._table.check_version(record["format_version"], line)
        category, stats = record.get("category"), record.get("stats", {})
        if self._table.kind != "reports":
            self._table.is_verbatim = True
            self._table.declare([*log_format.REPORT_COLUMNS, log_format.RESUME_COLUMN])
            self._seen = {(name,): (name, pa.float64()) for name in log_format.REPORT_COLUMNS}
            self._seen["category",] = "category", pa.string()
        if isinstance(properties := record.get("properties"), dict):
            self._add_properties(str(category), properties, record.get(log_format.CONTINUES))
        if isinstance(record.get("step"), int | float):
            self._last_steps[str(category)] = record["step"]
        if "stats" in record and not (isinstance(category, str) and isinstance(stats, dict)):
            raise self._table.error(line, "a report needs a category and an object of stats.")
        if "stats" in record or log_format.RESUME_COLUMN in record:
            for name in ("category", "step", "time", log_format.RESUME_COLUMN):
                yield name, record.get(name)
        for key, value in stats.items():
            if ("stats", key) not in self._seen:
                self._seen["stats", key] = log_format.escape_cell(key), pa.float64()
            yield self._seen["stats", key][0], value

    def _add_properties(self, category: str, properties: dict[str, Any], continues: Any) -> None:
        labels = self._labels[category]
        for key, value in properties.items():
            labels.add(key, value, self._last_steps.get(category) if continues else None)
        self._table.properties |= {(category, key): v for key, v in labels.values.items()}

    def _familiar_columns(self, lines: Lines) -> dict[str, pa.Array]:
        """Returns the cells, by Arrow, if every line is an object of fields that have been seen."""
        text, count = lines.text, len(lines.numbers)
        names = {name for name, _ in self._seen.values()}
        is_sparse = count * len(names) > len(text)  # Arrow would make room for every cell.
        all_objects = (
            text.count("\n{") + text.startswith("{") == count
        )  # It crashes on a bare null.
        if is_sparse or not all_objects or len(names) < len(self._seen):
            return {}
        if self._table.kind == "reports" and ('"NaN"' in text or 'Infinity"' in text):
            text = _QUOTED_NUMBER.sub(r": \1", text)
        with contextlib.suppress(ValueError, RecursionError, pa.ArrowCancelled):
            fields = _struct({path: kind for path, (_, kind) in self._seen.items()})
            rows = pyarrow.json.read_json(
                pa.BufferReader(text.encode()),
                pyarrow.json.ReadOptions(block_size=ARROW_BLOCK_BYTES),
                pyarrow.json.ParseOptions(pa.schema(fields), unexpected_field_behavior="error"),
            )
            lacks_fields = self._table.kind == "reports" and any(c.null_count for c in rows.columns)
            if rows.num_rows == count and not lacks_fields:
                arrays = dict(_arrays(rows.to_struct_array().combine_chunks()))
                return {name: arrays[path] for path, (name, _) in self._seen.items()}
        return {}


def _cells(values: list[Any]) -> pa.Array:
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {bool}:
        return pa.array(values)
    if kinds <= {int, float}:
        with contextlib.suppress(pa.ArrowInvalid):  # An integer that a float would round.
            return pa.array(values, pa.float64())
    texts = (v if v is None else str(v).encode(errors="backslashreplace") for v in values)
    return pa.array(texts, pa.string())


def _struct(kinds: dict[KeyPath, pa.DataType]) -> pa.StructType:
    children: dict[str, dict[KeyPath, pa.DataType]] = collections.defaultdict(dict)
    for path, kind in kinds.items():
        children[path[0]][path[1:]] = kind
    if any(() in child and len(child) > 1 for child in children.values()):
        raise ValueError("A field is an object on some lines only.")
    return pa.struct(
        {k: child[()] if () in child else _struct(child) for k, child in children.items()}
    )


def _arrays(cells: pa.Array, path: KeyPath = ()) -> Iterator[tuple[KeyPath, pa.Array]]:
    if not pa.types.is_struct(cells.type):
        yield path, cells
        return
    for field, child in zip(cells.type, cells.flatten(), strict=True):
        yield from _arrays(child, (*path, field.name))
