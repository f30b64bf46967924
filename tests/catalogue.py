"""Every metric, with its value worked out in plain Python from the actors' histories."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import ClassVar

import numpy as np
import tensorflow as tf

import tfmetrics as tfm
from tests.oracle import FIRST, LAST, History, ring

SIZE = 5
TASKS = ["often", "seldom", "never"]  # The streams also have a task that is none of these.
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
    of_episodes: bool = False

    def make(self, batch_size=None, whole_games=False):
        """The streams have rewards in every kind of row, which the default would refuse."""
        if self.kind is tfm.GroupedMetric:
            inner = self.arguments["entry"].make(batch_size, whole_games)
            return self.kind(inner, TASKS, "task", self.name)
        taken = inspect.signature(self.kind.__init__).parameters
        settings = {"batch_size": batch_size, "whole_games": whole_games}
        settings = {key: value for key, value in settings.items() if key in taken}
        return self.kind(name=self.name, **self.arguments, **settings)


def steps(history):
    return [row for row in history.rows if history.is_step(row)]


def covered(timed_values, size, extreme=None):
    """The values that a buffer of this size covers. None stands for no value."""
    pairs = [(time, value) for time, value in timed_values if value is not None]
    return ring(pairs, size, extreme) if isinstance(size, int) else [value for _, value in pairs]


def extreme_of(reduce):
    return reduce if reduce in (np.max, np.min) else None


def total(episode):
    return sum(row.reward for row in episode)


def over_episodes(name, kind, of_episode, reduce, empty=0.0, sizes=(SIZE, None), **arguments):
    def entry(size):
        def expected(histories):
            each = [[(e.time, of_episode(e)) for e in h.episodes] for h in histories]
            kept = [value for pairs in each for value in covered(pairs, size, extreme_of(reduce))]
            return reduce(kept) if kept else empty

        label = name if isinstance(size, int) else f"{name}/{size or 'all'}"
        return Entry(label, kind, {"buffer_size": size, **arguments}, expected, True)

    return [entry(size) for size in sizes]


def over_steps(name, of_row, reduce, empty=0.0, sizes=(SIZE, None), **arguments):
    def entry(size):
        def expected(histories):
            each = [[(row.time, of_row(row)) for row in steps(h)] for h in histories]
            kept = [value for pairs in each for value in covered(pairs, size, extreme_of(reduce))]
            return reduce(kept) if kept else empty

        label = name if isinstance(size, int) else f"{name}/{size or 'all'}"
        return Entry(label, tfm.StepMetric, {"buffer_size": size, **arguments}, expected)

    return [entry(size) for size in sizes]


def cost_of(row):
    return row.cost if row.has_cost else None


def lower_half(values):
    return tf.reduce_mean(tf.minimum(values, tf.reduce_mean(values)))


def histogram(name, rows_of, **arguments):
    def expected(histories):
        return [
            a for h in histories for a in covered([(r.time, r.action) for r in rows_of(h)], SIZE)
        ]

    return Entry(name, tfm.ChosenActionHistogram, {"buffer_size": SIZE, **arguments}, expected)


def frequencies(name, size):
    def expected(histories):
        actions = [
            a for h in histories for a in covered([(r.time, r.action) for r in steps(h)], size)
        ]
        return [actions.count(action) / max(1, len(actions)) for action in range(3)]

    return Entry(name, tfm.ActionFrequencyMetric, {"num_actions": 3, "buffer_size": size}, expected)


def costs(over, fold, statistic="mean", sizes=(SIZE,)):
    def of_episode(episode):
        given = [row.cost for row in episode if row.has_cost]
        return fold(given) if given else None

    arguments = {"key": "safety/cost", "over": over, "statistic": statistic}
    reduce = getattr(np, statistic)
    return over_episodes(f"{over} cost", tfm.InfoMetric, of_episode, reduce, 0, sizes, **arguments)


def by_task(entry, counts=lambda episode: True):
    def expected(histories):
        results, used = {}, []
        for index, task in enumerate(TASKS):
            own = [History([], [e for e in h.episodes if e[-1].task == index]) for h in histories]
            results[task] = entry.expected(own)
            used += [results[task]] * any(counts(e) for h in own for e in h.episodes)
        return {**results, "macro": np.mean(used) if used else results["never"]}

    return Entry(f"{entry.name} by task", tfm.GroupedMetric, {"entry": entry}, expected, True)


def against_baseline(name, kind, of_row, **arguments):
    def values(rows):
        return [of_row(r) for r in rows if (r.step_type, r.next_step_type) != (LAST, FIRST)]

    def newest(histories):
        return np.mean(values(row for h in histories for row in h.last_step) or 0)

    def cumulative(histories):
        return sum(values(row for h in histories for row in h.rows))

    return [
        Entry(name, kind, arguments, newest),
        Entry(f"{name}/all", kind, {**arguments, "cumulative": True}, cumulative),
    ]


def position(observation):
    return observation[:, 0]


def side(observation):
    return tf.cast(observation[:, 0] > 0, tf.int32)


def squared_action(rows):
    return rows.action**2


def is_paid(rows):
    return rows.reward > 0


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
    *over_episodes("mean", tfm.AverageReturnMetric, total, np.mean, sizes=["report"]),
    *over_episodes(
        "ever succeeds",
        tfm.SuccessRateMetric,
        lambda episode: any(row.has_cost for row in episode),
        np.mean,
        sizes=[SIZE],
        key="safety/cost",
        when="any",
    ),
    *costs("sum", sum, "std", sizes=[None]),
    *costs("mean", np.mean),
    *costs("max", np.max),
    *costs("min", np.min),
    *costs("last", lambda given: given[-1]),
    *over_episodes(
        "mean reward",
        tfm.EpisodeMetric,
        lambda episode: total(episode) / len(episode),
        np.mean,
        over="mean",
    ),
    *over_episodes(
        "peak reward",
        tfm.EpisodeMetric,
        lambda episode: np.max([row.reward for row in episode]),
        np.min,
        LIMITS.max,
        sizes=[SIZE],
        over="max",
        statistic="min",
    ),
    *over_steps("step reward", lambda row: row.reward, np.mean, sizes=[None]),
    *over_steps("step cost", cost_of, np.max, LIMITS.min, of="info/safety/cost", statistic="max"),
    by_task(*over_episodes("max", tfm.MaxReturnMetric, total, np.max, LIMITS.min, sizes=[2])),
    by_task(*over_episodes("std", tfm.StdReturnMetric, total, np.std, sizes=[None])),
    by_task(*costs("sum", sum), counts=lambda episode: any(row.has_cost for row in episode)),
]

WITH_USER_CODE = [
    *over_episodes(
        "lower half",
        tfm.EpisodeMetric,
        total,
        lambda returns: np.minimum(returns, np.mean(returns)).mean(),
        sizes=[SIZE],
        statistic=lower_half,
    ),
    *over_steps(
        "step action",
        lambda r: r.action**2,
        np.std,
        sizes=[None],
        of=squared_action,
        statistic="std",
    ),
    *over_episodes(
        "cost",
        tfm.EpisodeSumMetric,
        lambda episode: sum(row.action**2 for row in episode),
        np.max,
        LIMITS.min,
        sizes=[SIZE],
        per_step=squared_action,
        statistic="max",
    ),
    *over_episodes(
        "ends well",
        tfm.SuccessRateMetric,
        lambda episode: episode[-1].reward > 0,
        np.mean,
        sizes=[SIZE],
        predicate=is_paid,
    ),
    *against_baseline(
        "regret", tfm.RegretMetric, lambda r: r.position - r.reward, baseline_reward_fn=position
    ),
    *against_baseline(
        "misses",
        tfm.SuboptimalArmsMetric,
        lambda row: row.action != (row.position > 0),
        baseline_action_fn=side,
    ),
    Entry(
        "own",
        RewardSum,
        {},
        lambda hs: sum(r.reward for h in hs for r in h.rows if r.step_type != LAST),
    ),
]

CATALOGUE = BUILT_IN + WITH_USER_CODE


def make_set(entries=CATALOGUE, batch_size=None, whole_games=False):
    return tfm.MetricSet([entry.make(batch_size, whole_games) for entry in entries])


class Separate(tf.Module):
    """Metrics used one by one, behind the interface of a set."""

    def __init__(self, entries=CATALOGUE, batch_size=None):
        self.metrics = [entry.make(batch_size) for entry in entries]

    def __call__(self, step):
        return [metric(step) for metric in self.metrics]

    def update_rollout(self, rollout, time_major=True):
        return [metric.update_rollout(rollout, time_major) for metric in self.metrics]

    def results(self):
        return {metric.name: metric.result() for metric in self.metrics}

    def reset(self):
        return [metric.reset() for metric in self.metrics]

    def init_variables(self):
        return [metric.init_variables() for metric in self.metrics]


def check(results, *histories):
    """Compares `{name: result}` with the oracle's values for these actors or replicas."""
    entries = {entry.name: entry for entry in CATALOGUE}
    assert results
    for name, result in results.items():
        expected = entries[name].expected(histories)
        if entries[name].of_episodes and any(history.is_biased for history in histories):
            expected = tf.nest.map_structure(lambda _: np.nan, expected)
        if isinstance(expected, dict):
            assert result.keys() == expected.keys(), name
            result, expected = tf.nest.flatten(result), tf.nest.flatten(expected)
        assert np.shape(result) == np.shape(expected), name
        np.testing.assert_allclose(result, expected, rtol=2e-5, atol=2e-5, err_msg=name)
