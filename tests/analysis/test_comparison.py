"""Statistics against their definitions in plain Python, and scores from logs."""

import itertools
import statistics

import numpy as np
import pytest
import scipy.stats

from tests.analysis.logs import SB3, write, write_run
from tfmetrics_logs.analysis import compare

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:.*too few seeds")


def by_definition(scores):
    pooled = sorted(score for run in scores for score in run)
    quarter = len(pooled) // 4
    task_means = [statistics.fmean(task) for task in zip(*scores, strict=True)]
    return {
        "iqm": statistics.fmean(pooled[quarter : len(pooled) - quarter]),
        "mean": statistics.fmean(task_means),
        "median": statistics.median(task_means),
        "optimality_gap": 1 - statistics.fmean(min(score, 1) for score in pooled),
    }


def ends(interval):
    return interval["low"], interval["high"]


def test_estimates_and_intervals_match_the_exact_stratified_bootstrap():
    scores = np.array([[0.1, 0.9, 2.0], [0.35, 1.4, 2.3], [0.7, 0.55, 1.1]])
    found = compare({"a": scores}, resamples=50_000, confidence=0.8)["methods"]["a"]
    each_task = [itertools.product(task, repeat=3) for task in scores.T.tolist()]
    every = [by_definition(list(zip(*t, strict=True))) for t in itertools.product(*each_task)]
    for name, estimate in by_definition(scores.tolist()).items():
        assert found[name]["estimate"] == pytest.approx(estimate, rel=1e-12)
        exact = [resample[name] for resample in every]
        for end, level in zip(ends(found[name]), (0.1, 0.9), strict=True):
            low, high = np.quantile(exact, [level - 0.01, level + 0.01])
            assert low - 1e-12 <= end <= high + 1e-12


def test_improvement_is_the_mean_mann_whitney_share_with_ties():
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 5, (10, 4)), rng.integers(0, 4, (7, 4))
    (found,) = compare({"a": a, "b": b}, resamples=4000)["improvement"]
    assert found["estimate"] == pytest.approx(scipy.stats.mannwhitneyu(a, b).statistic.mean() / 70)
    resampled = [
        np.take_along_axis(m[None], rng.integers(len(m), size=(4000, *m.shape)), 1) for m in (a, b)
    ]
    shares = scipy.stats.mannwhitneyu(*resampled, axis=1, method="asymptotic").statistic / 70
    assert ends(found) == pytest.approx(np.quantile(shares.mean(-1), [0.025, 0.975]), abs=0.015)


