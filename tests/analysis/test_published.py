"""Results in the shapes in which people publish them. The numbers in published/ are made up."""

import gzip
import json
import pickle
from pathlib import Path

import numpy as np
import pytest

from tests.analysis.logs import EPISODE_HEADER, report, values, write, write_run
from tfmetrics_logs.analysis import compare, load, summarize, to_frame

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning", "ignore:.*too few seeds", "ignore:Without bounds"
)

PUBLISHED = Path(__file__).parent / "published"
LAYOUTS = Path(__file__).parent / "layouts"


def scores(path, **options):
    """Each task's scores."""
    result = compare({"a": PUBLISHED / path}, resamples=100, **options)
    by_task = np.transpose(result["methods"]["a"]["scores"]).round(9).tolist()
    return dict(zip(result["tasks"], by_task, strict=True))


@pytest.mark.parametrize(
    ("path", "options", "expected"),
    [
        ("long_metrics.csv", {"key": "avg_return"}, {"": [500, 600]}),
        ("long_metrics.csv", {"key": "avg_success", "task_by": "env_name"}, {"dog_run": [0, 0]}),
        ("other_spelling.csv", {}, {"": [300, 400]}),
        ("seed_column_by_step.csv", {}, {"": [10, 20, 30]}),
        ("unlabelled_seeds.json", {"repeats": "seeds"}, {"": [10, 20, 30]}),
        ("unlabelled_seeds.json", {"repeats": "pool"}, {"": [20]}),
        ("unlabelled_seeds.json", {"repeats": "last"}, {"": [30]}),
        ("reward_and_return.csv", {}, {"": [500]}),
        ("key_by_task/{task}.csv", {"key": ["reward", "success"]}, {"lift": [0.5], "walk": [800]}),
        ("key_by_task/{task}.csv", {"exclude": "lift"}, {"walk": [800]}),
        ("final_scores.json", {"bounds": "atari"}, {"Boxing": [0, 2], "Pong": [0, 1]}),
        ("final_scores.csv", {"bounds": "atari"}, {"Boxing": [0, 2], "Pong": [0, 1]}),
        ("final_scores.csv", {"exclude": "boxing"}, {"Pong": [-20.7, 14.6]}),
        ("curves_as_lists.json", {}, {"": [10, 20]}),
        ("curves_as_lists.json.gz", {}, {"": [10, 20]}),
        ("sacred", {}, {"": [4]}),
        ("mlflow", {}, {"": [2.5]}),
        ("two_axes", {"key": "EpRet"}, {"": [2]}),
        ("curve.npy", {"repeats": "seeds"}, {"": [1, 2, 4]}),
        (LAYOUTS / "started_over.csv", {"repeats": "last"}, {"": [4]}),
        (LAYOUTS / "started_over", {"repeats": "last"}, {"": [9]}),
    ],
)
def test_published_files_give_their_scores(path, options, expected):
    assert scores(path, **options) == expected


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("long_metrics.csv", {"key": "value"}, "No key 'value' .* 'avg_return', 'avg_success'"),
        ("long_metrics.csv", {"split_by": "metric"}, "'metric' names the keys"),
        ("unlabelled_seeds.json", {}, "its steps start over.* --repeats seeds"),
        (LAYOUTS / "started_over", {}, "its steps start over"),
        ("curve.npy", {}, "several values and no steps"),
        ("aligned_tabs.txt", {}, "line 2: 5 cells under a header of 6"),
        ("final_scores.csv", {"exclude": "Qbert"}, "'Qbert', which is no run and no task"),
        ("final_scores.csv", {"scale": {"b": 2}}, "scale names 'b'"),
    ],
)
def test_unclear_published_files_are_refused(path, options, message):
    with pytest.raises(ValueError, match=message):
        scores(path, **options)


