"""ale-py and EnvPool. Each score is set against a tally of the emulator's own numbers."""

import re
import subprocess
import sys

import ale_py
import envpool
import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecMonitor, VecNormalize

import tfmetrics as tfm
from tests.envs import Undeclared
from tfmetrics.collect.envs.inspection import own_time_limit

gym.register_envs(ale_py)


def usual():
    kinds = tfm.AverageReturnMetric, tfm.AverageEpisodeLengthMetric
    return tfm.MetricSet([tfm.NumberOfEpisodes(), *(kind(buffer_size=None) for kind in kinds)])


def results(metrics):
    return [result.numpy().item() for result in metrics.results().values()]


def training_pool():
    return envpool.make_gymnasium(
        "SpaceInvaders-v5", num_envs=2, episodic_life=True, reward_clip=True, seed=0
    )


@pytest.mark.parametrize("keys", [{}, {"reward_key": "reward", "terminated_key": "terminated"}])
def test_envpool_gives_whole_games(keys, absl_log):
    metrics, rng = usual(), np.random.default_rng(0)
    env = tfm.RecordMetrics(training_pool(), metrics, **keys)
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


def test_a_pool_that_hides_its_games_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # ViZDoom leaves files there.
    with pytest.raises(ValueError, match="episodic_life=False"):
        tfm.Driver(envpool.make_gymnasium("D1Basic-v1", episodic_life=True), None, usual())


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


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("game", ["SpaceInvaders", "BankHeist"])
def test_ale_with_life_loss_info_scores_as_without(game, mode, absl_log):
    def played(**settings):
        settings |= {"autoreset_mode": mode, "reward_clipping": False}
        env, metrics = gym.make_vec(f"ALE/{game}-v5", 1, **settings), usual()
        env = gym.wrappers.vector.ClipReward(env, -1, 1) if mode == "NextStep" else env
        tfm.Driver(env, None, metrics, seed=0).run(num_episodes=2)
        return results(metrics)

    games = played(life_loss_info=True)
    assert games == played()
    assert games[1] > 5
    assert absl_log() == []


def test_as_given_it_scores_lives_and_loses_no_step():
    env = gym.make_vec("ALE/SpaceInvaders-v5", 1, reward_clipping=False, life_loss_info=True)
    games, lives = usual(), usual()
    tfm.Driver(tfm.RecordMetrics(env, lives, as_given=True), None, games, seed=0).run(
        num_episodes=1
    )
    assert results(lives) == pytest.approx([3, *np.divide(results(games)[1:], 3)])


def without_lives_to_spare():
    env = gym.make("ALE/Breakout-v5", frameskip=1)
    return gym.wrappers.AtariPreprocessing(env, terminal_on_life_loss=True)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    ("make", "remedy"),
    [
        (lambda: gym.make_vec("ALE/Breakout-v5", 1), "reward_clipping=False"),
        (lambda: ale_py.AtariVectorEnv("breakout", 1), "gymnasium.make_vec"),
        (
            lambda: gym.make_vec("ALE/Breakout-v5", 1, reward_clipping=False, episodic_life=True),
            "life_loss_info=True",
        ),
        (without_lives_to_spare, "EpisodicLifeEnv"),
        (lambda: gym.vector.AsyncVectorEnv([without_lives_to_spare]), "EpisodicLifeEnv"),
    ],
)
def test_a_score_that_cannot_be_known_is_refused(make, remedy):
    env = make()
    with pytest.raises(ValueError, match=f"{remedy}.*as_given=True"):
        tfm.RecordMetrics(env, usual())
    assert tfm.evaluate(env, None, 1, as_given=True, seed=0)["NumberOfEpisodes"] == 1
    env.close()


def test_info_that_ale_overwrites_is_refused():
    def last_lives(mode):
        env = gym.make_vec("ALE/Breakout-v5", 1, autoreset_mode=mode, reward_clipping=False)
        return tfm.evaluate(env, None, 1, metrics=[tfm.InfoMetric("lives", over="last")], seed=0)

    assert last_lives("NextStep") == {"lives": 0}
    with pytest.raises(ValueError, match=r"overwrites info\['lives'\].*NextStep"):
        last_lives("SameStep")


def test_ale_does_not_declare_a_mode_for_other_environments():
    gym.make_vec("ALE/Breakout-v5", 1)
    assert tfm.evaluate(Undeclared([1] * 5), None, 4)["AverageEpisodeLength"] == 5


def test_stable_baselines_atari_wrapper_scores_as_its_monitor():
    monitor = Monitor(gym.make("SpaceInvadersNoFrameskip-v4"))
    env, returns = AtariWrapper(monitor), tfm.AverageReturnMetric()
    tfm.Driver(env, None, returns, seed=0).run(num_episodes=2)
    assert returns.buffer.ordered.numpy().tolist() == monitor.get_episode_rewards()
    assert tfm.evaluate(env, None, 1)["AverageReturn"] == monitor.get_episode_rewards()[2] > 20


@pytest.mark.filterwarnings("ignore:.*(fork|Monitor)")
@pytest.mark.parametrize(
    ("kind", "arguments"), [(DummyVecEnv, {}), (SubprocVecEnv, {"start_method": "fork"})]
)
def test_so_does_its_vec_env(kind, arguments):
    inner = make_atari_env(
        "SpaceInvadersNoFrameskip-v4", 2, 0, vec_env_cls=kind, vec_env_kwargs=arguments
    )
    returns = tfm.AverageReturnMetric()
    env = tfm.RecordMetrics(VecMonitor(VecNormalize(inner, norm_obs=False)), returns)
    env.reset()
    rng = np.random.default_rng(0)
    while returns.count() < 3:
        env.step(rng.integers(0, 6, 2))
    games = [score for each in inner.env_method("get_episode_rewards") for score in each]
    assert sorted(returns.buffer.ordered.numpy()) == sorted(games)
    env.close()


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(
    "make",
    [
        lambda: gym.make("BreakoutNoFrameskip-v4"),
        lambda: gym.make_vec("ALE/Breakout-v5", 1, reward_clipping=False),
        lambda: gym.vector.AsyncVectorEnv([lambda: gym.make("BreakoutNoFrameskip-v4")]),
        lambda: envpool.make_gymnasium("CartPole-v1", max_episode_steps=108_000),
    ],
)
def test_their_own_time_limits_are_known(make):
    env = make()
    assert own_time_limit(env) == 108_000
    env.close()


def test_the_command_gives_the_games_score():
    flags = "--env ale_py:ALE/SpaceInvaders-v5 --num_envs 2 --steps 6000"
    command = [sys.executable, "-m", "tfmetrics", "run", *flags.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert float(re.search(r"AverageReturn\D+([\d.]+)", done.stdout)[1]) > 100
