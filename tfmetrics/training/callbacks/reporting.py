"""The callbacks that put an iteration's numbers into a reporter, and write its reports."""

import enum
import time
from typing import Any

from tfmetrics.config import configurable, instance_of
from tfmetrics.engine import metrics_in
from tfmetrics.report.reporter import StatsReporter
from tfmetrics.report.summary import Aggregation
from tfmetrics.report.workers import Workers
from tfmetrics.report.writers.base import Report
from tfmetrics.runtime.distribute import Replicas, is_chief
from tfmetrics.training.callbacks.base import Callback, Stage
from tfmetrics.training.callbacks.objective import objectives_of
from tfmetrics.training.callbacks.state import RunState, Schedule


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
        if self._TOTAL not in self.reporter.stat_keys():  # The first since a report.
            self._seconds, self._steps, self._episodes = 0.0, 0, 0
        self.reporter.add_stat(self._TOTAL, elapsed, Aggregation.SUM)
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


@configurable
class ReportCallback(Callback):
    """Calls `reporter.write_stats` at the run's step, on a schedule and at the end.

    It also reports after an evaluation, so that the results have their own step, and with a single
    worker after an image or a video. When the run begins, it rewinds the reporter's logs to the
    run's step.

    The stat that `best_key` names is reported in the iteration that records it, so that it ranks
    the weights that earned it. While every iteration records it, that holds only for its first
    value, and the others wait for the schedule.

    A report's stats go into `RunState.scores`. So do its metrics of steps and, if an episode has
    finished since the previous report, its metrics of episodes. If the manager has several
    `ReportCallback`s, those keys are `<category>/<key>`.

    Args:
        reporter: The `StatsReporter` whose reports to write.
        every: The `Schedule` of the reports.
    """

    reporter: StatsReporter
    hook_stage = Stage.REPORT

    def __init__(self, reporter: StatsReporter, every: Schedule) -> None:
        self.reporter = instance_of(StatsReporter, "reporter", reporter)
        self._every = instance_of(Schedule, "every", every)
        self._has_resumed = False
        self._reported = {"iterations": 0, "episodes": 0}
        self._ranking: RankingStat | None = None
        self._saved_pace, self._replicas = Pace.NEVER, Replicas.of_scope()

    def on_run_begin(self, state: RunState) -> None:
        self._has_resumed = False
        prefix = self._prefix(state)
        for decider, objective in objectives_of(state.callbacks):
            if decider.hook_stage is Stage.SAVE and objective.key.startswith(prefix):
                key = objective.key.removeprefix(prefix)
                workers = Workers("ReportCallback", self._replicas)
                self._ranking = RankingStat(self.reporter, key, self._saved_pace, workers)
        if state.step:  # At 0, the program may yet set the step from a checkpoint of its own.
            self.on_iteration_begin(state)

    def on_iteration_begin(self, state: RunState) -> None:
        if not self._has_resumed:
            self._has_resumed = True
            self.reporter.resume(state.step)

    def on_iteration_end(self, state: RunState) -> None:
        is_urgent = self._ranking is not None and self._ranking.update()
        if is_urgent or self._has_unreported_results(state) or self._every.is_due(state):
            self._report(state)

    def on_run_end(self, state: RunState) -> None:
        if self._has_unreported_results(state) or state.iterations != self._reported["iterations"]:
            self._report(state)

    def expected_scores(self, state: RunState) -> dict[str, str | None]:
        prefix = self._prefix(state)
        return {prefix + metric.name: None for metric in metrics_in(self.reporter.metrics)}

    def get_state(self) -> dict[str, Any]:
        pace = {} if self._ranking is None else {"pace": int(self._ranking.pace)}
        return self._reported | pace

    def set_state(self, saved: dict[str, Any]) -> None:
        self._reported = {count: saved[count] for count in self._reported}
        self._saved_pace = Pace(saved.get("pace", Pace.NEVER))

    def _has_unreported_results(self, state: RunState) -> bool:
        # Left for a later report, a result would be logged at the wrong step and be ranked twice.
        holds_score = any(self.reporter.get_stats_summaries(key).num for key in state.scores)
        return holds_score or self.reporter.__pipeline__.has_media_to_report

    def _prefix(self, state: RunState) -> str:
        is_one_of_several = sum(c.hook_stage is Stage.REPORT for c in state.callbacks) > 1
        return f"{self.reporter.category}/" if is_one_of_several else ""

    def _stale_in(self, report: Report, state: RunState, episodes: int) -> set[str]:
        """The keys whose values are not those of the present weights."""
        stale = set(report.of_episodes if episodes == self._reported["episodes"] else ())
        stale.update(report.tags if state.iterations == self._reported["iterations"] else ())
        if self._ranking is not None:
            if self._ranking.is_outdated:
                stale.add(self._ranking.key)
            self._ranking.note_report()
        return stale

    def _report(self, state: RunState) -> None:
        episodes = state.episodes
        if self.reporter.seeds:  # That is one seed's share, which a new episode need not raise.
            episodes, _ = self.reporter.__pipeline__.metrics.episode_counts()
        report = self.reporter.write_stats(state.step)
        stale = self._stale_in(report, state, episodes)
        prefix = self._prefix(state)
        for key, summary in report.stats.items():
            if key not in stale:
                state.scores.setdefault(prefix + key, summary.value)
                state.is_fair[prefix + key] = report.is_fair.get(key, True)
        self._reported = {"iterations": state.iterations, "episodes": episodes}


class Pace(enum.IntEnum):
    """In which iterations the stat has been recorded."""

    NEVER = 0
    STEADILY = 1  # In every one since its first.
    AT_TIMES = 2


class RankingStat:
    """Follows the stat `key` from one iteration to the next. All workers make each call together.

    A report's mean is credited to the weights at that report. That is fair for a stat of every
    iteration. Any other needs a report at once, as does a first value, which may be of either kind.

    Attributes:
        is_outdated: whether its unreported values are those of earlier weights.
    """

    def __init__(self, reporter: StatsReporter, key: str, pace: Pace, workers: Workers) -> None:
        self._reporter, self.key, self.pace, self._workers = reporter, key, pace, workers
        self._num_unreported = reporter.get_stats_summaries(key).num
        self.is_outdated = False

    def update(self) -> bool:
        """To be called once after each iteration. Returns whether a report is needed now."""
        before = self._num_unreported
        now = self._num_unreported = self._reporter.get_stats_summaries(self.key).num
        # Fewer than before follow a report that the program has written itself.
        flags = self._workers.gather([now > 0, now not in (0, before)])
        has_values, is_new = map(any, zip(*flags, strict=True))
        was_steady, self.is_outdated = self.pace is Pace.STEADILY, has_values and not is_new
        if is_new and self.pace is Pace.NEVER:
            self.pace = Pace.STEADILY
        elif was_steady and not is_new:
            self.pace = Pace.AT_TIMES
        return has_values and not (was_steady and is_new)

    def note_report(self) -> None:
        self._num_unreported, self.is_outdated = 0, False
