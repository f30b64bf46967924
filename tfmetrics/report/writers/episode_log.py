"""Every finished episode as a row of a CSV file."""

import os
import time
from typing import Any

from tfmetrics.config import configurable
from tfmetrics.report.arguments import as_floats, as_integers
from tfmetrics.report.csv_log import CsvLog
from tfmetrics_logs.log_format import EPISODE_COLUMNS, FORMAT_VERSION


@configurable
class EpisodeLog(CsvLog):
    """Appends a row per episode to `path`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path, EPISODE_COLUMNS)

    def write_episodes(self, steps: Any, environments: Any, returns: Any, lengths: Any) -> None:
        """Writes `N` episodes, all of them or none.

        Args:
            steps: Integer `[N]`, the step at which each episode ended.
            environments: Integer `[N]`, the index of each episode's environment.
            returns: Real `[N]`.
            lengths: Integer `[N]`.
        """
        columns = {
            "steps": as_integers(steps, "steps"),
            "environments": as_integers(environments, "environments"),
            "returns": as_floats(returns, "returns"),
            "lengths": as_integers(lengths, "lengths"),
        }
        shapes = {name: column.shape for name, column in columns.items()}
        if len(set(shapes.values())) > 1 or columns["steps"].ndim != 1:
            raise ValueError(f"Expected 1-D arrays of equal length, got the shapes {shapes}.")
        now = time.time()
        episodes = zip(*(column.tolist() for column in columns.values()), strict=True)
        self._append_rows([(FORMAT_VERSION, step, now, *rest) for step, *rest in episodes])
