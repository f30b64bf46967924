"""The task's own score, beneath wrappers that change it for training."""

import copy
import pickle
import threading

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import wrappers

import tfmetrics as tfm
from tests.envs import (
    MODES,
    EpisodicLife,
    Game,
    Renamed,
    Walk,
    for_training,
    vector,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")
everywhere = pytest.mark.parametrize("mode", [*MODES, "single"])


def sevens():
    """Pays 7 a step for five steps."""
    return wrappers.TransformReward(Walk(5), lambda reward: 7 * reward)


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


def bounded(reward):
    return -1 if reward < -1 else 1 if reward > 1 else reward


class Helped(gym.RewardWrapper):
    def reward(self, reward):
        return bounded(reward)


@everywhere
@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: wrappers.ClipReward(env, -1, 1),
        wrappers.NormalizeReward,
        ClipRewardEnv,
        Bounded,
        Helped,
        lambda env: wrappers.TransformReward(env, lambda reward: bounded(reward)),
        lambda env: wrappers.TransformReward(env, lambda reward: min(reward, 1)),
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
    "wrap",
    [
        lambda env: wrappers.vector.ClipReward(env, -1, 1),
        wrappers.vector.NormalizeReward,
        lambda env: wrappers.vector.TransformReward(env, lambda rewards: rewards.clip(-1, 1)),
        lambda env: wrappers.vector.VectorizeTransformReward(
            env, wrappers.TransformReward, func=bounded
        ),
    ],
)
def test_beneath_vector_wrappers(wrap, kind):
    assert scores(lambda: wrap(made(Game, "NextStep", kind))) == [60, 60, 6]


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


class L2NormReward(gym.Wrapper):
    def step(self, action):
        observation, _, *rest = self.env.step(action)
        return observation, -2.0, *rest


class EffortReward(gym.RewardWrapper):
    action = 3

    def reward(self, reward):
        return reward - np.clip(self.action, -1, 1) * 3


def reading_the_environment(env):
    return wrappers.TransformReward(env, lambda x: np.clip(x - env.position[0] - 9, -2, 2))


@pytest.mark.parametrize(
    "wrap",
    [
        L2NormReward,
        type("ActionNormReward", (L2NormReward,), {}),
        EffortReward,
        reading_the_environment,
        lambda env: wrappers.TransformReward(env, lambda reward: -2),
        lambda env: wrappers.TransformReward(env, lambda reward: {1: -2}[reward]),
        lambda env: wrappers.TransformReward(env, lambda reward: 9 if reward > 1 else -2),
    ],
)
def test_a_wrapper_that_defines_the_reward_is_part_of_the_task(wrap):
    assert scores(lambda: wrap(Walk(5))) == [-10, -10, 5]
    assert scores(lambda: ClipRewardEnv(wrap(Walk(5)))) == [-10, -10, 5]


def test_so_is_a_threshold():
    env = wrappers.TransformReward(Game(), lambda reward: float(reward >= 10))
    assert tfm.evaluate(env, None, 1)["AverageReturn"] == 6


def test_so_it_is_in_a_worker():
    assert scores(in_workers(lambda: L2NormReward(Walk(5)))) == [-10, -10, 5]


def test_trying_a_function_leaves_its_statistics_alone():
    seen = []

    def scaled(reward):
        seen.append(reward)
        return reward / max(seen)

    assert tfm.evaluate(wrappers.TransformReward(Game(), scaled), None, 1)["AverageReturn"] == 6
    assert seen == [10] * 6


def test_a_function_that_cannot_be_tried_is_refused():
    lock = threading.Lock()
    env = wrappers.TransformReward(Game(), lambda reward: lock and np.sign(reward))
    with pytest.raises(ValueError, match=r"TransformReward.*cannot be copied.*as_given=True"):
        tfm.RecordMetrics(env, tfm.AverageReturnMetric())


@pytest.mark.parametrize("name", ["RewardNormalizer", "ClippedRewardsWrapper", "MyEpisodicLife"])
def test_a_name_that_is_only_like_a_known_one_is_refused_at_once(name):
    kind, returns = type(name, (Renamed,), {}), tfm.AverageReturnMetric()
    for env in kind(Game()), in_workers(lambda: kind(Game()))():
        with pytest.raises(ValueError, match=rf"{name} may be part of the task.*as_given=True"):
            tfm.RecordMetrics(env, returns)
        assert tfm.evaluate(env, None, 2, as_given=True)["AverageReturn"] == 1
        env.close()
    assert tfm.evaluate(kind(tfm.RecordMetrics(Game())), None, 2)["AverageReturn"] == 60


