"""A run's images and videos as files."""

import hashlib
import json
import re
import shutil
import time
from collections.abc import Iterable
from pathlib import Path

from tfmetrics.report.logfile.log_file import LogFile
from tfmetrics.report.logfile.rows import Row
from tfmetrics.report.logfile.text import JsonlFormat, json_row
from tfmetrics.report.writers.base import Report
from tfmetrics.report.writers.file_writers import LogWriter
from tfmetrics.report.writers.tracker import SafeNames
from tfmetrics_logs.files.append_file import blocks_of
from tfmetrics_logs.files.log_format import EARLIER
from tfmetrics_logs.files.replace import naming_errors, replacing

_PART = re.compile(r"\w[\w -]{0,59}")
_FILE = re.compile(r"\d+\.(png|mp4)")


class MediaWriter(LogWriter):
    """Writes each to `<folder>/<key>/<step>.png` or `.mp4`, for the one reporter of `category`."""

    def __init__(self, folder: Path, category: str) -> None:
        super().__init__(_MediaIndex(folder))
        self._folder, self._category, self._names = folder, category, SafeNames(_is_plain)

    def open(self) -> None:
        """Gives rows to the files of an earlier release, which kept no index."""
        if not self.path.exists():
            paths = (path for path in self._folder.rglob("*") if _FILE.fullmatch(path.name))
            rows = [self._row(path, path) for path in sorted(paths, key=lambda p: int(p.stem))]
            with replacing(self.path) as file:
                file.writelines(f"{row.content}\n".encode() for row in rows)
        super().open()

    def write(self, report: Report) -> None:
        for key, media in report.media.items():
            name = self._names.of(key)  # A changed one ends in a digest. File names have 255 bytes.
            folder = self._folder / (name if name == key else name.replace("/", "_")[-60:])
            path = folder / f"{report.step}{media.path.suffix}"
            self._log.append([self._row(path, media.path)])
            _archive_file(self._folder, path.relative_to(self._folder).as_posix())
            with media.path.open("rb") as source, replacing(path, locked=True) as file:
                shutil.copyfileobj(source, file)

    def _row(self, path: Path, source: Path) -> Row:
        facts = {"file": path.relative_to(self._folder).as_posix(), "digest": _digest_of(source)}
        return json_row(self._category, int(path.stem), time=time.time(), **facts)


class _MediaIndex(LogFile):
    """A hidden log with a row for each file. A file goes to `earlier/` and back with its row."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder.with_name(f".{folder.name}.jsonl"), JsonlFormat())
        self._folder = folder

    def after_opening(self) -> None:
        self.after_moving()  # A kill may have come between the rows and their files.

    def after_moving(self) -> None:
        wanted = _digests(self.format.forwards(self.path))
        for branch in self.archive.branches():
            for name in _digests(self.format.forwards(branch.path)).keys() - wanted.keys():
                _archive_file(self._folder, name)
        for name, digest in wanted.items():
            if (earlier := _earlier(self._folder, name, digest)).exists():
                _archive_file(self._folder, name)
                _move(earlier, self._folder / name)


def _archive_file(folder: Path, name: str) -> None:
    if (path := folder / name).exists():
        _move(path, _earlier(folder, name, _digest_of(path)))


def _earlier(folder: Path, name: str, digest: str) -> Path:
    path = folder / EARLIER / name
    return path.with_suffix(f".{digest}{path.suffix}")


def _digests(rows: Iterable[Row]) -> dict[str, str]:
    """By file. A name that would lead out of the folder is no file of ours."""
    records = (json.loads(row.content) for row in rows)
    digests = {each["file"]: each["digest"] for each in records}
    return {name: d for name, d in digests.items() if {"", ".."}.isdisjoint(name.split("/"))}


def _digest_of(path: Path) -> str:
    digest = hashlib.blake2b(digest_size=8)
    for block in blocks_of(path, [(0, path.stat().st_size)]):
        digest.update(block)
    return digest.hexdigest()


def _move(path: Path, target: Path) -> None:
    with naming_errors(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        path.replace(target)


def _is_plain(name: str) -> bool:
    parts = name.split("/")
    return parts[0] != EARLIER and len(name) < 200 and all(map(_PART.fullmatch, parts))
