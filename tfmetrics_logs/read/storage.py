"""Files and folders, on a disk or behind a URL alike. Logs are parsed from a local copy."""

import contextlib
import os
import posixpath
import re
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, cast

from tfmetrics_logs.files import pieces
from tfmetrics_logs.files.urls import file_system_of, is_url, masking_errors, without_credentials
from tfmetrics_logs.read import folder
from tfmetrics_logs.read.parsers.growing import check_size

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

_QUERY_OR_CHAIN = re.compile(r"\?[^/=]*=|::|$")

# What a store says of a file, and of each of its pieces by name. It changes when the file does.
_Listed = tuple[dict[str, object], dict[str, dict[str, object]]]


@contextlib.contextmanager
def store_at(url: str) -> Iterator[tuple["AbstractFileSystem", str]]:
    """Yields a URL's file system and the path in it. No error of the block shows credentials."""
    with masking_errors(url):
        yield file_system_of(url)


def join(path: str, name: str) -> str:
    """Returns the path of `name` within a folder."""
    if not is_url(path):
        return os.path.join(path, name)
    end = next(_QUERY_OR_CHAIN.finditer(path)).start()
    return posixpath.join(path[:end], name) + path[end:]


def exists(path: str) -> bool:
    if not is_url(path):
        return os.path.exists(path)
    with contextlib.suppress(FileNotFoundError), store_at(path) as (system, root):
        return bool(system.info(root))
    return False


def read_file(path: str) -> bytes | None:
    """Returns a file's content, or None if there is no such file."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        if not is_url(path):
            return Path(path).read_bytes()
        with store_at(path) as (system, root):
            return system.cat_file(root)
    return None


def entries(path: str) -> dict[str, bool]:
    """Returns each visible name in a folder, and whether it is a folder. A file has none."""
    found: dict[str, bool] = {}
    if is_url(path):
        with contextlib.suppress(FileNotFoundError), store_at(path) as (system, root):
            system.invalidate_cache()
            if system.info(root)["type"] == "directory":
                kinds = {i["name"].rstrip("/"): i["type"] for i in system.ls(root, detail=True)}
                kinds.pop(root, None)  # Some stores list a folder's own marker.
                found = {posixpath.basename(n): kind == "directory" for n, kind in kinds.items()}
    else:
        with contextlib.suppress(OSError), os.scandir(path) as listing:
            found = {entry.name: entry.is_dir() for entry in listing}
    return {name: found[name] for name in sorted(found, key=natural_key) if name[0] != "."}


def glob_or_literal(glob: Callable[[str], list[str]], pattern: str) -> list[str]:
    """Returns what matches if brackets are a set of characters, or else if they are literal."""
    return glob(pattern) or (glob(pattern.replace("[", "[[]")) if "[" in pattern else [])


def natural_key(name: str) -> list[str | float]:
    """A key that sorts "seed2" before "seed10", and "0.005" before "0.02"."""
    parts = re.split(r"(\d+(?:\.\d+)?)", name)
    return [float(part) if index % 2 else part for index, part in enumerate(parts)]


def files_below(path: str) -> Iterator[str]:
    """Yields the files at any depth that are not set aside, by their path within the folder."""
    for name, is_folder in entries(path).items():
        if not is_folder:
            yield name
        elif not folder.is_set_aside(f"{name}/"):
            yield from (f"{name}/{inner}" for inner in files_below(join(path, name)))


def glob_url(url: str) -> list[str]:
    """Returns the URLs that match, each with the credentials of `url`."""
    if not (wildcard := re.search(r"/[^/]*[*?\[]((?!::).)*", without_credentials(url))):
        return []
    # What follows the wildcards is a query, or the rest of a chain such as "zip://*.csv::runs.zip".
    before, _, after = url.rpartition(wildcard[0])
    with masking_errors(url):
        system, root = file_system_of(before + "/" + (after if after.startswith("::") else ""))
        matches = glob_or_literal(system.glob, root + wildcard[0].rstrip("/"))
    names = (match[len(root) :].lstrip("/") for match in matches if not pieces.is_piece(match))
    return [f"{before}/{name}{after}" for name in names]


class LocalCopy:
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
        with contextlib.suppress(*tolerated), store_at(self._url) as (system, root):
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
