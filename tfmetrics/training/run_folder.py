"""The files of a run."""

import contextlib
import os
from collections.abc import Sequence

from tfmetrics.metrics.metric_set import MetricSet
from tfmetrics.report.reporter import StatsReporter
from tfmetrics.report.workers import Workers
from tfmetrics.report.writers.base import Writer
from tfmetrics.report.writers.console_writer import ConsoleWriter
from tfmetrics.report.writers.episode_log import EpisodeLog
from tfmetrics.report.writers.file_writers import JsonlWriter
from tfmetrics.report.writers.media_writer import MediaWriter
from tfmetrics.report.writers.tensorboard_writer import TensorBoardWriter
from tfmetrics.training.checkpoints import choice, run_checkpoint
from tfmetrics.training.remote.working_copy import WorkingCopy
from tfmetrics.training.status import StatusFile
from tfmetrics_logs.files.append_file import local_path
from tfmetrics_logs.files.urls import is_url


class RunFolder:
    """Reads a run's folder, which for a URL is a working copy. Nothing changes until `open_logs`.

    Args:
        resources: closes all that this opens.

    Attributes:
        saved: what the checkpoint to resume from says, if there is one.
    """

    def __init__(
        self,
        place: str | os.PathLike[str],
        resume_from: str | os.PathLike[str] | None,
        workers: Workers,
        resources: contextlib.ExitStack,
    ) -> None:
        self._workers, self._resources = workers, resources
        self._copy = (
            resources.enter_context(WorkingCopy(str(place), workers)) if is_url(place) else None
        )
        self._num_saves_pushed = -1
        self.path = self._copy.folder if self._copy else local_path(place, "folder")
        self.checkpoints = self.path / "checkpoints"
        self.config_file = self.path / "config.json" if workers.is_chief else None
        prefix = choice.ResumeChoice(self.checkpoints, resume_from).prefix()
        self.saved = run_checkpoint.read(prefix) if prefix else None

    def open_logs(
        self, metrics: MetricSet, writers: Sequence[Writer], num_steps: int | None
    ) -> tuple[StatusFile, StatsReporter, EpisodeLog]:
        """The reporter has the usual writers, and then `writers`."""
        if self._copy:
            self._copy.check_is_writable()
        is_chief, keep = self._workers.is_chief, self._resources.enter_context
        status = StatusFile(
            self.path if is_chief else None, self._copy, num_steps, bool(self.saved)
        )
        self._resources.push(status.end)
        has_console = any(isinstance(writer, ConsoleWriter) for writer in writers)
        usual: list[Writer] = [
            *([] if has_console else [ConsoleWriter()]),
            JsonlWriter(self.path / "metrics.jsonl"),
            TensorBoardWriter(self.path / "tensorboard"),
            MediaWriter(self.path / "media", "train"),
            status,
        ]
        reporter = keep(StatsReporter("train", [*usual, *writers], metrics))
        name = "episodes.csv" if is_chief else f"episodes-{self._workers.index}.csv"
        return status, reporter, keep(EpisodeLog(self.path / name))

    @property
    def is_new_in_store(self) -> bool:
        return self._copy is not None and self._copy.was_empty

    def push(self, has_report: bool, num_saves: int) -> None:
        """Queues any new report or checkpoint for the store."""
        if self._copy and (has_report or num_saves != self._num_saves_pushed):
            self._num_saves_pushed = num_saves
            self._copy.push()
