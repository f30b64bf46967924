"""ale-py and EnvPool. Each score is set against a tally of the emulator's own numbers."""

import re
import subprocess
import sys

import ale_py
import envpool
import gymnasium as gym
import numpy as np
import pytest

import tfmetrics as tfm

gym.register_envs(ale_py)
KEYS = {"reward_key": "reward", "terminated_key": "terminated"}


def usual():
    kinds = tfm.AverageReturnMetric, tfm.AverageEpisodeLengthMetric
    return tfm.MetricSet([tfm.NumberOfEpisodes(), *(kind(buffer_size=None) for kind in kinds)])


def results(metrics):
    return [result.numpy().item() for result in metrics.results().values()]


def training_pool():
    return envpool.make_gymnasium(
        "SpaceInvaders-v5", num_envs=2, episodic_life=True, reward_clip=True, seed=0
    )


def test_envpool_gives_games_through_the_two_keys(absl_log):
    metrics, rng = usual(), np.random.default_rng(0)
    env = tfm.RecordMetrics(training_pool(), metrics, **KEYS)
    env.reset()
    scores, games, lives = np.zeros(2), [], 0
    while len(games) < 4:
        _, _, terminated, _, info = env.step(rng.integers(0, 6, 2))
        scores += info["reward"]
        lives += terminated.sum()
        for index in np.flatnonzero(info["terminated"]):
            games.append((scores[index], info["elapsed_step"][index]))
            scores[index] = 0
    assert lives >= 3 * len(games)
    assert results(metrics) == pytest.approx([len(games), *np.mean(games, axis=0)])
    assert absl_log() == []

    evaluation = tfm.evaluate(env, None, 2)
    assert evaluation["MinReturn"] >= 5
    assert evaluation["AverageEpisodeLength"] > 250


def test_envpool_without_the_keys_is_pointed_out(absl_log):
    tfm.Driver(training_pool(), None, usual())
    assert [re.search(r"\w+_key", line)[0] for line in absl_log()] == list(KEYS)


@pytest.mark.parametrize("task", ["CartPole-v1", "Pendulum-v1"])
def test_envpool_acts_at_random(task):
    pool = envpool.make_gymnasium(task, num_envs=3, max_episode_steps=5)
    scores = tfm.evaluate(pool, None, 6)
    assert (scores["NumberOfEpisodes"], scores["AverageEpisodeLength"]) == (6, 5)


def test_envpool_resets_a_part():
    rows = []
    env = tfm.RecordMetrics(envpool.make_gymnasium("CartPole-v1", num_envs=3), rows.append)
    env.reset()
    expected = env.step(np.zeros(3, int))[0].copy()
    expected[2:] = env.reset(options={"reset_mask": np.array([False, False, True])})[0]
    env.step(np.zeros(3, int))
    assert rows[-1].is_first().tolist() == [False, False, True]
    np.testing.assert_array_equal(rows[-1].observation, expected)


@pytest.mark.parametrize(
    "make",
    [
        lambda: envpool.make_gymnasium("CartPole-v1", num_envs=4, batch_size=2),
        lambda: gym.make_vec("ALE/Breakout-v5", 4, batch_size=2),
    ],
)
def test_an_asynchronous_pool_is_refused(make):
    for misuse in (tfm.RecordMetrics, tfm.Driver):
        with pytest.raises(ValueError, match=r"Recorder.*env_ids"):
            misuse(make())


def test_actions_in_another_order_are_refused():
    metrics = usual()
    env = tfm.RecordMetrics(envpool.make_gymnasium("CartPole-v1", num_envs=2), metrics)
    env.reset()
    actions = np.zeros(2, np.int32)
    with pytest.raises(ValueError, match=r"env_id must name every environment in order"):
        env.step({"action": actions, "env_id": np.array([1, 0], np.int32)})
    for _ in range(20):
        env.step({"action": actions, "env_id": np.array([0, 1], np.int32)})
    assert results(metrics)[0] >= 2


def test_a_recorder_follows_an_asynchronous_pool():
    pool = envpool.make_gymnasium("CartPole-v1", num_envs=4, batch_size=2)
    metrics, lengths = usual(), []
    recorder = tfm.Recorder(metrics, "next_step", num_envs=4)
    pool.async_reset()
    for _ in range(300):
        _, reward, terminated, truncated, info = pool.recv()
        recorder.step(reward, terminated, truncated, info, info["elapsed_step"] > 0, info["env_id"])
        lengths += info["elapsed_step"][terminated | truncated].tolist()
        pool.send(np.ones(2, int), info["env_id"])
    assert results(metrics) == pytest.approx([len(lengths), np.mean(lengths), np.mean(lengths)])


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_ale_in_both_modes(mode, absl_log):
    inner = gym.make_vec(
        "ALE/SpaceInvaders-v5",
        2,
        autoreset_mode=mode,
        reward_clipping=False,
        max_num_frames_per_episode=600,
    )
    metrics, rows, rng = usual(), [], np.random.default_rng(0)
    env = tfm.RecordMetrics(inner, [metrics, rows.append])
    env.reset(seed=0)
    scores, games = np.zeros(2), []
    while len(games) < 4:
        observation, reward, terminated, truncated, info = env.step(rng.integers(0, 6, 2))
        scores += reward
        for index in np.flatnonzero(terminated | truncated):
            games.append(scores[index])
            scores[index] = 0
            final = info.get("final_obs", observation)[index]
            np.testing.assert_array_equal(rows[-1].policy_info["next_observation"][index], final)
    assert np.mean(games) > 5
    assert results(metrics)[:2] == pytest.approx([len(games), np.mean(games)])
    assert absl_log() == []


@pytest.mark.parametrize(
    "make",
    [lambda: gym.make_vec("ALE/Breakout-v5", 1), lambda: ale_py.AtariVectorEnv("breakout", 1)],
)
def test_ales_clipping_is_pointed_out(make, absl_log):
    tfm.RecordMetrics(make(), usual())
    (warning,) = absl_log()
    assert "reward_clipping=False" in warning


@pytest.mark.parametrize(("mode", "lives"), [("NextStep", 0), ("SameStep", 5)])
def test_info_that_ale_overwrites_is_pointed_out(mode, lives, absl_log):
    env = gym.make_vec("ALE/Breakout-v5", 1, autoreset_mode=mode, reward_clipping=False)
    metrics = [tfm.InfoMetric("lives", over="last")]
    assert tfm.evaluate(env, None, 1, metrics=metrics, seed=0) == {"lives": lives}
    assert ["NextStep" in line for line in absl_log()] == ([True] if lives else [])


def test_the_command_gives_the_games_score():
    flags = "--env ale_py:ALE/SpaceInvaders-v5 --num_envs 2 --steps 6000"
    command = [sys.executable, "-m", "tfmetrics", "run", *flags.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert float(re.search(r"AverageReturn\D+([\d.]+)", done.stdout)[1]) > 100
    assert "clips" not in done.stderr
