"""The task's own score, beneath wrappers that change it for training."""

import copy
import pickle

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import wrappers

import tfmetrics as tfm
from tests.collect.environments import MODES, Corridor, EpisodicLife, Game, for_training, vector

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
everywhere = pytest.mark.parametrize("mode", [*MODES, "single"])


def sevens():
    """Pays 7 a step for five steps."""
    return wrappers.TransformReward(Corridor(5), lambda reward: 7 * reward)


def made(make, mode, kind=gym.vector.SyncVectorEnv):
    return make() if mode == "single" else vector([make] * 2, mode, kind)


def scores(make_env, **options):
    """The least and greatest return and the mean length, on which all three ways must agree."""
    kinds = tfm.MinReturnMetric, tfm.MaxReturnMetric, tfm.AverageEpisodeLengthMetric
    wrapped, driven = (tfm.MetricSet([kind() for kind in kinds]) for _ in range(2))
    envs = [make_env() for _ in range(3)]
    try:
        tfm.Driver(tfm.RecordMetrics(envs[0], wrapped, **options), **options).run(num_episodes=6)
        tfm.Driver(envs[1], None, driven, **options).run(num_episodes=6)
        evaluated = tfm.evaluate(envs[2], None, 6, metrics=driven, **options)
    finally:
        for env in envs:
            env.close()
    assert wrapped.results() == driven.results() == evaluated
    return list(evaluated.values())


class ClipRewardEnv(gym.RewardWrapper):
    """As a training script has it."""

    def reward(self, reward):
        return np.sign(reward)


class Bounded(gym.RewardWrapper):
    def reward(self, reward):
        return max(-1, min(reward, 1))


@everywhere
@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: wrappers.ClipReward(env, -1, 1),
        wrappers.NormalizeReward,
        ClipRewardEnv,
        Bounded,
        lambda env: wrappers.TransformReward(env, lambda x: float(tf.clip_by_value(x, -1, 1))),
        lambda env: wrappers.TransformReward(env, lambda x: np.minimum(np.maximum(x, -1), 1)),
        lambda env: wrappers.TransformReward(env, np.sign),
        lambda env: wrappers.TransformReward(env, lambda reward: np.clip(reward, -1, 1)),
        lambda env: wrappers.TransformReward(wrappers.NormalizeReward(env), lambda x: x / 2),
    ],
)
def test_beneath_single_wrappers(wrap, mode):
    assert scores(lambda: made(lambda: wrap(sevens()), mode)) == [35, 35, 5]


@pytest.mark.parametrize("kind", [gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv])
@pytest.mark.parametrize(
    "wrap", [lambda env: wrappers.vector.ClipReward(env, -1, 1), wrappers.vector.NormalizeReward]
)
def test_beneath_vector_wrappers(wrap, kind):
    assert scores(lambda: wrap(made(sevens, "NextStep", kind))) == [35, 35, 5]


def test_a_vector_wrapper_may_take_several_steps_at_once():
    class Twice(gym.vector.VectorWrapper):
        def step(self, actions):
            outputs = self.env.step(actions)
            is_reset = not outputs[1].any()
            return outputs if is_reset else self.env.step(actions)

    assert scores(lambda: Twice(wrappers.vector.ClipReward(vector([Game] * 2), 0, 1))) == [
        60,
        60,
        3,
    ]


@everywhere
def test_beneath_lost_lives(mode):
    assert scores(lambda: made(lambda: for_training(Game()), mode)) == [60, 60, 6]


@everywhere
def test_as_given_is_what_the_environment_returns(mode):
    assert scores(lambda: made(lambda: for_training(Game()), mode), as_given=True) == [2, 2, 2]


@everywhere
def test_a_time_limit_outside_the_clipping_counts(mode):
    def make():
        return wrappers.TimeLimit(ClipRewardEnv(sevens()), 3)

    assert scores(lambda: made(make, mode)) == [21, 21, 3]


def test_shaping_that_clips_something_else_is_part_of_the_task():
    class Shaped(gym.RewardWrapper):
        def reward(self, reward):
            return reward + np.clip(self.unwrapped.position[0], 0, 1)

    assert scores(lambda: Shaped(sevens())) == [40, 40, 5]


def test_each_member_of_a_vector_has_its_own_wrappers():
    makers = [lambda: for_training(Game()), lambda: wrappers.TimeLimit(Corridor(None), 6)]
    assert scores(lambda: wrappers.vector.ClipReward(vector(makers), 0, 0.5)) == [6, 60, 6]


def test_a_key_for_the_reward_leaves_the_ends_to_the_task():
    assert scores(lambda: for_training(Game()), reward_key="lives") == [9, 9, 6]


class PaidEpisodicLife(EpisodicLife):
    """Takes a step to go on after a lost life, as Stable-Baselines3's does."""

    def reset(self, **arguments):
        if not self.is_over:
            self.is_over = self.step(0)[3] or self.is_over
        return super().reset(**arguments)


