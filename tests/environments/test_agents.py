"""PettingZoo and SuperSuit."""

import operator
import warnings

import gymnasium as gym
import numpy as np
import pettingzoo
import pytest
import supersuit
import tensorflow as tf
from mpe2 import simple_adversary_v3, simple_spread_v4
from pettingzoo.classic import tictactoe_v3
from pettingzoo.test import api_test, parallel_api_test

import tfmetrics as tfm


class Mortals(pettingzoo.ParallelEnv):
    """Each agent is paid 1 a step, until it vanishes at its own time. One of 0 never comes."""

    metadata, render_mode = {"name": "mortals"}, None
    space = gym.spaces.Discrete(9)

    def __init__(self, **deaths):
        self.deaths, self.possible_agents = deaths, list(deaths)

    def observation_space(self, agent):
        return self.space

    action_space = observation_space

    def reset(self, seed=None, options=None):
        self.time, self.agents = 0, [agent for agent, death in self.deaths.items() if death]
        return dict.fromkeys(self.agents, 0), {agent: {} for agent in self.agents}

    def step(self, actions):
        assert list(actions) == self.agents
        self.time += 1
        dead = {agent: self.time == self.deaths[agent] for agent in actions}
        self.agents = [agent for agent in actions if not dead[agent]]
        each = [dict.fromkeys(actions, value) for value in (self.time, 1.0, False)]
        infos = {agent: {"cost": 2, "died": dead[agent]} for agent in actions}
        return each[0], each[1], dead, each[2], infos


def summary(scores):
    keys = "NumberOfEpisodes", "EnvironmentSteps", "AverageReturn"
    return [np.asarray(scores[key]).item() for key in keys]


def usual():
    return [tfm.NumberOfEpisodes(), tfm.EnvironmentSteps(), tfm.AverageReturnMetric()]


@pytest.mark.parametrize(("agents", "expected"), [("each", [2, 6, 3]), ("team", [1, 5, 6])])
def test_agents_that_die_at_steps_1_and_5(agents, expected, absl_log):
    metrics = tfm.MetricSet(usual())
    env = tfm.RecordMetrics(Mortals(a=1, b=5), metrics, agents=agents)
    env.reset()
    while env.agents:
        env.step(dict.fromkeys(env.agents, 0))
    assert summary(metrics.results()) == expected
    assert summary(tfm.evaluate(env, None, 1)) == expected
    driver = tfm.Driver(Mortals(a=1, b=5), lambda seen: dict.fromkeys(seen, 0), agents=agents)
    assert driver.run(num_episodes=2 * expected[0]) == (2 * expected[1], 2 * expected[0])
    assert absl_log() == []


def test_a_dead_agent_is_not_within_a_game_of_several_lives():
    assert summary(tfm.evaluate(Mortals(a=1, b=5), None, 4, terminated_key="died")) == [4, 12, 3]


@pytest.mark.parametrize(("others", "asked"), [({}, 4), ({"c": 0}, 6)])
def test_an_agent_that_never_dies_does_not_keep_the_dead_waiting(others, asked, absl_log):
    scores = tfm.evaluate(Mortals(a=1, b=10**9, **others), None, asked, max_episode_steps=5)
    assert summary(scores) == [4, 12, 3]
    assert "max_episode_steps=5" in absl_log()[0]


def test_an_agent_that_never_comes_does_not_hang_an_evaluation():
    assert summary(tfm.evaluate(Mortals(a=1, b=5, c=0), None, 6)) == [4, 12, 3]


@pytest.mark.parametrize("groups", [["a", "b"], ["b", "a"], ["first", "second"]])
def test_the_agent_names_a_group(groups):
    metric = tfm.GroupedMetric(tfm.AverageReturnMetric(), groups, by="agent")
    tfm.Driver(Mortals(a=1, b=5), None, metric).run(num_episodes=4)
    returns = {"a": 1, "b": 5, "first": 1, "second": 5}
    assert metric.result() == {**{group: returns[group] for group in groups}, "macro": 3}


def test_a_team_sums_info_too():
    metrics = [tfm.InfoMetric("cost"), tfm.InfoMetric("died")]
    scores = tfm.evaluate(Mortals(a=5, b=5), None, 1, metrics=metrics, agents="team")
    assert scores == {"cost": 20, "died": 1}


