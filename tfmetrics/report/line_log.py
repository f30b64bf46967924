"""What the logs with one row a line share: checking a file that is to be continued."""

import abc
import os
from collections.abc import Iterator

from tfmetrics.report.log import Log
from tfmetrics.report.log_file import cut_tail
from tfmetrics.report.rows import Format
from tfmetrics_logs.files.append_file import AppendFile, hidden_beside, local_path
from tfmetrics_logs.files.log_format import FORMAT_VERSION
from tfmetrics_logs.files.replace import naming_errors


def check_version(version: object, line_number: int) -> None:
    """Raises a ValueError unless a line with this format version can be followed by ours."""
    if str(version) not in map(str, range(1, FORMAT_VERSION + 1)):
        raise ValueError(
            f"line {line_number} has format version {version!r}, and this release writes "
            f"version {FORMAT_VERSION}"
        )


def as_step(cell: object) -> int | None:
    """The step in a cell or a field, as a spreadsheet may have saved it. None if it has none."""
    try:
        return int(str(cell)) if str(cell).isdecimal() else int(float(str(cell)))
    except (OverflowError, ValueError):
        return None


class LineLog(Log):
    """A log in UTF-8."""

    def __init__(self, path: str | os.PathLike[str], format: Format, first_bytes: bytes) -> None:
        super().__init__(local_path(path, "path"), format)
        self._first_bytes = first_bytes

    @abc.abstractmethod
    def _check_lines(self, lines: Iterator[str]) -> None:
        """Reads the complete lines, and raises a ValueError if they are not this log's."""

    def _is_whole(self, unterminated_line: bytes) -> bool:
        """Whether the line provably lacks nothing but its line break."""
        return False

    def _repair(self, file: AppendFile) -> None:
        try:
            whole_size, tail = self._check_content()
        except ValueError as error:
            raise ValueError(
                f"path {self.path} cannot be continued: {error}. It is unchanged: repair it, "
                "move it away or choose another path."
            ) from error
        if tail and self._is_whole(tail):
            file.append(b"\n")
        elif tail:  # A number cut short still parses, so the line must not stay in the log.
            cut_tail(self.path, whole_size, hidden_beside(self.path, "cut"))

    def _check_content(self) -> tuple[int, bytes]:
        """Returns the size of the lines to keep as they are, and the bytes that follow them."""
        whole_size, tail = 0, b""

        def whole_lines() -> Iterator[str]:
            nonlocal whole_size, tail
            previous = b""
            with naming_errors(self.path), self.path.open("rb") as content:
                for number, line in enumerate(content, 1):
                    if line.endswith(b"\n"):
                        whole_size += len(line)
                    else:
                        tail = line
                    if not tail or self._is_whole(tail):
                        yield _decode(line, number)
                    elif previous.endswith(b"\r\n"):
                        # We never write CRLF, and some spreadsheets end a complete row like this.
                        raise ValueError(
                            f"line {number} may be cut short; end it with a line break if it is "
                            "complete, and delete it otherwise"
                        )
                    previous = line

        self._check_lines(whole_lines())
        could_be_ours = self._first_bytes.startswith(tail[: len(self._first_bytes)])
        if not whole_size and (not could_be_ours or b"\r" in tail):
            raise ValueError(f"it has no line feed, and starts with {tail[:40]!r}")
        return whole_size, tail


def _decode(line: bytes, number: int) -> str:
    try:
        return line.decode("utf-8-sig" if number == 1 else "utf-8")
    except UnicodeDecodeError:
        raise ValueError(f"line {number} is not UTF-8") from None
