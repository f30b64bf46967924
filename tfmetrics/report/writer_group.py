"""Calls several writers so that none suffers from the failure of another."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

from absl import logging

from tfmetrics.report.record import Writer


class WriterGroup:
    """Checks the writers and opens them. Unless `active`, it never calls them."""

    def __init__(self, writers: Iterable[Writer], active: bool) -> None:
        listed = list(writers) if isinstance(writers, Iterable) else None
        if listed is None or not all(map(_is_writer, listed)):
            raise ValueError(
                f"writers must be a list of objects with write and close, got {writers!r}."
            )
        if len(set(map(id, listed))) < len(listed):
            raise ValueError("writers holds the same writer twice, which would repeat every row.")
        self._writers = listed if active else []
        paths = (getattr(writer, "path", None) for writer in self._writers)
        self.paths = [path for path in paths if isinstance(path, Path)]
        try:
            self.call("open")
        except BaseException:
            # Nobody gets an object to close, so the locks taken so far are released here.
            with contextlib.suppress(Exception):
                self.call("close")
            raise

    def call(self, method: str, *arguments: object) -> None:
        """Calls `method` on each writer that has it; then raises the first error, if any."""
        errors = []
        for writer in self._writers:
            try:
                if hasattr(writer, method):
                    getattr(writer, method)(*arguments)
            except Exception as error:
                errors.append(error)
        for later_error in errors[1:]:
            logging.error("Another writer failed in %s too.", method, exc_info=later_error)
        if errors:
            raise errors[0]


def _is_writer(writer: object) -> bool:
    has_methods = all(callable(getattr(writer, name, None)) for name in ("write", "close"))
    return has_methods and not isinstance(writer, type)
