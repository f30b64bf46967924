"""A metric of TF-Agents has a value for each seed of a run."""

import numpy as np
import pytest
import tensorflow as tf
from tf_agents.metrics import tf_metrics

import tfmetrics as tfm
from tests.training.test_seeds import DONE, ENVS, ITERATIONS, REWARDS, SEEDS, STEPS, curves

WINDOW = 5


def latest_returns(seed, iterations):
    """The mean of the last few, by a plain loop."""
    returns, totals = [], np.zeros(ENVS)
    rows = (each[:iterations, :, seed].reshape(-1, ENVS) for each in (REWARDS, DONE))
    for reward, done in zip(*rows, strict=True):
        totals += reward
        returns += totals[done].tolist()
        totals[done] = 0
    return np.mean(returns[-WINDOW:])


@pytest.mark.parametrize(
    "compile", [lambda function: function, tf.function], ids=["eager", "graph"]
)
def test_their_metric_follows_each_seed_through_a_resume(tmp_path, compile):
    for iterations in (2, ITERATIONS):
        theirs = tf_metrics.AverageReturnMetric("Theirs", batch_size=ENVS, buffer_size=WINDOW)
        options = {"metrics": [theirs], "save": (save := {}), "report_every": 1}
        with tfm.Run(tmp_path, iterations * STEPS * ENVS, seeds=SEEDS, **options) as run:
            save["recorder"] = tfm.Recorder(run.metrics, "same_step")
            record = compile(save["recorder"].step)
            for step in run:
                i = step // (STEPS * ENVS)
                for reward, done in zip(REWARDS[i], DONE[i], strict=True):
                    record(np.float32(reward), done)
    found = curves(tmp_path)
    for seed in range(SEEDS):
        expected = [latest_returns(seed, n + 1) for n in range(ITERATIONS)]
        np.testing.assert_allclose(found[seed, "Theirs"][:, 1], expected, rtol=1e-6)
