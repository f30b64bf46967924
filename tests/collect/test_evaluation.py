import gc

import gin
import gymnasium as gym
import numpy as np
import pytest

import tfmetrics as tfm
from tests.catalogue import RewardSum
from tests.collect.environments import MODES, Corridor, Game, corridors, for_training, vector


@pytest.mark.parametrize("mode", MODES)
def test_short_episodes_are_not_favoured(mode):
    gin.parse_config("tfmetrics.AverageReturnMetric.buffer_size = 1")
    assert tfm.evaluate(corridors(2, 50, mode=mode), None, num_episodes=23) == {
        "EnvironmentSteps": 12 * 52,
        "NumberOfEpisodes": 24,
        "AverageReturn": 26,
        "StdReturn": 24,
        "MaxReturn": 50,
        "MinReturn": 2,
        "AverageEpisodeLength": 26,
    }


def test_training_metrics_lend_their_names_and_are_left_alone():
    members = [tfm.QuantileReturnMetric("median", buffer_size=1), RewardSum()]
    metrics = tfm.MetricSet([*members, tfm.ActionFrequencyMetric(2, buffer_size=1)])
    env = tfm.RecordMetrics(corridors(3, 9), metrics)
    driver = tfm.Driver(env, lambda observations: np.array([0, 0]))
    driver.run(num_steps=4)

    scores = tfm.evaluate(env, lambda observations: np.array([0, 1]), 4, metrics=metrics)
    assert (scores["median"], scores["RewardSum"]) == (6, 24)
    assert scores["ActionFrequency"].tolist() == [0.25, 0.75]
    assert (metrics["median"].count(), metrics["RewardSum"].result()) == (0, 4)

    driver.run(num_episodes=1)  # It starts over, since evaluation has moved the environment on.
    assert metrics["median"].result() == 3


@pytest.mark.parametrize("mode", [*MODES, "single"])
def test_an_endless_episode_is_cut_off(mode, absl_log):
    env = Corridor(None) if mode == "single" else corridors(None, 4, mode=mode)
    metrics = [tfm.AverageReturnMetric(), tfm.TruncationRateMetric()]
    scores = tfm.evaluate(env, None, 4, metrics=metrics, max_episode_steps=10)
    assert list(scores.values()) == ([10, 1] if mode == "single" else [7, 0.5])
    assert "max_episode_steps=10" in absl_log()[-1]


def test_num_episodes_must_be_positive():
    with pytest.raises(ValueError, match="num_episodes"):
        tfm.evaluate(Corridor(1), None, 0)


def test_a_recorder_must_be_reset_after_an_evaluation():
    metric = tfm.MaxReturnMetric()
    env = tfm.RecordMetrics(corridors(10), metric)
    env.reset()
    env.step([0])
    tfm.evaluate(env, None, 1)
    with pytest.raises(ValueError, match="after evaluate"):
        env.step([0])
    env.reset()
    for _ in range(10):
        env.step([0])
    assert metric.result() == 10


def test_a_used_subclass_covers_every_episode():
    class Doubled(tfm.AverageReturnMetric):
        def call(self, trajectory):
            return super().call(trajectory.replace(reward=2 * trajectory.reward))

    metric = Doubled(buffer_size=2)
    tfm.Driver(Corridor(3), None, metric).run(num_episodes=1)
    assert tfm.evaluate(corridors(2, 50), None, 6, metrics=[metric]) == {"AverageReturn": 52}
    assert metric.result() == 6


def summary(scores):
    return [scores[key] for key in ("NumberOfEpisodes", "MinReturn", "MaxReturn")]


@pytest.mark.parametrize("mode", [*MODES, "single"])
def test_it_measures_where_the_recorder_is(mode, absl_log):
    returns = []

    def make():
        returns.append(tfm.MinReturnMetric())
        return for_training(tfm.RecordMetrics(Game(), returns[-1]))

    env = make() if mode == "single" else vector([make] * 2, mode)
    driver = tfm.Driver(env)
    driver.run(num_steps=3)  # The lives wrapper will not let a reset end these games.
    scores = tfm.evaluate(env, None, 4)
    assert summary(scores) == [4, 60, 60]
    assert scores["EnvironmentSteps"] == 24
    assert [metric.count() for metric in returns] == [0] * len(returns)
    assert absl_log() == []
    driver.run(num_steps=30)
    assert [metric.result() for metric in returns] == [60] * len(returns)


