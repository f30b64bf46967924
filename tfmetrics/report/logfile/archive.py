"""The files in `earlier/`, which hold the rows that have left a log.

`run.2.after-<row>.jsonl` is the second such file, or branch, of `run.jsonl`. `<row>` identifies its
parent: the row that preceded its rows, which is in the log or in another branch. Without
`.after-<row>`, its rows began the log. So any history can be put together again, and no row is
stored twice. For example:

    the log has                    a b c d
    it goes back to b, and on      a b e        run.1.after-b has c d
    it goes back to c              a b c        run.1.after-c has d, and run.2.after-b has e
"""

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tfmetrics.report.logfile.rows import Format, Row, Span, excerpt, row_id
from tfmetrics_logs.files.append_file import around, sync
from tfmetrics_logs.files.log_format import EARLIER
from tfmetrics_logs.files.replace import replacing

_ROWS_AT_ONCE = 10_000


class Branch(NamedTuple):
    number: int
    parent_id: str | None
    path: Path


class LogHistory(NamedTuple):
    """The log up to the row `last_kept`, and then some branches, each up to a row of its own."""

    last_kept: Row | None
    branches: Sequence[tuple[Branch, Row]] = ()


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
        self, parent: Row | None, source: Path, spans: Iterable[Span], number: int = 0
    ) -> Branch:
        """Copies the rows between those offsets of `source`, by default under a new number."""
        number = number or 1 + max((branch.number for branch in self.branches()), default=0)
        parent_id = row_id(parent, self._format)
        after = f".after-{parent_id}" if parent_id else ""
        path = self._folder / f"{self._stem}.{number}{after}{self._suffix}"
        with replacing(path, locked=True) as file:
            file.writelines(excerpt(source, self._format, spans))
        return Branch(number, parent_id, path)

    def replace_tail(self, log: Path, history: LogHistory, staying: list[Row]) -> Branch | None:
        """Makes the log that history, followed by the rows of its old tail that are `staying`.

        Returns the new branch, which has the rest of the tail.
        """
        parent, spans = history.last_kept, [(row.start, row.end) for row in staying]
        size, starts = parent.end if parent else 0, {row.start for row in staying}
        first = next((r for r in self._format.forwards(log, size) if r.start not in starts), None)
        if not (first or history.branches):
            return None
        new = (
            self.add(parent, log, around(spans, first.start, log.stat().st_size)) if first else None
        )
        backup = self.add(parent, log, spans) if staying else None  # In case of a kill.
        os.truncate(log, size)
        for branch, last in history.branches:
            self._copy(_up_to(last, self._format.forwards(branch.path)), log)
        self._copy(iter(staying), log)
        if backup:
            backup.path.unlink()
        for (number, _, path), last in history.branches:
            if next(self._format.forwards(path, last.end), None):
                self.add(last, path, [(last.end, path.stat().st_size)], number)
            path.unlink()
        return new

    def join(self, branch: Branch, later: Branch) -> None:
        """Moves the rows of `later` to the end of `branch`."""
        self._copy(self._format.forwards(later.path), branch.path)
        later.path.unlink()

    def history_of(
        self, last_id: str | None, log: Path, steps: Mapping[str, int]
    ) -> LogHistory | None:
        """That which ends in the row `last_id`, at `steps`; None if a part of it is gone."""
        unused, used = self.branches(), list[tuple[Branch, Row]]()
        while last_id:
            if last := self._find(last_id, log, steps):
                return LogHistory(last, used)
            found = ((b, row) for b in unused if (row := self._find(last_id, b.path, steps)))
            if (part := next(found, None)) is None:
                return None
            unused.remove(part[0])
            last_id, used, steps = part[0].parent_id, [part, *used], {}
        return LogHistory(None, used)

    def _find(self, wanted_id: str, path: Path, steps: Mapping[str, int]) -> Row | None:
        for row in self._format.backwards(path):
            if row_id(row, self._format) == wanted_id:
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
