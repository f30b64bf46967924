"""The reporters and logs that a checkpoint covers, and where each of them ends."""

import collections
import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from tfmetrics.engine import handles_in, with_companions
from tfmetrics.report.logfile.log_file import LogFile
from tfmetrics.report.pipeline import SavedReporter
from tfmetrics.report.reporter import StatsReporter
from tfmetrics.report.workers import Workers
from tfmetrics.report.writers.episode_log import EpisodeFile, EpisodeLog
from tfmetrics.runtime.tf_private import is_trackable
from tfmetrics.training.callbacks.base import Callback, Stage
from tfmetrics.training.callbacks.best_reward import BestRewardCallback, SampleLog
from tfmetrics.training.checkpoints.run_checkpoint import SavedRun

GivenLog = StatsReporter | EpisodeLog | BestRewardCallback


def checked(logs: Iterable[GivenLog]) -> list[GivenLog]:
    listed = list(logs) if isinstance(logs, Iterable) else None
    if listed is None or not all(isinstance(each, GivenLog) for each in listed):
        raise ValueError(
            "logs must be a list of StatsReporter, EpisodeLog and BestRewardCallback, but is "
            f"{logs!r}. For a writer, give its reporter."
        )
    return listed


class RunLogs:
    """The logs in `given_logs` and those of `callbacks`. All workers make each call together.

    A log is identified by its path relative to `folder`, so that a run can be moved.
    """

    def __init__(
        self,
        folder: Path,
        given_logs: Sequence[GivenLog],
        callbacks: Sequence[Callback],
        workers: Workers,
    ) -> None:
        self._folder, self._workers = folder, workers
        owners = [*callbacks, *(each for each in given_logs if isinstance(each, Callback))]
        held = [log for owner in owners for log in owner.logs_to_rewind()]
        given = {id(each): each for each in [*given_logs, *held]}.values()
        self._samples = [each for each in given if isinstance(each, SampleLog)]
        episodes = [each.__episodes__ for each in given if isinstance(each, EpisodeLog)]
        self._files: list[EpisodeFile | LogFile] = [*episodes, *self._samples]
        self._in_loop_steps = [c.reporter for c in callbacks if c.hook_stage is Stage.REPORT]
        self._reporters: dict[str, StatsReporter] = {}
        seen: collections.Counter[str] = collections.Counter()
        for reporter in (each for each in given if isinstance(each, StatsReporter)):
            seen[name := reporter.category] += 1
            self._reporters[name if seen[name] == 1 else f"{name} {seen[name]}"] = reporter

    def metrics(self) -> dict[str, object]:
        """The reporters' metrics by name. For a Keras 3 metric, not trackable, its variables."""
        return {
            f"{name}/{key}": m if is_trackable(m) else list(getattr(m, "variables", ()))
            for name, reporter in self._reporters.items()
            for key, m in with_companions(handles_in(reporter.metrics)).items()
        }

    def add_to(self, run: SavedRun) -> SavedRun:
        """Puts the logs on the disk, and notes where they end."""
        reporters = {name: each.__pipeline__.save() for name, each in self._reporters.items()}
        positions = {os.path.relpath(log.path, self._folder): log.position() for log in self._all()}
        return run._replace(reporters=reporters, positions=self._workers.gather(positions))

    def fingerprint(self) -> str:
        """Changes when a save would hold more."""
        reporters = [reporter.__pipeline__.save() for reporter in self._reporters.values()]
        others = [log.position() for log in self._files]
        return json.dumps([reporters, self._workers.gather(others)])

    def restore(self, saved: SavedRun, is_of_another_run: bool) -> None:
        """Rewinds everything to a checkpoint. Another run's brings back the rows that it knows."""
        if is_of_another_run and saved.knows_rows:
            for log in self._all():
                log.start_afresh()
        step = saved.counts.step
        by_name = dict(enumerate(saved.positions)).get(self._workers.index, {})
        positions = {Path(os.path.normpath(self._folder / k)): v for k, v in by_name.items()}
        for name, reporter in self._reporters.items():
            own = saved.reporters.get(name) or SavedReporter(step=None, stats={})
            if reporter in self._in_loop_steps:
                own = {**own, "step": step}
            reporter.__pipeline__.restore(own, positions, step)
        for log in self._files:
            if log.path in positions:
                log.rewind(positions[log.path])
            elif isinstance(log, EpisodeFile):
                log.join_at(step)

    def clear_samples(self) -> None:
        """For when the last process saved nothing. Other logs can tell by steps."""
        for log in self._samples:
            log.resume("", 0)

    def skip_last_report(self) -> None:
        """After an error: what has been recorded is in a checkpoint, or will be made again."""
        for reporter in self._reporters.values():
            reporter.__pipeline__.reports_at_close = False

    def _all(self) -> list[EpisodeFile | LogFile]:
        of_writers = (log for each in self._reporters.values() for log in each.__pipeline__.logs())
        return [*self._files, *of_writers]
