"""The columns of one file. A row is identified by its line number.

A column of numbers is a pandas Series on its lines. So an empty cell takes no room, and differs
from a NaN, as it would not in one wide DataFrame.

The items of a list in JSON get fractional line numbers, such as 3.2 and 3.5. They share the other
values of line 3, such as its step or its seed.
"""

import collections
import copy
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tfmetrics_logs.files import log_format
from tfmetrics_logs.files.arguments import check_choice, listed
from tfmetrics_logs.files.labels import Properties
from tfmetrics_logs.read import numerals
from tfmetrics_logs.read.names import USUAL_LABELS, canonical, is_among

REPEATS = ("seeds", "pool", "last", "append")
CUT_SHORT = "skipped the last line, which is unfinished."
EMPTY = pd.Series(np.empty(0))
Columns = dict[str, pd.Series]
# Our three logs, the two of Stable-Baselines3, and any other table.
LogKind = Literal["reports", "episodes", "samples", "monitor", "progress", "plain"]


class ReadOptions(NamedTuple):
    """The user's choice of the columns that give a table's steps and tell its runs apart."""

    step_key: str | None = None
    split_by: Sequence[str] = ()  # Always labels.
    group_by: Sequence[str] = ()  # With `task_by`, treated like the well-known labels.
    task_by: str | None = None
    repeats: str | None = None  # With "pool", only well-known or named columns split runs.
    splits: bool = True  # If not, all rows are one run.
    splits_seeds: bool = True  # If not, a `Run` of many seeds is one run, with their means.

    @classmethod
    def of(
        cls,
        step_key: str | None,
        split_by: str | Sequence[str] | None,
        group_by: str | Sequence[str] | None,
        task_by: str | None,
        repeats: str | None,
    ) -> "ReadOptions":
        """Returns the options that those arguments of a public function ask for."""
        check_choice("repeats", repeats, [None, *REPEATS])
        return cls(step_key, listed(split_by), listed(group_by), task_by, repeats)


AS_ONE_RUN = ReadOptions(splits=False)


def values_at(column: pd.Series, lines: pd.Index) -> np.ndarray:
    """Returns float64 `[N]`: a column's numbers on those lines, NaN where there is none."""
    values = column.to_numpy()
    if not column.index.equals(lines):
        return pd.api.extensions.take(values, _places(column.index, lines), allow_fill=True)
    values.flags.writeable = True  # Users get this array, and pandas has no more use for it.
    return values


def _only(column: pd.Series, lines: pd.Index) -> pd.Series:
    """Returns the part of a column that is on those ascending lines."""
    places = column.index.get_indexer(lines)
    if not (is_filled := places >= 0).all():
        lines, places = lines[is_filled], places[is_filled]
    return pd.Series(column.to_numpy()[places], lines, copy=False)


