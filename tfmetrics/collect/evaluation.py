"""Evaluating a policy on an unbiased sample of episodes."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from absl import logging

from tfmetrics.collect.adapters.base import Adapter, Options
from tfmetrics.collect.adapters.normalisers import (
    NormalisingPolicy,
    check_normalises_alike,
    normalisers_kept,
    normalises_observations,
)
from tfmetrics.collect.adapters.stack import inside
from tfmetrics.collect.copies import check_windows, unused_copies
from tfmetrics.collect.driver import Policy
from tfmetrics.collect.episode_feed import EpisodeWriter, EvaluationLog
from tfmetrics.collect.fair_sample import FairSample
from tfmetrics.collect.film import Camera
from tfmetrics.collect.observers import Observers, listed
from tfmetrics.collect.policy_info import NEXT_OBSERVATION
from tfmetrics.collect.record import RecordMetrics, adapter_around, adapters_within
from tfmetrics.collect.step_types import SAME_STEP
from tfmetrics.config import configurable, positive_int, within_memory_limit
from tfmetrics.engine import metrics_in
from tfmetrics.metrics.defaults import default_metrics
from tfmetrics.metrics.metric_set import MetricSet
from tfmetrics.trajectory import Trajectory

_ENDLESS = 100_000


@configurable
def evaluate(
    env: Any,
    policy: Policy | None,
    num_episodes: int,
    *,
    metrics: Any = None,
    seed: int | None = None,
    max_episode_steps: int | None = None,
    reward_key: str | None = None,
    terminated_key: str | None = None,
    autoreset: str | None = None,
    agents: str = "each",
    as_given: bool = False,
    observers: Any = (),
    episode_log: EpisodeWriter | None = None,
) -> dict[str, Any]:
    """Resets `env`, runs `policy` for some episodes, and returns the metrics over all of them.

    Each of the `B` environments, or agents, plays `num_episodes / B` episodes, rounded up. Taking
    the first episodes to finish would favour short ones.

    The normalisers of Gymnasium and Stable-Baselines3 in `env` are left as they were. A normaliser
    that has been trained is frozen during the evaluation.

    If `env` contains a `RecordMetrics`, that wrapper's metrics see none of the evaluation. Rewards,
    episode ends, observations and actions are measured where the wrapper is, and with its keywords
    unless you pass others. Of several wrappers, the one that feeds `metrics` is used, or else the
    innermost. Steps and info are always those that the policy sees. So if a wrapper further out
    repeats actions, episodes have fewer steps than in training, and a metric that needs the info of
    every step raises a `ValueError`. Reset `env` before you step it again; a `Driver` does so
    itself.

    Args:
        env: Any environment that `Driver` accepts.
        policy: See `Driver`.
        num_episodes: The least number of episodes to run.
        metrics: A `MetricSet` or a list of metrics. They are copied, with windows that hold every
            episode, and the originals do not change. A `TFDeque` in a class of your own keeps its
            size. A metric of another library raises a `ValueError` if its window is too small, and
            may be traced again at each call. The default is the two counters, the mean, standard
            deviation, maximum and minimum of the return, and the mean episode length.
        seed: Seeds the reset and random actions, as in `Driver`.
        max_episode_steps: An episode that reaches this length counts as truncated, with a warning.
            With None, an episode that reaches 100,000 steps raises a `ValueError`.
        reward_key: See `RecordMetrics`.
        terminated_key: See `RecordMetrics`.
        autoreset: See `RecordMetrics`.
        agents: See `RecordMetrics`.
        as_given: See `RecordMetrics`.
        observers: Further metrics and functions, which get each step as a `Trajectory` of batch
            shape `[B]`. An environment that has played all its episodes appears there as
            boundaries.
        episode_log: An `EpisodeLog`, which gets a row for each episode that counts. The step
            numbers continue from the log's last row.

    Returns:
        A dict from each metric's name to its result, with Python numbers for scalars and NumPy
        arrays for the rest.
    """
    options = Options(reward_key, terminated_key, autoreset, agents, as_given)
    evaluation = Evaluation(env, policy, num_episodes, metrics, options, max_episode_steps)
    results = evaluation.run(seed, observers, episode_log).results()
    return {name: tf.nest.map_structure(_as_python, result) for name, result in results.items()}


class Evaluation:
    """Some arguments of `evaluate`, checked at once, to be run any number of times."""

    def __init__(
        self,
        env: Any,
        policy: Policy | None,
        num_episodes: int,
        metrics: Any,
        options: Options,
        max_episode_steps: int | None,
    ) -> None:
        self._env, self._policy, self._given_policy = env, policy, policy
        self._num_episodes = within_memory_limit("num_episodes", num_episodes, 8)
        self._may_truncate = max_episode_steps is not None
        step_limit = _ENDLESS if max_episode_steps is None else max_episode_steps
        self._step_limit = positive_int("max_episode_steps", step_limit)
        self.metrics = metrics_in(default_metrics() if metrics is None else metrics)
        is_as_recorded = options == Options(autoreset=options.autoreset)
        self._marks = _recording(env, self.metrics) if is_as_recorded else []
        if self._marks:
            told = self._marks[0].adapter.options
            as_given = told.as_given and self._marks[0] is env  # Or else as given to that one.
            options = dataclasses.replace(told, autoreset=options.autoreset, as_given=as_given)
        self._options = options
        self._trained_in: Any = None

    def normalise_like(self, envs: Sequence[Any]) -> None:
        """Has observations normalised by the statistics of the first of `envs` that has any."""
        self._policy = self._given_policy
        self._trained_in = next(filter(normalises_observations, envs), None)
        if self._trained_in is not None and normalises_observations(self._env):
            check_normalises_alike(self._env, self._trained_in)
        elif self._trained_in is not None and self._policy is not None:
            self._policy = NormalisingPolicy(self._policy, self._trained_in)

    def first_frame(self, seed: int | None) -> np.ndarray:
        """Resets the environment, and renders it."""
        camera, adapter = Camera(self._env), self._prepare((), None, None)[0]
        with self._borrowed():
            adapter.notes.driver = object()
            adapter.start(seed)
            return camera.frame()

    def check(self, observers: Any = (), episode_log: EpisodeWriter | None = None) -> None:
        """Raises whatever `run` would raise before its first step."""
        self._prepare(observers, episode_log, None)[0].as_policy(self._policy, seed=None)

    def run(
        self,
        seed: int | None,
        observers: Any = (),
        episode_log: EpisodeWriter | None = None,
        step: int | None = None,
        on_frame: Callable[[], object] | None = None,
    ) -> MetricSet:
        """Copies of the metrics, which have seen the episodes. The log gets those at `step`.

        `on_frame` is called at each frame of the first environment's first episode.
        """
        if isinstance(self._policy, NormalisingPolicy):
            self._policy.refresh()
        adapter, sample, copies = self._prepare(observers, episode_log, step)
        with self._borrowed():
            try:
                self._play(adapter, sample, seed, on_frame)
            finally:
                sample.flush()
        if sample.num_cut_off:
            adapter.feed.check_keys()  # It checks at an end, and may not have seen one.
            logging.warning(
                "%d evaluation episodes count as truncated at max_episode_steps=%d.",
                *(sample.num_cut_off, self._step_limit),
            )
        return copies

    @contextlib.contextmanager
    def _borrowed(self) -> Iterator[None]:
        """Inside, steps of the environment leave no trace in its metrics and normalisers."""
        with contextlib.ExitStack() as stack:
            for inner in adapters_within(self._env):
                stack.enter_context(inner.muted())
            stack.enter_context(normalisers_kept(self._env, self._trained_in))
            if isinstance(self._env, RecordMetrics):  # Its caller's observation is out of date.
                stack.callback(setattr, self._env.adapter, "is_ready", False)
            yield

    def _prepare(
        self, observers: Any, episode_log: EpisodeWriter | None, step: int | None
    ) -> tuple[Adapter, FairSample, MetricSet]:
        adapter = adapter_around(self._env, self._options)
        batch_size = adapter.num_envs
        quota = -(-self._num_episodes // batch_size)
        check_windows(self.metrics, quota * batch_size)
        copies = unused_copies(self.metrics, quota * batch_size, batch_size)
        everyone = [copies, *listed(observers)]
        log: Any = None if episode_log is None else EvaluationLog(episode_log, step)
        sample = FairSample(everyone, log, batch_size, quota, self._step_limit)
        inner = [mark for mark in self._marks if mark is not self._env]
        adapter.connect(sample, {id(mark): mark.adapter.options.as_given for mark in inner})
        if sum(mark.adapter.num_envs for mark in inner) == batch_size:
            sample.view = lambda row: _as_seen_by([mark.adapter for mark in inner], row, sample)
        return adapter, sample, copies

    def _play(self, adapter: Adapter, sample: FairSample, seed: int | None, on_frame: Any) -> None:
        policy = adapter.as_policy(self._policy, seed)
        adapter.notes.driver = object()
        adapter.start(seed)
        last_game = adapter.num_games + sample.quota  # Some agents may never take part.
        # Twice the limit, since a game under way must be played out before one can count.
        steps_left = 2 * sample.quota * max(self._step_limit, _ENDLESS)
        while sample.wanted.any() and adapter.num_games < last_game:
            if not (steps_left := steps_left - 1):
                raise ValueError(
                    "env has produced no episode that both starts and ends, so it cannot be "
                    "evaluated. Check that its reset() starts a new game."
                )
            if sample.is_stuck(adapter.game_length):
                adapter.start(None)
            if on_frame is not None:
                on_frame()
            if adapter.num_games < last_game:
                adapter.advance(policy)
            if on_frame is not None and sample.wanted[0] < sample.quota:
                if adapter.autoreset != SAME_STEP:  # There it shows the next episode already.
                    on_frame()
                on_frame = None
            if sample.num_cut_off:
                self._check_truncation(adapter)

    def _check_truncation(self, adapter: Adapter) -> None:
        going_on = f"An evaluation episode is still going after {self._step_limit:,} steps"
        if any(scoring.pays_at_the_end for scoring in adapter.feed.scorings):
            raise ValueError(
                f"{going_on}, and cannot be truncated here, because the worker processes report "
                "its return only when it ends. Put the time limit in the workers, beneath "
                "RecordEpisodeStatistics."
            )
        if not self._may_truncate:
            raise ValueError(f"{going_on}. Pass max_episode_steps to truncate such episodes.")


def _recording(env: Any, metrics: Sequence[Any]) -> list[RecordMetrics]:
    """The `RecordMetrics` in `env` that feed `metrics`, or else the innermost."""
    own = [env] if isinstance(env, RecordMetrics) else []
    if own and env.adapter.feed.observers.has_any_of(metrics):
        return own
    return [each for inner in inside(env) for each in _recording(inner, metrics)] or own


def _as_seen_by(adapters: Sequence[Adapter], row: Trajectory, sample: FairSample) -> Trajectory:
    """`row` with the observations and actions that the metrics of `adapters` get in training."""
    inner = [each.feed.observers for each in adapters]
    _check_no_info_is_skipped(inner, sample)
    fields = sample.fields.intersection(*(each.fields for each in inner))

    def joined(parts: Sequence[Any]) -> Any:
        return tf.nest.map_structure(lambda *leaves: np.concatenate(leaves), *parts)

    for field in fields & {"observation", "action"}:
        row = row.replace(**{field: joined([getattr(each.row, field) for each in adapters])})
    if "observation" in fields:
        after = joined([each.row.policy_info[NEXT_OBSERVATION] for each in adapters])
        row = row.replace(policy_info={**row.policy_info, NEXT_OBSERVATION: after})
    return row


def _check_no_info_is_skipped(inner: Sequence[Observers], sample: FairSample) -> None:
    """Raises if the step just taken was several for the muted `inner`, and that loses info."""
    most = max(each.num_missed for each in inner)
    for each in inner:
        each.num_missed = 0
    if most > 1 and sample.folded_keys:
        raise ValueError(
            "A wrapper outside RecordMetrics takes several steps at once, and evaluate would miss "
            f"info[{min(sample.folded_keys)!r}] of all but the last. Put that wrapper beneath "
            "RecordMetrics, and have it combine the values of its steps."
        )


def _as_python(value: Any) -> Any:
    array = np.asarray(value)
    return array if array.ndim else array.item()