@pytest.mark.parametrize(
    ("path", "key", "steps", "expected"),
    [
        ("sacred", "test_return_mean", [100, 200, 300], [1, 2, 4]),
        ("sacred/info.json", "loss", [150, 250], [0.5, 0.25]),
        ("mlflow", "rollout/ep_rew_mean", [100, 200], [1.5, 2.5]),
        ("curve.npy", "value", [], [1, 2, 4]),
        ("chart_export.csv", "a - return", [100, 200, 400], [1, 2, 3]),
        ("chart_export.csv", "b - return", [200, 400], [5, 6]),
        ("two_axes", "EpRet", [2048, 4096], [1, 2]),
        ("cut_last_line.csv", "return", [100, 200], [395.5, 4]),
        ("curves_as_lists.json", "ys", [100, 300, 100, 200, 300], [-21, 10, -20, -5, 20]),
    ],
)
def test_published_files_give_their_steps_and_values(path, key, steps, expected):
    series = load(PUBLISHED / path)[key]
    assert (list(series.axes.get("steps", [])), list(series.values)) == (steps, expected)


def test_published_files_give_their_properties_and_labels():
    assert load(PUBLISHED / "mlflow").properties == {"lr": 0.001}
    assert load(PUBLISHED / "sacred").properties == {"name": "qmix", "seed": 1}
    assert "events/EpRet" in load(PUBLISHED / "two_axes")
    frame = to_frame(PUBLISHED / "curves_as_lists.json").groupby(["task", "method", "seed", "key"])
    last = {("atari_pong", "m", 0, "ys"): 10, ("atari_pong", "m", 1, "ys"): 20}
    assert frame["value"].last().to_dict() == last


def test_a_summary_keeps_tasks_apart():
    found = {key: row["max"] for key, row in summarize(PUBLISHED / "final_scores.csv").items()}
    assert found == {"score[game=Pong]": 14.6, "score[game=Boxing]": 24.1}


def test_two_spellings_are_one_task():
    methods = {"a": PUBLISHED / "long_metrics.csv", "b": PUBLISHED / "other_spelling.csv"}
    result = compare(methods, key=["avg_return", "value"], bounds={"Dog-Run": (0, 100)})
    assert (result["tasks"], result["methods"]["b"]["scores"]) == (["dog_run"], [[3], [4]])


def test_a_label_may_be_spelt_in_several_ways_but_a_total_is_none(tmp_path):
    table = "task,seed,score\nw-1-11,0,1\nW_1_11 ,1,2\nw-11-1,0,3\nw-11-1,1,4\n"
    assert scores(write(tmp_path / "a.csv", table)) == {"w-1-11": [1, 2], "w-11-1": [3, 4]}
    with pytest.raises(ValueError, match="line 6: 'Total' seems to sum up"):
        scores(write(tmp_path / "a.csv", table + "Total,2,10\n"))


def test_one_dead_seed_moves_nobody_else():
    names = ("ours", "rival", "baseline")
    result = compare({name: PUBLISHED / f"short_run/{name}.csv" for name in names}, resamples=100)
    found = [method["scores"] for method in result["methods"].values()]
    assert found == [[[1000], [1000]], [[500], [500]], [[100], [20]]]
    assert result["curves"][""]["baseline"]["steps"][-1] == 100
    assert [Path(run["run"]).name for run in result["short_runs"]] == ["baseline.csv[seed=1]"]


def test_a_task_on_which_most_seeds_died_cuts_no_curve(tmp_path):
    for task, seed in np.ndindex(5, 3):
        steps = range(10, 21 if task == 0 and seed else 101, 10)
        write_run(tmp_path / f"t{task}" / f"{seed}.csv", steps, steps)
    result = compare({"a": tmp_path / "{task}/*"}, bounds=(0, 100), last=0, resamples=100)
    assert [row[0] for row in result["methods"]["a"]["scores"]] == [1, 0.2, 0.2]
    assert (result["efficiency"]["a"]["steps"][-1], len(result["short_runs"])) == (100, 2)


def test_last_1_covers_every_episode(tmp_path):
    methods = {name: PUBLISHED / "evaluation" / name for name in "ab"}
    with pytest.raises(ValueError, match=r"budgets differ.* --at"):
        compare(methods, last=1)
    result = compare(methods, last=1, at="end")
    assert [method["scores"] for method in result["methods"].values()] == [[[15]], [[20]]]
    methods["a"] = write(tmp_path / "monitor.csv", "r,l,t\n10,130,1\n20,130,2\n")
    result = compare(methods, last=1)
    assert [method["scores"] for method in result["methods"].values()] == [[[15]], [[20]]]


