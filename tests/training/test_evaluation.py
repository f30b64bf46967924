"""A run's evaluations, normalisers and films."""

import json
import sys

import av
import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, vector

import tfmetrics as tfm
from tests.envs import Corridor, Walk
from tests.training.helpers import Crash, play, series


def evaluated(folder, actions, num_steps, stop=None, error=None, **options):
    """The policy after `n` iterations takes `actions[n]`."""
    saved = {"iterations": np.zeros((), int)}
    with tfm.Run(folder, num_steps, save=saved, **options) as run:
        env = run.record(Corridor())
        eval_env = Corridor(render_mode="rgb_array")
        run.evaluate_every(10, eval_env, lambda _: actions[saved["iterations"]], 2, video=True)
        for step in run:
            play(env)
            saved["iterations"] += 1
            if step == stop and error:
                raise error
            if step == stop:
                break
        run.load_best()
    return run, saved["iterations"]


def films(folder):
    return sorted(int(path.stem) for path in folder.glob("media/eval/video/*.mp4"))


def test_a_run_records_the_wrappers_that_it_measures_beneath(tmp_path):
    with tfm.Run(tmp_path, 10) as run:
        env = run.record(NormalizeReward(gym.wrappers.ClipReward(Corridor(), 0, 1)))
        run.evaluate_every(10, NormalizeReward(Corridor()), None, 1)
        run.evaluate_every(10, Corridor(), None, 1, prefix="plain")
        for _ in run:
            play(env)
    assert json.loads((tmp_path / "status.json").read_text())["measures_beneath"] == {
        "train": ["NormalizeReward", "ClipReward"],
        "eval": ["NormalizeReward"],
        "plain": [],
    }


def test_an_episode_that_stops_ending_costs_its_evaluation_and_not_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr("tfmetrics.collect.evaluation._ENDLESS", 50)
    endless = Walk(3)
    with tfm.Run(tmp_path, 30) as run:
        env = run.record(Corridor())
        run.evaluate_every(10, endless, None, 1)
        for step in run:
            play(env)
            endless.length = None if 10 <= step < 20 else 3
    assert series(tmp_path, "eval/AverageReturn") == [(0, 3), (10, 3), (30, 3)]


def test_the_first_and_the_last_weights_are_scored_once(tmp_path):
    for _ in range(2):
        run, iterations = evaluated(tmp_path, [1, 0, 4, 0, 3, 2], 25)
        assert series(tmp_path, "eval/AverageReturn") == [(0, 5), (10, 20), (20, 15), (25, 10)]
        assert (run.best[0][1], iterations) == (20, 2)
    assert [step for step, _ in series(tmp_path, "EnvironmentSteps")] == [0, 10, 20, 25]
    assert films(tmp_path) == [0, 10, 20, 25]


def test_the_weights_at_a_break_are_scored_once(tmp_path):
    run, iterations = evaluated(tmp_path, [1, 0, 4, 2], None, stop=10)
    assert series(tmp_path, "eval/AverageReturn") == [(0, 5), (10, 20), (15, 10)]
    assert (run.best[0][1], iterations) == (20, 2)
    with tfm.Run(tmp_path) as run:
        assert run.step == 15


def test_the_best_is_not_loaded_inside_the_loop(tmp_path):
    with tfm.Run(tmp_path) as run:
        run.evaluate_every(10, Corridor(), None, 1)
        for _ in run:
            with pytest.raises(ValueError, match="after the loop"):
                run.load_best()
            break


def test_the_first_may_be_the_best_also_after_a_crash(tmp_path):
    with pytest.raises(Crash):
        evaluated(tmp_path, [9, 0, 2, 0], 20, stop=10, error=Crash)
    assert films(tmp_path) == [0, 10]
    run, iterations = evaluated(tmp_path, [9, 1], 5)
    assert series(tmp_path, "eval/AverageReturn") == [(0, 45), (5, 5)]
    assert (run.best[0][1], iterations) == (45, 0)
    assert films(tmp_path) == [0, 5]


def test_training_goes_on_from_the_best(tmp_path):
    evaluated(tmp_path, [1, 0, 4, 0, 3], 20)
    evaluated(tmp_path, [1, 0, 4, 7], 15, resume_from="best")
    assert series(tmp_path, "eval/AverageReturn") == [(0, 5), (10, 20), (15, 35)]
    assert films(tmp_path) == [0, 10, 15]


