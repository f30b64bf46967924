import csv

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env

import tfmetrics as tfm
from tests.catalogue import RewardSum
from tests.envs import (
    MODES,
    Game,
    Undeclared,
    Walk,
    for_training,
    vector,
    walks,
)


def everything(*first):
    kinds = (tfm.AverageReturnMetric, tfm.MaxReturnMetric, tfm.AverageEpisodeLengthMetric)
    return tfm.MetricSet([*first, tfm.NumberOfEpisodes(), *(k(buffer_size=1000) for k in kinds)])


def watched_cartpole():
    """With Gymnasium's per-environment statistics, which are right in every mode."""
    env = gym.make("CartPole-v1", max_episode_steps=25)
    env = gym.wrappers.TransformReward(env, lambda reward: reward * 0.37)
    return gym.wrappers.RecordEpisodeStatistics(env, buffer_length=10_000)


def assert_agrees(metrics, watched):
    """So many resets leave the results absent, but the windows have the finished episodes."""
    returns = [value for env in watched for value in env.return_queue]
    lengths = [value for env in watched for value in env.length_queue]
    assert metrics["NumberOfEpisodes"].result() == len(returns) > 10
    for name, expected in [("AverageReturn", returns), ("AverageEpisodeLength", lengths)]:
        np.testing.assert_allclose(np.sort(metrics[name].buffer.data), sorted(expected), rtol=1e-6)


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
            # Gymnasium 1.0 resets all three.
            mask = rng.random(3) < (0.03 if hasattr(gym.vector, "AutoresetMode") else 0.01)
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
    env = vector([lambda: Walk(2), lambda: Walk(5, truncates=True)], mode, kind)
    tfm.Driver(env, None, metrics).run(num_episodes=3)
    env.close()
    results = [result.numpy() for result in metrics.results().values()]
    assert results == pytest.approx([2 / 3, 1 / 3, 0 + 1 + 2 + 3 + 4])


def test_rows_keep_their_values_when_arrays_are_reused():
    rows, action = [], np.zeros(1, int)
    env = tfm.RecordMetrics(walks(2), rows.append)
    env.reset()
    for value in (0, 1, 0, 1):
        action[0] = value
        env.step(action)
    columns = tf.nest.map_structure(lambda *fields: np.ravel(fields).tolist(), *rows)
    assert columns.observation == [0, 1, 2, 0]
    assert columns.action == [0, 1, 0, 1]
    assert columns.reward == [1, 1, 0, 1]
    assert (columns.step_type, columns.next_step_type) == ([0, 1, 2, 0], [1, 2, 0, 1])


def test_a_missing_success_flag_is_no_failure():
    metric = tfm.SuccessRateMetric()
    tfm.Driver(gym.make("CartPole-v1"), None, metric).run(num_episodes=1)
    assert np.isnan(metric.result())


@pytest.mark.parametrize("mode", [*MODES, "single"])
def test_the_driver_carries_on(mode):
    env = Walk(7) if mode == "single" else walks(7, mode=mode)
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
        driver = tfm.Driver(Walk(3), None, [steps], episode_log=log)
        steps.environment_steps.assign(100)
        driver.run(num_episodes=2)
    rows = csv.DictReader((tmp_path / "episodes.csv").read_text().splitlines())
    assert [row["step"] for row in rows] == ["103", "106"]


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda m: tfm.RecordMetrics("CartPole-v1", m), "env must be"),
        (lambda m: tfm.RecordMetrics(Walk(1), m).step(0), r"reset\(\)"),
        (lambda m: tfm.RecordMetrics(Walk(1), [m, m]), "twice"),
        (lambda m: tfm.Driver(tfm.RecordMetrics(Walk(1), m), None, m), "twice"),
        (lambda m: tfm.Driver(Walk(1), None, ["metric"]), "observer"),
        (lambda m: tfm.Driver(Walk(1), None, m).run(), "num_steps"),
        (lambda m: tfm.Driver("CartPole-v1", None, m), "env must be"),
        (lambda m: tfm.Driver(Walk(1), None, m, autoreset="later"), "autoreset must be"),
        (lambda m: tfm.Driver(Walk(1), None, m, agents="all"), "agents must be"),
        (lambda m: tfm.Driver(Walk(1), None, m, agents="team"), "PettingZoo"),
        (lambda m: tfm.Driver(Walk(1), None, m, reward_key=0), "reward_key must be"),
    ],
)
def test_misuse(misuse, message):
    with pytest.raises(ValueError, match=message):
        misuse(tfm.EnvironmentSteps())


def test_one_metric_follows_two_environments():
    metric = tfm.AverageReturnMetric()
    env = vector([lambda n=n: tfm.RecordMetrics(Walk(n), metric) for n in (3, 5)])
    tfm.Driver(env).run(num_episodes=2)
    assert metric.buffer.ordered.numpy().tolist() == [3, 5]


