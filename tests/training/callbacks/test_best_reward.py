import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.oracle import feed, parse
from tests.report.helpers import read_csv
from tests.training.callbacks.helpers import EVERY_STEP, NEVER, reporter_and_reports, run
from tfmetrics.analysis import load

AUTORESET_MODES = list(getattr(gym.vector, "AutoresetMode", [None]))


class Sampler(gym.Env):
    """Three random points an episode. Rewards lie on the bad side of a boundary row's 0."""

    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(1)

    def __init__(self, mode, samples):
        self.mode, self.samples = mode, samples

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        x = self.np_random.normal(size=2)
        reward = float(x @ x) * (1 if self.mode == "min" else -1)
        self.samples.append([reward, *x])
        return 0, reward, self.time == 3, False, {"x": x}


@pytest.mark.parametrize("mode", ["max", "min"])
@pytest.mark.parametrize("autoreset", ["single", *AUTORESET_MODES])
def test_every_sample_of_every_environment_counts(mode, autoreset, tmp_path):
    samples, path = [], tmp_path / "samples.csv"
    env = gym.Wrapper(Sampler(mode, samples))
    if autoreset != "single":
        options = {} if autoreset is None else {"autoreset_mode": autoreset}
        env = gym.vector.SyncVectorEnv([lambda: Sampler(mode, samples)] * 3, **options)
    with tfm.BestRewardCallback(inputs="x", env=env, path=path) as best:
        tfm.Driver(env, None, [best], seed=0).run(num_steps=40)
    assert [best.best_reward, *best.best_input] == {"max": max, "min": min}[mode](samples)
    header, *rows = read_csv(path)
    assert header == ["caseid", "reward", "x1", "x2"]
    assert np.array(rows, float).tolist() == [[i + 1, *row] for i, row in enumerate(samples)]
    assert load(path)["reward"].values.tolist() == pytest.approx([row[0] for row in samples])


@pytest.mark.parametrize("convert", [np.asarray, tf.constant])
def test_a_plain_observer_skips_nan_and_boundaries_and_keeps_the_first_of_equals(convert):
    best = tfm.BestRewardCallback(inputs=lambda row: row.action)
    assert feed(best, "FM:nan", "LF:9").best_reward is None
    rollout = parse("FM:nan ML:2 LF:9", "FM:1 MM:-inf ML:2")
    rollout = rollout._replace(action=np.arange(6).reshape(3, 2))
    rollout = tf.nest.map_structure(convert, rollout)
    assert best(rollout) is rollout
    assert (best.best_reward, best.best_input) == (2, [2])


def test_an_unbatched_step_sums_its_rewards_and_keeps_mixed_inputs(tmp_path):
    row = tfm.Trajectory(0, (), (np.array([3, 4]), 0.5, "=fuel"), (), 1, {"a": [1, 2], "b": 4}, 1)
    arguments = {"path": tmp_path / "a.csv", "input_names": ["i", "j", "size", "=kind"]}
    with tfm.BestRewardCallback(inputs=lambda row: row.action, **arguments) as best:
        best(row)
    assert (tmp_path / "a.csv").read_text() == (
        "caseid,reward,i,j,size,'=kind\n1,7.0,3,4,0.5,'=fuel\n"
    )
    with tfm.BestRewardCallback(**arguments) as again:
        assert again.best_input == best.best_input == [3, 4, 0.5, "=fuel"]


def test_best_checkpoints_follow_the_best_reward_across_a_restart(tmp_path):
    rewards = [3, 7, 5, 6]
    for limit in (2, 4):
        reporter, _ = reporter_and_reports()
        best = tfm.BestRewardCallback(reporter, lambda row: row.reward * 2)
        saver = tfm.CheckpointCallback(tmp_path, {}, NEVER, best_key="best_reward")
        callbacks = [best, tfm.ReportCallback(reporter, EVERY_STEP), saver]
        run(callbacks, limit, lambda i, best=best: feed(best, f"FL:{rewards[i]}") and None)
        assert (best.best_reward, best.best_input) == (7, [14])
        assert [score for _, score in saver.best] == [7]


