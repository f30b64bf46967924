"""Many seeds in one run log what each would have logged alone."""

import collections
import json
import re

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.cluster import run_two_workers
from tfmetrics import analysis

SEEDS, ENVS, STEPS, ITERATIONS = 3, 4, 6, 4
RANDOM = np.random.default_rng(0)
SHAPE = ITERATIONS, STEPS, SEEDS, ENVS
REWARDS = RANDOM.integers(0, 9, SHAPE) + 10.0 * np.arange(SEEDS)[:, None]
DONE, ACTIONS = RANDOM.random(SHAPE) < 0.3, RANDOM.integers(0, 2, SHAPE)
LOSSES = RANDOM.integers(0, 99, (ITERATIONS, SEEDS, 5)).astype(float)


class TotalReward(tfm.TFStepMetric):
    def __init__(self):
        super().__init__("TotalReward")
        self.totals = tf.Variable(tf.zeros(ENVS))

    def call(self, trajectory):
        self.totals.assign_add(trajectory.reward)

    def result(self):
        return tf.reduce_sum(self.totals)

    def reset(self):
        self.totals.assign(tf.zeros(ENVS))


def all_kinds():
    return [
        tfm.MaxReturnMetric(buffer_size=5),
        tfm.QuantileReturnMetric(quantile=0.5, buffer_size=7),
        tfm.StepMetric("Spread", statistic="std"),
        tfm.GroupedMetric(tfm.AverageReturnMetric(buffer_size=None), ["a", "b"], [0, 1, 1, 0]),
        tfm.GroupedMetric(tfm.MinReturnMetric(), ["left", "right"], "task"),
        tfm.ActionFrequencyMetric(2, buffer_size="report"),
        tfm.ChosenActionHistogram(),
        TotalReward(),
    ]


