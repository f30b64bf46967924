"""`drain` and `merge`, against one plain-Python history of all that has arrived."""

import gc
import json
import math
import pickle
import pickletools
import subprocess
import sys
import threading
import tracemalloc

import numpy as np
import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.catalogue import BUILT_IN, RewardSum, Separate, check, make_set
from tests.cluster import ROOT, run_two_workers
from tests.oracle import History, cut, feed, parse, random_rollout, steps_of, without_cuts
from tests.report.helpers import ListWriter, read_jsonl
from tfmetrics import Aggregation


def reporter_of(*metrics, writers=()):
    return tfm.StatsReporter("train", writers, tfm.MetricSet(metrics))


def usual(writers=(), buffer_size="report"):
    counters = tfm.EnvironmentSteps(), tfm.NumberOfEpisodes()
    return reporter_of(*counters, tfm.AverageReturnMetric(buffer_size=buffer_size), writers=writers)


def after(actor, *streams):
    feed(actor.metrics, *streams)
    return actor.drain()


def values(report):
    return {key: summary.value for key, summary in report.stats.items()}


def as_sent(snapshot):
    return json.loads(json.dumps(snapshot, allow_nan=False))


def assert_summarises(summary, numbers):
    expected = [len(numbers), np.mean(numbers), np.std(numbers), min(numbers), max(numbers)]
    actual = [summary.num, summary.mean, summary.std, summary.min, summary.max]
    assert actual == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("make", [make_set, Separate])
def test_every_metric_is_as_if_the_learner_had_taken_the_steps(make):
    sets = [make() for _ in range(4)]
    learner, *actors = (tfm.StatsReporter("train", [], getattr(s, "metrics", s)) for s in sets)
    history, unfinished, rng = History(), [{}, {}, {}], np.random.default_rng(0)
    for turn in range(12):
        index = turn % 2 if turn < 9 else 2
        rollout = without_cuts(random_rollout(turn, rng.integers(1, 25), 1 + index % 2))
        sets[1 + index].update_rollout(rollout)
        history.unfinished = unfinished[index]
        history.observe(rollout)
        for actor in actors:  # Two of them have nothing to add.
            learner.merge(as_sent(actor.drain()))
        check(sets[0].results(), history)


@pytest.mark.parametrize("in_graphs", ["actor", "learner"])
def test_actors_in_graphs_add_to_the_learners_own_steps(in_graphs):
    learner, actor = (tfm.StatsReporter("train", [], make_set(BUILT_IN)) for _ in range(2))
    updates = {"actor": actor.metrics.update_rollout, "learner": learner.metrics.update_rollout}
    updates[in_graphs] = tf.function(updates[in_graphs])
    history, unfinished = History(), {"actor": {}, "learner": {}}
    for seed, name in enumerate(["actor", "learner"] * 2 + ["actor"]):
        rollout = without_cuts(random_rollout(seed, 7, 2))
        updates[name](rollout)
        learner.merge(actor.drain())
        history.unfinished = unfinished[name]
        check(learner.metrics.results(), history.observe(rollout))


def test_a_wide_actors_windows_keep_their_sample():
    learner, actor = (tfm.StatsReporter("train", [], make_set(BUILT_IN)) for _ in range(2))
    rollout = random_rollout(0, 6, 40, end_rate=0.9)
    for time in range(0, 6, 2):
        actor.metrics.update_rollout(cut(rollout, slice(time, time + 2)))
        learner.merge(actor.drain())
    whole = make_set(BUILT_IN)
    whole.update_rollout(rollout)
    for pair in zip(*(tf.nest.flatten(s.results()) for s in (learner.metrics, whole)), strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-6)


def test_the_actor_and_the_learner_may_have_replicas():
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    with strategy.scope():
        learner, actor = usual(buffer_size=3), usual(buffer_size=3)
    steps = steps_of(parse("FL:1")) + steps_of(parse("FL:5"))
    step = strategy.experimental_distribute_values_from_function(
        lambda context: steps[context.replica_id_in_sync_group]
    )
    strategy.run(actor.metrics, [step])
    learner.merge(actor.drain())
    learner.merge(actor.drain())
    expected = {"EnvironmentSteps": 2, "NumberOfEpisodes": 2, "AverageReturn": 3}
    assert values(learner.write_stats(2)) == expected