def test_the_seed_alone_decides_the_intervals():
    methods = {"a": np.random.default_rng(0).random(10)}
    first, again, other = (compare(methods, seed=seed, resamples=500) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(("shape", "enough"), [((1, 20), False), ((9,), False), ((5, 2), True)])
def test_too_few_seeds_give_a_warning(shape, enough, recwarn):
    method = compare({"a": np.full(shape, 0.5)}, resamples=100)["methods"]["a"]
    assert method["enough_seeds"] == enough
    assert any("too few seeds" in str(warning.message) for warning in recwarn) != enough
    assert np.isnan(method["iqm"]["low"]) == (shape[0] == 1)


@pytest.mark.parametrize(
    ("shape", "needed"), [((6,), "10 on a single task"), ((4, 3), "5 on each task")]
)
def test_the_warning_says_how_many_seeds_are_needed(shape, needed):
    with pytest.warns(UserWarning, match=f"A method needs {needed}"):
        compare({"a": np.full(shape, 0.5)}, resamples=100)


def test_at_the_shortest_run_nothing_is_extrapolated(tmp_path):
    runs = {"a0": (0, 1000, 1), "a1": (100, 900, 3), "b0": (0, 2000, 4), "b1": (0, 2000, 6)}
    for name, (first, last, slope) in runs.items():
        steps = np.arange(first, last + 1, 50)
        write_run(tmp_path / f"{name}.csv", steps, slope * steps)
    result = compare({n: tmp_path / f"{n}*" for n in "ab"}, at="shortest", resamples=200)
    assert result["cut_short"] == {"": str(tmp_path / "a1.csv")}
    assert result["methods"]["a"]["scores"] == [[875], [3 * 875]]  # Steps 850 and 900.
    assert result["methods"]["b"]["scores"] == [[4 * 875], [6 * 875]]
    a, b = result["curves"][""].values()
    assert (a["steps"][0], a["steps"][-1], b["steps"][0], b["steps"][-1]) == (100, 900, 0, 2000)
    assert set(a["steps"]) < set(b["steps"])
    for name, slope in {"low": 1, "estimate": 2, "high": 3}.items():
        assert a[name] == pytest.approx(slope * np.array(a["steps"]))


def test_every_episode_counts_in_a_curve(tmp_path):
    log = write_run(tmp_path / "a.csv", range(10_000), [0, 1] * 5000)
    assert compare({"a": log})["curves"][""]["a"]["estimate"] == pytest.approx([0.5] * 50, abs=0.01)


@pytest.fixture
def tasks(tmp_path):
    for task, score in {"pole": 100, "car": -150}.items():
        for seed in range(2):
            write_run(tmp_path / f"run_{task}_s{seed}" / "log.csv", [1], [score + 10 * seed])
    return str(tmp_path / "run_{task}_s?")


def test_tasks_bounds_and_the_figure(tmp_path, tasks, figures):
    bounds = {"pole": (0, 200), "car": (-200, -100)}
    result = compare({"a": tasks, "b": [tasks, tasks]}, bounds=bounds, out=tmp_path / "a.png")
    assert result["tasks"] == ["car", "pole"]
    assert result["methods"]["b"]["scores"] == [[0.5, 0.5], [0.6, 0.55]]
    assert result["improvement"][0]["estimate"] == 0.5
    car, pole, iqm, *others = figures[0].axes
    assert (car.get_title(), pole.get_title(), len(others)) == ("car", "pole", 3)
    interval, estimate = (line.get_xdata().tolist() for line in iqm.lines[:2])
    assert (interval, estimate) == (list(ends(result["methods"]["a"]["iqm"])), [0.525])
    with pytest.warns(UserWarning, match="Without bounds"):
        compare({"a": tasks}, resamples=100)


def test_faulty_sets_of_runs_are_refused(tmp_path, tasks):
    def refused(message, methods, **options):
        with pytest.raises(ValueError, match=message):
            compare(methods, resamples=100, **options)

    refused("Nothing matches", {"a": tmp_path / "none*"})
    refused("The tasks differ", {"a": tasks, "b": tmp_path / "run_pole*"})
    refused("Cannot tell which part", {"a": tmp_path / "{task}_*"})
    refused("for task 'car'", {"a": tasks}, bounds={"pole": (0, 1)})
    refused("No key 'loss' .* 'return'", {"a": tasks}, key="loss")
    refused("Name the key .* 'loss'", {"a": write(tmp_path / "x", "step,loss\n1,2\n")})
    refused("does not give the steps", {"a": write(tmp_path / "x", "episode,reward\n1,1\n")})
    refused("several values and no steps", {"a": write(tmp_path / "x", "reward\n1\n2\n")})
    refused("NaN or infinite at step 2", {"a": write_run(tmp_path / "x", [1, 2], [1, "nan"])})
    early, late = write_run(tmp_path / "x", [1], [1]), write_run(tmp_path / "y", [2], [1])
    refused("y begins after step 1", {"a": early, "b": late}, at="shortest")
    write_run(tmp_path / "run_car_s2" / "log.csv", [1], [0])
    refused("same number of seeds", {"a": tasks})


def test_the_monitor_files_of_one_folder_are_seeds_only_on_request():
    with pytest.raises(ValueError, match=r"match the folder instead.* --repeats seeds"):
        compare({"a": SB3 / "*.monitor.csv"}, resamples=100)
    result = compare({"a": SB3 / "*.monitor.csv"}, resamples=100, repeats="seeds")
    assert result["methods"]["a"]["seeds"] == 2


@pytest.mark.parametrize(
    "options",
    [
        {"methods": {}},
        {"methods": {"a": np.array([1, np.nan])}},
        {"methods": {"a": [1, 2]}},
        {"methods": {"a": np.ones(2), "b": SB3}},
        {"last": 2},
        {"target": np.nan},
        {"confidence": 95},
        {"resamples": 1},
        {"seed": -1},
        {"bounds": (1, 1)},
        {"out": "a.txt"},
        {"at": "best"},
        {"at": -1},
        {"scale": {"a": 0}},
        {"exclude": "0"},
        {"repeats": "mean"},
        {"statistic": "max"},
    ],
)
def test_bad_arguments_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        compare(**{"methods": {"a": np.ones(2)}, **options})
