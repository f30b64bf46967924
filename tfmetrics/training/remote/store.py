"""A folder in an object store, or in any other file system of fsspec's."""

import contextlib
import posixpath
import re
import shutil
import uuid
from collections.abc import Callable, Collection
from pathlib import Path
from typing import BinaryIO

from tfmetrics_logs.files import pieces
from tfmetrics_logs.files.urls import file_system_of, masking_errors, without_credentials

_CHUNK_BYTES = 2**23
_TEMPORARY = ".uploading-"


class Store:
    """Reads and writes files by their names within the folder. Every failure is an OSError.

    A file is replaced whole or not at all.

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
        return list(self.listing())

    def listing(self) -> dict[str, object]:
        """For each file, what the store says of it. That changes when the file does."""
        return {name: info for name, info in self._all().items() if not name.startswith(_TEMPORARY)}

    def read_text(self, name: str) -> str | None:
        """None if there is no such file."""
        with masking_errors(self._given), contextlib.suppress(FileNotFoundError):
            return self._files.cat_file(self._path(name)).decode()
        return None

    def write_text(self, name: str, text: str) -> None:
        self._replace(name, lambda place: self._files.pipe_file(place, text.encode()))

    def download(self, name: str, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with masking_errors(self._given), self._open(name) as source, path.open("wb") as file:
            shutil.copyfileobj(source, file, _CHUNK_BYTES)

    def join_pieces(
        self, name: str, path: Path, its_pieces: Collection[str]
    ) -> pieces.FilePosition:
        """Completes a file that was downloaded to `path`, and returns its end."""
        with masking_errors(self._given):
            return pieces.join(path, name, its_pieces, self._open)

    def upload(self, path: Path, name: str) -> None:
        self._replace(name, lambda place: self._files.put_file(str(path), place))

    def delete(self, name: str) -> None:
        with masking_errors(self._given), contextlib.suppress(FileNotFoundError):
            self._files.rm_file(self._path(name))

    def check_is_writable(self) -> None:
        self.write_text(name := f"{_TEMPORARY}owner-{uuid.uuid4().hex}", "")
        self.delete(name)

    def clear_unfinished(self) -> None:
        """Removes what kills have left of uploads. Azure and Google do that by themselves."""
        for name in self._all():
            if name.startswith(_TEMPORARY):
                self.delete(name)
        if hasattr(self._files, "call_s3"):
            bucket, _, prefix = f"{self._root}/".partition("/")
            call = self._files.call_s3
            with contextlib.suppress(OSError), masking_errors(self._given):  # It may be forbidden.
                found = call("list_multipart_uploads", Bucket=bucket, Prefix=prefix)
                for each in found.get("Uploads", ()):
                    upload = {"Key": each["Key"], "UploadId": each["UploadId"]}
                    call("abort_multipart_upload", Bucket=bucket, **upload)

    def _all(self) -> dict[str, object]:
        with masking_errors(self._given):
            self._files.invalidate_cache()
            found = self._files.find(self._root, detail=True)
        found.pop(self._root, None)
        named = {path.removeprefix(f"{self._root}/"): info for path, info in found.items()}
        return {
            name: info for name, info in named.items() if {"", ".."}.isdisjoint(name.split("/"))
        }

    def _replace(self, name: str, write: Callable[[str], object]) -> None:
        with masking_errors(self._given):
            # Object stores, whose clients are asynchronous, show a file only once it is complete.
            if self._files.async_impl:
                write(self._path(name))
                return
            plain = re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)[-100:]
            temporary = self._path(f"{_TEMPORARY}{uuid.uuid4().hex}-{plain}")
            self._files.makedirs(posixpath.dirname(self._path(name)), exist_ok=True)
            try:
                write(temporary)
                self._files.mv(temporary, self._path(name))
            except BaseException:
                with contextlib.suppress(Exception):
                    self._files.rm_file(temporary)
                raise

    def _open(self, name: str) -> BinaryIO:
        return self._files.open(self._path(name))

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}"