@pytest.mark.parametrize("in_graph", [False, True])
def test_stats_merge_by_their_aggregation(in_graph):
    learner, rng, sent = reporter_of(), np.random.default_rng(0), []
    kinds = [kind for kind in Aggregation if not (in_graph and kind is Aggregation.HISTOGRAM)]
    for scale in (1, 100, 0.01):
        actor = reporter_of()

        def record(numbers, actor=actor):
            for kind in kinds:
                actor.add_stat(kind.name, numbers, kind)

        record = tf.function(record) if in_graph else record
        for _ in range(2):
            record(numbers := rng.normal(size=5) * scale)
            learner.merge(as_sent(actor.drain()))
            sent += numbers.tolist()
    stats = learner.write_stats(0).stats
    expected = [np.mean(sent), sent[-1], sum(sent), np.mean(sent), max(sent), min(sent)]
    assert {k: s.value for k, s in stats.items()} == pytest.approx(
        {kind.name: expected[kind] for kind in kinds}
    )
    assert_summarises(stats["AVERAGE"], sent)
    for left, right, count in stats["AVERAGE" if in_graph else "HISTOGRAM"].buckets:
        assert count == sum(left <= number < right for number in sent)


def test_an_actor_with_no_episode_adds_no_zero_and_its_episode_goes_on():
    learner, actor = usual(), usual()
    learner.merge(after(actor, "FM:1 MM:2"))
    assert values(learner.write_stats(2)) == {"EnvironmentSteps": 2, "NumberOfEpisodes": 0}
    learner.merge(after(actor, "ML:4"))
    learner.merge(after(usual(), "FM:9"))
    expected = {"EnvironmentSteps": 4, "NumberOfEpisodes": 1, "AverageReturn": 7}
    assert values(learner.write_stats(4)) == expected


def test_nan_shows_and_an_episode_whose_start_was_missed_does_not(tmp_path):
    path = tf.train.Checkpoint(m=feed(usual(buffer_size=4).metrics, "FM:1")).save(tmp_path / "c")
    learner, actor = usual(buffer_size=4), usual(buffer_size=4)
    tf.train.Checkpoint(m=actor.metrics).restore(path)
    learner.merge(after(actor, "ML:50 FL:2", "ML:50 FL:4"))  # Now with two environments.
    assert learner.latest_value("AverageReturn") == 3
    learner.merge(as_sent(after(usual(buffer_size=4), "FL:nan")))
    assert math.isnan(learner.latest_value("AverageReturn"))


def test_a_snapshot_is_small_and_needs_no_import_to_be_unpickled():
    actor = tfm.StatsReporter("train", [], make_set())
    actor.metrics.update_rollout(random_rollout(0, 20, 3))
    for kind in Aggregation:
        actor.add_stat(kind.name, tf.range(5.0), kind)
        actor.add_stat(kind.name, np.float64(2), kind)
    opcodes = {opcode.name for opcode, _, _ in pickletools.genops(pickle.dumps(actor.drain()))}
    assert not {name for name in opcodes if "GLOBAL" in name}
    assert len(pickle.dumps(after(usual(buffer_size=100_000), "FL:1 FL:2"))) < 800


def test_the_learners_memory_does_not_grow_with_the_actors():
    learner, snapshot = usual(buffer_size=10), after(usual(buffer_size=10), "FL:1", "FM:1")

    def memory_after(count):
        for _ in range(count):
            learner.merge(pickle.loads(pickle.dumps(snapshot)))
        gc.collect()
        sys._clear_type_cache()  # It keeps some thousands of NumPy's attribute names.
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        few, many = memory_after(100), memory_after(2000)
    finally:
        tracemalloc.stop()
    assert many - few < 2000 * 6  # Less than a pointer for each.
    assert learner.latest_value("NumberOfEpisodes") == 2100


def test_threads_may_step_drain_merge_and_report_at_once():
    learner, actor, step = usual([log := ListWriter()]), usual(), steps_of(parse("FL:2"))[0]
    stepping = threading.Thread(target=lambda: [actor.metrics(step) for _ in range(3000)])

    def relay():
        while stepping.is_alive():
            learner.merge(actor.drain())
        learner.merge(actor.drain())

    relaying, interval = threading.Thread(target=relay), sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        stepping.start()
        relaying.start()
        while relaying.is_alive():
            learner.write_stats(0)
    finally:
        sys.setswitchinterval(interval)
    assert values(learner.write_stats(0))["EnvironmentSteps"] == 3000
    assert sum(report.returns.num for report in log.reports) == 3000