def test_final_scores_stand_beside_curves(tmp_path):
    for game, score in {"pong": 14.6, "boxing": 6.1}.items():
        write_run(tmp_path / f"{game}.csv", [1, 100], [0, score])
    methods = {"ours": tmp_path / "{task}.csv", "paper": PUBLISHED / "final_scores.json"}
    result = compare(methods, key=["return", "score"], bounds="atari", out=tmp_path / "a.svg")
    assert [m["mean"]["estimate"] for m in result["methods"].values()] == pytest.approx([0.75] * 2)
    assert list(result["efficiency"]) == ["ours"]


@pytest.mark.parametrize(
    ("table", "message", "options", "expected"),
    [
        ("step,r\n1,1\n1,3\n2,5\n2,7\n", "several values at", {"repeats": "seeds"}, [5, 7]),
        ("step,r\n1,1\n1,3\n2,5\n2,7\n", "several values at", {"repeats": "pool"}, [6]),
        ("step,r\n1,1\n1,3\n2,5\n2,7\n", "several values at", {"repeats": "last"}, [7]),
        ("n,step,r\n1,1,1\n2,1,3\n1,2,5\n2,2,7\n", "--split_by", {"split_by": "n"}, [5, 7]),
        (
            "step,r\n0,0\n5,1\n0,0\n4,1\n5,2\n0,0\n5,3\n",
            "start over",
            {"repeats": "seeds"},
            [1, 2, 3],
        ),
        ("step,r\n1,1\n20,2\n40,3\n25,4\n", "steps go back", {"repeats": "last"}, [4]),
        ("net,step,r\na,10,1\nb,13,2\na,99,3\nb,97,4\n", "'net'", {"split_by": "net"}, [3, 4]),
        ("end,step,r\nw,10,1\nl,13,2\nw,97,3\nl,99,4\n", "'end'", {"repeats": "pool"}, [3.5]),
        (
            "net,seed,score\na,0,1\na,1,1\nb,2,3\nb,3,3\n",
            "'net'",
            {"repeats": "seeds"},
            [1, 1, 3, 3],
        ),
    ],
)
def test_what_may_be_several_runs_is_refused_until_a_flag_decides(
    tmp_path, table, message, options, expected
):
    path = write(tmp_path / "a.csv", table)
    with pytest.raises(ValueError, match=message):
        scores(path)
    assert scores(path, **options) == {"": expected}


@pytest.mark.parametrize(
    "table",
    [
        "date,step,r\nMon,10,1\nMon,20,2\nTue,30,3\n",
        "seed,step,r\n7,10,1\n5,20,2\n9,30,3\n",
        "note,step,r\n,10,1\nsaved,20,2\n,30,3\n",
        "step,r\n30,3\n20,2\n10,1\n",
        "step,r\n1,1\n10,1\n20,9\n30,9\n20,2\n30,3\n",
        "step,r\n1,1\n5,1\n10,1\n10,1\n20,2\n30,3\n",
    ],
    ids=["dates", "episodes' seeds", "a note", "newest first", "a resume", "a tie"],
)
def test_what_is_one_run_needs_no_flag(tmp_path, table):
    assert scores(write(tmp_path / "a.csv", table)) == {"": [3]}


def test_a_step_reward_is_not_taken_because_another_method_has_only_that():
    methods = {"a": PUBLISHED / "reward_and_return.csv", "b": PUBLISHED / "key_by_task/walk.csv"}
    with pytest.warns(UserWarning, match="Comparing 'episode_reward' with 'reward'"):
        assert compare(methods)["methods"]["a"]["scores"] == [[500]]


@pytest.mark.parametrize(
    "key",
    [
        *("Train/mean_reward", "Reward / Total reward (mean)", "rewards/step", "test/reward"),
        *("Environment/Cumulative Reward", "test/returns_stat/mean", "eval/episode_reward"),
    ],
)
def test_the_return_of_other_libraries(tmp_path, key):
    assert scores(write(tmp_path / "a.csv", f"step,reward,{key}\n1,0,7\n")) == {"": [7]}


