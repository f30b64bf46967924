"""A folder in an object store, or in any other file system of fsspec's."""

import contextlib
import posixpath
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_CHUNK_BYTES = 2**23


class Store:
    """Files go by their names within the folder. Every failure is an OSError with no credential.

    Attributes:
        url: the folder's, fit to be shown.
    """

    def __init__(self, url: str) -> None:
        self._given, self.url = url, without_credentials(url, url)
        with self._failures():
            self._files, root = file_system_of(url)
        self._root = root.rstrip("/")

    def names(self) -> list[str]:
        with self._failures():
            self._files.invalidate_cache()
            paths = self._files.find(self._root)
        names = (path.removeprefix(f"{self._root}/") for path in paths if path != self._root)
        return [name for name in names if {"", ".."}.isdisjoint(name.split("/"))]

    def read_text(self, name: str) -> str | None:
        """None if there is no such file."""
        with self._failures(), contextlib.suppress(FileNotFoundError):
            return self._files.cat_file(self._path(name)).decode()
        return None

    def write_text(self, name: str, text: str) -> None:
        with self._failures():
            self._files.pipe_file(self._place_for(name), text.encode())

    def download(self, name: str, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with (
            self._failures(),
            self._files.open(self._path(name)) as source,
            path.open("wb") as file,
        ):
            shutil.copyfileobj(source, file, _CHUNK_BYTES)

    def upload(self, path: Path, size: int, name: str) -> None:
        """Replaces a file with the first `size` bytes of `path`, or raises and leaves it alone."""
        with (
            path.open("rb") as source,
            self._failures(),
            self._files.transaction,  # Or else closing after an error would store what has come.
            self._files.open(self._place_for(name), "wb") as file,
        ):
            while chunk := source.read(min(_CHUNK_BYTES, size - source.tell())):
                file.write(chunk)

    def delete(self, name: str) -> None:
        with self._failures(), contextlib.suppress(FileNotFoundError):
            self._files.rm_file(self._path(name))

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}"

    def _place_for(self, name: str) -> str:
        # Object stores, whose clients are asynchronous, have no folders and would make a bucket.
        if not self._files.async_impl:
            self._files.makedirs(posixpath.dirname(self._path(name)), exist_ok=True)
        return self._path(name)

    @contextlib.contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except ImportError:
            raise
        except Exception as error:  # Each client has errors of its own.
            cause = without_credentials(f"{type(error).__name__}: {error}", self._given)
            raise OSError(f"The store {self.url} failed with {cause}") from None


def file_system_of(url: str) -> tuple[Any, str]:
    try:
        import fsspec
    except ModuleNotFoundError as error:
        raise ImportError('A URL needs the `cloud` extra: pip install ".[cloud]".') from error
    return fsspec.core.url_to_fs(url, skip_instance_cache=True)


def without_credentials(text: str, url: str) -> str:
    found = re.findall(r"://(.*)@", url) + re.findall(r"\?(.*)", url)
    for secret in sorted(
        {p for each in found for p in [each, *re.split("[:/&]", each)] if len(p) > 3},
        key=len,
        reverse=True,
    ):
        text = text.replace(secret, "***")
    return text
