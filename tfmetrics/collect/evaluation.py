"""Evaluating a policy on an unbiased sample of episodes."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from absl import logging

from tfmetrics.collect.copies import check_windows, unused_copies
from tfmetrics.collect.driver import Policy
from tfmetrics.collect.envs.base import Adapter, Options
from tfmetrics.collect.envs.normalisers import (
    NormalisingPolicy,
    check_normalises_alike,
    normalisers_kept,
    normalises_observations,
)
from tfmetrics.collect.envs.scoring import FromKeys, Notes
from tfmetrics.collect.envs.stack import inside, own_time_limit
from tfmetrics.collect.episode_feed import EpisodeWriter, EvaluationLog
from tfmetrics.collect.fair_sample import FairSample
from tfmetrics.collect.film import Camera
from tfmetrics.collect.observers import listed
from tfmetrics.collect.policy_info import NEXT_OBSERVATION
from tfmetrics.collect.record import RecordMetrics, adapter_around, adapters_within
from tfmetrics.collect.step_types import SAME_STEP
from tfmetrics.config import configurable, positive_int, within_memory_limit
from tfmetrics.engine import builtins_in, metrics_in
from tfmetrics.metrics.base import TFStepMetric
from tfmetrics.metrics.counters import EnvironmentSteps, NumberOfEpisodes
from tfmetrics.metrics.defaults import default_metrics
from tfmetrics.metrics.metric_set import MetricSet
from tfmetrics.trajectory import Trajectory

_ENDLESS = 100_000


@configurable
def evaluate(
    env: Any,
    policy: Policy | Mapping[Any, Policy | None] | None,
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
    return evaluation.results(seed, observers, episode_log)


class Evaluation:
    """Some arguments of `evaluate`, checked at once, to be run any number of times.

    Attributes:
        measures_beneath: as for `RecordMetrics`, once it has been checked or run.
        is_game: from then on, whether the episodes are those of several agents in one world.
    """

    def __init__(
        self,
        env: Any,
        policy: Any,
        num_episodes: int,
        metrics: Any,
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
        is_as_recorded = options == Options(autoreset=options.autoreset)
        self._marks = _recording(env, self.metrics) if is_as_recorded else []
        if self._marks:
            told = self._marks[0].adapter.options
            as_given = told.as_given and self._marks[0] is env  # Or else as given to that one.
            options = dataclasses.replace(told, autoreset=options.autoreset, as_given=as_given)
        self._options = options
        self._trained_in: Any = None
        self.measures_beneath: list[str] = []
        self.is_game = False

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
        with normalisers_kept(self._env):
            pass

    def run(
        self,
        seed: int | None,
        observers: Any = (),
        episode_log: EpisodeWriter | None = None,
        step: int | None = None,
        on_frame: Callable[[], object] | None = None,
    ) -> MetricSet:
        """Copies of the metrics, which have seen the episodes; none if that was no fair sample.

        The log gets the episodes at `step`. `on_frame` is called at each frame of the first
        environment's first episode.
        """
        copies, is_fair = self._measure(seed, observers, episode_log, step, on_frame)
        return copies if is_fair else MetricSet([])

    def results(
        self, seed: int | None, observers: Any, episode_log: EpisodeWriter | None
    ) -> dict[str, Any]:
        """What `evaluate` returns."""
        copies, is_fair = self._measure(seed, observers, episode_log, None, None)
        counters = EnvironmentSteps, NumberOfEpisodes  # Their 0 is a value.
        skipped = {each.name for each in self.metrics if isinstance(each, counters)}
        ours = (each for each in copies if isinstance(each, TFStepMetric))
        counts = {each.name: each.count() for each in ours if each.name not in skipped}
        return {
            name: _as_python(result, counts.get(name) if is_fair else 0)
            for name, result in copies.results().items()
        }

    def _measure(
        self,
        seed: int | None,
        observers: Any,
        episode_log: EpisodeWriter | None,
        step: int | None,
        on_frame: Callable[[], object] | None,
    ) -> tuple[MetricSet, bool]:
        if isinstance(self._policy, NormalisingPolicy):
            self._policy.refresh()
        adapter, sample, copies = self._prepare(observers, episode_log, step)
        with self._borrowed():
            try:
                doubt = self._play(adapter, sample, seed, on_frame)
            finally:
                sample.flush()
        for scoring in adapter.feed.scorings:
            doubt = (isinstance(scoring, FromKeys) and scoring.doubt()) or doubt
        if doubt:
            logging.warning("The evaluation has no result. %s", doubt)
        elif sample.num_cut_off:
            logging.warning(
                "%d evaluation episodes count as truncated at max_episode_steps=%d.",
                *(sample.num_cut_off, self._step_limit),
            )
        if sample.reads.info_keys:
            copies.results()  # A read finds out which are absent.
        for each in builtins_in(copies):
            if reason := each.state.why_absent:
                adapter.notes.warn_once(
                    f"An evaluation's {each.name} has no value, because {reason}."
                )
        return copies, not doubt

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
        copies = unused_copies(self.metrics, quota * batch_size)
        everyone = [copies, *listed(observers)]
        log: Any = None if episode_log is None else EvaluationLog(episode_log, step)
        sample = FairSample(everyone, log, batch_size, quota, self._step_limit)
        inner = [mark for mark in self._marks if mark is not self._env]
        adapter.connect(sample, {id(mark): mark.adapter.options.as_given for mark in inner})
        self.measures_beneath = adapter.beneath
        self.is_game = adapter.shares_a_world and batch_size > 1
        if sum(mark.adapter.num_envs for mark in inner) == batch_size:
            adapters = [mark.adapter for mark in inner]
            sample.view = functools.partial(_as_seen_by, adapters, adapter.notes, sample)
        return adapter, sample, copies

    def _play(
        self, adapter: Adapter, sample: FairSample, seed: int | None, on_frame: Any
    ) -> str | None:
        """Plays the episodes, or as many as it takes to give a reason to doubt the results."""
        policy = adapter.as_fixed_policy(self._policy, seed)
        adapter.notes.driver = object()
        # Twice the limit, since a game under way must be played out before one can count.
        patience = 2 * sample.quota * max(self._step_limit, _ENDLESS)
        is_seeded = seed is not None and adapter.takes_seeds
        seeds = np.random.default_rng(seed) if is_seeded else None
        for _ in range(sample.quota):  # Some agents may never take part.
            sample.begin_round(one_a_round=is_seeded and not adapter.shares_a_world)
            adapter.start(seed)
            seed = None if seeds is None else int(seeds.integers(2**30))
            for length in range(1, patience):
                if on_frame is not None:
                    on_frame()
                adapter.advance(policy)
                if on_frame is not None and sample.wanted[0] < sample.quota:
                    if adapter.autoreset != SAME_STEP:  # There it shows the next episode already.
                        on_frame()
                    on_frame = None
                if (sample.doubt or sample.num_cut_off) and (doubt := self._doubt(adapter, sample)):
                    return doubt
                # Dead agents need a reset, and their world may never end.
                is_late = length >= self._step_limit and adapter.shares_a_world
                is_stalled = is_late and not sample.is_playing.any()
                if sample.is_round_over or adapter.is_over or is_stalled:
                    break
            else:
                return "No episode both starts and ends. Check that env.reset() starts a new game."
            if not sample.wanted.any():
                break
        return None

    def _doubt(self, adapter: Adapter, sample: FairSample) -> str | None:
        if sample.doubt:
            return sample.doubt
        going_on = f"An episode is still going after {self._step_limit:,} steps"
        if not self._may_truncate:
            return f"{going_on}. Pass max_episode_steps to truncate such episodes."
        if any(scoring.pays_at_the_end for scoring in adapter.feed.scorings):
            return (
                f"{going_on}, and cannot be truncated here, because the worker processes report "
                "its return only when it ends. Put the time limit in the workers, beneath "
                "RecordEpisodeStatistics."
            )
        return None


def _recording(env: Any, metrics: Sequence[Any]) -> list[RecordMetrics]:
    """The `RecordMetrics` in `env` that feed `metrics`, or else the innermost."""
    own = [env] if isinstance(env, RecordMetrics) else []
    if own and env.adapter.feed.observers.has_any_of(metrics):
        return own
    return [each for inner in inside(env) for each in _recording(inner, metrics)] or own


def _as_seen_by(
    adapters: Sequence[Adapter], notes: Notes, sample: FairSample, row: Trajectory
) -> Trajectory:
    """`row` with the observations and actions that the metrics of `adapters` get in training."""
    inner = [each.feed.observers for each in adapters]
    if keys := sample.reads.folded_keys:
        fault = (
            "A wrapper outside RecordMetrics takes several steps at once, and evaluate would miss "
            f"info[{min(keys)!r}] of all but the last. Put that wrapper beneath "
            "RecordMetrics, and have it combine the values of its steps."
        )
        is_wrong = max(each.num_missed for each in inner) > 1
        notes.judge(fault, is_wrong)
        sample.doubt = fault if is_wrong else sample.doubt
    for each in inner:
        each.num_missed = 0
    fields = sample.reads.fields.intersection(*(each.reads.fields for each in inner))

    def joined(parts: Sequence[Any]) -> Any:
        return tf.nest.map_structure(lambda *leaves: np.concatenate(leaves), *parts)

    for field in fields & {"observation", "action"}:
        row = row.replace(**{field: joined([getattr(each.row, field) for each in adapters])})
    if "observation" in fields:
        after = joined([each.row.policy_info[NEXT_OBSERVATION] for each in adapters])
        row = row.replace(policy_info={**row.policy_info, NEXT_OBSERVATION: after})
    return row


def _as_python(result: Any, count: Any) -> Any:
    """Numbers or NumPy arrays, with NaN where `count` is 0. That may be a dict by group."""
    if isinstance(count, Mapping):
        return {group: _as_python(part, count[group]) for group, part in result.items()}

    def converted(leaf: Any) -> Any:
        array = np.asarray(leaf)
        array = np.full(array.shape, np.nan) if count is not None and not np.any(count) else array
        return array if array.ndim else array.item()

    return tf.nest.map_structure(converted, result)