@pytest.mark.parametrize(
    ("text", "steps", "expected"),
    [
        ('{"step": 1, "r": [1, 2]}\n{"step": 2, "r": [3]}\n', [1, 1, 2], [1, 2, 3]),
        ('{"steps": [5, 6], "r": [1, 2], "sizes": [8, 8, 8]}', [5, 6], [1, 2]),
        ('{"steps": [5, 6, 7], "r": [1, 2]}', [], [1, 2]),
        ('{"r": {"steps": [5, 6], "values": [1, 2], "timestamps": []}}', [5, 6], [1, 2]),
        ('{"r": [1, 2], "val_loss": [3, 4]}', [], [1, 2]),
    ],
)
def test_lists_in_json_are_neither_dropped_nor_shifted(tmp_path, text, steps, expected):
    series = load(write(tmp_path / "a.json", text))["r"]
    assert (list(series.axes.get("steps", [])), list(series.values)) == (steps, expected)


def test_a_list_of_lists_is_warned_of(tmp_path):
    with pytest.warns(UserWarning, match="column 'b' is not a number"):
        assert values(write(tmp_path / "a.jsonl", '{"a": 1, "b": [[1, 2]]}\n' * 2)) == {"a": [1, 1]}


@pytest.mark.parametrize(
    "content",
    [
        json.dumps({"lr": 1, "net": {"depth": 2}}, indent=2),
        "{'step': 1}\n{'step': 2}\n",
        "{'step': 1}",
        pickle.dumps({"a": [1.0]}),
        "1,2\n3,4\nx,y\n5,6\n",
        "a,1,2\nb,3,4\n",
        b"PK\3\4 a workbook",
    ],
)
def test_an_unknown_file_is_refused_as_that(tmp_path, content):
    with pytest.raises(ValueError, match="is in no format that tfmetrics reads"):
        load(write(tmp_path / "a.json", content))


def test_an_array_of_objects_is_not_unpickled(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{"a": 1}]))
    with pytest.raises(ValueError, match="Object arrays cannot be loaded"):
        load(tmp_path / "a.npy")


@pytest.mark.parametrize(
    ("returns", "options", "gap"),
    [(500, {}, None), (500, {"target": 1}, 0), (500, {"bounds": (0, 2000)}, 0.75), (0.5, {}, 0.5)],
)
def test_a_gap_is_shown_only_if_it_means_something(tmp_path, returns, options, gap):
    log = write_run(tmp_path / "a.csv", [1], [returns])
    result = compare({"a": log}, table="markdown", **options)
    assert ("gap" in result["table"]) == ("gap" in result._repr_html_()) == (gap is not None)
    estimate = result["methods"]["a"]["optimality_gap"]["estimate"]
    assert np.isnan(estimate) if gap is None else estimate == gap


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("savetxt.csv", "# step,return\n1,2\n2,5\n", [5]),
        ("dead_first.csv", "seed,step,return\n0,20,1\n1,100,6\n2,100.5,7\n", [1, 6, 7]),
        ("dead_last.csv", "seed,step,return\n0,100,5\n1,100,6\n2,20,1\n", [5, 6, 1]),
    ],
)
def test_more_tables_that_need_no_flag(tmp_path, name, text, expected):
    assert scores(write(tmp_path / name, text)) == {"": expected}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", '{"r": [1, 2], "l": [5, 5]}', "'r' in .* several values and no steps"),
        ("a.json", '{"Pong": [NaN, 1]}', "'score' is NaN or infinite. --exclude"),
        ("a.csv", "seed,step,r\nn/a,0,0\n0,9,1\n1,9,2\n1,10,2\n", "line 2: .* value for 'seed'"),
        ("a.csv", "seed,step,r\nNaN,0,0\n0,9,1\n1,9,2\n1,10,2\n", "line 2: .* value for 'seed'"),
        ("a.csv", "step,r\n,0\n5,1\n9,2\n" + "0,0\n5,1\n9,2\n" * 2, "its steps start over"),
    ],
)
def test_tables_that_could_be_misread_are_refused(tmp_path, name, text, message):
    with pytest.raises(ValueError, match=message):
        scores(write(tmp_path / name, text))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("eval.csv", "step,episode_return\n1,tensor(5.)\n2,tensor(6.)\n"),
        ("result.json", '{"step": 1, "episode_return": 5}\n{"step": 2, "episode_return": "x"}\n'),
    ],
)
def test_an_unreadable_return_is_not_replaced_by_another_key(tmp_path, name, text):
    write(tmp_path / "log.csv", "step,reward\n1,0.1\n2,0.2\n")
    write(tmp_path / name, text)
    refusal = pytest.raises(ValueError, match=f"Cannot compare 'episode_return'.*{name}, line")
    with pytest.warns(UserWarning, match="is not a number"), refusal:
        scores(tmp_path)
    with pytest.warns(UserWarning, match="is not a number"):
        assert scores(tmp_path, key="reward") == {"": [0.2]}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "step,Episode Return,reward\n1,,0.1\n2,n/a,0.2\n"),
        ("a.jsonl", '{"step": 2, "episode_return": null, "reward": 0.2}\n'),
        ("a.jsonl", '{"step": 2, "episode_return": [], "reward": 0.2}\n'),
        ("a.csv", "step,metric,value\n1,reward,0.1\n2,reward,0.2\n2,episode_return,\n"),
    ],
)
def test_an_empty_return_is_not_replaced_by_a_steps_reward(tmp_path, name, text):
    log = write(tmp_path / name, text)
    with pytest.raises(ValueError, match=r"(?i)no values of 'episode.return'.* --key reward"):
        scores(log)
    assert scores(log, key="reward") == {"": [0.2]}


