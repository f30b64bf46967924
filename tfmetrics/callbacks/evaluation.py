"""Scoring the policy as it learns."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.callbacks.base import Callback, instance_of
from tfmetrics.callbacks.schedule import Schedule
from tfmetrics.callbacks.state import RunState
from tfmetrics.collect.adapter import AnyEnv, num_envs_of
from tfmetrics.collect.driver import Policy
from tfmetrics.collect.evaluation import evaluate
from tfmetrics.config import configurable, positive_int
from tfmetrics.core.arrays import HOST
from tfmetrics.core.spec import Value
from tfmetrics.metrics.defaults import default_metrics
from tfmetrics.metrics.members import member_of, metrics_in
from tfmetrics.report.arguments import check_name
from tfmetrics.report.reporter import StatsReporter
from tfmetrics.report.summary import Aggregation


@configurable
class EvaluationCallback(Callback):
    """Calls `evaluate` on a schedule. Each result is a stat and a score, `<prefix>/<metric>`.

    `env`, `policy`, `num_episodes`, `metrics` and `seed` are as for `evaluate`. With a seed, every
    evaluation starts from the same states.
    """

    def __init__(
        self,
        reporter: StatsReporter,
        env: AnyEnv,
        policy: Policy | None,
        num_episodes: int,
        every: Schedule,
        *,
        metrics: Any = None,
        seed: int | None = None,
        prefix: str = "eval",
    ) -> None:
        # Checked here, since the first evaluation may be hours away.
        num_envs_of(env)
        check_name(prefix, "prefix")
        if not (policy is None or callable(policy)):
            raise ValueError(f"policy must map observations to actions, but is {policy!r}.")
        self._reporter = instance_of(StatsReporter, "reporter", reporter)
        self._env, self._policy, self._seed, self._prefix = env, policy, seed, prefix
        self._num_episodes = positive_int("num_episodes", num_episodes)
        self._every = instance_of(Schedule, "every", every)
        self._metrics = metrics_in(default_metrics() if metrics is None else metrics)

    def on_iteration_end(self, state: RunState) -> None:
        if not self._every.is_due(state):
            return
        results = evaluate(
            self._env, self._policy, self._num_episodes, metrics=self._metrics, seed=self._seed
        )
        for metric in self._metrics:
            result = tf.nest.map_structure(_as_tensor, results[metric.name])
            for name, values, _, is_histogram in member_of(metric).series(
                HOST, Value(result, None)
            ):
                key = f"{self._prefix}/{name}"
                if is_histogram:
                    self._reporter.add_stat(key, values, Aggregation.HISTOGRAM)
                    continue
                if key in state.scores:
                    raise ValueError(f"Two callbacks give the score {key!r}; change one's prefix.")
                self._reporter.set_stat(key, values)
                state.scores[key] = float(values)


def _as_tensor(value: Any) -> tf.Tensor:
    return tf.constant(np.asarray(value))  # TensorFlow would make a Python float a float32.