@everywhere
@pytest.mark.parametrize("length", [5, 6])  # The shorter game ends in such a step.
def test_steps_within_a_reset_count_for_the_game(mode, length):
    def make():
        return ClipRewardEnv(PaidEpisodicLife(wrappers.TimeLimit(Game(), length)))

    assert scores(lambda: made(make, mode))[:2] == [10 * length] * 2


def in_workers(make, mode="NextStep"):
    return lambda: made(make, mode, gym.vector.AsyncVectorEnv)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("wrap", [for_training, ClipRewardEnv, EpisodicLife])
def test_in_worker_processes_it_is_in_the_info(wrap, mode):
    make = in_workers(lambda: wrap(wrappers.RecordEpisodeStatistics(Game())), mode)
    assert scores(make) == [60, 60, 6]


@pytest.mark.parametrize(
    "make",
    [
        lambda: ClipRewardEnv(Game()),
        lambda: wrappers.RecordEpisodeStatistics(ClipRewardEnv(Game())),
        lambda: ClipRewardEnv(
            wrappers.TransformReward(wrappers.RecordEpisodeStatistics(Game()), abs)
        ),
    ],
)
def test_or_else_it_is_refused(make):
    env = in_workers(make)()
    for misuse in (tfm.RecordMetrics, lambda env, metric: tfm.Driver(env, None, metric)):
        with pytest.raises(ValueError, match=r"ClipRewardEnv.*RecordEpisodeStatistics.*as_given"):
            misuse(env, tfm.AverageReturnMetric())
    lengths = tfm.AverageEpisodeLengthMetric()
    assert tfm.evaluate(env, None, 2, metrics=[lengths]) == {"AverageEpisodeLength": 6}
    env.close()


def test_so_is_a_function_in_a_worker_that_clips():
    env = in_workers(lambda: wrappers.TransformReward(Game(), lambda reward: np.sign(reward)))()
    with pytest.raises(ValueError, match=r"TransformReward.*RecordEpisodeStatistics.*as_given"):
        tfm.evaluate(env, None, 2)
    env.close()


@pytest.mark.parametrize(("function", "factor"), [(np.sign, 1), (lambda reward: 2 * reward, 2)])
def test_a_function_in_a_worker_counts_unless_it_clips(function, factor):
    def make():
        return wrappers.TransformReward(wrappers.RecordEpisodeStatistics(Game()), function)

    env = in_workers(make)()
    expected = factor * tfm.evaluate(Game(), None, 1)["AverageReturn"]
    assert tfm.evaluate(env, None, 2)["AverageReturn"] == expected
    env.close()


def test_what_the_totals_of_workers_cannot_tell_is_refused():
    def make():
        return wrappers.TimeLimit(ClipRewardEnv(wrappers.RecordEpisodeStatistics(Game())), 4)

    env = in_workers(make)()
    for keywords, message in [
        ({"metrics": [tfm.AverageDiscountedReturnMetric()]}, "single steps"),
        ({"max_episode_steps": 2}, "only when it ends"),
        ({}, r'without info\["episode"\]'),
    ]:
        with pytest.raises(ValueError, match=message):
            tfm.evaluate(env, None, 2, **keywords)
    env.close()


@everywhere
def test_what_the_agent_receives_does_not_change(mode):
    def rows_of(*metrics):
        rows = []
        env = made(lambda: wrappers.NormalizeReward(for_training(Game())), mode)
        tfm.Driver(env, None, [*metrics, rows.append], seed=0, as_given=not metrics).run(24)
        return [np.ravel([row.reward, row.next_step_type, row.discount]).tolist() for row in rows]

    returns = tfm.AverageReturnMetric()
    assert rows_of(returns) == rows_of()
    assert returns.result() == 60


def test_the_wrappers_stay_as_they_were_built():
    inner = for_training(Game())
    before = str(inner), set(vars(inner.unwrapped))
    env = tfm.RecordMetrics(inner, tfm.MaxReturnMetric())
    env.reset()
    assert env.step(0)[1] == 1
    assert (str(inner), set(vars(inner.unwrapped)) - {"_np_random", "_np_random_seed"}) == before


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda pair: pickle.loads(pickle.dumps(pair))])
def test_a_copy_listens_to_its_own_wrappers(clone):
    metric = tfm.MaxReturnMetric()
    env, copied = clone((tfm.RecordMetrics(ClipRewardEnv(Game()), metric), metric))
    tfm.Driver(env).run(num_episodes=1)
    assert (copied.result(), metric.count()) == (60, 0)


@everywhere
def test_a_game_that_someone_else_has_played_on_is_left_out(mode):
    env, returns = made(lambda: for_training(Game()), mode), tfm.MinReturnMetric()
    driver, other = tfm.Driver(env, None, returns), tfm.Driver(env, as_given=True)
    driver.run(num_steps=3)
    other.run(num_steps=1)
    driver.run(num_episodes=4)
    assert (returns.result(), returns.count()) == (60, 4)
