"""A run's images and videos as files."""

import re
import shutil
from pathlib import Path

from tfmetrics.report.record import Report
from tfmetrics.report.writers.tracker import Names
from tfmetrics_logs.files.log_format import EARLIER
from tfmetrics_logs.files.replace import naming_errors, replacing

_PART = re.compile(r"\w[\w -]{0,59}")
_FILE = re.compile(r"(\d+)\.(png|mp4)")


class MediaWriter:
    """Writes each to `<folder>/<key>/<step>.png` or `.mp4`, for a single reporter."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._names = Names(_is_plain)
        self._inherited = set(self._files())

    def write(self, report: Report) -> None:
        for key, media in report.media.items():
            path = self._folder_of(key) / f"{report.step}{media.path.suffix}"
            if path.exists():
                self._move_to_earlier(path)
            with media.path.open("rb") as source, replacing(path, locked=True) as file:
                shutil.copyfileobj(source, file)

    def resume(self, category: str, step: int) -> None:
        """Moves the files after `step` to `earlier/`; for 0, those of earlier processes."""
        if step:
            return self.cut_after(step)
        for path in self._inherited & self._files().keys():
            self._move_to_earlier(path)

    def cut_after(self, step: int) -> None:
        """Moves the files after `step` to `earlier/`."""
        for path, its_step in self._files().items():
            if its_step > step:
                self._move_to_earlier(path)

    def close(self) -> None:
        """No file stays open."""

    def _folder_of(self, key: str) -> Path:
        name = self._names.of(key)  # A changed one ends in a digest. File names have 255 bytes.
        return self._folder / (name if name == key else name.replace("/", "_")[-60:])

    def _files(self) -> dict[Path, int]:
        return {
            path: int(match[1])
            for path in self._folder.rglob("*")
            if (match := _FILE.fullmatch(path.name))
            and not path.is_relative_to(self._folder / EARLIER)
        }

    def _move_to_earlier(self, path: Path) -> None:
        folder = self._folder / EARLIER / path.parent.relative_to(self._folder)
        with naming_errors(folder):
            folder.mkdir(parents=True, exist_ok=True)
            number = 1
            while (target := folder / f"{path.stem}.{number}{path.suffix}").exists():
                number += 1
            path.rename(target)
        self._inherited.discard(path)


def _is_plain(name: str) -> bool:
    parts = name.split("/")
    return parts[0] != EARLIER and len(name) < 200 and all(map(_PART.fullmatch, parts))
