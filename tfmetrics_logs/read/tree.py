"""Files and folders, on a disk or behind a URL alike, and which of the folders are runs."""

import contextlib
import os
import posixpath
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from tfmetrics_logs.files.status_file import STATUS_FILE
from tfmetrics_logs.files.urls import file_system_of, is_url, masking_errors
from tfmetrics_logs.read import folder

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

_QUERY_OR_CHAIN = re.compile(r"\?[^/=]*=|::|$")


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


def read(path: str) -> bytes | None:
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
    return {name: found[name] for name in sorted(found, key=in_order) if name[0] != "."}


def either_way(glob: Callable[[str], list[str]], pattern: str) -> list[str]:
    """Returns what matches if brackets are a set of characters, or else if they are literal."""
    return glob(pattern) or (glob(pattern.replace("[", "[[]")) if "[" in pattern else [])


def in_order(name: str) -> list[str | float]:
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


def runs_in(path: str) -> list[str]:
    """Returns the runs in a folder of runs, at any depth, or else the path itself."""
    return list(_runs_in(path, entries(path))) or [path]


def _runs_in(path: str, names: dict[str, bool]) -> dict[str, bool]:
    """Returns each run, and whether it has only event files, and so may be a mere category."""
    if STATUS_FILE in names or {"meta.yaml", "metrics"} <= names.keys():  # Ours, or MLflow's.
        return {path: False}
    inner = [name for name in names if names[name] and not folder.is_set_aside(f"{name}/")]
    below = {child: entries(child) for child in (join(path, name) for name in inner)}
    logs = [name for name in names if not names[name] and folder.is_log_name(name)]
    are_runs = folder.are_separate_runs(logs)
    if logs and not are_runs and not any(STATUS_FILE in own for own in below.values()):
        return {path: False}
    found = {join(path, name): False for name in logs if are_runs}
    found |= {
        run: only_events for each in below.items() for run, only_events in _runs_in(*each).items()
    }
    has_settings = not names.keys().isdisjoint(folder.SETTINGS_FILES)
    # Event files in subfolders, such as train and eval, are the categories of one run.
    holders = [names, *below.values()]
    has_events = any("tfevents" in name for own in holders for name in own)
    if all(found.values()) and (has_events or (found and has_settings)):
        return {path: not has_settings and any("tfevents" in name for name in names)}
    return found
