"""Scoring the policy as it learns."""

from typing import Any

from tfmetrics.callbacks.base import Callback, instance_of
from tfmetrics.callbacks.schedule import Schedule
from tfmetrics.callbacks.state import RunState
from tfmetrics.collect.adapters.base import Options
from tfmetrics.collect.driver import Policy
from tfmetrics.collect.episode_feed import EpisodeWriter
from tfmetrics.collect.evaluation import Evaluation
from tfmetrics.collect.observers import listed
from tfmetrics.config import configurable
from tfmetrics.report.arguments import check_name
from tfmetrics.report.reading import read_metrics
from tfmetrics.report.reporter import StatsReporter
from tfmetrics.report.summary import Aggregation
from tfmetrics.report.writers.episode_log import EpisodeLog


@configurable
class EvaluationCallback(Callback):
    """Evaluates on a schedule. Each result is a stat and a score, `<prefix>/<metric>`.

    All arguments but `reporter`, `every` and `prefix` are as for `evaluate`. With a seed, every
    evaluation starts from the same states. The rows of `episode_log` have the run's step, and go
    back with a resume.

    Attributes:
        metrics: a list of the metrics that each evaluation copies.
    """

    def __init__(
        self,
        reporter: StatsReporter,
        env: Any,
        policy: Policy | None,
        num_episodes: int,
        every: Schedule,
        *,
        metrics: Any = None,
        seed: int | None = None,
        prefix: str = "eval",
        reward_key: str | None = None,
        terminated_key: str | None = None,
        autoreset: str | None = None,
        agents: str = "each",
        as_given: bool = False,
        max_episode_steps: int | None = None,
        observers: Any = (),
        episode_log: EpisodeWriter | None = None,
    ) -> None:
        # Checked here, since the first evaluation may be hours away.
        options = Options(reward_key, terminated_key, autoreset, agents, as_given)
        self._evaluation = Evaluation(
            env, policy, num_episodes, metrics, options, max_episode_steps
        )
        self._seed, self._observers, self.episode_log = seed, listed(observers), episode_log
        self._evaluation.check(self._observers, episode_log)
        check_name(prefix, "prefix")
        self.reporter = instance_of(StatsReporter, "reporter", reporter)
        self.prefix, self.metrics = prefix, self._evaluation.metrics
        self._every = instance_of(Schedule, "every", every)
        self._has_resumed = False

    def on_run_begin(self, state: RunState) -> None:
        self._has_resumed = False

    def on_iteration_begin(self, state: RunState) -> None:
        # Only now, since the program may set the step from a checkpoint of its own.
        if not self._has_resumed and isinstance(self.episode_log, EpisodeLog):
            self.episode_log.resume(state.step)
        self._has_resumed = True

    def on_iteration_end(self, state: RunState) -> None:
        if not self._every.is_due(state):
            return
        results = self._evaluation.run(self._seed, self._observers, self.episode_log, state.step)
        for reading in read_metrics(results):
            key = f"{self.prefix}/{reading.key}"
            if reading.is_histogram:
                self.reporter.add_stat(key, reading.values, Aggregation.HISTOGRAM)
                continue
            if key in state.scores:
                raise ValueError(f"Two callbacks give the score {key!r}; change one's prefix.")
            self.reporter.set_stat(key, reading.values)
            state.scores[key] = float(reading.values)