def test_a_recorder_names_the_wrappers_that_it_measures_beneath():
    def names(env, **options):
        return tfm.RecordMetrics(env, tfm.AverageReturnMetric(), **options).measures_beneath

    def make():
        return for_training(wrappers.RecordEpisodeStatistics(Game()))

    assert names(make()) == ["ClipReward", "EpisodicLife"]
    assert names(make(), as_given=True) == names(sevens()) == []
    for kind in gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv:
        env = wrappers.vector.NormalizeReward(kind([make] * 2))
        assert names(env) == ["NormalizeReward", "ClipReward", "EpisodicLife"]
        env.close()


def test_each_member_of_a_vector_has_its_own_wrappers():
    makers = [lambda: for_training(Game()), lambda: wrappers.TimeLimit(Walk(None), 6)]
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
        lambda: ClipRewardEnv(L2NormReward(wrappers.RecordEpisodeStatistics(Game()))),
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


def test_so_is_a_function_in_a_worker_unless_it_is_outside_a_known_wrapper():
    made_here = []

    def make(wrap):
        made_here.append(None)
        return wrappers.TransformReward(wrap(wrappers.RecordEpisodeStatistics(Game())), np.sign)

    doubtful, known = (in_workers(lambda w=w: make(w))() for w in (gym.Wrapper, ClipRewardEnv))
    made_here.clear()
    with pytest.raises(ValueError, match=r"TransformReward.*ClipReward.*as_given"):
        tfm.evaluate(doubtful, None, 2)
    assert tfm.evaluate(known, None, 2)["AverageReturn"] == 60
    assert made_here == []
    doubtful.close()
    known.close()


def test_what_the_totals_of_workers_cannot_tell_is_refused_or_absent(absl_log):
    def make():
        return wrappers.TimeLimit(ClipRewardEnv(wrappers.RecordEpisodeStatistics(Game())), 4)

    env = in_workers(make)()
    for keywords, message in [
        ({"metrics": [tfm.AverageDiscountedReturnMetric()]}, "single steps"),
        ({}, r'without info\["episode"\]'),
    ]:
        with pytest.raises(ValueError, match=message):
            tfm.evaluate(env, None, 2, **keywords)
    assert np.isnan(tfm.evaluate(env, None, 2, max_episode_steps=2)["AverageReturn"])
    assert "only when it ends" in absl_log()[-1]
    env.close()


class Improving(Walk):
    """Its episodes last 2 steps, and then `later` steps from the third on."""

    def __init__(self, later):
        super().__init__(2)
        self.later, self.episodes = later, 0

    def reset(self, **arguments):
        self.episodes += 1
        self.length = 2 if self.episodes < 3 else self.later
        return super().reset(**arguments)


@pytest.mark.parametrize("mode", MODES)
def test_a_total_that_goes_missing_later_costs_its_episode_and_not_the_run(mode, absl_log):
    def make():
        return wrappers.TimeLimit(ClipRewardEnv(wrappers.RecordEpisodeStatistics(Improving(9))), 4)

    env, metrics = in_workers(make, mode)(), [tfm.NumberOfEpisodes(), tfm.EnvironmentSteps()]
    tfm.Driver(env, None, [*metrics, tfm.MinReturnMetric()]).run(num_steps=40)
    assert [metric.result() for metric in metrics] == [4, 40]
    assert sum('without info["episode"]' in line for line in absl_log()) == 1
    assert np.isnan(tfm.evaluate(env, None, 2)["AverageReturn"])
    env.close()


@everywhere
def test_so_does_a_wrapper_that_only_later_restarts_the_task(mode):
    class Impatient(gym.Wrapper):
        def step(self, action):
            observation, reward, terminated, *rest = self.env.step(action)
            return observation, reward, terminated or observation[0] == 4, *rest

    env = made(lambda: Impatient(tfm.RecordMetrics(Improving(9))), mode)
    assert tfm.evaluate(env, None, 1)["AverageReturn"] == 2
    assert np.isnan(tfm.evaluate(env, None, 4)["AverageReturn"])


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
