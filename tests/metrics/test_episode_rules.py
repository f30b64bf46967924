"""The cases of docs/episodes.md."""

import numpy as np
import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.oracle import cut, feed, parse, steps_of


def by_steps(metrics, *streams):
    feed(metrics, *streams)


def by_rollout(metrics, *streams):
    metrics.update_rollout(parse(*streams))


cuttings = pytest.mark.parametrize("observe", [by_steps, by_rollout])


def basics():
    kinds = (
        tfm.EnvironmentSteps,
        tfm.NumberOfEpisodes,
        tfm.AverageReturnMetric,
        tfm.AverageEpisodeLengthMetric,
    )
    return tfm.MetricSet([kind() for kind in kinds])


def values(metrics):
    return [result.numpy().item() for result in metrics.results().values()]


def one_step_episodes(batch_size=1, **fields):
    return cut(parse(*["FL:1"] * batch_size), 0).replace(**fields)


@cuttings
@pytest.mark.parametrize(
    ("stream", "steps_episodes_return_length"),
    [
        ("FM:1 MM:1 MM:1 FM:1 ML:1", [5, 1, 2, 2]),
        ("ML:1 ML:1 ML:1", [3, 3, 1, 1]),
        ("FM ML LL", [2, 1, 0, 2]),
        ("FM:1 LF:nan ML:1", [2, 1, 2, 2]),
    ],
)
def test_streams_give_their_steps_episodes_return_and_length(
    observe, stream, steps_episodes_return_length
):
    metrics = basics()
    observe(metrics, stream)
    assert values(metrics) == steps_episodes_return_length


@cuttings
def test_reset_keeps_the_episode_in_progress(observe):
    metrics = basics()
    observe(metrics, "FM:1 MM:1 MM:1")
    metrics.reset()
    observe(metrics, "ML:1")
    assert values(metrics) == [1, 1, 4, 4]


def test_a_window_survives_a_checkpoint(tmp_path):
    path = tf.train.Checkpoint(m=feed(tfm.AverageReturnMetric(), "FL:5")).save(tmp_path / "c")
    restored = tfm.AverageReturnMetric()
    tf.train.Checkpoint(m=restored).restore(path).assert_consumed()
    assert restored.result() == 5


def test_a_million_small_rewards_sum_without_drift():
    step_type = np.ones(10**6, np.int32)
    next_step_type = np.append(step_type[1:], np.int32(2))
    reward = np.full(10**6, 0.1, np.float32)
    metric = tfm.AverageReturnMetric()
    metric.update_rollout(tfm.Trajectory(step_type, (), (), (), next_step_type, reward, ()))
    assert metric.result() == 100000.0


@cuttings
def test_episodes_enter_in_order_of_time_then_of_environment(observe):
    metric = tfm.AverageReturnMetric(buffer_size=2)
    observe(metric, "FM:0 ML:8", "FL:1 LF", "FL:2 LF")
    assert (metric.result(), metric.count()) == (5, 2)


@cuttings
@pytest.mark.parametrize("buffer_size", [2, None])
@pytest.mark.parametrize("bad", ["nan", "inf", "-inf"])
def test_a_bad_reward_shows_in_its_own_episode_only(observe, buffer_size, bad):
    kinds = (tfm.AverageReturnMetric, tfm.MaxReturnMetric, tfm.MinReturnMetric)
    metrics = tfm.MetricSet([kind(buffer_size=buffer_size) for kind in kinds])
    observe(metrics, f"FM:{bad} ML:1 ML:2 MM:1", "FM:1 MM:1 MM:1 MM:1")
    returns = [float(bad), 2]
    np.testing.assert_equal(values(metrics), [np.mean(returns), np.max(returns), np.min(returns)])
    metrics.reset()
    observe(metrics, "ML:2", "ML:1")
    assert values(metrics) == [4, 5, 3]


def test_a_nan_return_shows_in_a_quantile():
    assert np.isnan(feed(tfm.QuantileReturnMetric(), "FL:1 FL:nan FL:2 FL:3").result())


def test_deviation_survives_a_large_offset():
    metric = tfm.StdReturnMetric(buffer_size=None, dtype=tf.float64)
    for reward in 1e12 + np.array([1.0, 2.0, 3.0, 4.0]):
        metric(one_step_episodes(reward=np.array([reward])))
    assert metric.result().numpy() == pytest.approx(np.std([1, 2, 3, 4]), rel=1e-3)


