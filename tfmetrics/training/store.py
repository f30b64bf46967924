"""A folder in an object store, or in any other file system of fsspec's."""

import contextlib
import posixpath
import shutil
from pathlib import Path

from tfmetrics_logs.files.urls import file_system_of, masking_errors, without_credentials

_CHUNK_BYTES = 2**23


class Store:
    """Reads and writes files by their names within the folder. Every failure is an OSError.

    Attributes:
        url: The folder's URL without credentials, for messages.
        identity: Tells two folders apart even if `url` omits the part in which they differ.
    """

    def __init__(self, url: str) -> None:
        self._given, self.url = url, without_credentials(url)
        with masking_errors(self._given):
            self._files, self._root = file_system_of(url, skip_instance_cache=True)
        self.identity = f"{self.url.rstrip('/')} {self._root}"

    def names(self) -> list[str]:
        with masking_errors(self._given):
            self._files.invalidate_cache()
            paths = self._files.find(self._root)
        names = (path.removeprefix(f"{self._root}/") for path in paths if path != self._root)
        return [name for name in names if {"", ".."}.isdisjoint(name.split("/"))]

    def read_text(self, name: str) -> str | None:
        """None if there is no such file."""
        with masking_errors(self._given), contextlib.suppress(FileNotFoundError):
            return self._files.cat_file(self._path(name)).decode()
        return None

    def write_text(self, name: str, text: str) -> None:
        with masking_errors(self._given):
            self._files.pipe_file(self._place_for(name), text.encode())

    def download(self, name: str, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with (
            masking_errors(self._given),
            self._files.open(self._path(name)) as source,
            path.open("wb") as file,
        ):
            shutil.copyfileobj(source, file, _CHUNK_BYTES)

    def upload(self, path: Path, size: int, name: str) -> None:
        """Replaces a file with the first `size` bytes of `path`, or raises and leaves it alone."""
        with (
            path.open("rb") as source,
            masking_errors(self._given),
            self._files.transaction,  # Without it, an error would leave a partial file.
            self._files.open(self._place_for(name), "wb") as file,
        ):
            while chunk := source.read(min(_CHUNK_BYTES, size - source.tell())):
                file.write(chunk)

    def delete(self, name: str) -> None:
        with masking_errors(self._given), contextlib.suppress(FileNotFoundError):
            self._files.rm_file(self._path(name))

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}"

    def _place_for(self, name: str) -> str:
        # Object stores, whose clients are asynchronous, have no folders and would make a bucket.
        if not self._files.async_impl:
            self._files.makedirs(posixpath.dirname(self._path(name)), exist_ok=True)
        return self._path(name)
