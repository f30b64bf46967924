"""Logs in the layouts that other tools write. The numbers in layouts/ are made up."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.analysis.logs import load_split, report, values, write
from tfmetrics_logs.analysis import compare, load, summarize

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

LAYOUTS = Path(__file__).parent / "layouts"


def curve(series):
    return series.axes["steps"].tolist(), series.values.tolist()


@pytest.mark.parametrize(
    ("path", "key", "steps", "expected"),
    [
        ("shared_step", "charts/episodic_return", [400] * 3 + [800] * 3, [5, 15, 70, 25, 35, 90]),
        (
            "zigzag",
            "episode_reward",
            [21, 40, 181, 200, 281, 300, 441, 460],
            [3, 1, 4, 2, 7, 5, 8, 6],
        ),
        ("purged", "loss", [0, 1, 2, 3], [1, 1, 5, 5]),
        ("rllib", "episode_reward_mean", [1000, 2000, 3000, 4000], [np.nan, 10, 30, 80]),
        ("rllib_nested", "env_runners/episode_return_mean", [4000, 8000, 12000], [20, 40, 60]),
        ("spinup", "AverageEpRet", [4000, 8000], [-60.5, -41]),
        ("rlkit", "evaluation/Average Returns", [3000, 5500], [2.5, 9]),
        ("baselines", "EpRewMean", [512, 1024], [0.1, 0.4]),
        ("wandb.csv", "reward", [50, 100], [3, 4]),
        ("tensorboard.json", "Value", [256, 512], [0.25, 0.75]),
        ("sb3_eval", "eval/mean_reward", [500, 1000], [2, 15]),
        ("two_games", "Breakout/r", [900, 1800], [200, 300]),
        ("two_games", "Pong/r", [900, 1800], [-21, -20]),
        ("success", "is_success", [50, 100, 150, 200], [0, 1, 1, 1]),
    ],
)
def test_a_layout_gives_its_curve(path, key, steps, expected):
    np.testing.assert_equal(curve(load(LAYOUTS / path)[key]), (steps, expected))


@pytest.mark.parametrize(
    ("path", "message", "key", "expected"),
    [
        ("zero_tail", "skipped 300 bytes", "loss", [3, 2, 1]),
        ("accounting.csv", "column 'entropy_loss' .* is skipped", "reward", [1.5, 2.5]),
    ],
)
def test_what_is_left_out_is_warned_of(path, message, key, expected):
    with pytest.warns(UserWarning, match=message):
        assert values(LAYOUTS / path)[key] == expected


@pytest.mark.parametrize("cell", ["12%", "$3", "tensor(0.5)", "1.5 s", "0.69-", "3k"])
def test_a_column_of_dressed_numbers_is_named(tmp_path, cell):
    with pytest.warns(UserWarning, match="column 'b'"):
        load(write(tmp_path / "a.csv", f"a,b\n1,{cell}\n"))


def test_flags_are_numbers_unless_among_text(tmp_path):
    table = "a,won,mode\n1,TRUE,true\n2,,true\n3,false,auto\n"
    assert values(write(tmp_path / "a.csv", table)) == {"a": [1, 2, 3], "won": [1, 0]}
    assert values(write(tmp_path / "a.jsonl", '{"won": true}\n{"won": false}\n')) == {"won": [1, 0]}
    assert summarize(LAYOUTS / "success")["is_success"]["mean"] == 0.75


@pytest.mark.parametrize(
    ("others", "steps"),
    [
        ("Iteration", "TotalEnvSteps"),
        ("Epoch", "Number of env steps total"),
        ("misc/nupdates", "misc/total_timesteps"),
        ("evaluator_steps", "actor_steps"),
        ("_step", "global_step"),
        ("episode", "frame"),
        ("frame", "step"),
        ("training_iteration", "timesteps_total"),
        ("loss", "epoch"),
        ("Epoch", "Total Env Interacts"),
    ],
)
def test_steps_come_from_the_best_known_column(tmp_path, others, steps):
    run = load(write(tmp_path / "a.csv", f"{others},{steps},a\n1,100,0\n2,300,0\n"))
    assert run["a"].axes["steps"].tolist() == [100, 300]


def test_a_column_is_an_axis_only_if_it_behaves_like_one(tmp_path):
    assert list(load(LAYOUTS / "rllib")["episode_reward_mean"].axes) == ["steps", "time"]
    noise = np.random.default_rng(0).integers(9, 200, 50).tolist()
    rows = "".join(f"{x},{x / 7},{i},1\n" for i, x in enumerate(noise))
    run = load(write(tmp_path / "a.csv", "steps,time,epoch,a\n" + rows))
    np.testing.assert_equal(run["a"].axes, {"steps": range(50)})
    with pytest.warns(UserWarning, match="'steps' does not rise .* --step_key"):
        run = load(write(tmp_path / "b.csv", "steps,time,b,a\n" + rows))
    assert (run["a"].axes, len(run["a"].values)) == ({}, 50)


def test_a_counter_that_stands_still_gives_way_to_one_that_moves(tmp_path):
    run = load(write(tmp_path / "a.csv", "timesteps_total,training_iteration,a\n0,1,5\n0,2,6\n"))
    assert curve(run["a"]) == ([1, 2], [5, 6])


def test_step_key_names_any_other_column_or_key(tmp_path):
    run = load(LAYOUTS / "rlkit", step_key="evaluation/num steps total")
    assert curve(run["evaluation/Average Returns"]) == ([500, 1000], [2.5, 9])
    ours = write(tmp_path / "log", report(1, a=1, frames=40) + report(2, a=2, frames=80))
    assert curve(load(ours, step_key="frames")["a"]) == ([40, 80], [1, 2])
    assert curve(load(ours, step_key="step")["a"]) == ([1, 2], [1, 2])
    with pytest.raises(ValueError, match=r"No key 'tick' .* 'frames'"):
        load(ours, step_key="tick")


@pytest.mark.parametrize(
    ("run", "score"), [("baselines", 0.4), ("rlkit", 9), ("rllib", 80), ("sb3_eval", 15)]
)
def test_compare_finds_the_return_unasked(run, score):
    with pytest.warns(UserWarning, match="too few seeds"):
        result = compare({"a": LAYOUTS / run}, resamples=100, target=100)
    assert result["methods"]["a"]["scores"] == [[score]]


def test_properties_come_from_configs_and_logs(tmp_path):
    assert load(LAYOUTS / "rllib").properties == {"lr": 0.001, "model/fcnet_hiddens": [64, 64]}
    assert load(LAYOUTS / "spinup/progress.txt").properties == {"exp_name": "ppo", "seed": 0}
    assert load(LAYOUTS / "success").properties == {"env_id": "Reach"}
    nested = load(LAYOUTS / "rllib_nested")
    assert (nested.properties, "config/lr" in nested) == ({"lr": 0.001}, False)

    logged = [("train", {"lr": 1}), ("train", {"lr": 2}), ("train", {"n": 3}), ("eval", {"n": 4})]
    lines = (json.dumps({"format_version": 1, "category": c, "properties": p}) for c, p in logged)
    write(tmp_path / "stats.jsonl", "\n".join(lines) + "\n" + report(1, a=1))
    write(tmp_path / "config.json", '{"lr": 0, "net": {"depth": 2}}')
    assert load(tmp_path).properties == {"lr": 2, "net/depth": 2, "train/n": 3, "eval/n": 4}
    write(tmp_path / "variant.json", '{"algorithm": "SAC"}')
    assert load(tmp_path).properties["algorithm"] == "SAC"
    write(tmp_path / "params.json", "{")
    with pytest.warns(UserWarning, match=r"params\.json gives no properties"):
        assert load(tmp_path).properties["lr"] == 2


def test_a_second_log_of_the_same_run_only_adds_keys(tmp_path):
    shutil.copy(LAYOUTS / "sb3_eval/evaluations.npz", tmp_path)
    write(tmp_path / "progress.csv", "time/total_timesteps,eval/mean_reward\n500,2.1\n")
    write(tmp_path / "wandb-summary.json", '{"_step": 3, "loss": 1}')
    found = values(tmp_path)
    assert (found["eval/mean_reward"], found["eval/mean_ep_length"]) == ([2.1], [6, 25])
    assert "loss" not in found


def test_a_table_of_several_runs_is_split():
    runs = load_split(LAYOUTS / "published.csv", ["seed", "absent"])
    assert [Path(name).name for name in runs] == [f"published.csv[seed={i}]" for i in (1, 2, 3)]
    for seed, run in enumerate(runs.values(), 1):
        assert curve(run["episode_reward"]) == ([0, 1000, 2000], [seed, 10 + seed, 20 + seed])
        assert run.properties == {"agent": "ours", "task": "walk", "seed": seed}
    assert list(load_split(LAYOUTS / "wandb.csv", ["seed"])) == [str(LAYOUTS / "wandb.csv")]


def test_json_splits_by_a_label_and_a_row_without_one_is_refused(tmp_path):
    rows = [{"lr": lr, "step": step, "a": step * lr} for step in (2, 4) for lr in (0.5, 1)]
    runs = load_split(write(tmp_path / "a.json", json.dumps(rows, indent=1)), ["lr"]).values()
    assert [(run.properties["lr"], run["a"].values.tolist()) for run in runs] == [
        (0.5, [1, 2]),
        (1, [2, 4]),
    ]
    with pytest.raises(ValueError, match="line 3: the row needs a value for 'seed'"):
        load_split(write(tmp_path / "a.csv", "seed,a\n1,2\n,3\n"), ["seed"])
