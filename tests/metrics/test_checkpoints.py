import json

import numpy as np
import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.catalogue import BUILT_IN, SIZE, RewardSum, check, make_set
from tests.oracle import Episode, History, cut, feed, parse, random_rollout, steps_of
from tfmetrics.engine import checkpoint as saving


@pytest.fixture
def move(tmp_path):
    """Saves one object and restores it, completely, into another."""

    def run(source, target):
        path = tf.train.Checkpoint(metrics=source).save(tmp_path / "c")
        tf.train.Checkpoint(metrics=target).restore(path).assert_consumed()
        return target

    return run


def test_a_counter_is_one_variable_named_as_in_tf_agents(move):
    theirs = tf.Module()
    theirs.environment_steps = tf.Variable(7, dtype=tf.int64)
    ours = feed(move(theirs, tfm.EnvironmentSteps()), "FM MM MM")
    assert move(ours, theirs).environment_steps.numpy() == 10


def test_a_set_restores_by_name_and_a_member_by_itself(move):
    saved = feed(tfm.MetricSet([tfm.MinReturnMetric(), tfm.MaxReturnMetric()]), "FL:1 FL:2 FM:7")
    reordered = move(saved, tfm.MetricSet([tfm.MaxReturnMetric(), tfm.MinReturnMetric()]))
    assert feed(reordered, "ML:1").results() == {"MaxReturn": 8, "MinReturn": 1}
    assert feed(move(saved["MaxReturn"], tfm.MaxReturnMetric()), "ML:1").result() == 8


@pytest.mark.parametrize("batch_size", [None, 2])
def test_another_batch_size_drops_only_episodes_in_progress(move, absl_log, batch_size):
    def make(batch_size):
        kinds = (tfm.AverageReturnMetric, tfm.MaxReturnMetric)
        return tfm.MetricSet([tfm.EnvironmentSteps(), *(k(batch_size=batch_size) for k in kinds)])

    restored = move(feed(make(None), "FL:4 FM:100"), make(batch_size))
    feed(restored, "ML:50", "FL:2")
    assert restored.results() == {"EnvironmentSteps": 4, "AverageReturn": 3, "MaxReturn": 4}
    assert len([line for line in absl_log() if "in progress are dropped" in line]) == 1


@pytest.mark.parametrize(("buffer_size", "kept"), [(2, [5, 6]), (9, [3, 4, 5, 6])])
def test_another_buffer_size_keeps_the_newest(move, buffer_size, kept):
    saved = feed(tfm.AverageReturnMetric(buffer_size=3), "FL:1 FL:2 FL:3 FL:4 FL:5")
    restored = feed(move(saved, tfm.AverageReturnMetric(buffer_size=buffer_size)), "FL:6")
    assert (restored.result(), restored.count()) == (np.mean(kept), len(kept))


def test_an_unused_checkpoint_empties_a_used_metric(move):
    used = move(tfm.AverageReturnMetric(), feed(tfm.AverageReturnMetric(), "FL:9 FM:9"))
    assert feed(used, "ML:1").result() == 1


def test_a_histogram_learns_its_actions_from_the_checkpoint(move):
    step = cut(parse("FM"), 0).replace(action={"a": np.array([[0.5, 2]]), "b": (np.array([3]),)})
    saved, restored = tfm.ChosenActionHistogram(), tfm.ChosenActionHistogram()
    saved(step)
    assert restored.result().shape == [0]
    move(saved, restored)(step)
    assert restored.result()["a"].numpy().tolist() == [[0.5, 2]] * 2
    assert restored.result()["b"][0].dtype == tf.int64


@pytest.mark.parametrize(
    ("target", "difference"),
    [
        (tfm.AverageEpisodeLengthMetric, "quantity"),
        (tfm.AverageDiscountedReturnMetric, "gamma"),
        (lambda: tfm.AverageReturnMetric(buffer_size=None), "covers"),
    ],
)
def test_state_that_means_something_else_is_refused(move, target, difference):
    metric = feed(target(), "FL:1")
    with pytest.raises(ValueError, match=difference):
        move(feed(tfm.AverageReturnMetric(), "FL:5"), metric)
    assert metric.result() == 1


