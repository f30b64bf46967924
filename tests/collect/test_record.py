import csv
import types

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env

import tfmetrics as tfm
from tests.catalogue import RewardSum
from tests.collect.environments import MODES, Corridor, Game, corridors, for_training, vector


def everything():
    kinds = (tfm.AverageReturnMetric, tfm.MaxReturnMetric, tfm.AverageEpisodeLengthMetric)
    return tfm.MetricSet([tfm.NumberOfEpisodes(), *(kind(buffer_size=None) for kind in kinds)])


def watched_cartpole():
    """With Gymnasium's per-environment statistics, which are right in every mode."""
    env = gym.make("CartPole-v1", max_episode_steps=25)
    env = gym.wrappers.TransformReward(env, lambda reward: reward * 0.37)
    return gym.wrappers.RecordEpisodeStatistics(env, buffer_length=10_000)


def assert_agrees(metrics, watched):
    returns = [value for env in watched for value in env.return_queue]
    lengths = [value for env in watched for value in env.length_queue]
    assert len(returns) > 10
    expected = [len(returns), np.mean(returns), np.max(returns), np.mean(lengths)]
    np.testing.assert_allclose([r.numpy() for r in metrics.results().values()], expected, rtol=1e-6)


@pytest.mark.parametrize("mode", MODES)
def test_a_vector_environment_with_partial_resets(mode, tmp_path):
    metrics, inner = everything(), vector([watched_cartpole] * 3, mode)
    rng = np.random.default_rng(0)
    with tfm.EpisodeLog(tmp_path / "episodes.csv") as log:
        env = tfm.RecordMetrics(inner, metrics, episode_log=log)
        assert isinstance(env, gym.vector.VectorWrapper)
        env.reset(seed=0)
        for _ in range(400):
            _, _, terminated, truncated, _ = env.step(rng.integers(0, 2, 3))
            mask = rng.random(3) < 0.03
            if mode == "Disabled":
                mask |= terminated | truncated
            if mask.any():
                env.reset(options={"reset_mask": mask})
    assert_agrees(metrics, inner.envs)
    rows = list(csv.DictReader((tmp_path / "episodes.csv").read_text().splitlines()))
    for index, watched in enumerate(inner.envs):
        own = [row for row in rows if int(row["environment"]) == index]
        assert [int(row["length"]) for row in own] == list(watched.length_queue)
        assert [float(row["return"]) for row in own] == pytest.approx(list(watched.return_queue))


@pytest.mark.parametrize("autoreset", [False, True])
def test_a_single_environment(autoreset):
    metrics, watched = everything(), watched_cartpole()
    env = tfm.RecordMetrics(gym.wrappers.Autoreset(watched) if autoreset else watched, metrics)
    assert isinstance(env, gym.Wrapper)
    env.reset(seed=0)
    env.action_space.seed(0)
    for step in range(500):
        _, _, terminated, truncated, _ = env.step(env.action_space.sample())
        if step % 97 == 0 or (not autoreset and (terminated or truncated)):
            env.reset()
    assert_agrees(metrics, [watched])


def test_an_environment_that_ignores_the_reset_mask():
    steps = []
    inner = gym.make_vec("CartPole-v1", 2, vectorization_mode="vector_entry_point")
    env = tfm.RecordMetrics(inner, steps.append)
    env.reset(seed=0)
    env.step(np.zeros(2, int))
    env.reset(options={"reset_mask": np.array([True, False])})
    was_reset = inner.unwrapped.steps == 0
    env.step(np.zeros(2, int))
    assert steps[-1].is_first().tolist() == was_reset.tolist()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", [gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv])
@pytest.mark.filterwarnings("ignore:.*fork")
def test_outcomes_and_observations(mode, kind):
    positions = tfm.EpisodeSumMetric(lambda rows: rows.observation, statistic="max")
    metrics = tfm.MetricSet([tfm.SuccessRateMetric(), tfm.TruncationRateMetric(), positions])
    env = vector([lambda: Corridor(2), lambda: Corridor(5, truncates=True)], mode, kind)
    tfm.Driver(env, None, metrics).run(num_episodes=3)
    env.close()
    results = [result.numpy() for result in metrics.results().values()]
    assert results == pytest.approx([2 / 3, 1 / 3, 0 + 1 + 2 + 3 + 4])


def test_rows_keep_their_values_when_arrays_are_reused():
    rows, action = [], np.zeros(1, int)
    env = tfm.RecordMetrics(corridors(2), rows.append)
    env.reset()
    for value in (0, 1, 0, 1):
        action[0] = value
        env.step(action)
    columns = tf.nest.map_structure(lambda *fields: np.ravel(fields).tolist(), *rows)
    assert columns.observation == [0, 1, 2, 0]
    assert columns.action == [0, 1, 0, 1]
    assert columns.reward == [1, 1, 0, 1]
    assert (columns.step_type, columns.next_step_type) == ([0, 1, 2, 0], [1, 2, 0, 1])


def test_a_missing_success_flag_is_pointed_out(absl_log):
    tfm.Driver(gym.make("CartPole-v1"), None, tfm.SuccessRateMetric(), seed=0).run(num_episodes=2)
    assert len([line for line in absl_log() if "is_success" in line]) == 1


@pytest.mark.parametrize("mode", [*MODES, "single"])
def test_the_driver_carries_on(mode):
    env = Corridor(7) if mode == "single" else corridors(7, mode=mode)
    metrics = tfm.MetricSet([tfm.AverageReturnMetric(), RewardSum()])
    driver = tfm.Driver(
        env, lambda observation: tf.zeros(observation.shape[:-1], tf.int32), metrics
    )
    assert [driver.run(num_steps=5) for _ in range(3)] == [(5, 0), (5, 1), (5, 1)]
    assert driver.run(num_episodes=1) == (6, 1)
    assert metrics.results() == {"AverageReturn": 7, "RewardSum": 21}