def test_an_empty_episode_log_gives_way_to_the_reports_return_but_not_to_a_reward(tmp_path):
    write(tmp_path / "episodes.csv", EPISODE_HEADER)
    write(tmp_path / "metrics.jsonl", report(1, AverageReturn=5, reward=0.1))
    assert scores(tmp_path) == {"": [5]}
    write(tmp_path / "metrics.jsonl", report(1, reward=0.1))
    with pytest.raises(ValueError, match="no values of 'return'"):
        scores(tmp_path)


def test_with_both_keys_given_a_return_is_still_preferred_to_a_reward():
    methods = {"a": PUBLISHED / "reward_and_return.csv", "b": PUBLISHED / "key_by_task/walk.csv"}
    result = compare(methods, key=["episode_reward", "reward"])
    assert [method["scores"] for method in result["methods"].values()] == [[[500]], [[800]]]


MONITOR = '#{"t_start": 0}\nr,l,t\n10,100,1\n'


@pytest.mark.parametrize("name", ["1.monitor.csv", "metrics/return"])
def test_a_damaged_part_of_a_run_is_not_skipped(tmp_path, name):
    write(tmp_path / "0.monitor.csv", MONITOR)
    write(tmp_path / "meta.yaml", "run_id: a")
    write(tmp_path / name, bytes(64) + b"\n30,100,3\n")
    with pytest.raises(ValueError, match=name):
        load(tmp_path)


def test_monitor_files_in_one_folder_may_be_tasks_but_not_seeds(tmp_path):
    for game in ("Pong", "Qbert"):
        write(tmp_path / f"{game}.monitor.csv.gz", gzip.compress(MONITOR.encode()))
    assert scores(tmp_path / "{task}.monitor.csv.gz") == {"Pong": [10], "Qbert": [10]}
    with pytest.raises(ValueError, match="share a folder"):
        scores(tmp_path / "*")


def test_a_label_is_no_key_of_a_long_table():
    assert list(load(PUBLISHED / "long_metrics.csv")) == ["avg_return", "avg_success"]


def test_an_array_with_named_fields(tmp_path):
    np.save(tmp_path / "a.npy", np.array([(1, 2), (9, 3)], [("step", int), ("return", float)]))
    assert scores(tmp_path / "a.npy") == {"": [3]}


def test_an_array_that_claims_a_huge_size_is_refused(tmp_path):
    with open(tmp_path / "a.npy", "wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**15,)}
        np.lib.format.write_array_header_1_0(file, header)
    with pytest.raises(ValueError, match="is in no format"):
        load(tmp_path / "a.npy")


def test_a_sweep_whose_settings_are_unreadable_is_not_pooled(tmp_path):
    for name, config in {"a": '{"lr": 1}', "b1": '{"lr": 1,}', "b2": '{"lr": 2,}'}.items():
        write_run(tmp_path / name / "log.csv", [1], [1])
        write(tmp_path / name / "config.json", config)
    refusal = pytest.raises(ValueError, match=r"Cannot group .*b1/config\.json")
    with pytest.warns(UserWarning, match="gives no properties"), refusal:
        compare({"a": tmp_path / "a", "b": tmp_path / "b*"}, group_by="lr")