def test_a_learner_can_be_drained_in_its_turn():
    top, middle = usual(), usual()
    middle.merge(after(usual(), "FL:1"))
    middle.merge(after(usual(), "FL:5"))
    top.merge(middle.drain())
    report = top.write_stats(2)
    assert (values(report)["AverageReturn"], report.returns.max) == (3, 5)
    assert report.is_fair["AverageReturn"]


class Doubled(tfm.AverageReturnMetric):
    def result(self):
        return 2 * super().result()


def test_a_subclass_merges_and_the_learner_may_have_a_keras_metric_of_its_own():
    learner = reporter_of(Doubled(), loss := tf.keras.metrics.Mean("loss"))
    loss.update_state(0.5)
    learner.merge(after(reporter_of(Doubled()), "FL:1 FL:2"))
    assert values(learner.write_stats(0)) == {"AverageReturn": 3, "loss": 0.5}


def histogram_of(action):
    metrics = tfm.MetricSet([tfm.EnvironmentSteps(), tfm.ChosenActionHistogram()])
    metrics(steps_of(parse("FL:1"))[0].replace(action=action))
    return tfm.StatsReporter("train", [], metrics)


def test_the_learner_learns_the_form_of_the_actions():
    learner = reporter_of(tfm.EnvironmentSteps(), tfm.ChosenActionHistogram())
    for force in (0.5, 1.5):
        learner.merge(as_sent(histogram_of({"arm": np.array([[force, 2]]), "key": [3]}).drain()))
    with pytest.raises(ValueError, match="holds actions like"):
        learner.merge(histogram_of(np.array([1])).drain())
    results = learner.metrics.results()
    assert results["EnvironmentSteps"] == 2
    assert results["ChosenActionHistogram"]["arm"].numpy().tolist() == [[0.5, 2], [1.5, 2]]


def grouped(groups):
    return tfm.GroupedMetric(tfm.AverageReturnMetric(), groups, by=[0])


@pytest.mark.parametrize(
    ("ours", "theirs", "message"),
    [
        (
            tfm.MinReturnMetric,
            tfm.MaxReturnMetric,
            "only the actor has MaxReturn, and only the learner has MinReturn",
        ),
        (tfm.MinReturnMetric, lambda: tfm.MaxReturnMetric("MinReturn"), "class of MinReturn"),
        (
            tfm.MinReturnMetric,
            lambda: tfm.MinReturnMetric(buffer_size=3),
            "buffer_size of MinReturn is 3 on the actor and 10 on the learner",
        ),
        (
            lambda: tfm.MinReturnMetric(buffer_size=None),
            lambda: tfm.MinReturnMetric(buffer_size="report"),
            "buffer_size",
        ),
        (tfm.MinReturnMetric, lambda: tfm.MinReturnMetric(whole_games=True), "whole_games"),
        (tfm.QuantileReturnMetric, lambda: tfm.QuantileReturnMetric(quantile=0.1), "quantile 0.1"),
        (
            tfm.AverageDiscountedReturnMetric,
            lambda: tfm.AverageDiscountedReturnMetric(gamma=0.5),
            "gamma",
        ),
        (lambda: grouped(["a", "b"]), lambda: grouped(["b", "a"]), "groups"),
        (lambda: tfm.ActionFrequencyMetric(2), lambda: tfm.ActionFrequencyMetric(3), "num_actions"),
    ],
)
def test_other_metrics_are_refused_whole(ours, theirs, message):
    learner = reporter_of(tfm.EnvironmentSteps(), RewardSum(), ours())
    actor = reporter_of(tfm.EnvironmentSteps(), RewardSum(), theirs())
    actor.add_stat("loss", 1)
    with pytest.raises(ValueError, match=message):
        learner.merge(after(actor, "FL:1 LF"))
    report = learner.write_stats(0)
    assert values(report) == {"EnvironmentSteps": 0, "RewardSum": 0}
    assert report.returns is None or report.returns.num == 0


