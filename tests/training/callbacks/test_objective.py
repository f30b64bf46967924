"""The score that stops a run or ranks its checkpoints: whether it comes, and when it counts."""

import contextlib
import itertools
import signal

import numpy as np
import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.envs import Paying
from tests.training.callbacks.helpers import EVERY_STEP, NEVER, Scores, reporter_and_reports, run


@pytest.fixture(params=["key", "best_key"])
def follower(request, tmp_path):
    if request.param == "key":
        return lambda key: tfm.EarlyStoppingCallback(key, target=100)
    return lambda key: tfm.CheckpointCallback(tmp_path, {}, EVERY_STEP, best_key=key)


class WithoutCost(Paying):
    def step(self, action):
        return *super().step(action)[:4], {"cost": None}


def measuring():
    """Reports at each iteration, and evaluates at every second."""
    reporter, _ = reporter_and_reports(tfm.MetricSet([tfm.AverageReturnMetric()]))
    metrics = [tfm.AverageReturnMetric(), tfm.InfoMetric("cost", name="Cost")]
    env, every = WithoutCost(1, 1), tfm.Schedule(steps=20)
    evaluation = tfm.EvaluationCallback(reporter, env, None, 1, every, metrics=metrics)
    return [tfm.LossCallback(reporter), evaluation, tfm.ReportCallback(reporter, EVERY_STEP)]


@pytest.mark.parametrize(
    "key", ["eval/AverageRetrun", "Metrics/AverageReturn", "Loss", "eval/Cost", "AverageReturn"]
)
def test_a_key_that_has_not_come_by_the_end_is_an_error(key, follower):
    done = []
    with pytest.raises(ValueError, match=f"key is '{key}'.*'eval/AverageReturn', 'loss'"):
        run([*measuring(), follower(key)], 4, lambda i: done.append(i) or 0.5)
    assert len(done) == 4


@pytest.mark.parametrize(("key", "warnings"), [("Loss", 1), ("loss", 0), ("eval/Cost", 0)])
def test_an_unknown_key_is_warned_of_at_the_first_report(key, warnings, follower, absl_log):
    def count_warnings(iteration):
        counts.append(sum("not come yet. The keys so far are: 'loss'" in x for x in absl_log()))
        return 0.5

    counts = []
    with contextlib.suppress(ValueError):
        run([*measuring(), follower(key)], 4, count_warnings)
    assert counts == [0, *[warnings] * 3]


def test_an_error_at_the_end_comes_after_the_last_save(tmp_path):
    stop, saver = (
        tfm.EarlyStoppingCallback("wins", target=1),
        tfm.CheckpointCallback(tmp_path, {}, NEVER),
    )
    with pytest.raises(ValueError, match="the run never produced"):
        run([*measuring(), stop, saver], 3)
    assert run([tfm.CheckpointCallback(tmp_path, {}, NEVER)], 1).iterations == 3


@pytest.mark.parametrize("key", ["val_mean_absolute_error", "AverageReturns", "eval/Mine"])
def test_a_key_may_come_late(key, follower):
    early, late = Scores([1] * 3, "mean_absolute_error"), Scores([None, None, 1], key)
    assert run([*measuring(), early, late, follower(key)], 3).iterations == 3


def test_a_key_may_come_in_the_last_report_only(follower):
    reporter, _ = reporter_and_reports()
    callbacks = [tfm.LossCallback(reporter), tfm.ReportCallback(reporter, NEVER), follower("loss")]
    assert run(callbacks, 2, float).iterations == 2


def test_a_run_that_ends_before_its_first_evaluation_is_no_error(follower, absl_log):
    run([*measuring(), follower("eval/AverageReturn")], 1)
    assert any(
        "ended before 'eval/AverageReturn' had a usable value" in line for line in absl_log()
    )


def test_a_key_that_sigterm_forestalls_is_no_error(follower):
    with pytest.raises(SystemExit) as caught:
        run([*measuring(), follower("wins")], 9, lambda _: signal.raise_signal(signal.SIGTERM))
    assert caught.value.__context__ is None


# The first environment's episodes take one step and return 10. The others' take five, and return 0.
LENGTHS = np.array([1, 5, 5, 5, 5])


def rows_at(time):
    before, after = (np.where(t % LENGTHS == 0, end, 1) for t, end in [(time, 0), (time + 1, 2)])
    return tfm.Trajectory(before, (), (), (), after, np.where(LENGTHS == 1, 10.0, 0.0), ())


