"""PettingZoo and SuperSuit."""

import gymnasium as gym
import numpy as np
import pettingzoo
import pytest
import supersuit
from mpe2 import simple_adversary_v3, simple_spread_v4
from pettingzoo.test import parallel_api_test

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


def test_turn_taking_is_refused():
    with pytest.raises(ValueError, match="parallel_env"):
        tfm.RecordMetrics(simple_spread_v4.env())


@pytest.mark.parametrize("copies", [None, 2])
def test_supersuits_vector_environment(copies, absl_log):
    env = supersuit.pettingzoo_env_to_vec_env_v1(Mortals(a=3, b=3))
    env = supersuit.concat_vec_envs_v1(env, copies) if copies else env
    metrics = [*usual(), tfm.InfoMetric("cost")]
    scores = tfm.evaluate(env, None, 8, metrics=metrics, autoreset="same_step")
    assert [*summary(scores), scores["cost"]] == [8, 24, 3, 6]
    assert absl_log() == []
    tfm.Driver(env, None, metrics).run(num_episodes=8)
    assert metrics[2].result() == 3
    (warning,) = absl_log()
    assert "declares no autoreset mode" in warning


def test_a_recorder_inside_supersuits_wrappers():
    recorded = tfm.RecordMetrics(Mortals(a=1, b=5), agents="team")
    env = supersuit.clip_reward_v0(recorded, 0, 0.5)
    assert summary(tfm.evaluate(env, None, 2)) == [2, 10, 6]


def test_recorders_inside_supersuits_copies():
    env = supersuit.clip_reward_v0(tfm.RecordMetrics(Mortals(a=3, b=3)), 0, 0.5)
    env = supersuit.concat_vec_envs_v1(supersuit.pettingzoo_env_to_vec_env_v1(env), 2)
    assert summary(tfm.evaluate(env, None, 8)) == [8, 24, 3]


def test_info_that_supersuit_overwrites_is_pointed_out(absl_log):
    class Reborn(Mortals):
        def reset(self, seed=None, options=None):
            return super().reset()[0], {agent: {"died": False} for agent in self.agents}

    metrics = [tfm.InfoMetric("died"), tfm.InfoMetric("cost")]
    env = supersuit.pettingzoo_env_to_vec_env_v1(Reborn(a=3, b=3))
    tfm.evaluate(env, None, 2, metrics=metrics, autoreset="same_step")
    (warning,) = absl_log()
    assert "['died'] describe the next episode" in warning
    env = supersuit.pettingzoo_env_to_vec_env_v1(tfm.RecordMetrics(Reborn(a=3, b=3)))
    assert tfm.evaluate(env, None, 2, metrics=metrics) == {"died": 1, "cost": 6}
