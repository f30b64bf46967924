import gin
import numpy as np
import pytest

import tfmetrics as tfm
from tests.catalogue import RewardSum
from tests.collect.environments import MODES, Corridor, corridors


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