def test_a_newer_format_is_refused(tmp_path, monkeypatch):
    checkpoint = tf.train.Checkpoint(metric=tfm.AverageReturnMetric())
    with monkeypatch.context() as patch:
        patch.setattr(saving, "FORMAT_VERSION", 99)
        path = checkpoint.save(tmp_path / "c")
    header = tf.train.load_variable(path, "metric/state/.ATTRIBUTES/header")
    assert json.loads(header)["format_version"] == 99
    with pytest.raises(ValueError, match="upgrade tfmetrics"):
        checkpoint.restore(path)


def test_a_checkpoint_written_from_a_function_is_current(tmp_path):
    metric, restored = tfm.AverageReturnMetric(batch_size=1), tfm.AverageReturnMetric()
    checkpoint, path = tf.train.Checkpoint(metric=metric), str(tmp_path / "c")
    write = tf.function(lambda: checkpoint.write(path))
    write()
    feed(metric, "FL:1 FL:2 FM:5")
    write()
    tf.train.Checkpoint(metric=restored).read(path).assert_consumed()
    assert feed(restored, "ML:1").result() == 3


def test_metrics_can_be_exported_in_a_saved_model(tmp_path):
    module = tf.Module()
    module.metrics = tfm.MetricSet([tfm.EnvironmentSteps(), tfm.AverageReturnMetric()])
    feed(module.metrics, "FM:1 MM:1 MM:1")

    @tf.function(input_signature=[tf.TensorSpec([1])])
    def finish(reward):
        module.metrics(cut(parse("ML"), 0).replace(reward=reward))
        return module.metrics.results()

    module.finish = finish
    tf.saved_model.save(module, str(tmp_path))
    loaded = tf.saved_model.load(str(tmp_path))
    assert loaded.finish([2.0]) == {"EnvironmentSteps": 4, "AverageReturn": 5}


def test_an_asynchronous_checkpoint_holds_the_state_at_the_call(tmp_path):
    metrics, restored = (
        tfm.MetricSet([tfm.EnvironmentSteps(), tfm.AverageReturnMetric()]) for _ in range(2)
    )
    checkpoint = tf.train.Checkpoint(metrics=metrics)
    options = tf.train.CheckpointOptions(experimental_enable_async_checkpoint=True)
    for steps in (1, 102):
        feed(metrics, "FL:1")
        path = checkpoint.write(str(tmp_path / "c"), options)
        feed(metrics, "FL:9 " * 100)
        checkpoint.sync()
        tf.train.Checkpoint(metrics=restored).restore(path).assert_consumed()
        assert restored["EnvironmentSteps"].result() == steps
        assert restored["AverageReturn"].result() < 9


def test_a_list_restored_into_a_set_is_refused_and_the_remedy_works(tmp_path):
    def make():
        return [tfm.EnvironmentSteps(), tfm.AverageReturnMetric()]

    path = tf.train.Checkpoint(m=[feed(m, "FM:1 ML:2") for m in make()]).save(tmp_path / "c")
    metrics = tfm.MetricSet(make())
    with pytest.raises(ValueError, match=r"list\(the_set\)"):
        tf.train.Checkpoint(m=metrics).restore(path)
    tf.train.Checkpoint(m=list(metrics)).restore(path).assert_consumed()
    assert list(metrics.results().values()) == [2, 3]