def test_an_observer_that_is_iterable_gets_whole_rows():
    class Replay(list):
        __call__ = list.append

    replay = Replay()
    tfm.Driver(Walk(2), None, [replay]).run(num_steps=2)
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


@pytest.mark.parametrize("argument", ["reward_key", "terminated_key"])
def test_a_misspelt_key_gives_no_return_and_one_warning(argument, absl_log):
    metrics, rows = everything(), []
    env = gym.wrappers.TimeLimit(Game(), 4)
    tfm.Driver(env, None, [metrics, rows.append], **{argument: "scroe"}).run(num_steps=12)
    np.testing.assert_equal([*map(float, metrics.results().values())], [3, np.nan, np.nan, 4])
    assert np.isfinite([row.reward for row in rows]).all()
    [warning] = absl_log()
    assert f"{argument}='scroe', only ['lives', 'over', 'score']" in warning


def test_keys_that_come_late_do_not_end_the_run():
    class Sparse(gym.Wrapper):
        games = 0

        def step(self, action):
            *outputs, info = self.env.step(action)
            self.games += info["over"]
            given = {"over": True, "won": self.games == 2} if info["over"] else {}
            return *outputs, {key: 1 for key, value in given.items() if value}

    returns = tfm.AverageReturnMetric()
    keys = {"reward_key": "won", "terminated_key": "over"}
    tfm.Driver(Sparse(for_training(Game())), None, returns, **keys).run(num_episodes=3)
    np.testing.assert_equal(returns.buffer.ordered.numpy(), [np.nan, 1, 0])


@pytest.mark.parametrize(
    "env", [Undeclared([1] * 5), Undeclared([0, 0, 0, 0, 5], {"terminal_observation": 5})]
)
def test_an_undeclared_mode_is_inferred_where_it_shows(env):
    metrics = everything()
    assert tfm.Driver(env, None, metrics).run(num_episodes=8) == (40, 8)
    assert list(metrics.results().values()) == [8, 5, 5, 5]


def test_and_else_refused_until_it_is_given():
    env, metrics = Undeclared([0, 0, 3]), everything()
    with pytest.raises(ValueError, match="declares no autoreset mode"):
        tfm.Driver(env, None, everything()).run(num_steps=8)
    recorded = tfm.RecordMetrics(env, metrics, autoreset="same_step")
    assert tfm.Driver(recorded).run(num_steps=12) == (12, 4)
    assert metrics["AverageEpisodeLength"].result() == 3
    assert tfm.evaluate(recorded, None, 4)["AverageEpisodeLength"] == 3


def test_a_mode_that_was_given_wrongly_is_refused():
    with pytest.raises(ValueError, match='autoreset="same_step"'):
        tfm.evaluate(Undeclared([1] * 3), None, 4, autoreset="next_step")


def test_naming_the_declared_mode_changes_nothing():
    env = gym.wrappers.vector.TransformReward(walks(3), lambda reward: reward + 1)
    assert tfm.evaluate(env, None, 2, autoreset="next_step")["AverageReturn"] == 6


def test_a_wrapper_may_pay_the_reset_rows_of_a_declared_mode():
    env = gym.wrappers.vector.TransformReward(walks(3, 3), lambda rewards: rewards + 1)
    assert tfm.evaluate(env, None, 4)["AverageReturn"] == 6


def last_position():
    def at_the_end(rows):
        return rows.policy_info["next_observation"] * tf.cast(rows.is_last(), tf.int64)

    return tfm.EpisodeSumMetric(at_the_end, "position")


def test_a_last_observation_that_is_lost_is_refused_if_it_is_read():
    env, rewards = Undeclared([1] * 3), tfm.EpisodeSumMetric(lambda rows: rows.reward, "sum")
    assert tfm.evaluate(env, None, 4, metrics=[rewards]) == {"sum": 3}
    with pytest.raises(ValueError, match=r"next_observation.*cannot be known"):
        tfm.evaluate(env, None, 4, metrics=[last_position()])


def test_the_last_observation_and_info_under_maniskills_keys():
    class LikeManiSkill(Undeclared):
        def reset(self, **arguments):
            return {"x": super().reset()[0].astype(int)}, {"success": np.zeros(2, bool)}

        def step(self, action):
            position, reward, done, truncated, _ = super().step(action)
            info = {"success": np.zeros(2, bool)}
            if done.any():
                final = {"final_observation": {"x": np.full(2, 3)}, "final_info": {"success": done}}
                info |= final | {f"_{key}": done.astype(bool) for key in final}
            return {"x": position}, reward, done, truncated, info

    position = tfm.EpisodeSumMetric(lambda rows: rows.policy_info["next_observation"]["x"], "x")
    metrics = [position, tfm.SuccessRateMetric(key="success")]
    scores = tfm.evaluate(LikeManiSkill([0] * 3), None, 4, metrics=metrics)
    assert scores == {"x": 1 + 2 + 3, "SuccessRate": 1}