@pytest.mark.parametrize("agents", ["each", "team"])
@pytest.mark.parametrize("module", [simple_spread_v4, simple_adversary_v3])
def test_particles(module, agents):
    rows, kinds = [], (tfm.AverageReturnMetric, tfm.TruncationRateMetric)
    metrics = tfm.MetricSet([kind() for kind in kinds])
    env = tfm.RecordMetrics(module.parallel_env(), [metrics, rows.append], agents=agents)
    env.reset(0)
    total = 0
    while env.agents:
        total += sum(env.step(dict.fromkeys(env.agents, 1))[1].values())
    expected = [total / 3 if agents == "each" else total, 1]
    assert [result.numpy() for result in metrics.results().values()] == pytest.approx(expected)
    assert rows[0].action.tolist() == ([1, 1, 1] if agents == "each" else [[1, 1, 1]])
    assert isinstance(env, pettingzoo.ParallelEnv)
    parallel_api_test(env, num_cycles=30)


def test_a_seed_repeats_an_evaluation():
    first, second = (tfm.evaluate(simple_spread_v4.parallel_env(), None, 6, seed=1) for _ in "12")
    assert first == second


class Respawning(Mortals):
    """Its agents stay listed, and are done whenever `is_done(time, death)`. It lasts 12 steps."""

    def __init__(self, is_done, is_paid=lambda time, death: True, **deaths):
        super().__init__(**deaths)
        self.is_done, self.is_paid = is_done, is_paid

    def step(self, actions):
        self.time += 1
        done = {agent: self.is_done(self.time, self.deaths[agent]) for agent in actions}
        rewards = {agent: float(self.is_paid(self.time, self.deaths[agent])) for agent in actions}
        self.agents = self.agents if self.time < 12 else []
        each = [dict.fromkeys(actions, value) for value in (0, self.time == 12, {})]
        return each[0], rewards, done, each[1], each[2]


@pytest.mark.parametrize(("agents", "expected"), [("each", [6, 24, 4]), ("team", [1, 12, 24])])
def test_agents_that_respawn_at_once(agents, expected):
    metrics = tfm.MetricSet(usual())
    env = Respawning(lambda time, death: time % death == 0, a=3, b=11)
    tfm.Driver(env, None, metrics, agents=agents).run(num_episodes=expected[0])
    assert summary(metrics.results()) == expected


def test_an_agent_that_stays_listed_and_done_has_not_respawned():
    assert summary(tfm.evaluate(Respawning(operator.ge, operator.le, a=1, b=5), None, 4)) == [
        4,
        12,
        3,
    ]
    with pytest.raises(ValueError, match=r'got a reward while it had no episode.*agents="team"'):
        tfm.evaluate(Respawning(operator.ge, a=1, b=5), None, 4)


def test_a_reward_for_the_dead_in_a_later_game_does_not_end_the_run(absl_log):
    env, episodes = Respawning(operator.ge, operator.le, a=1, b=5), tfm.NumberOfEpisodes()
    driver = tfm.Driver(env, None, [episodes, tfm.AverageReturnMetric()])
    driver.run(num_episodes=2)
    env.is_paid = lambda time, death: True
    driver.run(num_episodes=4)
    assert episodes.result() == 6
    assert len(absl_log()) == 1


def by_agent(env, kind=tfm.AverageReturnMetric):
    return tfm.GroupedMetric(kind(), env.possible_agents, by="agent")


def test_tic_tac_toe_gives_plus_and_minus_one():
    rows, env = [], tictactoe_v3.env()
    metrics = [by_agent(env), by_agent(env, tfm.AverageEpisodeLengthMetric)]
    env, moves = tfm.RecordMetrics(env, [*metrics, rows.append]), iter([0, 3, 1, 4, 2])
    env.reset()
    for _ in env.agent_iter():
        env.step(None if any(env.last()[2:4]) else next(moves))
    assert [list(metric.result().values())[:2] for metric in metrics] == [[1, -1], [3, 2]]
    second = [row for row in rows if not row.is_boundary()[1]]
    assert [row.action[1] for row in second] == [3, 4]
    assert [row.observation["action_mask"][1].sum() for row in second] == [8, 6]
    assert [row.policy_info["next_observation"]["observation"][1].sum() for row in second] == [3, 5]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        api_test(tfm.RecordMetrics(tictactoe_v3.env()), num_cycles=20)


