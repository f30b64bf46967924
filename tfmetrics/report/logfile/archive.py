"""The files in `earlier/`, which hold the rows that have left a log.

`run.2.after-<row>.jsonl` is the second such file, or branch, of `run.jsonl`. `<row>` identifies the
row that preceded its rows, which is in the log or in another branch. Without `.after-<row>`, its
rows began the log. So any history can be put together again, and no row is stored twice.
"""

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from tfmetrics.report.logfile.rows import Format, Row, excerpt, name_of
from tfmetrics_logs.files.append_file import around, sync
from tfmetrics_logs.files.log_format import EARLIER
from tfmetrics_logs.files.replace import replacing

_ROWS_AT_ONCE = 10_000


class Branch(NamedTuple):
    number: int
    follows: str | None
    path: Path


class Trail(NamedTuple):
    """A history: the log up to the row `last`, and then some branches, each up to a row."""

    last: Row | None
    parts: list[tuple[Branch, Row]]


class Archive:
    """The branches of the log that is called `name`, whose lock the caller holds."""

    def __init__(self, name: Path, format: Format) -> None:
        self._folder, self._stem, self._suffix = name.with_name(EARLIER), name.stem, name.suffix
        self._format = format

    def branches(self) -> list[Branch]:
        """All branches, newest first."""
        name = rf"{re.escape(self._stem)}\.(\d+)(?:\.after-([0-9a-f]+))?{re.escape(self._suffix)}"
        matches = ((re.fullmatch(name, path.name), path) for path in self._folder.glob("*"))
        found = [Branch(int(match[1]), match[2], path) for match, path in matches if match]
        return sorted(found, key=lambda branch: -branch.number)

    def add(
        self, follows: Row | None, source: Path, spans: Iterable[tuple[int, int]], number: int = 0
    ) -> Branch:
        """Copies the rows between those offsets of `source`, by default under a new number."""
        number = number or 1 + max((branch.number for branch in self.branches()), default=0)
        name = name_of(follows, self._format)
        path = self._folder / f"{self._stem}.{number}{f'.after-{name}' * bool(name)}{self._suffix}"
        with replacing(path, locked=True) as file:
            file.writelines(excerpt(source, self._format, spans))
        return Branch(number, name, path)

    def exchange(
        self, log: Path, kept: Row | None, staying: list[Row], parts: list[tuple[Branch, Row]]
    ) -> Branch | None:
        """Has `parts` and then `staying` follow `kept`. Returns the branch of the other rows."""
        size, spans = kept.end if kept else 0, [(row.start, row.end) for row in staying]
        starts = {row.start for row in staying}
        first = next((r for r in self._format.forwards(log, size) if r.start not in starts), None)
        if not (first or parts):
            return None
        branch = first and self.add(kept, log, around(spans, first.start, log.stat().st_size))
        spare = self.add(kept, log, spans) if staying else None  # In case of a kill.
        os.truncate(log, size)
        for part, last in parts:
            self._copy(_up_to(last, self._format.forwards(part.path)), log)
        self._copy(iter(staying), log)
        if spare:
            spare.path.unlink()
        for part, last in parts:
            if next(self._format.forwards(part.path, last.end), None):
                self.add(last, part.path, [(last.end, part.path.stat().st_size)], part.number)
            part.path.unlink()
        return branch or None

    def join(self, branch: Branch, later: Branch) -> None:
        """Moves the rows of `later` to the end of `branch`."""
        self._copy(self._format.forwards(later.path), branch.path)
        later.path.unlink()

    def trail_to(self, name: str | None, log: Path, steps: Mapping[str, int]) -> Trail | None:
        """The history that ends in the row of that name and at `steps`; None if a part is gone."""
        unused, parts = self.branches(), list[tuple[Branch, Row]]()
        while name:
            if last := self._find(name, log, steps):
                return Trail(last, parts)
            found = ((each, row) for each in unused if (row := self._find(name, each.path, steps)))
            if (part := next(found, None)) is None:
                return None
            unused.remove(part[0])
            name, parts, steps = part[0].follows, [part, *parts], {}
        return Trail(None, parts)

    def _find(self, name: str, path: Path, steps: Mapping[str, int]) -> Row | None:
        for row in self._format.backwards(path):
            if name_of(row, self._format) == name:
                return row
            if row.step is not None and row.step < steps.get(row.category, row.step):
                break
        return None

    def _copy(self, rows: Iterator[Row], path: Path) -> None:
        while some := list(itertools.islice(rows, _ROWS_AT_ONCE)):
            self._format.append(path, some)
        self._format.append(path, [])  # An empty file gets its header.
        sync(path)


def _up_to(last: Row, rows: Iterator[Row]) -> Iterator[Row]:
    return itertools.takewhile(lambda row: row.end <= last.end, rows)
