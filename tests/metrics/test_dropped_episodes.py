"""Episodes that resets cut off are counted, and a result that they would bias is absent."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.oracle import FIRST, LAST, MID, cut, steps_of


def stream(lengths, limit, num_resets, num_envs=1):
    """Episodes of these lengths in turn, with a reward of 1, and a reset every `limit` steps."""
    lengths, columns = iter(lengths), []
    for _ in range(num_envs):
        types = []
        for _ in range(num_resets):
            steps = []
            while len(steps) < limit:
                steps += itertools.pairwise([FIRST, *[MID] * (next(lengths) - 1), LAST])
            types += steps[:limit]
        columns.append(types)
    before, after = np.array(columns, np.int32).T
    ones = np.ones(before.shape, np.float32)
    return tfm.Trajectory(before, (), ones, (), after, ones, ones)


def random_lengths(*choices):
    rng = np.random.default_rng(0)
    return (rng.choice(choices) for _ in itertools.count())


def in_steps(metrics, rollout):
    for step in steps_of(rollout):
        metrics(step)


def in_a_graph(metrics, rollout):
    tf.function(metrics.update_rollout)(rollout)


def under_xla(metrics, rollout):
    tf.function(metrics.update_rollout, jit_compile=True)(rollout)


ways = pytest.mark.parametrize("observe", [in_steps, in_a_graph, under_xla])


def usual():
    return tfm.MetricSet([tfm.EnvironmentSteps(), tfm.AverageReturnMetric(buffer_size=None)])


@ways
@pytest.mark.parametrize(
    "rollout",
    [
        stream(itertools.chain([20] * 100, itertools.repeat(500)), 200, 14),
        stream(random_lengths(10, 100), 128, 12),
        stream(random_lengths(10, 100), 128, 4, num_envs=300),
        stream(random_lengths(2, 11), 10, 30, num_envs=4),
        stream(itertools.repeat(1000), 32, 10, num_envs=4),
        stream(itertools.cycle([2] * 24 + [500]), 200, 5),
    ],
    ids=["a good agent", "10 or 100", "a wide batch", "half end at 2", "endless", "few long"],
)
def test_a_biased_result_is_absent_and_the_steps_count(observe, rollout, absl_log):
    metrics = usual()
    reporter = tfm.StatsReporter("train", writers=[], metrics=metrics)
    observe(metrics, rollout)
    assert metrics["EnvironmentSteps"].result() == rollout.reward.size
    assert np.isnan(metrics["AverageReturn"].result())
    assert np.isnan(tf.function(metrics["AverageReturn"].result)())
    report = reporter.write_stats(1)
    cuts = (rollout.step_type[1:] == FIRST) & (rollout.next_step_type[:-1] != LAST)
    assert report.stats["DroppedEpisodes"].value == cuts.sum()
    assert "AverageReturn" not in report.stats
    assert "Mark the time limit" in report.absent["AverageReturn"]
    assert sum("Mark the time limit" in line for line in absl_log()) == 1


@ways
@pytest.mark.parametrize(
    ("rollout", "expected"),
    [
        (stream(itertools.repeat(200), 500, 12), 200),
        (stream(itertools.cycle([2, 4, 50]), 40, 2, num_envs=3), 3),
        (stream(itertools.cycle([1, 3]), 202, 10), 2),
    ],
    ids=["200 of 500", "one reset", "rare resets"],
)
def test_other_resets_leave_the_result(observe, rollout, expected):
    metrics = usual()
    observe(metrics, rollout)
    assert metrics["AverageReturn"].result().numpy() == pytest.approx(expected, abs=0.02)


@ways
def test_a_smoke_test_before_training_leaves_the_result(observe):
    metrics = usual()
    observe(metrics, stream(itertools.repeat(100), 3, 5))
    observe(metrics, stream(itertools.cycle([10, 30]), 40, 1))
    assert metrics["AverageReturn"].result() == 20


@ways
@pytest.mark.parametrize("num_envs", [1, 300])
def test_the_result_returns_once_enough_episodes_have_finished(observe, num_envs):
    metrics = tfm.MetricSet([tfm.AverageReturnMetric()])
    observe(metrics, stream(itertools.cycle([1, 50]), 9, 30, num_envs))
    good = stream(itertools.repeat(2), 2, 130, num_envs)
    observe(metrics, cut(good, slice(20)))
    assert np.isnan(metrics.results()["AverageReturn"])
    observe(metrics, cut(good, slice(20, None)))
    assert metrics.results() == {"AverageReturn": 2}


@pytest.mark.parametrize("wrap", [lambda reset: reset, tf.function])
def test_a_reset_of_the_metrics_in_each_iteration_hides_no_bias(wrap):
    metrics, results = usual(), []
    reset = wrap(metrics.reset)
    for _ in range(6):
        reset()
        metrics.update_rollout(stream(random_lengths(10, 100), 128, 1, num_envs=50))
        results.append(metrics["AverageReturn"].result())
    assert np.isnan(results[3:]).all()
    reset()
    assert metrics["AverageReturn"].result() == 0


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function, tf.function(jit_compile=True)])
def test_a_new_recorder_for_each_rollout_cuts_as_a_reset_does(wrap):
    metrics, rollout = usual(), stream(random_lengths(10, 100), 128, 1, num_envs=50)
    reporter, done = tfm.StatsReporter("train", [], metrics), rollout.next_step_type == LAST
    for _ in range(5):
        wrap(tfm.Recorder(metrics, "same_step").rollout)(rollout.reward, done)
    stats = reporter.write_stats(1).stats
    assert stats.keys() == {"EnvironmentSteps", "DroppedEpisodes"}
    assert stats["DroppedEpisodes"].value == 4 * (~done[-1]).sum()


def test_recorders_that_are_freed_together_are_not_one_reset():
    metrics, rollout = usual(), stream(random_lengths(10, 100), 128, 1, num_envs=50)
    recorders = [tfm.Recorder(metrics, "same_step") for _ in range(5)]
    for index in range(5):
        recorders[index].rollout(rollout.reward, rollout.next_step_type == LAST)
    recorders.clear()
    tfm.Recorder(metrics, "same_step").step(1.0, False)
    assert np.isnan(metrics["AverageReturn"].result())


@pytest.mark.parametrize(("cut_envs", "whole_envs", "is_absent"), [(64, 1, True), (1, 64, False)])
def test_recorders_of_different_sizes_weigh_by_their_steps(cut_envs, whole_envs, is_absent):
    metrics = usual()
    cutting, whole = (tfm.Recorder(metrics, "same_step") for _ in range(2))
    done = np.arange(1, 11)[:, None] % 10 == 2
    for _ in range(20):
        cutting.rollout(np.ones((10, cut_envs)), done.repeat(cut_envs, 1))
        cutting.reset()
        whole.rollout(np.ones((100, whole_envs)), np.ones((100, whole_envs), bool))
    assert np.isnan(metrics["AverageReturn"].result()) == is_absent


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function, tf.function(jit_compile=True)])
@pytest.mark.parametrize("num_resets", [1, 2])
def test_one_reset_covers_the_environments_of_all_recorders(wrap, num_resets):
    metrics, done = usual(), np.arange(1, 16)[:, None] % 15 == 2
    recorders = {size: tfm.Recorder(metrics, "same_step", size) for size in (1, 4, 5)}
    rollouts = {size: wrap(recorder.rollout) for size, recorder in recorders.items()}
    for _ in range(num_resets + 1):
        for size, recorder in recorders.items():
            recorder.reset()
            rollouts[size](np.ones((15, size)), done.repeat(size, 1))
    expected = 2 if num_resets == 1 else np.nan
    np.testing.assert_equal(metrics["AverageReturn"].result().numpy(), expected)


def test_an_absent_integer_is_0():
    length = tfm.AverageEpisodeLengthMetric(dtype=tf.int32)
    length.update_rollout(stream(random_lengths(10, 100), 128, 12))
    assert (length.result(), length.count()) == (0, 0)


def test_a_metric_of_steps_is_not_affected():
    metrics = tfm.MetricSet([tfm.AverageReturnMetric(), tfm.StepMetric("RewardPerStep")])
    metrics.update_rollout(stream(itertools.repeat(1000), 32, 10))
    assert metrics["RewardPerStep"].result() == 1


@pytest.mark.parametrize("wrap", [lambda write: write, tf.function])
def test_a_checkpoint_keeps_the_verdict(tmp_path, wrap):
    first, second = usual(), usual()
    first.update_rollout(stream(random_lengths(10, 100), 128, 12))
    checkpoint, path = tf.train.Checkpoint(metrics=first), str(tmp_path / "checkpoint")
    wrap(lambda: checkpoint.write(path))()
    tf.train.Checkpoint(metrics=second).read(path).assert_consumed()
    assert np.isnan(second["AverageReturn"].result())