def test_each_agent_may_have_its_own_policy():
    def first_free(observation):
        return tf.argmax(observation["action_mask"])

    env = tictactoe_v3.env()
    both = dict.fromkeys(env.possible_agents, first_free)
    scores = tfm.evaluate(env, both, 4, metrics=[by_agent(env)])["AverageReturnByGroup"]
    assert scores == {"player_1": 1, "player_2": -1, "macro": 0}

    def moves(seed):
        rows = []
        driver = tfm.Driver(env, {"player_1": None, "player_2": first_free}, rows.append, seed=seed)
        driver.run(num_episodes=10)
        for row in (row for row in rows if not row.is_boundary()[1]):
            assert row.action[1] == row.observation["action_mask"][1].argmax()
        return [row.action.tolist() for row in rows]

    assert moves(0) == moves(0) != moves(1)
    for wrong, message in [({"player_1": None}, "player_2"), (both | {"player_1": 3}, "must map")]:
        with pytest.raises(ValueError, match=message):
            tfm.Driver(env, wrong)
    with pytest.raises(ValueError, match="dict by agent is for PettingZoo"):
        tfm.evaluate(gym.make("CartPole-v1"), both, 1)


@pytest.mark.parametrize("agents", ["each", "team"])
def test_an_agents_own_policy_is_told_when_its_episode_begins(agents):
    class Counting:
        def reset(self, mask):
            assert mask.tolist() == [True]
            self.time = -1

        def __call__(self, observation):
            self.time += 1
            assert self.time == observation
            return 0

    policies = {"a": Counting(), "b": Counting()}
    scores = tfm.evaluate(Mortals(a=2, b=5), policies, 4, agents=agents)
    assert scores["AverageReturn"] == (3.5 if agents == "each" else 7)


def test_with_a_seed_every_game_has_the_same_start():
    class Drawing(Mortals):
        def reset(self, seed=None, options=None):
            self.rng = self.rng if seed is None else np.random.default_rng(seed)
            starts.append(self.rng.random())
            return super().reset()

        def step(self, actions):
            self.rng.random()
            return super().step(actions)

    starts = []
    for length in (2, 5):
        tfm.evaluate(Drawing(a=1, b=length), None, 8, seed=0)
    assert starts[:4] == starts[4:]
    assert len(set(starts)) == 4


def test_random_turns_are_legal():
    env = tictactoe_v3.env()
    assert tfm.evaluate(env, None, 40, seed=0)["AverageReturn"] == 0
    team = tfm.evaluate(env, None, 20, seed=0, agents="team")
    assert (team["NumberOfEpisodes"], team["MinReturn"]) == (20, 0)
    assert 5 <= team["AverageEpisodeLength"] <= 9


@pytest.mark.parametrize("agents", ["each", "team"])
@pytest.mark.parametrize(
    "wrap", [lambda env: env, lambda env: supersuit.clip_reward_v0(env, -0.1, 0.1)]
)
def test_both_apis_give_the_same_returns(agents, wrap):
    def scores(env):
        metrics = [tfm.NumberOfEpisodes(), tfm.AverageReturnMetric(), tfm.MinReturnMetric()]
        return tfm.evaluate(
            env, lambda seen: dict.fromkeys(seen, 1), 6, metrics=metrics, seed=0, agents=agents
        )

    expected = pytest.approx(scores(simple_spread_v4.parallel_env()))
    assert scores(wrap(simple_spread_v4.env())) == expected
    assert scores(wrap(simple_spread_v4.parallel_env())) == expected


@pytest.mark.parametrize("copies", [None, 2])
def test_supersuits_vector_environment(copies, absl_log):
    env = supersuit.pettingzoo_env_to_vec_env_v1(Mortals(a=3, b=3))
    env = supersuit.concat_vec_envs_v1(env, copies) if copies else env
    metrics = [*usual(), tfm.InfoMetric("cost")]
    scores = tfm.evaluate(env, None, 8, metrics=metrics)
    assert [*summary(scores), scores["cost"]] == [8, 24, 3, 6]
    tfm.Driver(env, None, metrics).run(num_episodes=8)
    assert metrics[2].result() == 3
    assert absl_log() == []


def test_a_recorder_inside_supersuits_wrappers():
    recorded = tfm.RecordMetrics(Mortals(a=1, b=5), agents="team")
    env = supersuit.clip_reward_v0(recorded, 0, 0.5)
    assert summary(tfm.evaluate(env, None, 2)) == [2, 10, 6]