def test_another_aggregation_is_refused_whole():
    learner, actor = usual(), usual()
    learner.add_stat("depth", 1)
    actor.add_stat("loss", 1)
    actor.add_stat("depth", 9, Aggregation.MAX)
    with pytest.raises(ValueError, match="'depth', aggregation is MAX"):
        learner.merge(after(actor, "FL:1"))
    report = learner.write_stats(0)
    assert values(report) == {"depth": 1, "EnvironmentSteps": 0, "NumberOfEpisodes": 0}
    assert report.returns.num == 0


def test_what_is_no_snapshot_is_refused():
    learner, snapshot = usual(), usual().drain()
    for other in (None, [snapshot], pickle.dumps(snapshot), {}, {"tfmetrics_snapshot": 2}):
        with pytest.raises(ValueError, match=r"the result of one call of drain\(\)"):
            learner.merge(other)
    with pytest.raises(ValueError, match="format 1"):
        learner.merge({**snapshot, "tfmetrics_snapshot": 1})
    for call in (learner.drain, lambda: learner.merge(snapshot)):
        with pytest.raises(ValueError, match=r"outside any tf\.function"):
            tf.function(call)()
    learner.close()
    with pytest.raises(ValueError, match="closed"):
        learner.merge(snapshot)


def test_a_drain_that_is_refused_loses_nothing():
    actor = reporter_of(tfm.EnvironmentSteps(), tf.keras.metrics.Mean("entropy"))
    actor.add_stat("loss", 1)
    with pytest.raises(ValueError, match="entropy declares no merge rule"):
        after(actor, "FL:1")
    assert values(actor.write_stats(1)) == {"loss": 1, "EnvironmentSteps": 1}


def test_an_actors_dropped_episodes_are_counted_and_its_short_ones_do_not_show():
    learner, actor = usual(), usual()
    for _ in range(4):
        learner.merge(as_sent(after(actor, "FL:1 FM:1 MM:1")))
    report = learner.write_stats(1)
    assert values(report) == {"EnvironmentSteps": 12, "NumberOfEpisodes": 4, "DroppedEpisodes": 3}
    assert "time limit" in report.absent["AverageReturn"]


def test_numbers_that_json_lacks_reach_the_learner():
    def make():
        return reporter_of(tfm.MaxReturnMetric(buffer_size=None), tfm.MinReturnMetric())

    learner = make()
    learner.merge(as_sent(make().drain()))
    learner.merge(as_sent(after(make(), "FL:inf FL:-inf")))
    assert values(learner.write_stats(0)) == {"MaxReturn": np.inf, "MinReturn": -np.inf}


def test_an_actors_reporter_may_be_younger_than_its_graph():
    late = tfm.MetricSet([tfm.AverageReturnMetric()])
    tf.function(late.update_rollout)(parse("FL:1", "FM:1"))
    learner = reporter_of(tfm.AverageReturnMetric())
    learner.merge(tfm.StatsReporter("train", [], late).drain())
    report = learner.write_stats(0)
    assert (report.returns.mean, report.is_fair) == (1, {"AverageReturn": False})


def is_fair_after(learner, *snapshots):
    for snapshot in snapshots:
        learner.merge(snapshot)
    return learner.write_stats(0).is_fair["AverageReturn"]


def test_a_metric_is_fair_once_every_environment_of_every_actor_has_finished():
    learner, quick, slow, idle = (usual(buffer_size=5) for _ in range(4))
    assert not is_fair_after(learner, after(quick, "FL:1"), after(slow, "FL:1", "FM:1"))
    assert not is_fair_after(learner, after(slow, "FL:1", "MM:1"), after(quick, "FL:1"))
    waiting = after(slow, "FL:1", "MM:1")
    assert is_fair_after(learner, waiting, after(slow, "FM:1", "ML:1"), idle.drain())


def test_an_actor_holds_the_others_back_for_as_long_as_it_is_heard():
    learner, quick, slow = (usual(buffer_size=5) for _ in range(3))
    learner.merge(after(slow, "FM:1"))
    for _ in range(10):
        assert not is_fair_after(learner, after(slow, "MM:1"), after(quick, "FL:1"))
    assert is_fair_after(learner, after(quick, "FL:1"))


def test_restarts_do_not_hold_back_a_fleet_that_has_been_fair():
    learner = usual(buffer_size=5)
    assert is_fair_after(learner, after(usual(buffer_size=5), "FL:1"))
    assert is_fair_after(learner, after(usual(buffer_size=5), "FM:1"))


