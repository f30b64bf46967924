"""Info reaches metrics the same from every kind of Gymnasium environment."""

import re

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.catalogue import RewardSum
from tests.envs import MODES, Walk, vector

FORMS = ["single", *MODES, "list", "list with final_info"]


class Tasks(Walk):
    """Takes turns at two tasks, of 2 and 3 steps, and names them only at its resets."""

    def __init__(self):
        super().__init__(3)

    def reset(self, *, seed=None, options=None):
        self.length = 5 - self.length
        info = {"task": "ab"[self.length - 2], "level": self.length - 2, "cost": 100.0}
        return super().reset(seed=seed)[0], info

    def step(self, action):
        observation, reward, done, truncated, _ = super().step(action)
        time = int(observation[0])
        info = {"cost": 0.5, "note": object(), "ragged": np.zeros(time), "maybe": None}
        if done:
            info |= {"won": np.bool_(time == 3), "end": {"time": time}}
        return observation.copy(), reward, done, truncated, info


def make(form):
    if form == "single":
        return Tasks()
    if form in MODES:
        return vector([Tasks] * 2, form)
    mode = "NextStep" if form == "list" else "SameStep"
    return gym.wrappers.vector.DictInfoToList(vector([Tasks] * 2, mode))


@pytest.mark.parametrize("form", FORMS)
def test_keys_and_groups(form, absl_log):
    metrics = tfm.MetricSet(
        [
            tfm.InfoMetric("cost"),
            tfm.InfoMetric("end/time", over="mean"),
            tfm.SuccessRateMetric(key="won"),
            tfm.GroupedMetric(tfm.AverageReturnMetric(), ["a", "b"], by="task", name="task"),
            tfm.GroupedMetric(tfm.AverageReturnMetric(), ["a", "b"], by="level", name="level"),
        ]
    )
    tfm.Driver(make(form), None, metrics).run(num_episodes=8)
    groups = {"a": 2, "b": 3, "macro": 2.5}
    assert list(metrics.results().values()) == [1.25, 2.5, 0.5, groups, groups]
    assert absl_log() == []


@pytest.mark.parametrize("form", FORMS)
def test_a_function_reads_info_and_the_final_observation(form):
    def at_the_end(rows):
        return rows.policy_info["next_observation"][:, 0] * tf.cast(rows.is_last(), tf.float32)

    metrics = [
        tfm.EpisodeSumMetric(at_the_end, "final"),
        tfm.EpisodeSumMetric(lambda rows: rows.policy_info["cost"], "cost"),
    ]
    assert tfm.evaluate(make(form), None, 4, metrics=metrics) == {"final": 2.5, "cost": 1.25}


@pytest.mark.parametrize("form", FORMS)
def test_a_key_that_never_comes_is_absent_and_reports_list_those_that_did(form):
    metrics = [tfm.InfoMetric("costs")]
    assert np.isnan(tfm.evaluate(make(form), None, 2, metrics=metrics)["costs"])
    tfm.Driver(make(form), None, metrics).run(num_episodes=2)
    report = tfm.StatsReporter("train", [], metrics).write_stats(0)
    assert not report.stats
    assert re.search(r"'costs'.*\['cost', 'end/time', 'level', 'maybe', ", report.absent["costs"])


class Wins(RewardSum):
    def call(self, trajectory):
        return super().call(trajectory.replace(reward=trajectory.policy_info["won"]))


@pytest.mark.parametrize(
    "make_metric", [lambda: tfm.EpisodeMetric("won", lambda step: step.policy_info["won"]), Wins]
)
def test_looking_up_a_key_before_it_has_come_fails_at_once_with_a_remedy(make_metric, absl_log):
    steps = tfm.EnvironmentSteps()
    with pytest.raises(KeyError) as caught:
        tfm.Driver(Tasks(), None, [steps, make_metric()]).run(num_episodes=2)
    (note,) = getattr(caught.value, "__notes__", absl_log())  # Python 3.10 has no notes.
    assert "policy_info.get(key, " in note
    assert steps.result() == 1


