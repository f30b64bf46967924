"""Every metric, with its value worked out in plain Python from the actors' histories."""

import dataclasses
from collections.abc import Callable
from typing import ClassVar

import numpy as np
import tensorflow as tf

import tfmetrics as tfm
from tests.oracle import LAST

SIZE = 5
LIMITS = np.finfo(np.float32)


class RewardSum(tfm.TFStepMetric):
    """A user's metric, as one would write it for TF-Agents."""

    merge_rules: ClassVar = {"total": "sum"}

    def __init__(self, name="RewardSum"):
        super().__init__(name)
        self.total = tf.Variable(
            0.0,
            trainable=False,
            synchronization=tf.VariableSynchronization.ON_READ,
            aggregation=tf.VariableAggregation.SUM,
        )

    def call(self, trajectory):
        rewards = tf.where(trajectory.is_boundary(), 0.0, trajectory.reward)
        self.total.assign_add(tf.reduce_sum(rewards))
        return trajectory

    def result(self):
        return tf.identity(self.total)

    def reset(self):
        return self.total.assign(0.0)


@dataclasses.dataclass
class Entry:
    name: str
    kind: type
    arguments: dict
    expected: Callable

    def make(self, batch_size=None):
        is_windowed = self.kind.__name__.endswith("Metric") and "num_actions" not in self.arguments
        sizes = {"batch_size": batch_size} if is_windowed else {}
        return self.kind(name=self.name, **self.arguments, **sizes)


def steps(history):
    return [row for row in history.rows if row.step_type != LAST]


def total(episode):
    return sum(row.reward for row in episode)


def over_episodes(name, kind, of_episode, reduce, empty=0.0, sizes=(SIZE, None), **arguments):
    def entry(size):
        def expected(histories):
            kept = [e for h in histories for e in (h.episodes[-size:] if size else h.episodes)]
            return reduce([of_episode(episode) for episode in kept]) if kept else empty

        label = name if size else f"{name}/all"
        return Entry(label, kind, {"buffer_size": size, **arguments}, expected)

    return [entry(size) for size in sizes]


def in_storage_order(values):
    slots = {position % SIZE: value for position, value in enumerate(values)}
    return [slots[slot] for slot in sorted(slots)]


def histogram(name, rows_of, **arguments):
    def expected(histories):
        return [a for h in histories for a in in_storage_order([r.action for r in rows_of(h)])]

    return Entry(name, tfm.ChosenActionHistogram, {"buffer_size": SIZE, **arguments}, expected)


def frequencies(name, size):
    def expected(histories):
        actions = [row.action for h in histories for row in steps(h)[-size if size else 0 :]]
        return [actions.count(action) / max(1, len(actions)) for action in range(3)]

    return Entry(name, tfm.ActionFrequencyMetric, {"num_actions": 3, "buffer_size": size}, expected)


BUILT_IN = [
    Entry("steps", tfm.EnvironmentSteps, {}, lambda hs: sum(len(steps(h)) for h in hs)),
    Entry("episodes", tfm.NumberOfEpisodes, {}, lambda hs: sum(len(h.episodes) for h in hs)),
    *over_episodes("mean", tfm.AverageReturnMetric, total, np.mean),
    *over_episodes("max", tfm.MaxReturnMetric, total, np.max, LIMITS.min),
    *over_episodes("min", tfm.MinReturnMetric, total, np.min, LIMITS.max),
    *over_episodes("std", tfm.StdReturnMetric, total, np.std),
    *over_episodes(
        "quantile",
        tfm.QuantileReturnMetric,
        total,
        lambda returns: np.quantile(returns, 0.3),
        sizes=[SIZE + 2],
        quantile=0.3,
    ),
    *over_episodes("length", tfm.AverageEpisodeLengthMetric, len, np.mean),
    *over_episodes(
        "discounted",
        tfm.AverageDiscountedReturnMetric,
        lambda episode: sum(0.9**k * row.reward for k, row in enumerate(episode)),
        np.mean,
        sizes=[SIZE],
        gamma=0.9,
    ),
    *over_episodes(
        "truncated", tfm.TruncationRateMetric, lambda e: e[-1].discount != 0, np.mean, sizes=[SIZE]
    ),
    *over_episodes(
        "success", tfm.SuccessRateMetric, lambda e: e[-1].success, np.mean, sizes=[SIZE]
    ),
    *over_episodes(
        "multi", tfm.AverageReturnMultiMetric, total, np.mean, reward_spec=tf.TensorSpec([])
    ),
    histogram("actions", lambda history: history.rows),
    histogram("real actions", steps, skip_boundaries=True),
    frequencies("frequencies", SIZE),
    frequencies("frequencies/all", None),
]

WITH_USER_CODE = [
    *over_episodes(
        "cost",
        tfm.EpisodeSumMetric,
        lambda episode: sum(row.action**2 for row in episode),
        np.max,
        LIMITS.min,
        sizes=[SIZE],
        per_step=lambda rows: rows.action**2,
        statistic="max",
    ),
    *over_episodes(
        "ends well",
        tfm.SuccessRateMetric,
        lambda episode: episode[-1].reward > 0,
        np.mean,
        sizes=[SIZE],
        predicate=lambda rows: rows.reward > 0,
    ),
    Entry("own", RewardSum, {}, lambda hs: sum(row.reward for h in hs for row in steps(h))),
]

CATALOGUE = BUILT_IN + WITH_USER_CODE


def make_set(entries=CATALOGUE, batch_size=None):
    return tfm.MetricSet([entry.make(batch_size) for entry in entries])


def check(results, *histories):
    """Compares `{name: result}` with the oracle's values for these actors or replicas."""
    entries = {entry.name: entry for entry in CATALOGUE}
    assert results
    for name, result in results.items():
        expected = entries[name].expected(histories)
        assert np.shape(result) == np.shape(expected), name
        np.testing.assert_allclose(result, expected, rtol=2e-5, atol=2e-5, err_msg=name)
