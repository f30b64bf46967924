"""What the writers of a single log file share."""

from typing import TypeVar

from tfmetrics.report.logfile.log_file import LogFile

_Writer = TypeVar("_Writer", bound="LogWriter")


class LogWriter:
    """A writer whose categories all go into `log`."""

    def __init__(self, log: LogFile) -> None:
        self._log, self.path = log, log.path

    def open(self) -> None:
        """Internal: locks the file and checks that it can be continued, before any write."""
        self._log.open()

    def resume(self, category: str, step: int) -> None:
        """Internal: moves the category's reports after `step` to `earlier/`."""
        self._log.resume(category, step)

    def log_of(self, category: str) -> LogFile:
        """Internal: the log that a restore rewinds."""
        return self._log

    def close(self) -> None:
        """Releases the file. A later write opens it again."""
        self._log.close()

    def __enter__(self: _Writer) -> _Writer:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