@pytest.mark.parametrize("form", FORMS)
def test_both_remedies_for_a_late_key_give_its_value(form):
    def with_default(step):
        return step.policy_info.get("won", tf.zeros_like(step.reward))

    metrics = [tfm.EpisodeMetric("get", with_default), tfm.EpisodeMetric("of", "info/won")]
    assert tfm.evaluate(make(form), None, 4, metrics=metrics) == {"get": 0.5, "of": 0.5}


def test_a_plain_function_gets_rows_of_one_structure_and_any_key_that_it_asks_for():
    rows = []
    tfm.Driver(Tasks(), None, rows.append).run(num_steps=3)
    stacked = tf.nest.map_structure(lambda *fields: np.concatenate(fields), *rows)
    assert list(stacked.policy_info) == ["is_success"]
    assert [row.policy_info["next_observation"].item() for row in rows] == [1, 2, 1]
    assert ["end/time" in row.policy_info for row in rows] == [False, True, True]
    assert [row.policy_info.get("end/time").item() for row in rows[1:]] == [2, 0]


def test_gymnasiums_episode_statistics_are_marked_by_the_outer_key():
    env = gym.wrappers.vector.RecordEpisodeStatistics(vector([lambda: Walk(2), lambda: Walk(4)]))
    metrics = [tfm.InfoMetric("episode/r", over="min")]
    assert list(tfm.evaluate(env, None, 2, metrics=metrics).values()) == [3]


@pytest.mark.parametrize("autoreset", ["next_step", "same_step"])
def test_a_group_named_at_a_reset_holds_through_rollouts(autoreset, absl_log):
    env = vector([Tasks] * 2, "NextStep" if autoreset == "next_step" else "SameStep")
    env = gym.wrappers.vector.DictInfoToList(env)
    metric = tfm.GroupedMetric(tfm.AverageReturnMetric(), ["a", "b"], by="task")
    recorder = tfm.Recorder(metric, autoreset)
    recorder.reset(info=env.reset()[1])
    for _ in range(4):
        steps = [env.step([0, 0])[1:] for _ in range(4)]
        recorder.rollout(*zip(*steps, strict=True))
        recorder.step(*env.step([0, 0])[1:])
    assert metric.result() == {"a": 2, "b": 3, "macro": 2.5}
    assert absl_log() == []


def test_a_graph_refuses_final_info():
    step = tf.function(tfm.Recorder(tfm.InfoMetric("cost"), "same_step").step)
    info = {"cost": tf.zeros(1), "final_info": {"cost": tf.ones(1)}}
    with pytest.raises(ValueError, match="does not read final_info"):
        step(tf.ones(1), tf.ones(1), info=info)


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function], ids=["eager", "graph"])
@pytest.mark.parametrize("hold", [list, tfm.MetricSet])
def test_users_code_changes_no_other_metric(hold, wrap, absl_log):
    rows, ours = [], [tfm.InfoMetric("is_success"), tfm.AverageReturnMetric()]
    own = [RewardSum(), tfm.EpisodeSumMetric(lambda step: step.reward, dtype=tf.float64)]
    metrics = hold([*ours, *own])
    step = wrap(
        tfm.Recorder([*(metrics if hold is list else [metrics]), rows.append], "same_step").step
    )
    for reward, is_last in [(1e8 + 1, False), (-1e8, True)]:
        step(np.array([reward]), np.array([is_last]), info={"is_success": np.array([0.125])})
    assert [metric.result() for metric in [*ours, own[1]]] == [0.25, 1, 1]
    assert wrap is tf.function or rows[0].policy_info["is_success"].dtype == bool
    assert not absl_log()


def test_a_subclass_gets_the_exact_numbers_of_its_key():
    class Share(tfm.InfoMetric):
        def call(self, trajectory):
            return super().call(trajectory)

    metric = Share("is_success")
    tfm.Recorder(metric, "same_step").step([0.0], [True], info={"is_success": np.array([0.25])})
    assert metric.result() == 0.25