@pytest.mark.parametrize("kept", ["steps", "mean"])
@pytest.mark.parametrize("way", ["eager", "traced before", "rollout", "saved again"])
def test_a_member_gained_at_a_restore_leaves_out_the_episodes_under_way(kept, way, tmp_path):
    """Only those that sum rewards may count them, if the checkpoint has that sum."""
    rollout, entries = random_rollout(7, 48, 3), [e for e in BUILT_IN if "actions" not in e.name]
    head, tail = cut(rollout, slice(9)), cut(rollout, slice(9, None))
    saved, metrics = make_set([e for e in entries if e.name == kept]), make_set(entries, 3)
    saved.update_rollout(head)
    update = metrics
    if way == "traced before":
        update = tf.function(metrics).get_concrete_function(cut(tail, 0))
    for target in [make_set(entries)] * (way == "saved again") + [metrics]:
        path = tf.train.Checkpoint(m=saved).save(tmp_path / "c")
        tf.train.Checkpoint(m=target).restore(path).expect_partial()
        saved = target

    whole = History().observe(head)
    under_way = [whole.unfinished.setdefault(env, Episode()) for env in range(3)]
    whole.reset()
    for time in range(0, 39, 3):
        block = cut(tail, slice(time, time + 3))
        metrics.update_rollout(block) if way == "rollout" else [*map(update, steps_of(block))]
        whole.observe(block)
        seen = History(episodes=[e for e in whole.episodes if id(e) not in map(id, under_way)])
        check({name: metrics[name].result() for name in ("length/all", "sum cost/all")}, seen)
        check({"std/all": metrics["std/all"].result()}, whole if kept == "mean" else seen)
        if len(whole.episodes) <= SIZE:  # After that, gaps take up some of a window's places.
            names = "length", "discounted", "multi", "mean cost", "max cost", "ever succeeds"
            check({name: metrics[name].result() for name in names}, seen)
    assert len(seen.episodes) < len(whole.episodes)
    check({"length": metrics["length"].result()}, whole)


def test_a_length_added_in_mid_episode_leaves_that_episode_out(tmp_path):
    saved = feed(tfm.MetricSet([tfm.AverageReturnMetric()]), "FM:1" + " MM:1" * 8)
    path = tf.train.Checkpoint(m=saved).save(tmp_path / "c")
    length = tfm.AverageEpisodeLengthMetric()
    metrics = tfm.MetricSet([tfm.AverageReturnMetric(), length])
    tf.train.Checkpoint(m=metrics).restore(path).expect_partial()
    assert (feed(metrics, "ML:1")["AverageReturn"].result(), length.count()) == (10, 0)
    feed(metrics, "MM ML")
    assert (length.result(), length.buffer.ordered.numpy().tolist()) == (2, [2])


def test_a_member_added_in_a_v1_graph_leaves_out_the_episode_under_way(tmp_path):
    saved = feed(tfm.MetricSet([tfm.AverageReturnMetric()]), "FM:1 MM:1")
    path = tf.train.Checkpoint(m=saved).write(str(tmp_path / "c"))
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        metrics = tfm.MetricSet([tfm.AverageReturnMetric(), tfm.AverageEpisodeLengthMetric()])
        session.run(metrics.init_variables())
        tf.train.Checkpoint(m=metrics).read(path).expect_partial().run_restore_ops()
        session.run(metrics.update_rollout(tf.nest.map_structure(tf.constant, parse("ML:1 FL:1"))))
        assert session.run(metrics.results()) == {"AverageReturn": 2, "AverageEpisodeLength": 1}


def return_and_length():
    return tfm.MetricSet([tfm.AverageReturnMetric(), tfm.AverageEpisodeLengthMetric()])


def test_members_that_are_restored_one_by_one_leave_out_only_what_they_lack(tmp_path):
    saved, metrics = feed(return_and_length(), "FM:1 MM:1"), return_and_length()
    path = tf.train.Checkpoint(one=saved["AverageReturn"], all=saved).write(str(tmp_path / "c"))
    tf.train.Checkpoint(one=metrics["AverageReturn"]).read(path).expect_partial()
    assert list(feed(metrics, "ML:1").results().values()) == [3, 0]

    checkpoint = tf.train.Checkpoint(one=metrics["AverageReturn"])
    status = checkpoint.read(path)
    checkpoint.all = metrics
    status.assert_consumed()
    assert list(feed(metrics, "ML:1").results().values()) == [3, 3]


def test_a_gained_subclass_leaves_out_the_episode_under_way(tmp_path):
    class Length(tfm.AverageEpisodeLengthMetric):
        def call(self, trajectory):
            return super().call(trajectory)

    path = tf.train.Checkpoint(m=feed(tfm.MetricSet([RewardSum()]), "FM")).save(tmp_path / "c")
    metrics = tfm.MetricSet([RewardSum(), Length("own"), tfm.AverageEpisodeLengthMetric("plain")])
    tf.train.Checkpoint(m=metrics).restore(path).expect_partial()
    assert list(feed(metrics, "ML MM ML").results().values()) == [0, 2, 2]


