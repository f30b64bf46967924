"""What a report takes from the metrics: their values, and the step that they have counted."""

import contextlib
import weakref
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tfmetrics.engine import Progress, builtins_in, groups_in, handles_in, seeds_of, step_counter_in
from tfmetrics.report.actors import ActorExchange
from tfmetrics.report.reading import (
    NO_PROGRESS,
    Gains,
    MetricReading,
    RewardPerStep,
    derived_reading,
    progress_of,
    read_metrics,
)
from tfmetrics.report.summary import Aggregation, StatsSummary, of_sums
from tfmetrics.report.workers import Workers
from tfmetrics.runtime.distribute import replica_context


class MetricResults(NamedTuple):
    """What the metrics give to one report. `Report` has the meanings."""

    readings: list[MetricReading]
    returns: StatsSummary | None = None
    is_fair: bool = True
    absent: Mapping[str, str] = {}


class ReportedMetrics:
    """Reads a reporter's metrics for each report. With several workers, all make each call."""

    def __init__(self, metrics: object, workers: Workers) -> None:
        handles, self._workers = handles_in(metrics), workers
        self._metrics = [handle.metric for handle in handles]
        self._builtins, self.actors = builtins_in(metrics), ActorExchange(self._metrics)
        copies = [each.builtin for own in handles for each in own.copies if each.builtin]
        self._reset_each_report = [
            each for each in self._builtins + copies if each.state.spec.accumulator.until_report
        ]
        for each in self._reset_each_report:
            if each.emptied_by and each.emptied_by():
                raise ValueError(
                    f'{each.name} has buffer_size="report" and another open reporter, so each '
                    "would get only a part of the episodes. Give each reporter a metric of its "
                    "own, or close the other first."
                )
        for each in self._reset_each_report:
            each.emptied_by = weakref.ref(self)
        self._seeds = seeds_of(metrics)
        self._at_last_report = NO_PROGRESS
        self._have_all_finished = False
        self._finished_before, self._dropped_before = 0, np.array(0)
        self._per_step: RewardPerStep | None = None

    def show_reward_per_step(self, is_shown: bool) -> None:
        """Whether reports have "RewardPerStep" until an episode has finished."""
        self._per_step = RewardPerStep(self._metrics, self._workers) if is_shown else None

    def unreported_gains(self) -> Gains | None:
        return self._per_step.gains() if self._per_step else None

    def restore_gains(self, gains: Gains | None) -> None:
        if self._per_step:
            self._per_step.restore(gains)

    @contextlib.contextmanager
    def taking(self) -> Iterator[MetricResults]:
        """Yields the values. Then resets those of `buffer_size="report"`, unless that raises."""
        if self._builtins and replica_context() is not None:
            raise ValueError(
                "Call write_stats outside strategy.run, so that it can read all replicas."
            )
        with contextlib.ExitStack() as held:  # So that no episode falls between two reports.
            for group in groups_in(self._metrics):
                held.enter_context(group.holding())
            readings, now = read_metrics(self._metrics), progress_of(self._metrics)
            then = self._at_last_report
            own = [self.actors.has_unfinished_envs(now, then), now.episodes, *self._dropped(now)]
            unfinished, episodes, *dropped = self._workers.sums(own)
            # Once true it holds until a restore: an actor that restarts adds few of the episodes.
            self._have_all_finished &= now.restores == then.restores
            self._have_all_finished |= bool(episodes and not unfinished)
            mean, by_seed = sum(dropped) / len(dropped), dropped if self._seeds else ()
            derived = [derived_reading("DroppedEpisodes", mean, by_seed)] if mean else []
            if self._per_step and not episodes:
                derived += self._per_step.readings()
            taken = {reading.key for reading in readings}
            readings += [reading for reading in derived if reading.key not in taken]
            absent = {each.name: why for each in self._builtins if (why := each.state.why_absent)}
            is_fair = self._have_all_finished or not unfinished
            yield MetricResults(readings, self._returns(), is_fair, absent)
            for each in self._reset_each_report:
                each.group.reset([each.state], clears_errors=False)
            if self._per_step:
                self._per_step.restart()
            self._at_last_report, self.actors.unfinished = now, set()

    def episode_counts(self) -> tuple[int, list[int]]:
        """The run's finished episodes, and its dropped ones or each seed's, on all workers."""
        now = progress_of(self._metrics)
        own = [self._finished_before + now.episodes, *self._dropped(now)]
        finished, *dropped = self._workers.sums(own)
        return finished, dropped

    def restore_episode_counts(self, finished: int, dropped: int | list[int]) -> None:
        if self._workers.index:  # The chief has them all.
            finished = dropped = 0
        now = progress_of(self._metrics)
        self._finished_before = finished - now.episodes
        self._dropped_before = np.array(dropped) - now.dropped

    def close(self) -> None:
        for each in self._reset_each_report:
            each.emptied_by = None

    def _dropped(self, now: Progress) -> list[int]:
        return np.ravel(self._dropped_before + now.dropped).tolist()

    def _returns(self) -> StatsSummary | None:
        metric = next((each for each in self._builtins if each.is_mean_return), None)
        if metric is None or metric.state.why_absent:
            return None
        return of_sums(np.array(metric.summary()[1:], np.float64), Aggregation.AVERAGE)


class CountedSteps:
    """The steps of a reporter whose reports are at the count of its `EnvironmentSteps`.

    A program that restores that counter by itself need not call `resume`, since the counter says
    what it was restored to. With several workers, all make each call.
    """

    def __init__(self, metrics: object, workers: Workers) -> None:
        self._counter, self._workers = step_counter_in(metrics), workers
        self._seeds = seeds_of(metrics) or 1
        self._count, self._restores = self._read()
        self._are_logs_in_step = False

    def mark(self) -> None:
        """Notes that the logs have reached the present, by a report or a resume."""
        self._count, self._restores = self._read()
        self._are_logs_in_step = True

    def step_to_resume(self, step: int) -> int | None:
        """The step to which the logs must go back before a report at `step`, if there is one.

        That is where the counter began or was restored to, if `step` is its count and the logs
        have had no report or resume since.
        """
        count, restores = self._read()
        is_restored = restores != self._restores
        if not self._counter or self._seeds > 1 or (self._are_logs_in_step and not is_restored):
            return None
        progress = self._counter.group.progress()
        start = count - (progress.steps - progress.restored_at)
        count, start = self._workers.sums(
            [count, start if is_restored else max(start, self._count)]
        )
        # A report before any step may be a first evaluation, with the restore still ahead.
        is_known = 0 <= start < step or (start == step and restores)
        return start if count == step and is_known else None

    def present_step(self, last_step: int | None) -> int:
        """The count, if the last report or resume was at the count too; or else `last_step`."""
        then, now = self._workers.sums([self._count, self._read()[0]])
        return max(last_step or 0, now if last_step in (None, then) else 0)

    def _read(self) -> tuple[int, int]:
        """This worker's share of the count, and how often the counter has been restored."""
        counter = self._counter
        return (counter.local_count() // self._seeds, counter.group.restores) if counter else (0, 0)