@pytest.mark.parametrize("mode", MODES)
def test_a_game_that_a_reset_may_not_have_restarted_is_played_out_first(mode):
    env = vector([lambda: for_training(Game())] * 2, mode)
    keys = {"reward_key": "score", "terminated_key": "over"}
    for steps in (2, 4, 6, 12, 14):
        tfm.Driver(env, **keys).run(num_steps=steps)
        assert summary(tfm.evaluate(env, None, 2, **keys)) == [2, 60, 60]


def test_of_two_recorders_it_takes_that_of_the_metrics_or_the_inner_one():
    clipped = [tfm.MaxReturnMetric()]
    inner = tfm.RecordMetrics(vector([Game] * 2))
    env = tfm.RecordMetrics(gym.wrappers.vector.ClipReward(inner, -1, 1), clipped)
    assert tfm.evaluate(env, None, 2)["MaxReturn"] == 60
    assert tfm.evaluate(env, None, 2, metrics=clipped) == {"MaxReturn": 6}
    assert tfm.evaluate(env, None, 2, reward_key="lives")["MaxReturn"] == 3 + 2 + 2 + 1 + 1


def test_environments_without_a_recorder_are_not_left_out(absl_log):
    env = vector([lambda: tfm.RecordMetrics(Corridor(2)), lambda: Corridor(10)])
    assert [summary(tfm.evaluate(env, None, 4)) for _ in range(2)] == [[4, 2, 10]] * 2
    (warning,) = absl_log()
    assert "Only some" in warning


@pytest.mark.filterwarnings("ignore:.*fork")
def test_recorders_in_worker_processes_are_pointed_out(absl_log):
    env = gym.vector.AsyncVectorEnv([lambda: for_training(tfm.RecordMetrics(Game()))] * 2)
    assert summary(tfm.evaluate(env, None, 2)) == [2, 2, 2]
    env.close()
    (warning,) = absl_log()
    assert "SyncVectorEnv" in warning


def test_a_time_limit_outside_the_recorder_does_not_hang_it(absl_log):
    env = gym.wrappers.TimeLimit(tfm.RecordMetrics(Corridor(None)), 5)
    assert summary(tfm.evaluate(env, None, 2)) == [2, 5, 5]
    assert "time limit inside" in absl_log()[0]


def test_episodes_that_it_leaves_unfinished_stay_out_of_training(absl_log):
    lengths = tfm.MinReturnMetric()
    env = gym.vector.VectorWrapper(tfm.RecordMetrics(corridors(2, 7), lengths))
    tfm.evaluate(env, None, 2)
    for _ in range(9):
        env.step([0, 0])
    assert (lengths.result(), lengths.count()) == (2, 3)
    assert "left unfinished" in absl_log()[0]


@pytest.mark.parametrize("shared_memory", [True, False])
@pytest.mark.filterwarnings("ignore:.*fork")
def test_an_async_environment_is_evaluated_again(shared_memory):
    env = gym.vector.AsyncVectorEnv([lambda: Corridor(3)] * 2, shared_memory=shared_memory)
    for _ in range(2):
        assert tfm.evaluate(env, None, 2)["AverageEpisodeLength"] == 3
        tfm.RecordMetrics(env)
        gc.collect()
    env.close()


def test_a_solved_short_task_does_not_hide_a_long_one():
    env = vector([lambda: Corridor(10), lambda: Corridor(100, truncates=True)], "SameStep")
    rate = tfm.GroupedMetric(tfm.SuccessRateMetric(), ["short", "long"], by=[0, 1], name="rate")
    scores = tfm.evaluate(env, None, 2, metrics=[rate])
    assert scores == {"rate": {"short": 1, "long": 0, "macro": 0.5}}


def test_no_environment_gives_more_than_its_quota():
    scores = tfm.evaluate(gym.make_vec("CartPole-v1", 4, max_episode_steps=5), None, 8, seed=0)
    assert (scores["NumberOfEpisodes"], scores["EnvironmentSteps"]) == (8, 40)