def train(folder, snapshots, *callbacks, best_key=None, report_every=1, dies=False):
    learner = usual([tfm.JsonlWriter(folder / "log.jsonl"), log := ListWriter()])
    saver = tfm.CheckpointCallback(folder, {}, tfm.Schedule(steps=2), best_key=best_key)
    callbacks = [tfm.ReportCallback(learner, tfm.Schedule(steps=report_every)), saver, *callbacks]
    snapshots = list(snapshots)
    with learner, tfm.CallbackManager(callbacks) as loop:
        while snapshots and loop.begin_iteration():
            learner.merge(snapshots.pop(0))
            steps, episodes, _ = learner.metrics.results().values()
            loop.end_iteration(steps - loop.state.step, episodes - loop.state.episodes)
        if dies:
            raise KeyboardInterrupt
    return loop.state, log.reports, saver


def test_a_merged_metric_stops_a_run_and_picks_its_best_checkpoint(tmp_path):
    actor = usual()
    streams = [("FL:99", "FM:1"), ("FL:1", "ML:1"), ("FL:7", "FL:9"), ("FL:1", "FL:1")]
    stopping = tfm.EarlyStoppingCallback("AverageReturn", target=5)
    snapshots = [after(actor, *each) for each in streams]
    state, _, saver = train(tmp_path, snapshots, stopping, best_key="AverageReturn")
    assert (state.step, state.stop_reason) == (6, "AverageReturn is 8, and the target was 5")
    assert [score for _, score in saver.best] == [8]


def test_what_is_merged_is_in_the_learners_checkpoints(tmp_path):
    def sent(*returns):
        for each in returns:
            actor = usual()  # Each is a restart.
            actor.add_stat("worst", each, Aggregation.MIN)
            yield after(actor, f"FL:{each}")

    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, sent(1, 2, 100), report_every=3, dies=True)
    _, (report,), _ = train(tmp_path, sent(6), report_every=3)
    expected = {"worst": 1, "EnvironmentSteps": 3, "NumberOfEpisodes": 3, "AverageReturn": 3}
    assert values(report) == expected
    assert_summarises(report.returns, [1, 2, 6])
    assert [row["stats"] for row in read_jsonl(tmp_path / "log.jsonl")] == [expected]


def test_the_log_goes_back_to_a_restore_and_not_to_the_merged_steps(tmp_path):
    with usual([tfm.JsonlWriter(tmp_path / "log.jsonl")]) as learner:
        for step in (1, 2):
            learner.merge(after(usual(), "FL:1"))
            learner.write_stats(step)
            tf.train.Checkpoint(m=learner.metrics).write(tmp_path / str(step))
    with usual([tfm.JsonlWriter(tmp_path / "log.jsonl")]) as learner:
        tf.train.Checkpoint(m=learner.metrics).read(tmp_path / "1")
        learner.merge(after(usual(), "FL:1 FL:1"))
        learner.write_stats(3)
    assert [row["step"] for row in read_jsonl(tmp_path / "log.jsonl")] == [1, 3]


@pytest.mark.slow
def test_the_example_runs_in_spawned_processes_and_resumes(tmp_path):
    example = ROOT / "examples" / "actors.py"
    for steps in ("8000", "16000"):
        subprocess.run(
            [sys.executable, example, "--logdir", tmp_path, "--steps", steps], check=True
        )
    rows = read_jsonl(tmp_path / "stats.jsonl")
    assert [row["step"] // 4000 for row in rows] == [1, 2, 3, 4]
    episodes = np.diff([0, *(row["stats"]["NumberOfEpisodes"] for row in rows)])
    paid = episodes @ [row["stats"]["AverageReturn"] for row in rows]
    # CartPole pays 1 a step, and 16 episodes were left unfinished.
    assert 0 < rows[-1]["stats"]["EnvironmentSteps"] - paid < 16 * 50


@pytest.mark.slow
def test_one_worker_of_a_learner_merges_and_all_report_alike():
    actor = reporter_of(tfm.EnvironmentSteps(), tfm.AverageReturnMetric(buffer_size="report"))
    snapshots = [after(actor, "FL:1", "FM:2"), after(actor, "FL:3", "ML:5")]
    for refusal, *reports in run_two_workers("tests.report.merging_worker", json.dumps(snapshots)):
        assert refusal.startswith("drain cannot be used on a reporter that spans several workers")
        assert reports == [[2, 1, 1, False], [4, 5, 2, True]]
