"""Callbacks that put an iteration's numbers into the reporter."""

import time

from tfmetrics.config import configurable
from tfmetrics.report.reporter import StatsReporter
from tfmetrics.report.summary import Aggregation
from tfmetrics.runtime.distribute import is_chief
from tfmetrics.training.callbacks.base import Callback, Stage, instance_of
from tfmetrics.training.callbacks.state import RunState


@configurable
class LossCallback(Callback):
    """Records the `loss` and `reward` of each `end_iteration`, so that reports have their means.

    Args:
        reporter: The `StatsReporter` to record in.
    """

    reporter: StatsReporter
    hook_stage = Stage.RECORD

    def __init__(self, reporter: StatsReporter) -> None:
        self.reporter = instance_of(StatsReporter, "reporter", reporter)

    def on_iteration_end(self, state: RunState) -> None:
        for key, values in state.values.items():
            self.reporter.add_stat(key, values)


@configurable
class TimeCallback(Callback):
    """Records how fast the iterations since the last report ran.

    The stats are `time/seconds`, `time/steps_per_second`, `time/seconds_per_step` and
    `time/seconds_per_episode`. They leave out the time of evaluations, reports and checkpoints.
    With several workers, the time is the chief's.

    Args:
        reporter: The `StatsReporter` to record in.
    """

    reporter: StatsReporter
    hook_stage = Stage.RECORD
    _TOTAL = "time/seconds"

    def __init__(self, reporter: StatsReporter) -> None:
        self.reporter = instance_of(StatsReporter, "reporter", reporter)
        self._start_time: float | None = None
        self._seconds, self._steps, self._episodes = 0.0, 0, 0
        self._is_chief = is_chief()

    def on_iteration_begin(self, state: RunState) -> None:
        self._start_time = time.perf_counter()

    def on_iteration_end(self, state: RunState) -> None:
        if self._start_time is None:
            raise ValueError("TimeCallback needs on_iteration_begin before each on_iteration_end.")
        elapsed, self._start_time = time.perf_counter() - self._start_time, None
        if not self._is_chief:  # The reporter would add up the workers' seconds.
            return
        self.reporter.add_stat(self._TOTAL, elapsed, Aggregation.SUM)
        if self.reporter.get_stats_summaries(self._TOTAL).num == 1:  # The first since a report.
            self._seconds, self._steps, self._episodes = 0.0, 0, 0
        # Ratios of totals: a mean of ratios would give short iterations too much weight.
        self._seconds += elapsed
        self._steps += state.step - state.previous.step
        self._episodes += state.episodes - state.previous.episodes
        if self._seconds:
            self.reporter.set_stat("time/steps_per_second", self._steps / self._seconds)
        if self._steps:
            self.reporter.set_stat("time/seconds_per_step", self._seconds / self._steps)
        if self._episodes:
            self.reporter.set_stat("time/seconds_per_episode", self._seconds / self._episodes)