def test_an_environment_that_stays_done_is_reset_when_all_are():
    class Sticky(Undeclared):
        def step(self, action):
            self.time += 1
            return np.zeros(2), np.ones(2), self.time >= np.array([2, 6]), False, {}

    scores = tfm.evaluate(Sticky([]), None, 4, autoreset="never")
    assert (scores["EnvironmentSteps"], scores["AverageReturn"]) == (16, 4)


class Alternating(Walk):
    """Its episodes last 3 steps and for ever, in turn."""

    def reset(self, **arguments):
        self.length = None if self.length else 3
        return super().reset(**arguments)


def play(env, num_episodes, most_steps):
    for _ in range(num_episodes):
        env.reset()
        for _ in range(most_steps):
            if any(env.step(0)[2:4]):
                break


@pytest.mark.parametrize("is_wrapper", [False, True])
def test_a_time_limit_that_the_metrics_cannot_see_leaves_them_absent(is_wrapper):
    metrics = everything()
    env = tfm.RecordMetrics(Alternating(None), metrics)
    play(gym.wrappers.TimeLimit(env, 10) if is_wrapper else env, 5, 99 if is_wrapper else 10)
    assert np.isnan(metrics["AverageEpisodeLength"].result())
    metrics = everything()
    play(tfm.RecordMetrics(gym.wrappers.TimeLimit(Alternating(None), 10), metrics), 4, 99)
    assert metrics["AverageEpisodeLength"].result() == 6.5


def test_so_does_one_on_a_vector_environment():
    metrics = everything()
    env = tfm.RecordMetrics(walks(3, None), metrics)
    for _ in range(4):
        env.reset()
        for _ in range(10):
            env.step([0, 0])
    assert np.isnan(metrics["AverageReturn"].result())


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_smoke_tests_and_checkers_are_no_time_limit():
    metrics = everything()
    env = tfm.RecordMetrics(gym.make("MountainCar-v0"), metrics)
    for _ in range(2):
        check_env(gym.wrappers.MaxAndSkipObservation(env, 4), skip_render_check=True)
        play(env, 3, 20)
        play(env, 1, 999)
    assert metrics["AverageEpisodeLength"].result() == 200


@pytest.mark.parametrize("mode", MODES)
def test_an_episode_under_way_at_a_restore_is_left_out(mode, tmp_path):
    rows, metrics = [], everything(tfm.EnvironmentSteps())
    env = tfm.RecordMetrics(walks(5, mode=mode), [metrics, rows.append])
    checkpoint = tf.train.Checkpoint(metrics=metrics)

    def steps(count):
        for _ in range(count):
            if env.step([0])[2].any() and mode == "Disabled":
                env.reset()

    env.reset()
    steps(4)
    path = checkpoint.save(tmp_path / "c")
    env.reset()
    steps(2)
    checkpoint.restore(path)
    steps(3 + 5 + (mode == "NextStep"))
    assert list(metrics.results().values()) == [4 + 3 + 5, 1, 5, 5, 5]
    assert sum(row.is_last().sum() for row in rows) == 2


def test_a_seeded_driver_plays_new_episodes_after_a_resume(tmp_path):
    def observations(path=None):
        rows, steps = [], tfm.EnvironmentSteps()
        driver = tfm.Driver(gym.make("CartPole-v1"), None, [steps, rows.append], seed=0)
        tf.train.Checkpoint(steps=steps).restore(path)
        driver.run(num_steps=20)
        saved = tf.train.Checkpoint(steps=steps).write(str(tmp_path / str(steps.result().numpy())))
        return (rows[0].observation.tobytes(), tuple(row.action.item() for row in rows)), saved

    first, path = observations()
    second, later = observations(path)
    third, _ = observations(later)
    assert all(len(set(each)) == 3 for each in zip(first, second, third, strict=True))
    assert observations(path)[0] == second


def test_a_function_with_an_objective_of_its_own_gets_the_rewards_as_given():
    rewards = []

    def remember(row):
        rewards.extend(np.asarray(row.reward).tolist())

    remember.objective = "ppo"
    env = gym.wrappers.ClipReward(gym.make("CartPole-v1"), 0, 0.5)
    tfm.Driver(env, None, [remember, tfm.AverageReturnMetric()], seed=0).run(num_steps=3)
    assert rewards == [0.5] * 3
