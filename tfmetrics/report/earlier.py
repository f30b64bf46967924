"""The files in `earlier/`, which hold the rows that have left a log.

`run.2.after-<row>.jsonl` is the second such file, or branch, of `run.jsonl`. `<row>` identifies the
row that preceded its rows, which is in the log or in another branch. Without `.after-<row>`, its
rows began the log. So any history can be put together again, and no row is stored twice.
"""

import re
from pathlib import Path
from typing import NamedTuple

from tfmetrics.report.rows import Format, RowFile, Rows
from tfmetrics_logs.files.log_format import EARLIER
from tfmetrics_logs.files.replace import replacing


class Branch(NamedTuple):
    number: int
    follows: str | None
    file: RowFile


class Trail(NamedTuple):
    """A history: the first `kept` rows of the log, then the first rows of some branches."""

    kept: int
    parts: list[tuple[Branch, int]]


class Earlier:
    """The branches of the log at `path`, whose lock the caller holds."""

    def __init__(self, path: Path, format: Format) -> None:
        self._folder, self._stem, self._suffix = path.with_name(EARLIER), path.stem, path.suffix
        self._format = format
        self._name = re.compile(
            rf"{re.escape(path.stem)}\.(\d+)(?:\.after-([0-9a-f]+))?{re.escape(path.suffix)}"
        )

    def branches(self) -> list[Branch]:
        """All branches, newest first."""
        found = [
            Branch(int(match[1]), match[2], RowFile(path, self._format))
            for path in self._folder.glob("*")
            if (match := self._name.fullmatch(path.name))
        ]
        return sorted(found, key=lambda branch: -branch.number)

    def add(self, follows: str | None, rows: Rows, number: int = 0) -> Branch:
        """Writes a branch, by default under a new number."""
        number = number or 1 + max((branch.number for branch in self.branches()), default=0)
        link = f".after-{follows}" if follows else ""
        path = self._folder / f"{self._stem}.{number}{link}{self._suffix}"
        with replacing(path, locked=True) as file:
            file.writelines(self._format.encode(rows))
        return Branch(number, follows, RowFile(path, self._format))

    def shorten(self, branch: Branch, count: int) -> None:
        """Takes its first `count` rows off a branch."""
        if next(branch.file.rows(count), None):
            self.add(branch.file.name_at(count), lambda: branch.file.rows(count), branch.number)
        branch.file.path.unlink()

    def trail_to(self, name: str | None, log: RowFile) -> Trail | None:
        """The history that ends in the row of that name, or None if a part of it is gone."""
        unused, parts = self.branches(), list[tuple[Branch, int]]()
        while name:
            if kept := log.count_to(name):
                return Trail(kept, parts)
            counts = ((branch, branch.file.count_to(name)) for branch in unused)
            if (part := next((part for part in counts if part[1]), None)) is None:
                return None
            unused.remove(part[0])
            name, parts = part[0].follows, [part, *parts]
        return Trail(0, parts)
