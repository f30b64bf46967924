"""Writes a reporter's reports on a schedule."""

from typing import Any

from tfmetrics.config import configurable
from tfmetrics.engine import metrics_in
from tfmetrics.report.record import Report
from tfmetrics.report.reporter import StatsReporter
from tfmetrics.report.workers import Workers
from tfmetrics.runtime.distribute import Replicas
from tfmetrics.training.callbacks.base import Callback, Stage, instance_of
from tfmetrics.training.callbacks.ranking_stat import Pace, RankingStat
from tfmetrics.training.callbacks.schedule import Schedule
from tfmetrics.training.callbacks.state import RunState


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
        for saver in (c for c in state.callbacks if c.hook_stage is Stage.SAVE):
            if (objective := saver.followed_objective()) and objective.key.startswith(prefix):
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
        is_urgent = self._ranking is not None and self._ranking.calls_for_a_report()
        if is_urgent or self._holds_news(state) or self._every.is_due(state):
            self._report(state)

    def on_run_end(self, state: RunState) -> None:
        if self._holds_news(state) or state.iterations != self._reported["iterations"]:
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

    def _holds_news(self, state: RunState) -> bool:
        # Left for a later report, a result would be logged at the wrong step and be ranked twice.
        holds_score = any(self.reporter.get_stats_summaries(key).num for key in state.scores)
        return holds_score or self.reporter.__pipeline__.has_media_to_report

    def _prefix(self, state: RunState) -> str:
        is_one_of_several = sum(c.hook_stage is Stage.REPORT for c in state.callbacks) > 1
        return f"{self.reporter.category}/" if is_one_of_several else ""

    def _stale_in(self, report: Report, state: RunState) -> set[str]:
        """The keys whose values are not those of the present weights."""
        stale = set(report.of_episodes if state.episodes == self._reported["episodes"] else ())
        stale.update(report.tags if state.iterations == self._reported["iterations"] else ())
        if self._ranking is not None:
            stale.update([self._ranking.key] * self._ranking.is_outdated)
            self._ranking.note_report()
        return stale

    def _report(self, state: RunState) -> None:
        report = self.reporter.write_stats(state.step)
        stale = self._stale_in(report, state)
        prefix = self._prefix(state)
        for key, summary in report.stats.items():
            if key not in stale:
                state.scores.setdefault(prefix + key, summary.value)
                state.is_fair[prefix + key] = report.is_fair.get(key, True)
        self._reported = {"iterations": state.iterations, "episodes": state.episodes}