def train(folder, seed=slice(None), compile=None, until=ITERATIONS, metrics=list, **options):
    is_all = seed == slice(None)
    options |= {"seeds": SEEDS if is_all else None, "report_every": 1, "metrics": metrics()}
    save = {}
    with tfm.Run(folder, until * STEPS * ENVS, save=save, **options) as run:
        recorder = save["recorder"] = tfm.Recorder(run.metrics, "same_step")

        def iteration(rewards, done, actions, losses):
            recorder.rollout(rewards, done, info={"task": actions}, action=actions)
            run.log(loss=losses, rate=0.5)
            run.reporter.add_stat("peak", losses, tfm.Aggregation.MAX)
            run.reporter.set_stat("last", losses)

        if compile is not None:
            iteration = tf.function(iteration, jit_compile=compile)
        run.evaluate_every(
            STEPS * ENVS, lambda: {"AverageReturn": LOSSES[run.step // 24 % 4, seed]}
        )
        for step in run:
            i = step // (STEPS * ENVS)
            iteration(*(each[i, :, seed] for each in (REWARDS, DONE, ACTIONS)), LOSSES[i, seed])
    return run


def curves(folder):
    frame = analysis.to_frame(folder)
    frame = frame[~frame["key"].str.contains("(?i)time|second")]
    frame = frame.assign(seed=frame.get("seed", 0))
    return {name: own[["step", "value"]].to_numpy() for name, own in frame.groupby(["seed", "key"])}


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    found = {}
    for seed in range(SEEDS):
        train(folder := tmp_path_factory.mktemp("alone"), seed, metrics=all_kinds)
        found |= {(seed, key): curve for (_, key), curve in curves(folder).items()}
    return found


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, curve in expected.items():
        np.testing.assert_allclose(found[name], curve, rtol=1e-6, err_msg=str(name))


@pytest.mark.parametrize("compile", [None, False, True])
def test_each_seed_logs_what_it_would_alone(tmp_path, alone, compile):
    run = train(tmp_path, compile=compile, metrics=all_kinds, episodes=True)
    assert run.step == ITERATIONS * STEPS * ENVS
    assert_same(curves(tmp_path), alone)
    assert run.best[0][1] == pytest.approx(LOSSES.mean(axis=(1, 2)).max())
    assert run.metrics["MaxReturn"].result().shape == [SEEDS]


@pytest.mark.parametrize("compile", [None, False])
def test_a_resume_restores_every_seed_and_its_episodes(tmp_path, alone, compile):
    train(tmp_path, compile=compile, metrics=all_kinds, until=2)
    train(tmp_path, compile=compile, metrics=all_kinds)
    assert_same(curves(tmp_path), alone)


def test_the_tools_take_the_folder_for_that_many_runs(tmp_path, absl_log):
    train(tmp_path / "a")
    assert re.search(r"loss = \S+ \+/- \d", shown := "".join(absl_log()))
    assert f"episodes of {SEEDS} seeds" in shown
    assert "EnvironmentSteps" not in shown
    result = analysis.compare({"a": tmp_path / "a"}, key="loss", resamples=100)
    assert np.shape(result["methods"]["a"]["scores"]) == (SEEDS, 1)
    analysis.plot(tmp_path / "a", out=tmp_path / "plot.png")
    last = json.loads((tmp_path / "a/metrics.jsonl").read_text().splitlines()[-1])
    assert last["seeds"]["peak"] == LOSSES[-1].max(axis=1).tolist()
    assert "rate" not in last["seeds"]
    assert last["stats"]["peak"] == pytest.approx(LOSSES[-1].max(axis=1).mean())
    spread = analysis.load(tmp_path / "a/tensorboard")["loss/std_over_seeds"].values
    np.testing.assert_allclose(spread, LOSSES.mean(axis=2).std(axis=1), rtol=1e-6)
    episodes = pd.read_csv(tmp_path / "a/episodes.csv")
    counts = episodes.groupby(["seed", "environment"]).size().unstack()
    np.testing.assert_array_equal(counts, DONE.sum(axis=(0, 1)))


def test_stats_of_every_form_are_split_and_a_seed_may_lack_a_value(tmp_path):
    with tfm.Run(tmp_path, 2, seeds=2, writers=[tfm.CsvWriter(tmp_path / "means.csv")]) as run:
        recorder = tfm.Recorder(run.metrics, "same_step")
        for _ in run:
            recorder.step(np.arange(4.0), np.array([1, 0, 0, 0]))
            run.log(mixed=[1, 3], parts=[{"a": tf.ones(3)}, {"a": 5}], other=np.arange(3))
            run.log(mixed=5, masked=np.ma.array([7, 8], mask=[True, False]))
    found = {name: curve[-1, 1] for name, curve in curves(tmp_path).items()}
    assert [found[seed, key] for key in ("mixed", "parts/a", "other") for seed in (0, 1)] == [
        3,
        4,
        1,
        5,
        1,
        1,
    ]
    assert found[1, "masked"] == 8
    assert found[0, "AverageReturn"] == found[1, "NumberOfEpisodes"] == 0
    assert not found.keys() & {(0, "masked"), (1, "AverageReturn")}


@pytest.mark.parametrize("shape", [(7,), (4, 3), (2, 6), (6, 3)])
def test_a_batch_without_a_block_for_each_seed_is_refused_at_the_first_step(tmp_path, shape):
    with tfm.Run(tmp_path, seeds=3) as run, pytest.raises(ValueError, match="seeds=3"):
        tfm.Recorder(run.metrics, "same_step").step(np.ones(shape), np.ones(shape, bool))


@pytest.mark.parametrize("shape", [(3, 2), (6,)])
def test_a_seeds_environments_are_not_taken_for_dead_agents(tmp_path, shape):
    ends = np.zeros((4, 6), bool)
    ends[:2, 0] = True  # Two episodes of one step, while the others go on.
    with tfm.Run(tmp_path, seeds=3) as run:
        recorder = tfm.Recorder(run.metrics, "same_step")
        for flags in ends:
            recorder.step(np.ones(shape), flags.reshape(shape))
        assert np.sum(run.metrics["NumberOfEpisodes"].result()) == 2


def test_a_dead_agent_whose_flag_stays_true_is_refused_in_any_seed(tmp_path):
    shape = 3, 2, 2
    flags = (np.arange(12) == 5).reshape(shape)
    with tfm.Run(tmp_path, seeds=3) as run:
        recorder = tfm.Recorder(run.metrics, "same_step")
        recorder.step(np.ones(shape), flags)
        with pytest.raises(ValueError, match="stays true"):
            recorder.step(np.ones(shape), flags)


def test_other_seeds_and_used_metrics_are_refused(tmp_path):
    used = train(tmp_path, until=1).metrics
    with pytest.raises(ValueError, match="already been used"):
        tfm.Run(tmp_path / "b", seeds=SEEDS, metrics=used)
    with pytest.raises(ValueError, match="`seeds` is 3"):
        train(tmp_path, seed=0)


def test_a_run_with_no_finished_episode_shows_each_seeds_reward_for_each_step(tmp_path):
    for num_steps in (4, 8):
        with tfm.Run(tmp_path, num_steps, seeds=2, report_every=2, save=(save := {})) as run:
            recorder = save["recorder"] = tfm.Recorder(run.metrics, "same_step")
            for step in run:
                recorder.step(np.array([step, 1.0]), np.array([step == 7, False]))
    found = curves(tmp_path)
    assert found[0, "RewardPerStep"].tolist() == [[2, 0.5], [4, 2.5], [6, 4.5]]
    assert found[1, "RewardPerStep"].tolist() == [[2, 1], [4, 1], [6, 1]]


# By iteration. The first seed is best in the first, and the second in the last; the mean is not.
SCORES = np.array([[9, 0], [4, 6], [7, 5], [8, 2], [0, 11], [50, 50]], float)


@pytest.mark.parametrize("key", ["AverageReturn", "score", "eval/AverageReturn"])
@pytest.mark.parametrize(
    ("stop", "last"), [({"patience": 2}, 5), ({"target": 6}, 3)], ids=["patience", "target"]
)
def test_early_stopping_and_the_best_checkpoint_follow_the_mean(tmp_path, key, stop, last):
    for num_steps in (2, len(SCORES)):
        save, stopping = {"done": np.zeros((), int)}, [tfm.EarlyStoppingCallback(key, **stop)]
        options = {"save": save, "best_key": key, "callbacks": stopping, "report_every": 1}
        with tfm.Run(tmp_path, num_steps, seeds=2, **options) as run:
            recorder = tfm.Recorder(run.metrics, "same_step")
            run.evaluate_every(1, lambda n=save["done"]: {"AverageReturn": SCORES[n - 1] * (n > 0)})
            for step in run:
                recorder.step(SCORES[step], np.ones(2, bool))
                run.log(score=SCORES[step])
                save["done"] += 1
    assert (run.step, run.state) == (last, "stopped")
    assert (run.load_best(), save["done"]) == (6, 3)


def two_reports_of_two_seeds(folder, writers=()):
    """Returns the mean and the spread that each writer must show, as `{key: [(step, value)]}`."""
    with tfm.Run(folder, 2, seeds=2, report_every=1, writers=writers) as run:
        recorder = tfm.Recorder(run.metrics, "same_step")
        run.evaluate_every(2, lambda: {"Score": np.array([[0, 2], [6, 8]]) * run.step})
        for step in run:
            recorder.step(np.array([1.0, 5.0]) * (step + 1), np.ones(2, bool))
            run.log(loss=np.array([step, 10]))
    return {
        "AverageReturn": [(1, 3), (2, 6)],
        "AverageReturn/std_over_seeds": [(1, 2), (2, 4)],
        "loss": [(1, 5), (2, 5.5)],
        "loss/std_over_seeds": [(1, 5), (2, 4.5)],
        "eval/Score": [(0, 0), (2, 8)],
        "eval/Score/std_over_seeds": [(0, 0), (2, 6)],
    }


def test_tensorboard_shows_the_mean_and_the_spread(tmp_path):
    expected, found = two_reports_of_two_seeds(tmp_path), collections.defaultdict(list)
    (path,) = (tmp_path / "tensorboard").rglob("*tfevents*")
    for event in tf.compat.v1.train.summary_iterator(str(path)):
        for value in event.summary.value:
            number = (
                tf.make_ndarray(value.tensor) if value.HasField("tensor") else value.simple_value
            )
            found[value.tag.removeprefix("Metrics/")].append((event.step, number))
    assert {key: found[key] for key in expected} == expected


@pytest.mark.slow
def test_each_seed_spans_two_workers_and_resumes(tmp_path):
    worker = "tests.training.two_workers_with_seeds"
    assert run_two_workers(worker, tmp_path, 8) == [[8, 2]] * 2
    assert run_two_workers(worker, tmp_path, 99) == [[12, 2]] * 2
    found = curves(tmp_path)
    for seed in range(3):  # The workers pay 10 * seed and 10 * seed + 2, in episodes of one step.
        for key in ("AverageReturn", "MeanOfFour", "loss"):
            assert found[seed, key].tolist() == [[step, 10 * seed + 1] for step in (4, 8, 12)]
        assert found[seed, "NumberOfEpisodes"][:, 1].tolist() == [0, 4, 8, 12]
        assert found[seed, "eval/AverageReturn"][:, 1].tolist() == [seed, seed + 1, seed, seed]
    for worker, name in enumerate(["episodes.csv", "episodes-1.csv"]):
        episodes = pd.read_csv(tmp_path / name)
        assert episodes["return"].tolist() == (10 * episodes["seed"] + 2 * worker).tolist()
        assert len(episodes) == 3 * 3 * 2


def test_merged_results_keep_the_seeds_apart(tmp_path):
    sets = []
    for actor, rewards in enumerate([[1.0, 10.0, 0.0], [3.0, 30.0, 0.0]]):
        shares = tfm.ActionFrequencyMetric(2, buffer_size=None)
        with tfm.Run(tmp_path / str(actor), seeds=3, metrics=[shares]) as run:
            ends, actions = np.array([True, True, False]), np.array([0, 1, actor])
            tfm.Recorder(run.metrics, "same_step").step(np.array(rewards), ends, action=actions)
        sets.append(run.metrics)
    merged = tfm.merged_results(sets)
    np.testing.assert_array_equal(merged["AverageReturn"], [2, 20, np.nan])
    np.testing.assert_array_equal(merged["ActionFrequency"], [[1, 0], [0, 1], [0.5, 0.5]])


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function, tf.function(jit_compile=True)])
def test_each_seed_counts_its_dropped_episodes_and_its_bias_is_not_diluted(tmp_path, wrap):
    is_cut = np.arange(64).reshape(32, 2) == 7  # It never ends. The others do at every other step.
    done = (np.arange(1, 7) % 2 == 0)[:, None, None] & ~is_cut
    for until in (2, 5):
        save = {}
        with tfm.Run(tmp_path, until * 12, save=save, seeds=32, report_every=12) as run:
            recorder = save["recorder"] = tfm.Recorder(run.metrics, "same_step")
            rollout = wrap(recorder.rollout)
            for _ in run:
                rollout(np.ones(done.shape), done)
                recorder.reset(is_cut)
    frame = analysis.to_frame(tmp_path, keys=["DroppedEpisodes", "AverageReturn"])
    dropped = frame.query("key == 'DroppedEpisodes' and step == 60")
    assert dropped.set_index("seed")["value"].to_dict() == {s: 4 * (s == 3) for s in range(32)}
    assert set(frame.query("key == 'AverageReturn'")["step"]) == {12, 24, 36}


@pytest.mark.parametrize("jit", [None, True])
@pytest.mark.parametrize("resets", [False, True])
def test_a_resume_between_two_whole_steps_keeps_the_steps_of_episodes(tmp_path, jit, resets):
    def train(folder, num_steps):
        time = tf.Variable(0, dtype=tf.int64)
        save = {"time": time}
        with tfm.Run(folder, num_steps, seeds=2, episodes=True, save=save) as run:
            save["recorder"] = recorder = tfm.Recorder(run.metrics, "same_step")

            def play():  # The second seed sits out every fourth step.
                phase = time.assign_add(1) % 4
                alive = tf.stack([[True], [phase != 1]])
                recorder.step(tf.ones([2, 1]), tf.fill([2, 1], phase == 0), alive=alive)

            step = play if jit is None else tf.function(play, jit_compile=jit)
            for _ in run:
                step()
                if resets and time == 1:
                    run.metrics["EnvironmentSteps"].reset()
        return pd.read_csv(folder / "episodes.csv")["step"].tolist()

    for num_steps in (3, 10):
        train(tmp_path, num_steps)
    assert train(tmp_path, 17) == [3, 3, 7, 7, 10, 10, 14, 14, 17, 17]
