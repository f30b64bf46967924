"""Logs behind a URL. They are fetched with fsspec, and read from a temporary folder."""

import contextlib
import re
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfmetrics_logs.files.printable import CREDENTIALS
from tfmetrics_logs.files.printable import without_credentials as shown
from tfmetrics_logs.read import folder
from tfmetrics_logs.read.parsers.growing import check_size


def is_url(path: object) -> bool:
    return isinstance(path, str) and "://" in path


def glob(url: str) -> list[str]:
    """Returns the URLs that match, each with the credentials of `url`."""
    if not (wildcard := re.search(r"/[^/]*[*?\[].*", shown(url))):
        return [url]
    before, _, after = url.rpartition(wildcard[0])
    with _file_system(before + "/") as (system, root):
        matches = system.glob(root + wildcard[0].rstrip("/"))
    return sorted(before + match[len(root) :] + after for match in matches)


class Mirror:
    """A copy at `path` of the logs at a URL, which lasts as long as this object."""

    def __init__(self, url: str) -> None:
        self._url, self._folder = url, Path(tempfile.mkdtemp(prefix="tfmetrics-"))
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        self.path = self._folder / (shown(url).rstrip("/").rpartition("/")[2].strip(".") or "run")
        self._fetched: dict[Path, Any] = {}  # What the store said of each file at the time.

    def update(self, must_exist: bool) -> None:
        """Fetches the files that are new or have changed, and deletes those that are gone."""
        try:
            with _file_system(self._url) as (system, root):
                files = self._listing(system, root)
                for path in [
                    path for path in self._fetched if self._fetched[path] != files.get(path)
                ]:
                    del self._fetched[path]
                    path.unlink()
                for path in files.keys() - self._fetched.keys():
                    check_size(path.name, files[path].get("size") or 0)
                    path.parent.mkdir(parents=True, exist_ok=True)
                    system.get_file(files[path]["name"], str(path))
                    self._fetched[path] = files[path]
        except FileNotFoundError:
            if must_exist:
                raise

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


@contextlib.contextmanager
def _file_system(url: str) -> Iterator[tuple[Any, str]]:
    """Yields fsspec's file system and path. Errors come out without the credentials."""
    try:
        import fsspec
    except ModuleNotFoundError:
        advice = 'run `pip install ".[cloud]"` in a clone of tfmetrics'
        raise ImportError(f"Reading a URL needs fsspec: {advice}.") from None
    try:
        system, root = fsspec.core.url_to_fs(url)
        yield system, root.rstrip("/")
    except Exception as error:  # Each store's client has errors of its own.
        reason = f"{type(error).__name__}: {error}"
        secrets = re.findall(r"[^:@?&=]{3,}", "&".join(CREDENTIALS.findall(url)))
        for secret in sorted(secrets, key=len, reverse=True):
            reason = reason.replace(secret, "***")
        kind = FileNotFoundError if isinstance(error, FileNotFoundError) else OSError
        raise kind(f"Cannot read {shown(url)}. {reason}") from None
