"""Reports and properties as lines of JSON."""

import os
import time
from typing import Any

from tfmetrics.config import configurable
from tfmetrics.report.logfile.jsonl_format import JsonlFormat, json_row
from tfmetrics.report.logfile.log_file import LogFile
from tfmetrics.report.record import Report
from tfmetrics.report.writers.log_writer import LogWriter
from tfmetrics_logs.files.append_file import local_path
from tfmetrics_logs.files.log_format import CONTINUES


@configurable
class JsonlWriter(LogWriter):
    """Appends each report and each property to a file, as a line of JSON.

    Reporters and threads may share one writer.

    Args:
        path: A local file, which is continued if it exists. Missing folders are created.

    Attributes:
        path: The absolute path of the file.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(LogFile(local_path(path, "path"), JsonlFormat()))

    def write(self, report: Report) -> None:
        stats = {key: summary.value for key, summary in report.stats.items()}
        seeds = {
            k: own for k, summary in report.stats.items() if (own := summary.seeds) is not None
        }
        values = {"stats": stats, "seeds": seeds} if seeds else {"stats": stats}
        row = json_row(category=report.category, step=report.step, time=report.time, **values)
        self._log.append([row])

    def write_property(self, category: str, key: str, value: Any) -> None:
        self._log.open()
        flag = {CONTINUES: True} if self._log.continues_a_run else {}
        row = json_row(category=category, time=time.time(), properties={key: value}, **flag)
        self._log.append([row])
