"""Evaluating a policy on an unbiased sample of episodes."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import tensorflow as tf
from absl import logging

from tfmetrics.collect.envs.base import Adapter, Options
from tfmetrics.collect.envs.inspection import Camera, inside, own_time_limit
from tfmetrics.collect.envs.normalisers import (
    NormalisingPolicy,
    check_normalises_alike,
    frozen_normalisers,
    normalises_observations,
)
from tfmetrics.collect.envs.policies import PolicyArgument, checked_policy
from tfmetrics.collect.episode_feed import EpisodeWriter
from tfmetrics.collect.metric_copies import check_windows, unused_copies
from tfmetrics.collect.observers import Observer, ObserversArgument, listed
from tfmetrics.collect.quota import EpisodeQuota
from tfmetrics.collect.record import RecordMetrics, adapters_within, new_adapter
from tfmetrics.collect.step_types import SAME_STEP
from tfmetrics.config import configurable, positive_int, within_memory_limit
from tfmetrics.core.arrays import Array
from tfmetrics.engine import builtins_in, metrics_in
from tfmetrics.metrics.base import TFStepMetric
from tfmetrics.metrics.counters import EnvironmentSteps, NumberOfEpisodes
from tfmetrics.metrics.metric_set import MetricSet
from tfmetrics.metrics.presets import default_metrics

_ENDLESS = 100_000


@configurable
def evaluate(
    env: object,
    policy: PolicyArgument,
    num_episodes: int,
    *,
    metrics: object = None,
    seed: int | None = None,
    max_episode_steps: int | None = None,
    reward_key: str | None = None,
    terminated_key: str | None = None,
    autoreset: str | None = None,
    agents: str = "each",
    as_given: bool = False,
    observers: ObserversArgument = (),
    episode_log: EpisodeWriter | None = None,
) -> dict[str, Array]:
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
        policy: See `Driver`. A `TFPolicy` in a `TFEnvironment` runs in a `tf.function`.
        num_episodes: The least number of episodes to run.
        metrics: A `MetricSet` or a list of metrics. They are copied, with windows that hold every
            episode, and the originals do not change. A `TFDeque` in a class of your own keeps its
            size. A metric of another library raises a `ValueError` if its window is too small, and
            may be traced again at each call. The default is the two counters, the mean, standard
            deviation, maximum and minimum of the return, and the mean episode length.
        seed: Seeds each episode and random actions, so every policy gets the same starts. For that,
            a batch of environments plays in rounds of one episode each. In dm_env, TF-Agents and
            EnvPool it seeds only the actions.
        max_episode_steps: An episode that reaches this length counts as truncated, with a warning.
            With None, an episode that outlasts both 100,000 steps and the environment's own time
            limit ends the evaluation with a warning, and no metric has a value.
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
        arrays for the rest. A metric or a group that has no value gives NaN.
    """
    options = Options(reward_key, terminated_key, autoreset, agents, as_given)
    evaluation = Evaluation(env, policy, num_episodes, metrics, options, max_episode_steps)
    copies, is_valid = evaluation.measure(seed, observers, episode_log)
    counters = EnvironmentSteps, NumberOfEpisodes  # Their 0 is a value.
    skipped = {each.name for each in evaluation.metrics if isinstance(each, counters)}
    ours = (each for each in copies if isinstance(each, TFStepMetric))
    counts = {each.name: each.count() for each in ours if each.name not in skipped}
    return {
        name: _as_python(result, counts.get(name) if is_valid else 0)
        for name, result in copies.results().items()
    }


