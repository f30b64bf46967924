"""What a paper needs of `compare`: uneven runs, directions, Atari, profiles and other axes."""

import statistics

import numpy as np
import pytest
import scipy.stats

from tests.analysis.logs import write, write_run
from tfmetrics_logs.analysis import compare

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:.*too few seeds")


def test_nan_before_the_first_number_is_passed_over(tmp_path):
    log = write_run(tmp_path / "a.csv", [1, 2, 3, 4], ["nan", "nan", 5, 7])
    result = compare({"a": log}, last=1)
    assert result["methods"]["a"]["scores"] == [[6]]
    assert result["curves"][""]["a"]["steps"] == [3, 4]


@pytest.mark.parametrize(
    ("values", "step"), [(["nan", 1, "nan"], 3), (["nan"] * 3, 1), (["inf", 1, 1], 1)]
)
def test_any_other_nan_is_a_divergence(tmp_path, values, step):
    with pytest.raises(ValueError, match=f"NaN or infinite at step {step}"):
        compare({"a": write_run(tmp_path / "a.csv", [1, 2, 3], values)})


@pytest.mark.parametrize("died", [82, 98])
def test_a_seed_that_died_is_named_with_the_step(tmp_path, died):
    for task, seed in np.ndindex(2, 2):
        steps = range(1000, 1000 * (died if (task, seed) == (1, 1) else 100) + 1, 1000)
        write_run(tmp_path / f"t{task}" / f"s{seed}.csv", steps, steps)
    options = {"methods": {"a": tmp_path / "{task}/*"}, "bounds": (0, 1), "table": "markdown"}
    result, dead = compare(**options, last=0), str(tmp_path / "t1" / "s1.csv")
    assert result["scored_at"] == {"t0": 100_000, "t1": 100_000}
    assert result["methods"]["a"]["scores"] == [[100_000, 100_000], [100_000, died * 1000]]
    assert result["short_runs"] == [{"method": "a", "task": "t1", "run": dead, "end": died * 1000}]
    assert f"s1.csv ends at step {died},000, and keeps its last score." in result["table"]
    result = compare(**options, at="shortest")
    assert result["scored_at"] == {"t0": 100_000, "t1": died * 1000}
    assert result["cut_short"] == {"t1": dead}
    assert f"| t1 (at step {died},000) |" in result["table"]


def test_an_unfinished_last_episode_is_no_death(tmp_path):
    write_run(tmp_path / "a.csv", np.cumsum([10, 30] * 24), [0] * 48)
    write_run(tmp_path / "b.csv", np.cumsum([10, 30] * 25), [0] * 50)
    assert compare({"a": tmp_path / "*"}, resamples=100)["cut_short"] == {}


def test_one_missing_seed_of_130_only_warns(tmp_path):
    scores = np.random.default_rng(0).random((2, 26, 5)).tolist()
    del scores[0][7][4]
    for name, by_task in zip("ab", scores, strict=True):
        for task, seeds in enumerate(by_task):
            for seed, score in enumerate(seeds):
                write_run(tmp_path / name / f"t{task:02}" / f"{seed}.csv", [1], [score])
    with pytest.warns(UserWarning, match="a has 5 seeds a task, but 4 on 't07'"):
        result = compare({n: tmp_path / n / "{task}/*" for n in "ab"}, bounds=(0, 1), resamples=100)
    a, pooled = result["methods"]["a"], sorted(s for task in scores[0] for s in task)
    assert (a["seeds"], a["enough_seeds"], a["by_task"]["t07"]["seeds"]) == (5, True, 4)
    assert np.argwhere(np.isnan(a["scores"])).tolist() == [[4, 7]]
    assert a["iqm"]["estimate"] == pytest.approx(statistics.fmean(pooled[32:-32]))
    assert a["iqm"]["low"] < a["iqm"]["estimate"] < a["iqm"]["high"]
    assert result["efficiency"]["a"]["estimate"] == pytest.approx([a["iqm"]["estimate"]])
    assert a["mean"]["estimate"] == pytest.approx(np.mean([np.mean(task) for task in scores[0]]))
    shares = [
        scipy.stats.mannwhitneyu(x, y).statistic / (len(x) * len(y))
        for x, y in zip(*scores, strict=True)
    ]
    assert result["improvement"][0]["estimate"] == pytest.approx(np.mean(shares))


def test_mode_min_mirrors_mode_max_and_keeps_the_sign():
    a, b = np.random.default_rng(0).integers(1, 9, (2, 6, 3))
    low = compare({"a": a, "b": b}, mode="min", target=2, resamples=200)
    high = compare({"a": -a, "b": -b}, target=-2, resamples=200)
    assert low["methods"]["a"]["scores"] == a.tolist()
    assert low["methods"]["a"]["mean"]["estimate"] == pytest.approx(a.mean())
    assert low["methods"]["a"]["optimality_gap"] == high["methods"]["a"]["optimality_gap"]
    assert low["improvement"] == high["improvement"]
    assert low["profiles"]["a"]["estimate"] == high["profiles"]["a"]["estimate"][::-1]
    with pytest.raises(ValueError, match="already make lower better"):
        compare({"a": a}, mode="min", bounds=(1, 0))


