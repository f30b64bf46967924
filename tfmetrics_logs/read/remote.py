"""Logs behind a URL. They are fetched with fsspec, and read from a temporary folder."""

import contextlib
import re
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any

from tfmetrics_logs.files.urls import file_system_of, masking_errors, without_credentials
from tfmetrics_logs.read import folder, tree
from tfmetrics_logs.read.parsers.growing import check_size


def glob(url: str) -> list[str]:
    """Returns the URLs that match, each with the credentials of `url`."""
    if not (wildcard := re.search(r"/[^/]*[*?\[]((?!::).)*", without_credentials(url))):
        return []
    # What follows the wildcards is a query, or the rest of a chain such as "zip://*.csv::runs.zip".
    before, _, after = url.rpartition(wildcard[0])
    with masking_errors(url):
        system, root = file_system_of(before + "/" + (after if after.startswith("::") else ""))
        matches = tree.either_way(system.glob, root + wildcard[0].rstrip("/"))
    return [f"{before}/{match[len(root) :].lstrip('/')}{after}" for match in matches]


class Mirror:
    """A copy at `path` of the logs at a URL, which lasts as long as this object."""

    def __init__(self, url: str) -> None:
        self._url, self._folder = url, Path(tempfile.mkdtemp(prefix="tfmetrics-"))
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        name = without_credentials(url).rstrip("/").rpartition("/")[2]
        self.path = self._folder / (name.strip(".") or "run")
        self._fetched: dict[Path, Any] = {}  # What the store said of each file at the time.

    def update(self, must_exist: bool) -> None:
        """Fetches the files that are new or have changed, and deletes those that are gone."""
        tolerated = () if must_exist else (FileNotFoundError,)
        with contextlib.suppress(*tolerated), masking_errors(self._url):
            system, root = file_system_of(self._url)
            files = self._listing(system, root)
            for path, info in list(self._fetched.items()):
                if info != files.get(path):
                    del self._fetched[path]
                    path.unlink()
            for path in files.keys() - self._fetched.keys():
                check_size(path.name, files[path].get("size") or 0)
                path.parent.mkdir(parents=True, exist_ok=True)
                system.get_file(files[path]["name"], str(path))
                self._fetched[path] = files[path]

    def _listing(self, system: Any, root: str) -> dict[Path, Any]:
        system.invalidate_cache()
        if (info := system.info(root))["type"] == "directory":
            self.path.mkdir(exist_ok=True)
            found = {n[len(root) + 1 :]: info for n, info in system.find(root, detail=True).items()}
            return {self.path / name: found[name] for name in found if folder.may_be_read(name)}
        files = {self.path: info}
        for name in folder.SETTINGS_FILES:
            with contextlib.suppress(FileNotFoundError, PermissionError):
                files[self._folder / name] = system.info(f"{root.rpartition('/')[0]}/{name}")
        return files
