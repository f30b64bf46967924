"""Every statistic of `compare` against the library of the paper that defines them."""

import numpy as np
import pytest
from rliable import library, metrics

from tests.analysis.logs import write_run
from tfmetrics_logs.analysis import compare

SEEDS, TASKS, STEPS = 10, 8, [100, 200, 400, 800]
RESAMPLES = 2_000


@pytest.fixture(scope="module")
def scores():
    """`[seeds, tasks, steps]` for two methods, rounded so that there are ties."""
    rng = np.random.default_rng(0)
    rise = np.outer(rng.uniform(0.5, 1.5, TASKS), [0.2, 0.5, 0.8, 1])
    return {
        name: (rise * rng.normal(m, 0.2, (SEEDS, *rise.shape))).round(2)
        for name, m in [("a", 1), ("b", 0.9)]
    }


@pytest.fixture(scope="module")
def ours(scores, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    bounds = {str(task): (-task, 10**task) for task in range(TASKS)}
    for name, array in scores.items():
        for seed, task in np.ndindex(SEEDS, TASKS):
            low, high = bounds[str(task)]
            raw = low + (high - low) * array[seed, task]
            write_run(folder / name / str(task) / f"{seed}.csv", STEPS, raw)
    return compare({name: folder / name / "{task}" / "*" for name in scores}, bounds=bounds)


@pytest.fixture(autouse=True)
def _seeded():
    np.random.seed(0)  # rliable draws from NumPy's global generator.


def assert_agree(found, estimates, intervals, within):
    np.testing.assert_allclose(found["estimate"], estimates["a"], rtol=0, atol=1e-12)
    np.testing.assert_allclose(
        [found["low"], found["high"]], intervals["a"].squeeze(), rtol=0, atol=within
    )


@pytest.mark.parametrize("name", ["iqm", "mean", "median", "optimality_gap"])
def test_aggregates_agree(scores, ours, name):
    aggregate = getattr(metrics, f"aggregate_{name}")
    theirs = library.get_interval_estimates(
        {"a": scores["a"][..., -1]}, lambda x: np.array([aggregate(x)]), reps=RESAMPLES
    )
    assert_agree(ours["methods"]["a"][name], *theirs, within=0.01)


def test_the_probability_of_improvement_agrees(scores, ours):
    pair = {"a": (scores["a"][..., -1], scores["b"][..., -1])}
    theirs = library.get_interval_estimates(pair, metrics.probability_of_improvement, reps=1_000)
    assert_agree(ours["improvement"][0], *theirs, within=0.015)


def test_the_performance_profile_agrees(ours):
    profile, normalized = ours["profiles"]["a"], np.array(ours["methods"]["a"]["scores"])
    theirs = library.create_performance_profile({"a": normalized}, profile["thresholds"])
    assert_agree(profile, *theirs, within=1.001 / (SEEDS * TASKS))  # One run.


def test_the_sample_efficiency_curve_agrees(scores, ours):
    def iqm_at_each_step(x):
        return np.array([metrics.aggregate_iqm(x[..., step]) for step in range(len(STEPS))])

    theirs = library.get_interval_estimates({"a": scores["a"]}, iqm_at_each_step, reps=RESAMPLES)
    assert ours["efficiency"]["a"]["steps"] == STEPS
    assert_agree(ours["efficiency"]["a"], *theirs, within=0.01)