def corridors(wrap=lambda env: env, kind=gym.vector.SyncVectorEnv, size=2):
    return kind([lambda: wrap(Corridor(render_mode="rgb_array"))] * size)


@pytest.mark.parametrize("make", [lambda: Corridor(render_mode="rgb_array"), corridors])
def test_a_video_is_one_whole_episode(tmp_path, make):
    with tfm.Run(tmp_path) as run:
        run.evaluate_every(10, make(), None, num_episodes=4, video=True)
        next(iter(run))
    with av.open(str(tmp_path / "media/eval/video/0.mp4")) as file:
        assert file.streams.video[0].average_rate == 10
        greys = [frame.to_ndarray(format="rgb24").mean() for frame in file.decode(video=0)]
    np.testing.assert_allclose(greys, [0, 40, 80, 120, 160, 200], atol=3)


@pytest.mark.parametrize(
    ("mode", "frame", "message"),
    [
        (None, 0, "render_mode is None"),
        ("rgb_array", None, "nothing"),
        ("rgb_array", [[1]], "shape"),
    ],
)
def test_an_environment_that_cannot_be_filmed_is_refused_at_once(tmp_path, mode, frame, message):
    env = Corridor(render_mode=mode)
    env.render = lambda: frame
    with tfm.Run(tmp_path) as run, pytest.raises(ValueError, match=message):
        run.evaluate_every(10, env, None, video=True)


STACKS = {
    "bare": corridors,
    "vector": lambda: vector.NormalizeReward(vector.NormalizeObservation(corridors())),
    "members": lambda: corridors(lambda env: NormalizeObservation(NormalizeReward(env)), size=3),
    "workers": lambda: corridors(
        lambda env: NormalizeReward(
            NormalizeObservation(gym.wrappers.RecordEpisodeStatistics(env))
        ),
        gym.vector.AsyncVectorEnv,
    ),
}


@pytest.mark.parametrize(
    ("training", "evaluation"),
    [("vector", "bare"), ("vector", "members"), ("members", "bare"), ("members", "vector")],
)
def test_the_policy_sees_the_training_statistics_frozen(tmp_path, training, evaluation):
    seen, env = [], STACKS[training]()

    def policy(observations):
        seen.append(observations[0, 0])
        return np.ones(len(observations), int)

    with tfm.Run(tmp_path, 1) as run:
        recorded = run.record(env)
        run.evaluate_every(10, STACKS[evaluation](), policy, num_episodes=1)
        for _ in run:
            recorded.reset()
            for _ in range(599):
                recorded.step(np.ones(env.num_envs, int))
            seen.clear()
    raw = 100 + np.arange(6)
    np.testing.assert_allclose(seen, ((raw - raw.mean()) / raw.std())[:5], atol=2e-3)


def test_statistics_that_cannot_be_lent_are_refused(tmp_path):
    env = NormalizeObservation(Corridor())
    clipped = gym.wrappers.TransformObservation(env, lambda x: x.clip(-1, 1), env.observation_space)
    with tfm.Run(tmp_path) as run:
        run.record(clipped)
        run.evaluate_every(10, Corridor(), lambda _: 0)
        with pytest.raises(ValueError, match="same wrappers"):
            list(run)


def counts_in(env):
    if isinstance(env, gym.vector.VectorWrapper):
        return [env.return_rms.count, env.env.obs_rms.count]
    return [each.count for name in ("return_rms", "obs_rms") for each in env.get_attr(name)]


@pytest.mark.parametrize("stack", ["vector", "members", "workers"])
def test_normalisers_are_saved(tmp_path, stack):
    if stack == "workers" and gym.__version__.startswith("1.0."):
        pytest.skip("Gymnasium 1.0 cannot set an attribute of a worker's outermost wrapper.")
    counts = []
    for _ in range(2):
        env = STACKS[stack]()
        with tfm.Run(tmp_path, 1) as run:
            driver = tfm.Driver(run.record(env))
            for _ in run:
                driver.run(num_steps=40)
        counts.append(counts_in(env))
        env.close()
    assert counts[0] == counts[1]
    assert min(counts[1]) > 10


def test_without_pyav_filming_is_refused_at_set_up(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with tfm.Run(tmp_path) as run, pytest.raises(ImportError, match=r"\[video\] extra"):
        run.evaluate_every(10, Corridor("rgb_array"), None, video=True)