@pytest.mark.parametrize("base_class", ["gymnasium", "stable_baselines3"])
@pytest.mark.parametrize("wrap", [lambda env: env, tfm.RecordMetrics])
def test_clipping_inside_supersuits_copies(wrap, base_class):
    env = supersuit.clip_reward_v0(wrap(Mortals(a=3, b=3)), 0, 0.5)
    env = supersuit.pettingzoo_env_to_vec_env_v1(env)
    env = supersuit.concat_vec_envs_v1(env, 2, base_class=base_class)
    assert summary(tfm.evaluate(env, None, 8)) == [8, 24, 3]


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("base_class", ["gymnasium", "stable_baselines3"])
def test_supersuits_workers_may_clip_unseen(base_class):
    env = supersuit.pettingzoo_env_to_vec_env_v1(Mortals(a=3, b=3))
    env = supersuit.concat_vec_envs_v1(env, 2, num_cpus=2, base_class=base_class)
    with pytest.raises(ValueError, match=r"num_cpus=0.*as_given=True"):
        tfm.evaluate(env, None, 8)
    assert summary(tfm.evaluate(env, None, 8, as_given=True)) == [8, 24, 3]
    env.close()


def test_a_seed_reaches_supersuits_vec_env():
    env = supersuit.pettingzoo_env_to_vec_env_v1(simple_spread_v4.parallel_env())
    env = supersuit.concat_vec_envs_v1(env, 2, base_class="stable_baselines3")
    first, again, other = (
        tfm.evaluate(env, lambda _: np.zeros(6, int), 6, seed=seed) for seed in (0, 0, 5)
    )
    assert first == again != other


def test_info_that_supersuit_overwrites_is_refused_if_it_is_read():
    class Reborn(Mortals):
        def reset(self, seed=None, options=None):
            return super().reset()[0], {agent: {"died": False} for agent in self.agents}

    env = supersuit.pettingzoo_env_to_vec_env_v1(Reborn(a=3, b=3))
    assert tfm.evaluate(env, None, 2, metrics=[tfm.InfoMetric("cost")]) == {"cost": 6}
    for keywords in [
        {"metrics": [tfm.InfoMetric("died")]},
        {"metrics": [tfm.EpisodeSumMetric(lambda rows: rows.policy_info["died"])]},
        {"terminated_key": "died"},
    ]:
        with pytest.raises(ValueError, match=r"overwrites info\['died'\]"):
            tfm.evaluate(env, None, 2, **keywords)


class Duel(Mortals):
    """In one step, "a" wins its action from "b", and each also gets `for_both`."""

    def __init__(self, for_both=0):
        super().__init__(a=1, b=1)
        self.for_both = for_both

    def step(self, actions):
        observations, _, *rest = super().step(actions)
        rewards = {"a": self.for_both + actions["a"], "b": self.for_both - actions["a"]}
        return observations, rewards, *rest


def best_of_duels(folder, stakes, env=None, best_key=None, **options):
    """The best score and its number of iterations, after `n` of which "a" plays `stakes[n]`."""
    saved = {"iterations": np.zeros((), int)}
    with tfm.Run(folder, 4, save=saved, best_key=best_key) as run:
        driver = tfm.Driver(run.record(Duel()))
        policies = {"a": lambda _: stakes[saved["iterations"]], "b": None}
        run.evaluate_every(2, env or Duel(), policies, **options)
        for _ in run:
            driver.run(num_episodes=2)
            saved["iterations"] += 1
        return run.load_best(), saved["iterations"]


def test_the_mean_return_of_a_zero_sum_game_picks_no_best(tmp_path):
    with pytest.raises(ValueError, match=r"cancel out.*AverageReturnByGroup/<agent>"):
        best_of_duels(tmp_path, [1, 5, 2])
    with tfm.Run(tmp_path) as run:
        assert run.step == 0


def test_where_the_first_evaluation_hides_that_the_last_weights_are_best(tmp_path):
    assert best_of_duels(tmp_path / "draws", [0, 5, 2]) == (0, 2)
    assert best_of_duels(tmp_path / "team", [1, 5, 2], agents="team") == (0, 2)


@pytest.mark.parametrize("error", [-1e-9, 1e-9])
def test_rounding_errors_in_a_zero_sum_game_rank_nothing(tmp_path, error):
    class Rounded(Duel):
        def step(self, actions):
            self.for_both = error * actions["a"]
            return super().step(actions)

    assert best_of_duels(tmp_path, [0, 5, 2], Rounded()) == (0, 2)


def test_one_agents_return_does_and_so_does_the_mean_in_another_game(tmp_path):
    options = {"metrics": [by_agent(Duel())], "best_key": "eval/AverageReturnByGroup/a"}
    assert best_of_duels(tmp_path / "one", [1, 5, 2], **options) == (5, 1)
    assert best_of_duels(tmp_path / "named", [1, 5, 2], best_key="eval/AverageReturn") == (0, 2)
    assert best_of_duels(tmp_path / "other", [1, 5, 2], Duel(for_both=3)) == (3, 2)
