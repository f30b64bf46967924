"""Scoring a policy over a fair sample of episodes."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from absl import logging

from tfmetrics.collect.adapters.base import Adapter, Options
from tfmetrics.collect.copies import unused_copies
from tfmetrics.collect.driver import Policy
from tfmetrics.collect.fair_sample import FairSample
from tfmetrics.collect.observers import Observers
from tfmetrics.collect.record import (
    RecordMetrics,
    adapter_around,
    adapters_within,
    inside,
    records_in_workers,
)
from tfmetrics.config import configurable, positive_int, within_memory_limit
from tfmetrics.engine import members_in, metrics_in
from tfmetrics.metrics.defaults import default_metrics
from tfmetrics.metrics.metric_set import MetricSet

MAX_EPISODE_STEPS = 100_000


@configurable
def evaluate(
    env: Any,
    policy: Policy | None,
    num_episodes: int,
    *,
    metrics: Any = None,
    seed: int | None = None,
    max_episode_steps: int = MAX_EPISODE_STEPS,
    reward_key: str | None = None,
    terminated_key: str | None = None,
    autoreset: str | None = None,
    agents: str = "each",
) -> dict[str, Any]:
    """Resets `env`, runs `policy` in it, and returns each metric's value over all the episodes.

    Every environment gets the same quota, `num_episodes / B` rounded up. Taking the first episodes
    to finish would favour short ones.

    Args:
        env: any that `Driver` takes. If it holds a `RecordMetrics`, rewards and ends are measured
            there, as in training, and that wrapper's own metrics see none of these steps.
        policy: as for `Driver`.
        num_episodes: how many to run at least.
        metrics: a set or a list to copy; they themselves are left alone. By default, the two
            counters, the mean, deviation, maximum and minimum of the return, and the mean length.
        seed: for the reset, and for random actions.
        max_episode_steps: an episode is truncated here, with a warning.
        reward_key, terminated_key, autoreset, agents: as for `RecordMetrics`. With a key or a
            team, it measures outside all wrappers.

    Returns:
        Python numbers by metric name, or NumPy arrays where a result is no scalar.
    """
    options = Options(reward_key, terminated_key, autoreset, agents)
    evaluation = Evaluation(env, policy, num_episodes, metrics, seed, options, max_episode_steps)
    results = evaluation.run().results()
    return {name: tf.nest.map_structure(_as_python, result) for name, result in results.items()}


class Evaluation:
    """The arguments of `evaluate`, checked at once, to be run any number of times."""

    def __init__(
        self,
        env: Any,
        policy: Policy | None,
        num_episodes: int,
        metrics: Any,
        seed: int | None,
        options: Options,
        max_episode_steps: int = MAX_EPISODE_STEPS,
    ) -> None:
        self._adapter = adapter_around(env, options)
        self._adapter.as_policy(policy, seed=None)
        self._env, self._policy, self._seed = env, policy, seed
        self._num_episodes = within_memory_limit("num_episodes", num_episodes, 8)
        self._step_limit = positive_int("max_episode_steps", max_episode_steps)
        self.metrics = metrics_in(default_metrics() if metrics is None else metrics)
        is_as_recorded = options == Options(autoreset=options.autoreset)
        warn = self._adapter.warn
        self._sources = _measuring_points(env, self.metrics, warn) if is_as_recorded else []
        for member in members_in(self.metrics):
            if member.is_fed and member.is_foreign:
                warn(
                    f"{member.name} is of another library, so evaluate cannot widen its window. "
                    "One that is too small keeps only the episodes that end last, the long ones. "
                    "Use tfmetrics' own class, or a window that holds every episode."
                )

    def run(self) -> MetricSet:
        """Copies of the metrics, which have seen the episodes."""
        sample = self._sample(self._sources or [self._adapter])
        if self._sources and sample.has_lost_one:
            logging.warning(
                "A wrapper outside RecordMetrics cuts its episodes off, so training drops them, "
                "and evaluate measures outside all wrappers. Put such a time limit inside it; on "
                "Atari, turn terminal_on_life_loss off."
            )
            self._sources = []
            return self.run()
        if sample.num_cut_off:
            logging.warning(
                "%d evaluation episodes had not finished after max_episode_steps=%d steps, and "
                "count as truncated there.",
                sample.num_cut_off,
                self._step_limit,
            )
        return sample.metrics

    def _sample(self, sources: Sequence[Adapter]) -> FairSample:
        bounds = np.cumsum([0, *(source.num_envs for source in sources)]).tolist()
        batch_size = bounds[-1]
        quota = -(-self._num_episodes // batch_size)
        copies = unused_copies(self.metrics, quota * batch_size, batch_size)
        sample = FairSample(copies, batch_size, quota, self._step_limit)
        shared = sources[0].sink_for(sample, batch_size)
        sinks = {each: each.sink_for(Observers()) for each in adapters_within(self._env)}
        sinks[self._adapter] = self._adapter.sink_for(Observers())
        for source, start, stop in zip(sources, bounds, bounds[1:], strict=False):
            env_ids = None if len(sources) == 1 else np.arange(start, stop)
            sinks[source] = shared._replace(env_ids=env_ids)
        sinks = {adapter: sink._replace(is_temporary=True) for adapter, sink in sinks.items()}
        self._adapter.connect(sinks.pop(self._adapter))
        try:
            with contextlib.ExitStack() as stack:
                for adapter, sink in sinks.items():
                    stack.enter_context(adapter.diverted(sink))
                self._play(sample)
        finally:
            if isinstance(self._env, RecordMetrics):
                self._env.adapter.is_ready = False  # Its metrics missed these episodes' starts.
        return sample

    def _play(self, sample: FairSample) -> None:
        adapter = self._adapter
        policy = adapter.as_policy(self._policy, self._seed)
        adapter.notes.driver = None
        adapter.start(self._seed)
        last_game = adapter.num_games + sample.quota  # Some agents may never take part.
        # Twice the limit, since a game under way must be played out before one can count.
        steps_left = 2 * sample.quota * max(self._step_limit, MAX_EPISODE_STEPS)
        while sample.wanted.any() and adapter.num_games < last_game:
            if self._sources and sample.has_lost_one:
                return
            if not (steps_left := steps_left - 1):
                raise ValueError("env gives no episode that both starts and ends; see its resets.")
            if sample.is_stuck(adapter.game_length):
                adapter.start(None)
            if adapter.num_games < last_game:
                adapter.advance(policy)


def _measuring_points(
    env: Any, metrics: Sequence[Any], warn: Callable[[str], None]
) -> list[Adapter]:
    """The adapters of the `RecordMetrics` in `env` that feed `metrics`, or else the innermost."""
    own: list[Adapter] = [env.adapter] if isinstance(env, RecordMetrics) else []
    if own and own[0].sink.observers.has_any_of(metrics):
        return own
    if records_in_workers(env):
        warn(
            "evaluate cannot reach a RecordMetrics in a worker process, so it measures outside "
            "them, after any clipping or lost life. Evaluate in a SyncVectorEnv."
        )
    branches = [_measuring_points(inner, metrics, warn) for inner in inside(env)]
    if any(branches) and not all(branches):
        warn(
            "Only some of the environments hold a RecordMetrics, so evaluate measures outside "
            "them all. Give each one, or put one around the vector environment."
        )
        return own
    return [each for branch in branches for each in branch] or own


def _as_python(value: Any) -> Any:
    array = np.asarray(value)
    return array if array.ndim else array.item()