class LogTable:
    """The columns of one file, under the names that the file gives them. `name` is for messages."""

    def __init__(self, name: str, options: ReadOptions = AS_ONE_RUN) -> None:
        self.name, self.options = name, options
        self.named_labels = [*options.split_by, *options.group_by, *listed(options.task_by)]
        self.title = ""  # The text above a CSV's header.
        self.numbers: dict[str, list[pd.Index]] = {}  # For every column, the lines that have one.
        self.texts: dict[str, list[tuple[pd.Index, pa.Array]]] = {}
        self.text_counts, self.flag_counts = collections.Counter[str](), collections.Counter[str]()
        self.properties: dict[str, Properties] = collections.defaultdict(Properties)  # By category.
        self.seeds: dict[str, dict[int, np.ma.MaskedArray]] = {}  # Reports' by column and line.
        self.format_2_from = sys.maxsize  # The first line of that format.
        self.is_verbatim = False  # Whether it is as we wrote it, so that case and spaces count.
        self.is_json = False
        self.kind: LogKind = "plain"
        self.metrics: list[str] = []  # The keys, if a column names them.
        self.has_several_runs = False  # If so, no row is dropped as replayed.
        self.roles: dict[str | None, str] = {}  # Our columns that are never a series.
        self.notes: dict[str, None] = {}  # What to warn of.
        self.skipped: dict[str, str] = {}  # For each column that was skipped, the reason.
        self._first_texts: dict[str, tuple[int, str]] = {}  # The line, and the cell.
        self._buffers: dict[str, tuple[np.ndarray, int]] = {}  # And how much of each is in use.
        self._columns: Columns = {}  # Views of those.
        self._spellings: dict[str, str] = {}

    def declare(self, names: list[str]) -> None:
        """Adds columns, and tells `kind` from them."""
        self.numbers |= {name: [] for name in names if name not in self.numbers}
        if not self.is_verbatim:  # NumPy's savetxt puts "# " before the first name.
            self._spellings = {canonical(n.lstrip("#")): n for n in reversed(self.numbers)}
        if self.find("format_version"):
            is_episode_log = self.find("environment") and not self.find("category")
            is_episode_log = is_episode_log or tuple(names[:6]) == log_format.EPISODE_COLUMNS
            self.kind = "episodes" if is_episode_log else "reports"
            texts = ["category", "group"] if is_episode_log else ["category"]
            self.roles = {self.find(name): name for name in ["format_version", *texts]}
        elif self.find("caseid") and self.find("reward"):
            self.kind = "samples"
        elif all(map(self.find, "rlt")) and ("t_start" in self.title or len(self.numbers) == 3):
            self.kind = "monitor"
        else:
            self.kind = "progress" if self.find("time/total_timesteps") else "plain"

    def is_label(self, name: str) -> bool:
        """Whether a column's text is kept, whatever it holds."""
        is_usual = self.kind == "plain" and is_among(name, USUAL_LABELS)
        return is_usual or name in self.roles or is_among(name, self.named_labels)

    def add(self, name: str, lines: pd.Index, cells: pa.Array, decimal: str = ".") -> None:
        """Appends `[N]` cells, as text, numbers or flags, to a column. Null is an empty cell."""
        lines, cells = _filled(lines, cells), cells.drop_null()
        role = self.roles.get(name)
        if role == "format_version":
            for version in cells.unique():
                self.check_version(version.as_py(), lines[pc.index(cells, version).as_py()])
        if role == "format_version" or not len(cells):
            return
        if role is None:
            numbers, is_text, flag_count = numerals.parse(cells, decimal)
            if is_text.true_count and name not in self._first_texts:
                row = pc.index(is_text, True).as_py()
                self._first_texts[name] = (lines[row], cells[row].as_py())
            self.text_counts[name] += is_text.true_count
            self.flag_counts[name] += flag_count
            if numbers.null_count < len(numbers):
                self._extend(name, _filled(lines, numbers), numbers.drop_null().to_numpy())
        if self.text_counts[name] or self.is_label(name):
            cells = cells if pa.types.is_dictionary(cells.type) else cells.cast(pa.string())
            self.texts.setdefault(name, []).append((lines, cells.dictionary_encode()))

    def find_all(self, names: Iterable[str | None]) -> list[str]:
        """Returns those of the names that columns have, as the file spells them."""
        found = (n if n in self.numbers else self._spellings.get(canonical(n)) for n in names if n)
        return list(filter(None, found))

    def find(self, name: str | None) -> str | None:
        return next(iter(self.find_all([name])), None)

    def column(self, name: str) -> pd.Series:
        """Returns the numbers of the column that `find` names, or an empty one."""
        name = self.find(name) or ""
        if name not in self._columns and (lines := self.numbers.get(name)):
            lines[:] = [lines[0].append(lines[1:])] if lines[1:] else lines
            buffer, size = self._buffers[name]
            self._columns[name] = pd.Series(buffer[:size], lines[0], copy=False)
        return self._columns.get(name, EMPTY)

    def required(self, name: str, lines: pd.Index) -> np.ndarray:
        """Returns float64 `[N]`: a column that must have a number on each of the lines."""
        values = values_at(self.column(name), lines)
        if not (valid := np.isfinite(values)).all():
            raise self.error(lines[~valid][0], f"the row needs a number for {name!r}.")
        return values

    def labels(self, name: str, lines: pd.Index) -> pd.Categorical:
        """Returns `[N]`: a column's text on those lines, NaN where it is empty."""
        if not (blocks := self.texts.get(self.find(name) or "")):
            return pd.Categorical([None] * len(lines))
        pieces, cells = zip(*blocks, strict=True)
        found = pa.chunked_array(cells).to_pandas().array
        texts = [self._label(cell) or None for cell in found.categories]
        if self.kind == "plain":  # People spell a label in several ways.
            first: dict[str, str] = {}
            texts = [text and first.setdefault(canonical(text), text) for text in texts]
        numbers, names = pd.factorize(pd.Index(texts, object))
        codes, own = numbers.astype(np.int32)[found.codes], pieces[0].append(list(pieces[1:]))
        codes = codes if own.equals(lines) else np.append(codes, -1)[_places(own, lines)]
        return pd.Categorical.from_codes(codes, names)

    def numeric_columns(self) -> Columns:
        """Returns the columns that hold numbers. Stray text among numbers is an error."""
        for name, (line, cell) in self._first_texts.items():
            if self.is_label(name):
                continue
            has_other_mark = numerals.decimal_marks(cell)
            reason = "has another decimal mark" if has_other_mark else "is not a number"
            fault = f"{cell[:40]!r} in column {name!r} {reason}"
            number_count = len(self.column(name)) - self.flag_counts[name]
            # A sampled input, or an episode's info, may be "auto" in one row and 3 in the next.
            is_free = self.kind in ("episodes", "samples")
            is_free = is_free and name not in self.find_all(log_format.LEADING_COLUMNS[self.kind])
            if number_count >= self.text_counts[name] and not is_free:
                raise self.error(line, f"{fault}. Correct the cell, or empty it.")
            if number_count or has_other_mark or numerals.is_dressed_number(cell):
                message = f"{fault}, so the column is skipped. Save it as plain numbers."
                self.skipped[name] = self.note(line, message)
        plain = (name for name in self.numbers if name not in self._first_texts)
        return {name: column for name in plain if len(column := self.column(name))}

    def part(self, columns: Columns, lines: pd.Index) -> "LogTable":
        """Returns a table of those columns on those ascending lines."""
        part = copy.copy(self)
        part._keep({name: _only(column, lines) for name, column in columns.items()})  # noqa: SLF001
        return part

    def check_version(self, version: object, line: int) -> None:
        """Refuses a row of one of our logs that this release cannot be sure to understand."""
        cell = str(version).strip()
        if not re.fullmatch(r"[12]([.,]0*)?|", cell):
            fault = f"the format_version is {cell[:40]}, and this tfmetrics reads up to version 2."
            raise self.error(line, f"{fault} A newer log needs a newer tfmetrics.")
        if cell.startswith("2"):
            self.format_2_from = min(self.format_2_from, line)

    def error(self, line: float, message: str) -> ValueError:
        """Returns an error that names the file and the line."""
        return ValueError(f"{self.name}, line {int(line)}: {message}")

    def note(self, line: float, message: str) -> str:
        """Adds a warning to the `notes`, which a table's parts share, and returns its text."""
        self.notes[text := str(self.error(line, message))] = None
        return text

    def _extend(self, name: str, lines: pd.Index, values: np.ndarray) -> None:
        # Joining a list of blocks at the end would take more time and memory.
        buffer, start = self._buffers.get(name, (np.empty(0), 0))
        if (end := start + len(values)) > len(buffer):
            full, buffer = buffer, np.empty(3 * start + end)  # Pages cost nothing until used.
            buffer[:start] = full[:start]
        buffer[start:end] = values
        self._buffers[name] = buffer, end
        self.numbers[name].append(lines)
        self._columns.pop(name, None)

    def _keep(self, columns: Columns) -> None:
        self.numbers = {name: [] for name in self.numbers}
        self._columns, self._first_texts = columns, {}

    def _label(self, cell: str) -> str:
        if self.is_json:
            return cell
        # Our writers quote text that starts with a space, so such a cell has been padded.
        cell = cell if self.is_verbatim and cell == cell.lstrip() else cell.strip()
        return log_format.unescape_cell(cell) if self.kind in log_format.LEADING_COLUMNS else cell


def _filled(lines: pd.Index, cells: pa.Array) -> pd.Index:
    return lines[cells.is_valid().to_numpy(zero_copy_only=False)] if cells.null_count else lines


def _places(own: pd.Index, lines: pd.Index) -> np.ndarray:
    """Returns where each line is among `own`, or -1. An item of a list falls back to its line."""
    places = own.get_indexer(lines)
    if lines.dtype.kind == "f":
        places = np.where(places < 0, own.get_indexer(lines // 1), places)
    return places
