import copy
import csv
import gc
import types

import gin
import gymnasium as gym
import numpy as np
import pytest

import tfmetrics as tfm
from tests.catalogue import RewardSum
from tests.envs import (
    MODES,
    Game,
    Renamed,
    Walk,
    for_training,
    vector,
    walks,
)


@pytest.mark.parametrize("mode", MODES)
def test_short_episodes_are_not_favoured(mode):
    gin.parse_config("tfmetrics.AverageReturnMetric.buffer_size = 1")
    assert tfm.evaluate(walks(2, 50, mode=mode), None, num_episodes=23) == {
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
    env = tfm.RecordMetrics(walks(3, 9), metrics)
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
    env = Walk(None) if mode == "single" else walks(None, 4, mode=mode)
    metrics = [tfm.AverageReturnMetric(), tfm.TruncationRateMetric()]
    scores = tfm.evaluate(env, None, 4, metrics=metrics, max_episode_steps=10)
    assert list(scores.values()) == ([10, 1] if mode == "single" else [7, 0.5])
    assert "max_episode_steps=10" in absl_log()[-1]


def test_num_episodes_must_be_positive():
    with pytest.raises(ValueError, match="num_episodes"):
        tfm.evaluate(Walk(1), None, 0)


def test_a_recorder_must_be_reset_after_an_evaluation():
    metric = tfm.MaxReturnMetric()
    env = tfm.RecordMetrics(walks(10), metric)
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
    tfm.Driver(Walk(3), None, metric).run(num_episodes=1)
    assert tfm.evaluate(walks(2, 50), None, 6, metrics=[metric]) == {"AverageReturn": 52}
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
    env = tfm.RecordMetrics(gym.wrappers.vector.ClipReward(inner, -1, 1), clipped, as_given=True)
    assert tfm.evaluate(env, None, 2)["MaxReturn"] == 60
    assert tfm.evaluate(env, None, 2, metrics=clipped) == {"MaxReturn": 6}
    assert tfm.evaluate(env, None, 2, reward_key="lives")["MaxReturn"] == 3 + 2 + 2 + 1 + 1


def test_environments_without_a_recorder_are_not_left_out():
    env = vector([lambda: tfm.RecordMetrics(Walk(2)), lambda: Walk(10)])
    assert [summary(tfm.evaluate(env, None, 4)) for _ in range(2)] == [[4, 2, 10]] * 2


@pytest.mark.parametrize("mode", [*MODES, "single"])
def test_a_recorder_marks_the_task_beneath_wrappers_of_any_name(mode):
    positions = tfm.EpisodeSumMetric(lambda rows: rows.policy_info["next_observation"][:, 0], "sum")

    def make():
        env = Renamed(tfm.RecordMetrics(Game(), copy.deepcopy(positions)))
        return gym.wrappers.TransformObservation(env, np.negative, None)

    env = make() if mode == "single" else vector([make] * 2, mode)
    scores = tfm.evaluate(env, None, 2, metrics=[tfm.AverageReturnMetric(), positions])
    assert scores == {"AverageReturn": 60, "sum": 21}
    assert summary(tfm.evaluate(env, None, 6, as_given=True)) == [6, 1, 1]


def test_info_that_repeated_actions_would_lose_is_refused():
    recorded = tfm.RecordMetrics(Game())
    env = gym.wrappers.MaxAndSkipObservation(recorded, 2)
    with pytest.raises(ValueError, match=r"several steps at once.*info\['score'\]"):
        tfm.evaluate(env, None, 2, metrics=[tfm.InfoMetric("score")])
    metrics = [tfm.AverageReturnMetric(), tfm.InfoMetric("lives", over="last")]
    assert tfm.evaluate(env, None, 2, metrics=metrics) == {"AverageReturn": 60, "lives": 0}
    tfm.evaluate(recorded, None, 1)
    sums = tfm.evaluate(gym.Wrapper(recorded), None, 2, metrics=[tfm.InfoMetric("score")])
    assert sums == {"score": 60}


def test_a_recorder_that_measures_as_given_is_followed():
    env = tfm.RecordMetrics(gym.wrappers.ClipReward(Game(), 0, 2), as_given=True)
    assert summary(tfm.evaluate(gym.wrappers.ClipReward(env, 0, 1), None, 1)) == [1, 12, 12]


def test_a_wrapper_that_ends_and_restarts_the_task_is_refused():
    class Impatient(gym.Wrapper):
        def step(self, action):
            return *self.env.step(action)[:2], True, False, {}

    with pytest.raises(ValueError, match="before the game was over"):
        tfm.evaluate(Impatient(tfm.RecordMetrics(Game())), None, 2)


def test_an_episode_that_never_ends_leaves_no_value(monkeypatch, absl_log):
    monkeypatch.setattr("tfmetrics.collect.evaluation._ENDLESS", 50)
    metrics = [tfm.NumberOfEpisodes(), tfm.AverageReturnMetric(), RewardSum()]
    scores = tfm.evaluate(walks(3, None), None, 4, metrics=metrics)
    np.testing.assert_equal(list(scores.values()), [np.nan] * 3)
    assert "still going after 50 steps. Pass max_episode_steps" in absl_log()[-1]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("kind", [None, gym.vector.SyncVectorEnv, gym.vector.AsyncVectorEnv])
def test_an_environments_own_time_limit_is_trusted(kind, monkeypatch, absl_log):
    def make():
        return gym.wrappers.TimeLimit(Walk(None), 108)

    monkeypatch.setattr("tfmetrics.collect.evaluation._ENDLESS", 100)
    env = kind([make]) if kind else make()
    assert tfm.evaluate(env, None, 2)["AverageReturn"] == 108
    assert absl_log() == []
    env.close()


def test_a_metric_or_a_group_with_no_value_is_nan():
    class Sparse(Walk):
        def reset(self, **arguments):
            return super().reset(**arguments)[0], {"cost": 0}

    groups = tfm.GroupedMetric(tfm.AverageReturnMetric(), ["a", "b"], by=[0, 0], name="groups")
    env = vector([lambda: Sparse(3)] * 2)
    scores = tfm.evaluate(env, None, 2, metrics=[tfm.InfoMetric("cost"), groups])
    np.testing.assert_equal(scores, {"cost": np.nan, "groups": {"a": 3, "b": np.nan, "macro": 3}})


def test_a_key_that_has_come_once_is_trusted_in_later_evaluations():
    class Bonus(Walk):
        def step(self, action):
            return *super().step(action)[:4], {"bonus": 1} if action else {}

    env = Bonus(3)
    returns = [tfm.evaluate(env, lambda _, a=a: a, 2, reward_key="bonus") for a in (1, 0)]
    assert [each["AverageReturn"] for each in returns] == [3, 0]


class Dice(Walk):
    """Draws its start, and a number at every step. Action 1 ends the episode."""

    def reset(self, **arguments):
        super().reset(**arguments)
        return self.np_random.random(1, np.float32), {}

    def step(self, action):
        observation = self.np_random.random(1, np.float32)
        return observation, 1.0, bool(action), False, {}


@pytest.mark.parametrize("mode", [*MODES, "single"])
def test_with_a_seed_every_policy_gets_the_same_starts(mode):
    def starts(threshold, seed):
        def policy(observation):
            return (observation[..., 0] > threshold).astype(int)

        rows = []
        tfm.evaluate(env, policy, 12, seed=seed, observers=rows.append)
        return sorted(x for row in rows for x in row.observation[row.is_first(), 0].tolist())

    env = Dice(None) if mode == "single" else vector([lambda: Dice(None)] * 3, mode)
    assert starts(0.2, seed=0) == starts(0.9, seed=0)
    assert len({*starts(0.2, seed=0), *starts(0.2, seed=3)}) == 24


@pytest.mark.parametrize("mode", [*MODES, "single"])
def test_with_a_seed_games_of_several_lives_stay_whole(mode):
    makers = [lambda n=n: for_training(gym.wrappers.TimeLimit(Game(), n)) for n in (6, 3)]
    env = makers[0]() if mode == "single" else vector(makers, mode)
    least = 60 if mode == "single" else 30
    assert summary(tfm.evaluate(env, None, 6, seed=0)) == [6, least, 60]


@pytest.mark.parametrize("limit", range(1, 8))
def test_a_limit_cuts_at_its_very_step(limit):
    scores = tfm.evaluate(walks(5, 6), None, 4, max_episode_steps=limit)
    assert summary(scores) == [4, min(limit, 5), min(limit, 6)]


def test_a_misspelt_key_leaves_no_value_though_the_environment_never_ends(absl_log):
    for keywords in [{"metrics": [tfm.InfoMetric("scores")]}, {"reward_key": "scores"}]:
        assert np.isnan(
            [*tfm.evaluate(Game(), None, 2, max_episode_steps=3, **keywords).values()]
        ).all()
    assert (
        "info key 'scores'. The keys so far are ['is_success', 'lives', 'over', 'score']"
        in absl_log()[1]
    )
    assert "reward_key='scores', only ['lives', 'over', 'score']" in absl_log()[-1]


@pytest.mark.parametrize(("period", "is_biased"), [(4000, False), (128, True)])
def test_evaluations_in_the_training_environment_cut_it_as_any_reset_does(period, is_biased):
    returns = tfm.AverageReturnMetric(buffer_size=None)
    env = tfm.RecordMetrics(gym.make_vec("CartPole-v1", 4), returns)
    driver = tfm.Driver(env, seed=0)
    for _ in range(5):
        driver.run(num_steps=period)
        assert tfm.evaluate(env, None, 4)["NumberOfEpisodes"] == 4
    assert np.isnan(returns.result()) if is_biased else 20 < returns.result() < 25


def test_a_time_limit_outside_the_recorder_truncates():
    env = gym.wrappers.TimeLimit(tfm.RecordMetrics(Walk(None)), 5)
    assert summary(tfm.evaluate(env, None, 2)) == [2, 5, 5]


def test_episodes_that_it_leaves_unfinished_stay_out_of_training():
    lengths = tfm.MinReturnMetric()
    env = gym.vector.VectorWrapper(tfm.RecordMetrics(walks(2, 7), lengths))
    tfm.evaluate(env, None, 2)
    for _ in range(9):
        env.step([0, 0])
    assert (lengths.result(), lengths.count()) == (2, 3)


@pytest.mark.parametrize("shared_memory", [True, False])
@pytest.mark.filterwarnings("ignore:.*fork")
def test_an_async_environment_is_evaluated_again(shared_memory):
    env = gym.vector.AsyncVectorEnv([lambda: Walk(3)] * 2, shared_memory=shared_memory)
    for _ in range(2):
        assert tfm.evaluate(env, None, 2)["AverageEpisodeLength"] == 3
        tfm.RecordMetrics(env)
        gc.collect()
    env.close()


def test_a_solved_short_task_does_not_hide_a_long_one():
    env = vector([lambda: Walk(10), lambda: Walk(100, truncates=True)], "SameStep")
    rate = tfm.GroupedMetric(tfm.SuccessRateMetric(), ["short", "long"], by=[0, 1], name="rate")
    scores = tfm.evaluate(env, None, 2, metrics=[rate])
    assert scores == {"rate": {"short": 1, "long": 0, "macro": 0.5}}


def test_no_environment_gives_more_than_its_quota():
    scores = tfm.evaluate(gym.make_vec("CartPole-v1", 4, max_episode_steps=5), None, 8, seed=0)
    assert (scores["NumberOfEpisodes"], scores["EnvironmentSteps"]) == (8, 40)


class Remembering:
    """Its action is whether it knows how far along each episode is."""

    time = 0

    def reset(self, mask):
        self.time = np.where(mask, 0, self.time)

    def __call__(self, observation):
        knows = self.time == observation[..., 0]
        self.time = self.time + 1
        return knows.astype(int).reshape(observation.shape[:-1])


@pytest.mark.parametrize("mode", [*MODES, "single"])
def test_a_policy_is_told_which_episodes_begin(mode):
    class PaysTheAction(gym.Wrapper):
        def step(self, action):
            observation, _, *rest = self.env.step(action)
            return observation, float(action), *rest

    makers = [lambda n=n: PaysTheAction(Walk(n)) for n in (4, 6)]
    env = makers[0]() if mode == "single" else vector(makers, mode)
    expected = [4, 4 if mode == "single" else 6]
    assert summary(tfm.evaluate(env, Remembering(), 6))[1:] == expected
    metrics = [tfm.MinReturnMetric(), tfm.MaxReturnMetric()]
    tfm.Driver(env, Remembering(), metrics).run(num_episodes=6)
    assert [metric.result() for metric in metrics] == expected


@pytest.mark.parametrize("method", [lambda self: 1 / 0, lambda self, seed=None: 1 / 0])
def test_a_reset_that_takes_no_mask_is_left_alone(method):
    class Policy:
        reset = method

        def __call__(self, observation):
            return 0

    assert tfm.evaluate(Walk(3), Policy(), 2)["AverageReturn"] == 3


def normalised():
    env = gym.wrappers.NormalizeReward(gym.wrappers.NormalizeObservation(Walk(5)))
    return gym.Wrapper(env)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("where", ["single", "outside", "inside", "workers"])
@pytest.mark.parametrize("is_trained", [False, True])
def test_normalisers_are_left_as_they_were(where, is_trained):
    env = {
        "single": normalised,
        "outside": lambda: gym.wrappers.vector.NormalizeObservation(walks(5)),
        "inside": lambda: vector([normalised]),
        "workers": lambda: gym.vector.AsyncVectorEnv([normalised]),
    }[where]()

    def statistics():
        if where == "outside":
            return copy.deepcopy(vars(env.obs_rms))
        get = env.get_wrapper_attr if where == "single" else lambda name: env.get_attr(name)[0]
        return copy.deepcopy([vars(get("obs_rms")), vars(get("return_rms"))])

    if is_trained:
        tfm.Driver(env).run(num_steps=22)
    before, rows = statistics(), []
    tfm.evaluate(env, None, 3, observers=rows.append, as_given=True)
    np.testing.assert_equal(statistics(), before)
    firsts = {row.observation.item() for row in rows if row.is_first()}
    assert len(firsts) == (1 if is_trained else 3)
    tfm.Driver(env).run(num_steps=2)
    assert str(statistics()) != str(before)
    env.close()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_so_is_the_outermost_in_a_worker_or_else_it_is_refused():
    env = gym.vector.AsyncVectorEnv([lambda: gym.wrappers.NormalizeObservation(Walk(5))])
    if gym.__version__.startswith("1.0."):
        with pytest.raises(ValueError, match="Upgrade Gymnasium"):
            tfm.evaluate(env, None, 1)
    else:
        tfm.evaluate(env, None, 1)
    assert env.get_attr("obs_rms")[0].count < 1
    env.close()


class NormalizeObservation(gym.ObservationWrapper):
    """A script's own, which keeps its statistics in its own way."""

    def __init__(self, env, attribute):
        super().__init__(env)
        self.attribute = attribute
        setattr(self, attribute, types.SimpleNamespace(seen=0))

    def observation(self, observation):
        getattr(self, self.attribute).seen += 1
        return observation


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_normaliser_of_a_scripts_own_is_no_obstacle():
    env = NormalizeObservation(Walk(5), "obs_rms")
    assert (tfm.evaluate(env, None, 1)["AverageReturn"], env.obs_rms.seen) == (5, 0)
    env = gym.vector.AsyncVectorEnv([lambda: NormalizeObservation(Walk(5), "moments")])
    assert tfm.evaluate(env, None, 1)["AverageReturn"] == 5
    env.close()


def test_observers_and_the_log_get_the_episodes_that_count(tmp_path):
    rows, episodes = [], tfm.NumberOfEpisodes()
    with tfm.EpisodeLog(tmp_path / "a.csv") as log:
        for _ in range(2):
            tfm.evaluate(walks(1, 5), None, 4, observers=[rows.append, episodes], episode_log=log)
    assert episodes.result() == 8
    assert sum(row.reward for row in rows).tolist() == [4, 20]
    logged = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    assert [row["length"] for row in logged] == ["1", "1", "5", "5"] * 2