def test_a_profile_steps_at_every_score_and_resamples_within_tasks():
    scores = np.array([[0, 5], [1, 5], [1, 7], [2, 9]])
    profile = compare({"a": scores}, resamples=500)["profiles"]["a"]
    assert profile["thresholds"] == pytest.approx([0, 0, 1, 2, 5, 7, 9])
    assert profile["estimate"] == [1, 7 / 8, 5 / 8, 4 / 8, 2 / 8, 1 / 8, 0]
    assert profile["low"][3] == profile["high"][3] == 0.5  # Between the two tasks.
    assert profile["low"][2] < 5 / 8 < profile["high"][2]


def test_efficiency_pools_normalised_runs_up_to_the_budget(tmp_path):
    for seed in range(2):
        write_run(tmp_path / f"short{seed}.csv", [10, 20], [seed, 10 + seed])
        write_run(tmp_path / f"long{seed}.csv", [0, 20, 40], [0, 400, 400])
    bounds = {"short": (0, 10), "long": (0, 100)}
    result = compare({"a": tmp_path / "{task}?.csv"}, bounds=bounds)
    assert (result["scored_at"], result["short_runs"]) == ({"long": 40, "short": 20}, [])
    curve = result["efficiency"]["a"]
    assert curve["steps"] == [10, 20, 40]
    assert curve["estimate"] == pytest.approx([(0.1 + 2) / 2, (1.1 + 4) / 2, (1.1 + 4) / 2])


def test_wall_time_is_the_axis_and_the_budget(tmp_path):
    slow = write(tmp_path / "slow.csv", "step,time,return\n1,20,1\n2,40,2\n3,60,3\n")
    fast = write(tmp_path / "fast.csv", "step,time,return\n1,10,1\n2,20,2\n3,30,3\n")
    with pytest.raises(ValueError, match=r"30\.0 s for fast, and 60\.0 s for slow"):
        compare({"slow": slow, "fast": fast}, x="time")
    result = compare({"slow": slow, "fast": fast}, x="time", at=30)
    assert result["curves"][""]["fast"]["time"] == [10, 20, 30]
    assert [m["scores"] for m in result["methods"].values()] == [[[1.5]], [[3]]]
    with pytest.raises(ValueError, match="does not give the time"):
        compare({"a": write_run(tmp_path / "a.csv", [1], [1])}, x="time")


@pytest.mark.parametrize(
    ("random", "human", "spellings"),
    [
        (307.3, 6951.6, ["ms_pacman", "Ms. Pac-Man", "MsPacmanNoFrameskip-v4", "ALE_MsPacman-v5"]),
        (-20.7, 14.6, ["PongDeterministic-v4", "atari100k_pong", "Pong-ram-v0", "atari_pong"]),
        (0, 4753.3, ["Montezuma's Revenge", "MontezumaRevenge-v5"]),
        (533.4, 11693.2, ["Up'n Down", "Up and Down", "UpNDown"]),
        (227.8, 7127.7, ["alien", "ALE-Alien-v5"]),
    ],
)
def test_atari_games_as_people_spell_them_are_one_task(tmp_path, random, human, spellings):
    for index, spelling in enumerate(spellings):
        write_run(tmp_path / str(index) / f"{spelling}.csv", [1], [(random + 3 * human) / 4])
    methods = {name: tmp_path / str(i) / "{task}.csv" for i, name in enumerate(spellings)}
    result = compare(methods, bounds="atari")
    assert result["bounds"] == {spellings[0]: [random, human]}
    for method in result["methods"].values():
        assert method["iqm"]["estimate"] == pytest.approx(0.75)


def test_two_versions_of_a_game_stay_apart_and_other_games_are_refused(tmp_path):
    for task in ("Pong-v4", "Pong-v5"):
        write_run(tmp_path / f"{task}.csv", [1], [0])
    methods = {"a": tmp_path / "{task}.csv"}
    assert compare(methods, bounds="atari")["tasks"] == ["Pong-v4", "Pong-v5"]
    write_run(tmp_path / "Pitfall2-v5.csv", [1], [0])
    with pytest.raises(ValueError, match=r"no game 'Pitfall2-v5'.* zaxxon"):
        compare(methods, bounds="atari")


@pytest.mark.parametrize(
    "options",
    [
        {"mode": "lowest"},
        {"x": "frames"},
        {"bounds": "procgen"},
        {"table": "html"},
        {"figure": "pie", "out": "a.png"},
        {"figure": "profile"},
        {"figure": "curves", "out": "a.png"},
        {"figure": "improvement", "out": "a.png"},
        {"group_by": "lr"},
        {"methods": np.ones(2)},
        {"methods": {"a": np.ma.masked_equal([1, 2], 2)}},
    ],
)
def test_bad_arguments_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        compare(**{"methods": {"a": np.ones(2)}, **options})