def test_unbatched_numpy_steps_count():
    metrics = basics()
    for step in steps_of(parse("FM:1 MM:1 MM:1 ML:2")):
        metrics(cut(step, 0))
    assert values(metrics) == [4, 1, 5, 4]


def test_any_object_with_the_fields_will_do():
    class Step:
        step_type, next_step_type, reward = [0, 0], [2, 2], [1.0, 2.0]

    step, metric = Step(), tfm.AverageReturnMetric()
    assert all(metric(step) is step for _ in range(3))
    assert (metric.result(), metric.count()) == (1.5, 6)


@pytest.mark.parametrize(
    "kind", [tfm.AverageReturnMetric, tfm.MaxReturnMetric, tfm.MinReturnMetric]
)
@pytest.mark.parametrize(
    "reward",
    [
        np.array([[1, 2]], np.float32),
        {"a": np.array([1.0]), "b": tf.constant([2])},
        np.array([3], np.float64),
        np.array([3], np.int64),
    ],
)
def test_rewards_of_any_structure_and_dtype_are_summed(kind, reward):
    metric = kind()
    metric(one_step_episodes(reward=reward))
    assert metric.result() == 3
    assert metric.result().dtype == tf.float32


def test_multi_reward_totals_stay_apart():
    metric = tfm.AverageReturnMultiMetric(tf.TensorSpec((2, 2)), buffer_size=1)
    rewards = np.arange(16, dtype=np.float32).reshape(2, 2, 2, 2)
    first, second = steps_of(parse("FM ML", "MM FM").replace(reward=rewards))
    metric(first)
    metric(second)
    np.testing.assert_array_equal(metric.result(), rewards[0, 0] + rewards[1, 0])


def test_multi_reward_result_has_the_structure_of_the_spec():
    spec = {"b": (tf.TensorSpec([], tf.int32), tf.TensorSpec([2], tf.float64, "v"))}
    metric = tfm.AverageReturnMultiMetric(spec)
    metric(one_step_episodes(2, reward={"b": (np.array([1, 2]), np.eye(2))}))
    scalar, vector = metric.result()["b"]
    assert metric.metric_names == ["b/0", "v"]
    assert (scalar.numpy(), scalar.dtype) == (1.5, tf.float32)
    assert (vector.numpy().tolist(), vector.dtype) == ([0.5, 0.5], tf.float64)


def test_the_histogram_keeps_the_dtypes_and_structure_of_actions():
    action = {"arm": np.array([[0.5, 1.5]], np.float32), "grip": (np.array([2**40]),)}
    histogram = tfm.ChosenActionHistogram()
    histogram(one_step_episodes(action=action))
    result = histogram.result()
    assert (result["arm"].numpy().tolist(), result["arm"].dtype) == ([[0.5, 1.5]], tf.float32)
    assert (result["grip"][0].numpy().tolist(), result["grip"][0].dtype) == ([2**40], tf.int64)


def test_an_action_out_of_range_spoils_the_frequencies_while_it_is_covered():
    metric = tfm.ActionFrequencyMetric(2, buffer_size=2)
    metric(one_step_episodes(2, action=np.array([2, 0])))
    assert np.isnan(metric.result()).all()
    metric(one_step_episodes(1, action=np.array([1])))
    assert metric.result().numpy().tolist() == [0.5, 0.5]


def test_trajectory_predicates_agree_for_arrays_and_tensors():
    arrays = cut(parse("FM MM ML LF LL FL"), (slice(None), 0))
    for rows in (arrays, tf.nest.map_structure(tf.constant, arrays)):
        assert np.flatnonzero(rows.is_first()).tolist() == [0, 5]
        assert np.flatnonzero(rows.is_mid()).tolist() == [1]
        assert np.flatnonzero(rows.is_last()).tolist() == [2, 5]
        assert np.flatnonzero(rows.is_boundary()).tolist() == [3, 4]


def test_a_discount_in_parts_truncates_if_any_is_not_zero():
    metric, rollout = tfm.TruncationRateMetric(), parse("FL FL")
    discount = {"task": np.array([[0.0], [0.5]]), "cost": rollout.discount}
    metric.update_rollout(rollout.replace(discount=discount))
    assert metric.result() == 0.5