def as_rollout(metrics):
    return lambda rows: metrics.update_rollout(tf.nest.map_structure(lambda a: a[None], rows))


def by_turns(metrics):
    updates = itertools.cycle([tf.function(metrics), metrics])
    return lambda rows: next(updates)(rows)


def twice_in_a_rollout(metrics):
    return tf.function(
        lambda r: metrics.update_rollout(tf.nest.map_structure(lambda a: tf.stack([a, a]), r))
    )


FEEDS = {
    "eager": lambda metrics: metrics,
    "tensors": lambda metrics: lambda rows: metrics(tf.nest.map_structure(tf.constant, rows)),
    "rollout": as_rollout,
    "graph": tf.function,
    "graph rollout": twice_in_a_rollout,
    "xla": lambda metrics: tf.function(metrics, jit_compile=True),
    "mixed": by_turns,
}


def train(folder, iterations, target, feed=FEEDS["eager"], key="AverageReturn"):
    metrics = tfm.MetricSet([tfm.AverageReturnMetric(), tfm.NumberOfEpisodes()])
    reporter, reports = reporter_and_reports(metrics)
    saver = tfm.CheckpointCallback(folder, {"metrics": metrics}, NEVER, best_key=key)
    stop, update, times = (
        tfm.EarlyStoppingCallback(key, target=target),
        feed(metrics),
        itertools.count(),
    )
    callbacks = [tfm.ReportCallback(reporter, EVERY_STEP), stop, saver]
    state = run(callbacks, iterations, lambda _: (update(rows_at(next(times))), None)[1])
    return state.iterations, [score for _, score in saver.best], reports


@pytest.mark.parametrize("feed", FEEDS.values(), ids=FEEDS)
def test_a_training_metric_counts_once_every_environment_has_finished(feed, tmp_path):
    iterations, best, reports = train(tmp_path, 9, target=0, feed=feed)
    values = [report.stats["AverageReturn"].value for report in reports]
    assert (iterations, best, values[:4]) == (5, values[4:], [10] * 4)
    assert best[0] < 6


def test_a_restore_begins_the_wait_again(tmp_path):
    assert train(tmp_path, 5, target=9)[:2] == (5, [pytest.approx(50 / 9)])
    assert train(tmp_path, 9, target=6)[:2] == (9, [pytest.approx(50 / 9)])


@pytest.mark.parametrize("feed", ["eager", "graph"])
def test_a_restore_into_used_metrics_begins_the_wait_again(feed, tmp_path):
    metrics = tfm.MetricSet([tfm.AverageReturnMetric()])
    reporter, update, fairness = reporter_and_reports(metrics)[0], FEEDS[feed](metrics), []
    checkpoint = tf.train.Checkpoint(metrics=metrics)
    for _ in range(2):
        for time in range(6):
            update(rows_at(time))
            fairness.append(reporter.write_stats(len(fairness)).is_fair["AverageReturn"])
        checkpoint.read(checkpoint.write(str(tmp_path / "ckpt")))
    assert fairness == ([False] * 4 + [True] * 2) * 2


def test_a_counter_need_not_wait(tmp_path):
    assert train(tmp_path, 9, target=2, key="NumberOfEpisodes")[:2] == (2, [2])


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function], ids=["eager", "graph"])
def test_every_replica_is_waited_for(wrap):
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    with strategy.scope():
        metrics = tfm.MetricSet([tfm.AverageReturnMetric()])
    reporter, fairness = reporter_and_reports(metrics)[0], []
    update = wrap(lambda rows: strategy.run(metrics, [rows]))
    for time in range(5):
        parts = [
            tf.nest.map_structure(lambda a, i=i: tf.constant(a[i : i + 1]), rows_at(time))
            for i in (0, 1)
        ]
        update(
            strategy.experimental_distribute_values_from_function(
                lambda c, parts=parts: parts[c.replica_id_in_sync_group]
            )
        )
        fairness.append(reporter.write_stats(time).is_fair["AverageReturn"])
    assert fairness == [False] * 4 + [True]


def test_a_graph_may_be_older_than_the_reporter():
    metrics = tfm.MetricSet([tfm.AverageReturnMetric()])
    update, fairness = tf.function(metrics), []
    update(rows_at(0))
    reporter = reporter_and_reports(metrics)[0]
    for time in range(1, 6):
        update(rows_at(time))
        fairness.append(reporter.write_stats(time).is_fair["AverageReturn"])
    assert fairness == [False] * 3 + [True] * 2
