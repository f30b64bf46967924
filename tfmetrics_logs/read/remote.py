"""Logs behind a URL. They are fetched with fsspec, and read from a temporary folder."""

import contextlib
import re
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import TYPE_CHECKING, cast

from tfmetrics_logs.files import pieces
from tfmetrics_logs.files.urls import file_system_of, masking_errors, without_credentials
from tfmetrics_logs.read import folder, tree
from tfmetrics_logs.read.parsers.growing import check_size

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

# What a store says of a file, and of each of its pieces by name. It changes when the file does.
_Listed = tuple[dict[str, object], dict[str, dict[str, object]]]


def glob(url: str) -> list[str]:
    """Returns the URLs that match, each with the credentials of `url`."""
    if not (wildcard := re.search(r"/[^/]*[*?\[]((?!::).)*", without_credentials(url))):
        return []
    # What follows the wildcards is a query, or the rest of a chain such as "zip://*.csv::runs.zip".
    before, _, after = url.rpartition(wildcard[0])
    with masking_errors(url):
        system, root = file_system_of(before + "/" + (after if after.startswith("::") else ""))
        matches = tree.either_way(system.glob, root + wildcard[0].rstrip("/"))
    names = (match[len(root) :].lstrip("/") for match in matches if not pieces.is_piece(match))
    return [f"{before}/{name}{after}" for name in names]


class Mirror:
    """A copy at `path` of the logs at a URL, which lasts as long as this object."""

    def __init__(self, url: str) -> None:
        self._url, self._folder = url, Path(tempfile.mkdtemp(prefix="tfmetrics-"))
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        name = without_credentials(url).rstrip("/").rpartition("/")[2]
        self.path = self._folder / (name.strip(".") or "run")
        self._fetched: dict[Path, _Listed] = {}

    def update(self, must_exist: bool) -> None:
        """Fetches the files that are new or have changed, and deletes those that are gone."""
        tolerated = () if must_exist else (FileNotFoundError,)
        with contextlib.suppress(*tolerated), tree.store_at(self._url) as (system, root):
            files = self._listing(system, root)
            for path, listed in list(self._fetched.items()):
                if listed != files.get(path):
                    del self._fetched[path]
                    path.unlink()
            for path in files.keys() - self._fetched.keys():
                info, its_pieces = files[path]
                sizes = (cast(int, each.get("size") or 0) for each in (info, *its_pieces.values()))
                check_size(path.name, sum(sizes))
                path.parent.mkdir(parents=True, exist_ok=True)
                system.get_file(info["name"], str(path))
                if its_pieces:
                    pieces.join(path, str(info["name"]), its_pieces, system.open)
                self._fetched[path] = files[path]

    def _listing(self, system: "AbstractFileSystem", root: str) -> dict[Path, _Listed]:
        system.invalidate_cache()
        if (info := system.info(root))["type"] == "directory":
            self.path.mkdir(exist_ok=True)
            found = system.find(root, detail=True)
            names = {n[len(root) + 1 :]: found[n] for n in found if not pieces.is_piece(n)}
            files = {self.path / name: names[name] for name in names if folder.may_be_read(name)}
        else:
            found, files, parent = {}, {self.path: info}, root.rpartition("/")[0]
            for name in folder.SETTINGS_FILES:
                with contextlib.suppress(FileNotFoundError, PermissionError):
                    files[self._folder / name] = system.info(f"{parent}/{name}")
            if system.exists(f"{parent}/.{root.rpartition('/')[2]}.lock"):  # It is a run's log.
                found = {each["name"]: each for each in system.ls(parent, detail=True)}
        by_file = pieces.pieces_among(found)
        return {
            path: (info, {name: found[name] for name in by_file.get(info["name"], ())})
            for path, info in files.items()
        }
