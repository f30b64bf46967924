"""A user's function gives the same values, whether it runs at its step or later."""

import numpy as np
import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.catalogue import is_paid, squared_action
from tests.oracle import cut, parse, random_rollout, steps_of

STEP = cut(parse("FL:1", "FL:3"), 0)


def mean_of(per_step, steps):
    metric = tfm.EpisodeSumMetric(per_step, buffer_size=None)
    for step in steps:
        metric(step)
    return metric.result().numpy()


@pytest.mark.parametrize(
    ("per_step", "field", "early", "late"),
    [
        (
            lambda r: r.policy_info["a"].get("b", r.reward),
            "policy_info",
            {"a": {}},
            {"a": {"b": 0}},
        ),
        (lambda r: r.policy_info["b"] if r.policy_info else r.reward, "policy_info", (), {"b": 0}),
        (lambda r: r.reward * ("b" in r.policy_info), "policy_info", {"b": 0}, {}),
        (lambda r: r.observation.get("b", r.reward), "observation", {}, {"b": 0}),
        (lambda r: r.reward if r.action is None else r.action, "action", None, 0),
    ],
)
def test_it_sees_what_comes_or_goes_after_the_first_steps(per_step, field, early, late):
    def step_with(nest):
        arrays = tf.nest.map_structure(lambda n: None if n is None else np.zeros(2), nest)
        return STEP.replace(**{field: arrays})

    assert mean_of(per_step, [step_with(early)] * 3 + [step_with(late)] * 3) == 1


@pytest.mark.parametrize(
    "of_rewards",
    [
        lambda rewards: tf.abs(rewards - tf.reduce_mean(rewards)),
        lambda rewards: rewards >= tf.reduce_max(rewards),
        lambda rewards: rewards * rewards[0],
        lambda rewards: tf.range(tf.shape(rewards)[0]),
        tf.nn.softmax,
        tf.cumsum,
    ],
)
def test_one_that_compares_environments_sees_one_step_at_a_time(of_rewards):
    steps = [STEP.replace(reward=STEP.reward * time) for time in range(6)]
    expected = np.mean([of_rewards(tf.constant(step.reward)) for step in steps])
    assert mean_of(lambda rows: of_rewards(rows.reward), steps) == pytest.approx(expected)


@pytest.mark.parametrize(
    "per_step",
    [
        is_paid,
        squared_action,
        lambda rows: tf.norm(rows.observation, axis=-1) > 1,
        lambda rows: tf.nn.softmax(rows.observation)[:, 0],
        lambda rows: tf.gather(rows.observation, rows.action % 2, batch_dims=1),
        lambda rows: tf.where(rows.is_last(), rows.reward, tf.ones_like(rows.reward)),
        lambda rows: tf.reshape(rows.observation, [tf.shape(rows.reward)[0], -1]) @ tf.ones([2, 1]),
    ],
)
def test_one_of_each_row_alone_runs_once_for_many_steps(per_step, monkeypatch):
    calls, call = [], functions.Trace.__call__
    monkeypatch.setattr(functions.Trace, "__call__", lambda *a: calls.append(a) or call(*a))
    mean_of(per_step, steps_of(random_rollout(0, 9, 3)))
    assert len(calls) == 2


def test_one_that_leaves_rows_out_is_refused_and_the_metric_goes_on():
    metric = tfm.EpisodeSumMetric(lambda rows: rows.reward[rows.reward > 0])
    metric(STEP), metric(STEP)
    with pytest.raises(ValueError, match="each of the 2 rows, but gave 1"):
        metric(STEP.replace(reward=STEP.reward - 1)), metric.result()
    metric(STEP)
    assert (metric.result(), metric.count()) == (2, 6)


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function])
@pytest.mark.parametrize(
    ("make", "total"),
    [(tf.RaggedTensor.from_tensor, tf.reduce_sum), (tf.sparse.from_dense, tf.sparse.reduce_sum)],
)
def test_observations_may_be_ragged_or_sparse(make, total, wrap):
    metric = tfm.EpisodeSumMetric(
        lambda rows: tf.reshape(total(rows.observation, 1), tf.shape(rows.reward))
    )
    for value in range(3):
        wrap(metric.__call__)(STEP.replace(observation=make(tf.fill([2, 3], float(value)))))
    assert metric.result() == 3


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function])
@pytest.mark.parametrize(("rewards", "regret"), [([[1], [3]], 13), ([[1, 1], [3, 20]], 8.75)])
def test_a_baseline_goes_with_its_row(rewards, regret, wrap):
    baseline = np.array([1.0, 29.0])
    step = STEP.replace(observation=baseline, reward=np.array(rewards), action=np.array(rewards))
    metrics = tfm.MetricSet([tfm.RegretMetric(tf.identity), tfm.SuboptimalArmsMetric(tf.identity)])
    for _ in range(3):
        wrap(metrics.__call__)(step)
    assert list(metrics.results().values()) == [regret, 0.5]