def test_a_refused_restore_keeps_the_episodes_in_progress(move):
    def make(gamma):
        return tfm.MetricSet([tfm.AverageDiscountedReturnMetric(gamma=gamma)])

    metrics = feed(make(1), "FM:1 MM:1")
    with pytest.raises(ValueError, match="gamma"):
        move(make(0.5), metrics)
    assert list(feed(metrics, "ML:1").results().values()) == [3]


@pytest.mark.parametrize(
    ("saved", "target"),
    [
        (tfm.EnvironmentSteps, tfm.NumberOfEpisodes),
        (tfm.EnvironmentSteps, tfm.AverageReturnMetric),
        (tfm.AverageReturnMetric, tfm.EnvironmentSteps),
        (lambda: [tfm.AverageReturnMetric()], tfm.AverageReturnMetric),
        (tfm.AverageReturnMetric, return_and_length),
    ],
)
def test_a_checkpoint_of_another_kind_is_refused(move, saved, target):
    with pytest.raises(ValueError, match="The checkpoint for"):
        move(saved(), target())


def test_a_buffer_saves_its_metric(move):
    restored = tfm.AverageReturnMetric()
    move(feed(tfm.AverageReturnMetric(), "FL:4").buffer, restored.buffer)
    assert restored.result() == 4


@pytest.mark.parametrize("wrap", [lambda update: update, tf.function])
def test_a_mean_of_everything_does_not_restore_as_a_maximum(move, wrap):
    mean, highest = (tfm.EpisodeMetric("m", statistic=s, buffer_size=None) for s in ("mean", "max"))
    wrap(mean.update_rollout)(parse("FL:1 FL:10"))
    with pytest.raises(ValueError, match="does not fit m: the saved `keeps`"):
        move(mean, highest)
    assert move(mean, tfm.EpisodeMetric("m", statistic="std", buffer_size=None)).result() == 4.5


def test_a_checkpoint_from_a_graph_counts_no_tail_of_a_recorders_episode(tmp_path):
    def play(steps, before=lambda checkpoint: None):
        metric = tfm.AverageReturnMetric(batch_size=1)
        recorder, checkpoint = tfm.Recorder(metric, "same_step"), tf.train.Checkpoint(m=metric)
        before(checkpoint)
        for step in steps:
            recorder.step(1.0, step % 5 == 4)
        return metric, checkpoint

    _, first = play(range(8))
    tf.function(lambda: first.write(str(tmp_path / "c")))()
    metric, _ = play(range(8, 15), lambda checkpoint: checkpoint.read(str(tmp_path / "c")))
    assert metric.buffer.ordered.numpy().tolist() == [5, 5]


@pytest.mark.parametrize("wrap", [lambda step: step, tf.function])
def test_only_the_episode_in_progress_at_a_restore_is_left_out(move, wrap):
    metric = tfm.AverageReturnMetric()
    recorder = tfm.Recorder(metric, "same_step")

    def step(t):
        recorder.step(tf.cast([t // 5 + 1], tf.float32), tf.stack([t % 5 == 4]))

    middle = wrap(step)
    for t in range(25):
        if t == 7:
            move(metric, metric)
        (middle if 8 <= t < 15 else step)(tf.constant(t))
    assert metric.buffer.ordered.numpy().tolist() == [5, 15, 20, 25]


def test_an_earlier_graph_does_not_let_the_end_of_such_an_episode_count(move):
    metrics = tfm.MetricSet([tfm.AverageReturnMetric(), tfm.NumberOfEpisodes()])
    recorder = tfm.Recorder(metrics, "same_step")
    tf.function(recorder.rollout)(tf.ones([3, 1]), tf.constant([[False], [True], [False]]))
    move(metrics, metrics)
    for is_last in (False, True):
        recorder.step(np.ones(1), np.array([is_last]))
    assert metrics.results() == {"AverageReturn": 2, "NumberOfEpisodes": 1}