def test_a_seed_repeats_a_run():
    def run():
        metric = tfm.AverageReturnMetric(buffer_size=None)
        tfm.Driver(gym.make_vec("CartPole-v1", 4), observers=[metric], seed=3).run(num_steps=900)
        return metric.result()

    assert run() == run() > 0


def test_the_episode_log_counts_on_from_a_restored_counter(tmp_path):
    steps = tfm.EnvironmentSteps()
    with tfm.EpisodeLog(tmp_path / "episodes.csv") as log:
        driver = tfm.Driver(Corridor(3), None, [steps], episode_log=log)
        steps.environment_steps.assign(100)
        driver.run(num_episodes=2)
    rows = csv.DictReader((tmp_path / "episodes.csv").read_text().splitlines())
    assert [row["step"] for row in rows] == ["103", "106"]


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda m: tfm.RecordMetrics("CartPole-v1", m), "env must be"),
        (lambda m: tfm.RecordMetrics(Corridor(1), m).step(0), r"reset\(\)"),
        (lambda m: tfm.RecordMetrics(Corridor(1), [m, m]), "twice"),
        (lambda m: tfm.Driver(tfm.RecordMetrics(Corridor(1), m), None, m), "twice"),
        (lambda m: tfm.Driver(Corridor(1), None, ["metric"]), "observer"),
        (lambda m: tfm.Driver(Corridor(1), None, m).run(), "num_steps"),
        (lambda m: tfm.Driver("CartPole-v1", None, m), "env must be"),
        (lambda m: tfm.Driver(Corridor(1), None, m, autoreset="later"), "autoreset must be"),
        (lambda m: tfm.Driver(Corridor(1), None, m, agents="all"), "agents must be"),
        (lambda m: tfm.Driver(Corridor(1), None, m, agents="team"), "PettingZoo"),
        (lambda m: tfm.Driver(Corridor(1), None, m, reward_key=0), "reward_key must be"),
    ],
)
def test_misuse(misuse, message):
    with pytest.raises(ValueError, match=message):
        misuse(tfm.EnvironmentSteps())


def test_one_metric_cannot_follow_two_environments():
    metric = tfm.AverageReturnMetric()
    env = vector([lambda: tfm.RecordMetrics(Corridor(5), metric)] * 2)
    with pytest.raises(ValueError, match="would mix"):
        tfm.Driver(env).run(num_steps=10)
    tfm.Driver(Corridor(3), None, metric).run(num_episodes=1)  # A fresh start is fine.
    assert metric.result() == 3


def test_an_observer_that_is_iterable_gets_whole_rows():
    class Replay(list):
        __call__ = list.append

    replay = Replay()
    tfm.Driver(Corridor(2), None, [replay]).run(num_steps=2)
    assert [row.observation.item() for row in replay] == [0, 1]


def test_the_spec_makes_the_wrapper_again_without_its_metrics():
    mode = gym.vector.AutoresetMode.DISABLED if hasattr(gym.vector, "AutoresetMode") else "disabled"
    steps = tfm.EnvironmentSteps()
    env = tfm.RecordMetrics(gym.make("CartPole-v1"), steps, autoreset=mode)
    again = gym.make(EnvSpec.from_json(env.spec.to_json()))
    assert isinstance(again, tfm.RecordMetrics)
    assert again.spec == env.spec
    again.reset()
    again.step(0)
    assert steps.result() == 0
    with pytest.warns(UserWarning, match="WARN"):
        check_env(env, skip_render_check=True)


@pytest.mark.parametrize("mode", [*MODES, "single"])
def test_two_keys_give_the_games_score(mode):
    env = for_training(Game()) if mode == "single" else vector([lambda: for_training(Game())], mode)
    metrics = everything()
    driver = tfm.Driver(env, None, metrics, reward_key="score", terminated_key="over")
    assert driver.run(num_episodes=2) == (12, 2)
    assert list(metrics.results().values()) == [2, 60, 60, 6]


def test_a_key_that_never_comes_is_pointed_out(absl_log):
    tfm.Driver(Game(), None, everything(), reward_key="scroe").run(num_episodes=2)
    (warning,) = absl_log()
    assert "reward_key='scroe'" in warning
    assert "'score'" in warning


class Undeclared(gym.vector.VectorEnv):
    """Pays 1 a step for three steps, resets in the same step, and does not say so."""

    num_envs, action_space, time = 2, gym.spaces.MultiDiscrete([2, 2]), 0

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(2), [{}, {}]

    def step(self, action):
        self.time += 1
        done = np.full(2, self.time % 3 == 0, np.uint8)
        return np.zeros(2), np.ones(2), done, np.zeros(2, np.uint8), [{}, {}]


def test_an_undeclared_mode_is_pointed_out_once(absl_log):
    env, metrics = Undeclared(), everything()
    recorded = tfm.RecordMetrics(env, metrics, autoreset="same_step")
    assert tfm.Driver(recorded).run(num_steps=12) == (12, 4)
    assert (
        metrics["AverageReturn"].result() == tfm.evaluate(recorded, None, 4)["AverageReturn"] == 3
    )
    assert absl_log() == []
    for _ in range(2):
        tfm.RecordMetrics(env, everything())
    (warning,) = absl_log()
    assert 'autoreset="same_step"' in warning


def test_a_writer_of_ones_own_gets_every_episode_by_the_end_of_a_run():
    lengths = []
    writer = types.SimpleNamespace(write_episodes=lambda *columns: lengths.extend(columns[3]))
    tfm.Driver(Corridor(2), episode_log=writer).run(num_episodes=5)
    assert lengths == [2] * 5