def test_a_minimum_cannot_be_followed_as_a_maximum(tmp_path):
    best = tfm.BestRewardCallback(env=Sampler("min", []))
    for follower in (
        tfm.CheckpointCallback(tmp_path, {}, NEVER, best_key="best_reward"),
        tfm.EarlyStoppingCallback("best_reward", target=0),
    ):
        with pytest.raises(ValueError, match='Callback mode="min" too'):
            tfm.CallbackManager([best, follower])
    reports = tfm.ReportCallback(tfm.StatsReporter("train", []), NEVER)
    stop = tfm.EarlyStoppingCallback("best_reward", mode="min", target=0)
    tfm.CallbackManager([best, reports, stop])


def test_a_sample_after_the_last_checkpoint_is_recalled_from_the_file(tmp_path):
    path = tmp_path / "samples.csv"
    with tfm.BestRewardCallback(inputs=lambda row: row.reward * 2, path=path) as best:
        prefix = tf.train.Checkpoint(best=feed(best, "FM:1")).save(tmp_path / "ckpt")
        feed(best, "MM:8")
    with tfm.BestRewardCallback(inputs=lambda row: row.reward * 2, path=path) as best:
        tf.train.Checkpoint(best=best).restore(prefix).assert_consumed()
        feed(best, "MM:2")
    assert (best.best_reward, best.best_input) == (8, [16])
    assert [row[0] for row in read_csv(path)[1:]] == ["1", "2", "3"]
    with pytest.raises(ValueError, match="mode is 'min'"):
        tf.train.Checkpoint(best=tfm.BestRewardCallback(mode="min")).restore(prefix)


def test_inputs_that_cannot_be_had_are_errors(tmp_path):
    with pytest.raises(ValueError, match="inputs is 'y'"):
        tfm.Driver(Sampler("max", []), None, tfm.BestRewardCallback(inputs="y")).run(1)
    with pytest.raises(ValueError, match="function of the trajectory"):
        feed(tfm.BestRewardCallback(inputs="x"), "FM:1")
    with pytest.raises(ValueError, match="inputs must start with the batch shape"):
        feed(tfm.BestRewardCallback(inputs=lambda row: np.zeros(3)), "FM:1", "FM:1")
    best = tfm.BestRewardCallback(path=tmp_path / "a.csv", input_names=["a"])
    with best, pytest.raises(ValueError, match="input columns"):
        feed(best, "FM:1")


@pytest.mark.parametrize(
    "options",
    [{"mode": "up"}, {"env": gym.Env()}, {"inputs": 3}, {"input_names": ["reward"]}, {"key": ""}],
)
def test_bad_arguments_are_refused(options):
    with pytest.raises(ValueError, match=f"^{next(iter(options))} "):
        tfm.BestRewardCallback(**options)


@pytest.mark.parametrize("size", [1, 2])
def test_a_later_step_without_the_key_has_no_input(size, tmp_path):
    class Forgetful(Sampler):
        def step(self, action):
            *outputs, info = super().step(action)
            return (0, 1.0, False, False, {}) if len(self.samples) == size + 1 else (*outputs, info)

    samples, path = [], tmp_path / "samples.csv"
    env = gym.vector.SyncVectorEnv([lambda: Forgetful("max", samples)] * size)
    with tfm.BestRewardCallback(inputs="x", path=path) as best:
        tfm.Driver(env, None, [best]).run(num_steps=3 * size)
    assert (best.best_reward, best.best_input) == (1, [])
    assert [row[2:] == ["", ""] for row in read_csv(path)[1:]].count(True) == 1
    with tfm.BestRewardCallback(inputs="x", path=path) as again:
        assert (again.best_reward, again.best_input) == (1, [])