class Evaluation:
    """Some arguments of `evaluate`, checked at once, to be run any number of times.

    Attributes:
        metrics: the originals, of which each run makes copies.
        measures_beneath: as for `RecordMetrics`. It is known after `check` or `measure`.
        is_game: whether the episodes are those of several agents in one world. Likewise.
    """

    def __init__(
        self,
        env: object,
        policy: PolicyArgument,
        num_episodes: int,
        metrics: object,
        options: Options,
        max_episode_steps: int | None,
    ) -> None:
        self._env, self._policy, self._given_policy = env, policy, policy
        self._num_episodes = within_memory_limit("num_episodes", num_episodes, 8)
        self._may_truncate = max_episode_steps is not None
        if max_episode_steps is None:
            max_episode_steps = max(_ENDLESS, own_time_limit(env))
        self._step_limit = positive_int("max_episode_steps", max_episode_steps)
        self.metrics = metrics_in(default_metrics() if metrics is None else metrics)
        # Unless the caller says otherwise, measure as the `RecordMetrics` in `env` does.
        is_as_recorded = options == Options(autoreset=options.autoreset)
        wrappers = _recording_wrappers(env, self.metrics) if is_as_recorded else []
        if wrappers:
            told = wrappers[0].adapter.options
            # That of an inner wrapper applies at its own place, as `_prepare` arranges.
            as_given = told.as_given and wrappers[0] is env
            options = dataclasses.replace(told, autoreset=options.autoreset, as_given=as_given)
        self._options, self._inner = options, [each for each in wrappers if each is not env]
        self._trained_in: object = None
        self.measures_beneath: list[str] = []
        self.is_game = False

    def normalise_like(self, envs: Sequence[object]) -> None:
        """Makes the policy see observations normalised as in training, if one of `envs` does so."""
        self._policy = self._given_policy
        self._trained_in = next(filter(normalises_observations, envs), None)
        if self._trained_in is not None and normalises_observations(self._env):
            check_normalises_alike(self._env, self._trained_in)
        elif self._trained_in is not None and self._policy is not None:
            self._policy = NormalisingPolicy(checked_policy(self._policy), self._trained_in)

    def first_frame(self, seed: int | None) -> np.ndarray:
        """Resets the environment, and renders it."""
        camera, adapter = Camera(self._env), self._prepare((), None, None)[0]
        with self._without_side_effects():
            adapter.history.stepped_by = object()
            adapter.start(seed)
            return camera.frame()

    def check(self, observers: ObserversArgument, episode_log: EpisodeWriter | None) -> None:
        """Raises whatever `measure` would raise before its first step."""
        self._prepare(observers, episode_log, None)[0].set_policy(self._policy, seed=None)
        with frozen_normalisers(self._env):
            pass

    def measure(
        self,
        seed: int | None,
        observers: ObserversArgument,
        episode_log: EpisodeWriter | None,
        step: int | None = None,
        on_frame: Callable[[], object] | None = None,
    ) -> tuple[MetricSet, bool]:
        """Copies of the metrics that have seen the episodes, and whether those are a fair sample.

        The log gets the episodes at `step`. `on_frame` is called at each frame of the first
        environment's first episode.
        """
        adapter, quota, copies = self._prepare(observers, episode_log, step)
        with self._without_side_effects():
            try:
                why_invalid = self._play(adapter, quota, seed, on_frame)
            finally:
                quota.flush()
        for recovery in adapter.recoveries:
            why_invalid = recovery.why_invalid() or why_invalid
        if why_invalid:
            logging.warning("The evaluation has no result. %s", why_invalid)
        elif quota.num_truncated:
            logging.warning(
                "%d evaluation episodes count as truncated at max_episode_steps=%d.",
                *(quota.num_truncated, self._step_limit),
            )
        if quota.reads.info_keys:
            copies.results()  # A read finds out which are absent.
        for each in builtins_in(copies):
            if reason := each.state.why_absent:
                adapter.history.warn_once(
                    f"An evaluation's {each.name} has no value, because {reason}."
                )
        return copies, not why_invalid

    @contextlib.contextmanager
    def _without_side_effects(self) -> Iterator[None]:
        """Inside, steps of the environment leave no trace in its metrics and normalisers."""
        with contextlib.ExitStack() as stack:
            for adapter in adapters_within(self._env):
                stack.enter_context(adapter.muted())
            stack.enter_context(frozen_normalisers(self._env, self._trained_in))
            if isinstance(self._env, RecordMetrics):  # Its caller's observation is out of date.
                stack.callback(setattr, self._env.adapter, "is_ready", False)
            yield

    def _prepare(
        self, observers: ObserversArgument, episode_log: EpisodeWriter | None, step: int | None
    ) -> tuple[Adapter, EpisodeQuota, MetricSet]:
        """A new adapter, connected through a quota to new copies of the metrics."""
        adapter = new_adapter(self._env, self._options)
        per_env = -(-self._num_episodes // adapter.num_envs)
        check_windows(self.metrics, per_env * adapter.num_envs)
        copies = unused_copies(self.metrics, per_env * adapter.num_envs)
        everyone: list[Observer] = [copies, *listed(observers)]
        inner = [each.adapter for each in self._inner]
        quota = EpisodeQuota(everyone, episode_log, step, adapter, inner, per_env, self._step_limit)
        adapter.connect(quota, {id(each): each.adapter.options.as_given for each in self._inner})
        self.measures_beneath = adapter.measures_beneath
        self.is_game = adapter.is_multi_agent and adapter.num_envs > 1
        return adapter, quota, copies

    def _play(
        self,
        adapter: Adapter,
        quota: EpisodeQuota,
        seed: int | None,
        on_frame: Callable[[], object] | None,
    ) -> str | None:
        """Plays the episodes. It stops early, and says why, if they cannot be a fair sample."""
        adapter.set_policy(self._policy, seed)
        adapter.compile_policy()
        adapter.history.stepped_by = object()
        # Twice the limit, since a game under way must be played out before one can count.
        max_steps = 2 * quota.per_env * max(self._step_limit, _ENDLESS)
        is_seeded = seed is not None and adapter.takes_seeds
        seeds = np.random.default_rng(seed) if is_seeded else None
        for _ in range(quota.per_env):  # Some agents may never take part.
            quota.begin_round(one_a_round=is_seeded and not adapter.is_multi_agent)
            adapter.start(seed)
            seed = None if seeds is None else int(seeds.integers(2**30))
            for length in range(1, max_steps):
                if on_frame is not None:
                    on_frame()
                adapter.advance()
                if on_frame is not None and quota.remaining[0] < quota.per_env:
                    if adapter.autoreset != SAME_STEP:  # There it shows the next episode already.
                        on_frame()
                    on_frame = None
                if quota.why_invalid:
                    return quota.why_invalid
                if quota.num_truncated and (reason := self._why_not_truncate(adapter)):
                    return reason
                # Dead agents need a reset, and their world may never end.
                is_late = length >= self._step_limit and adapter.is_multi_agent
                is_stalled = is_late and not quota.is_playing.any()
                if quota.is_round_over or adapter.is_over or is_stalled:
                    break
            else:
                return "No episode both starts and ends. Check that env.reset() starts a new game."
            if not quota.remaining.any():
                break
        return None

    def _why_not_truncate(self, adapter: Adapter) -> str | None:
        going_on = f"An episode is still going after {self._step_limit:,} steps"
        if not self._may_truncate:
            return f"{going_on}. Pass max_episode_steps to truncate such episodes."
        if adapter.knows_only_returns:
            return (
                f"{going_on}, and cannot be truncated here, because the worker processes report "
                "its return only when it ends. Put the time limit in the workers, beneath "
                "RecordEpisodeStatistics."
            )
        return None


def _recording_wrappers(env: object, metrics: Sequence[object]) -> list[RecordMetrics]:
    """The `RecordMetrics` in `env` that feed `metrics`, or else the innermost."""
    own = [env] if isinstance(env, RecordMetrics) else []
    if own and own[0].adapter.observers.has_any_of(metrics):
        return own
    return [each for inner in inside(env) for each in _recording_wrappers(inner, metrics)] or own


def _as_python(result: object, count: object) -> object:
    """Numbers or NumPy arrays, with NaN where `count` is 0. Both may be dicts by group."""
    if isinstance(count, Mapping) and isinstance(result, Mapping):
        return {group: _as_python(part, count[group]) for group, part in result.items()}
    is_absent = count is not None and not np.asarray(count).any()

    def converted(leaf: tf.Tensor) -> object:
        array = np.full(np.shape(leaf), np.nan) if is_absent else np.asarray(leaf)
        return array if array.ndim else array.item()

    return tf.nest.map_structure(converted, result)
