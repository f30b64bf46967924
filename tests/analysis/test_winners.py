"""Inputs that could crown the wrong method, and the one way in which commands find runs."""

import json

import fsspec
import numpy as np
import pytest

from tests.analysis.logs import EPISODE_HEADER, report, write, write_run
from tests.analysis.test_published import PUBLISHED
from tfmetrics_logs.analysis import compare, list_runs, load, plot, summarize, to_frame
from tfmetrics_logs.cli.main import main

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning", "ignore:.*too few seeds", "ignore:Without bounds"
)


def scores(methods, **options):
    result = compare(methods, resamples=100, **options)
    return {name: method["scores"] for name, method in result["methods"].items()}


def legend(figure):
    return [text.get_text() for text in figure.legends[0].texts]


def test_runs_reach_as_far_as_their_reports_though_long_episodes_end_before(tmp_path):
    for name, length in {"poor": 10, "good": 400}.items():
        rows = (f"2,{end},0,0,{length},{length}\n" for end in range(length, 1001, length))
        write(tmp_path / name / "episodes.csv", EPISODE_HEADER + "".join(rows))
        write(tmp_path / name / "metrics.jsonl", report(1000, loss=1))
    result = compare(tmp_path, resamples=100)
    assert (result["scored_at"], result["short_runs"]) == ({"": 1000}, [])
    assert (result["ranking"], result["methods"]["good"]["scores"]) == (["good", "poor"], [[400]])


def test_a_list_that_has_only_the_warm_up_is_not_the_runs_curve(tmp_path):
    write(tmp_path / "episodes.csv", EPISODE_HEADER + "2,10,0,0,10,10\n")
    write(tmp_path / "metrics.jsonl", report(1000, AverageReturn=200, NumberOfEpisodes=6))
    assert scores({"a": tmp_path}) == {"a": [[200]]}


def test_a_critics_value_is_never_the_default(tmp_path):
    assert scores({"a": PUBLISHED / "critic_value.csv"}) == {"a": [[3]]}
    for others in ("gain", "train_return,eval_return"):
        cells = ",1" * len(others.split(","))
        with pytest.raises(ValueError, match="Name the key"):
            compare(write(tmp_path / "a.csv", f"step,value,{others}\n1,2{cells}\n"))


def test_a_training_return_meets_an_evaluations_only_on_request(tmp_path):
    methods = {
        "a": write_run(tmp_path / "a.csv", [1], [2]),
        "b": write(tmp_path / "b.csv", "step,eval/mean_reward\n1,3\n"),
    }
    with pytest.raises(ValueError, match="give --key return --key eval/mean_reward"):
        compare(methods)
    assert scores(methods, key=["return", "eval/mean_reward"]) == {"a": [[2]], "b": [[3]]}


@pytest.mark.parametrize("shape", ["shared seeds", "own seeds", "no seeds", "files", "folders"])
def test_no_command_pools_two_settings(tmp_path, shape):
    header, *rows = (PUBLISHED / "rate_column.csv").read_text().splitlines()
    if shape == "own seeds":
        rows = [row.replace("0.01,", "0.01,1") for row in rows]
    path = write(tmp_path / "a.csv", "\n".join([header, *rows, ""]))
    if shape == "no seeds":
        write(path, "lr,step,return\n0.1,10,0\n0.1,20,0\n0.01,10,80\n0.01,20,80\n")
    if shape in ("files", "folders"):
        path = tmp_path / "runs" / "*"
        for index in range(4):
            own, (lr, seed, *_) = rows[2 * index : 2 * index + 2], rows[2 * index].split(",")
            if shape == "files":
                write(path.with_name(f"{index}.csv"), "\n".join([header, *own, ""]))
                continue
            write_run(path.with_name(f"r{index}") / "log.csv", [10, 20], [80 * (index > 1)] * 2)
            config = json.dumps({"lr": float(lr), "seed": int(seed)})
            write(path.with_name(f"r{index}") / "config.json", config)
    means = {key: row["mean"] for key, row in summarize(path).items() if "return" in key}
    assert means == {"return[lr=0.1]": 0, "return[lr=0.01]": 80}
    seeds = "" if shape == "no seeds" else " (2 seeds)"
    assert legend(plot(path, keys="return")) == [f"lr=0.1{seeds}", f"lr=0.01{seeds}"]
    assert compare(path, resamples=100)["ranking"] == ["lr=0.01", "lr=0.1"]
    assert set(list_runs(path)["latest"]) == {0, 80}
    with pytest.raises(ValueError, match="differ in 'lr'"):
        compare({"a": path})


@pytest.mark.parametrize(
    "table",
    [
        "lr,step,r\n1,10,0\n1,20,0\n1,30,0\n2,20,5\n2,30,5\n",
        "won,step,r\n0,1,0\n1,1,5\n1,1,5\n0,30,5\n1,30,5\n1,30,5\n",
    ],
    ids=["a resume with another rate", "the episodes of evaluations"],
)
def test_other_numbers_split_no_run(tmp_path, table):
    assert to_frame(write(tmp_path / "a.csv", table))["run"].nunique() == 1


def test_a_second_score_is_no_setting(tmp_path):
    result = compare({"a": PUBLISHED / "two_score_columns.csv"}, key="normalised", resamples=100)
    assert result["methods"]["a"]["mean"]["estimate"] == 0.95
    for name, tied in {"raw": (0, 0, 21, 21), "frags": (0, 0, 0, 21)}.items():
        rows = "".join(f"{seed},{x},{x / 21}\n" for seed, x in enumerate(tied))
        table = write(tmp_path / "a.csv", f"seed,{name},normalised\n{rows}")
        assert scores({"a": table}, key="normalised") == {"a": [[x / 21] for x in tied]}
        assert list(summarize(table)) == [name, "normalised"]


def test_workers_with_unequal_batches_are_at_the_sum_of_their_steps(tmp_path):
    write(tmp_path / "episodes.csv", EPISODE_HEADER + "2,450,0,0,1,50\n2,900,1,0,3,50\n")
    write(tmp_path / "episodes-1.csv", EPISODE_HEADER + "2,50,0,0,2,50\n2,100,1,0,4,50\n")
    assert load(tmp_path)["return"].axes["steps"].tolist() == [500, 500, 1000, 1000]


@pytest.mark.parametrize("root", ["memory://winners", "."])
@pytest.mark.parametrize("rest", ["", "/0", "/*", "/0/log.csv"])
def test_brackets_in_a_path_or_a_url(tmp_path, monkeypatch, root, rest):
    monkeypatch.chdir(tmp_path)
    with fsspec.open(f"{root}/net[64]/0/log.csv", "w", expand=False) as file:
        file.write("step,return\n1,7\n")
    assert scores({"a": f"{root}/net[64]{rest}"}) == {"a": [[7]]}


def test_two_urls_that_look_alike_are_two_curves():
    urls = [f"memory://{container}@account/run/log.csv" for container in ("first", "second")]
    for value, url in enumerate(urls):
        fsspec.filesystem("memory").pipe(url, f"step,return\n1,{value}\n".encode())
    figure = plot(urls)
    assert [line.get_ydata().tolist() for line in figure.axes[0].lines] == [[0], [1]]
    assert len(set(legend(figure))) == 2


@pytest.mark.parametrize(
    ("left_out", "expected"),
    [
        (None, {"ppo": [[100, 100], [110, 110]], "sac": [[300, 300], [310, 310]]}),
        ("task", {"ppo": [[100], [110]], "sac": [[300], [310]]}),
        ("seed", {"ppo": [[100, 100]], "sac": [[300, 300]]}),
        ("method", {"all runs": [[100, 100], [110, 110]]}),
        ("task and method", {"all runs": [[100], [110]]}),
    ],
)
def test_json_nested_by_task_method_and_seed(tmp_path, left_out, expected):
    tasks = json.loads((PUBLISHED / "nested_lists.json").read_text())
    content = {
        None: tasks,
        "task": tasks["walk"],
        "seed": {t: {m: seeds["seed_0"] for m, seeds in own.items()} for t, own in tasks.items()},
        "method": {task: own["ppo"] for task, own in tasks.items()},
        "task and method": tasks["walk"]["ppo"],
    }[left_out]
    options = {"task_by": "method"} if left_out == "method" else {}
    assert scores(write(tmp_path / "a.json", json.dumps(content)), **options) == expected


def test_an_object_for_each_step_with_a_value_for_each_episode():
    frame = to_frame(PUBLISHED / "nested_steps.json")
    assert frame[["step", "value"]].to_numpy().tolist() == [
        [100, 1],
        [200, 11],
        [100, 2],
        [200, 12],
    ]
    assert set(zip(frame["task"], frame["method"], strict=True)) == {("lift", "ippo")}
    assert scores({"a": PUBLISHED / "nested_steps.json"}) == {"a": [[11], [12]]}


def test_nested_keys_with_neither_steps_nor_seeds_are_no_runs(tmp_path):
    content = {"train": {"actor": {"loss": [1, 2]}, "critic": {"loss": [3, 4]}}}
    with pytest.raises(ValueError, match="in no format"):
        load(write(tmp_path / "a.json", json.dumps(content)))


@pytest.mark.parametrize(("name", "score"), [("scores.txt", 6.5), ("environment.csv", 30.5)])
@pytest.mark.parametrize("save", ["as it is", "aligned", "semicolons", "savetxt"])
def test_a_table_without_a_header_is_scored(tmp_path, name, score, save):
    path = PUBLISHED / "no_header" / name
    rows = [line.replace(",", " ").split() for line in path.read_text().splitlines()]
    if save == "savetxt":
        np.savetxt(path := tmp_path / name, np.array(rows, float), footer="done")
    elif save != "as it is":
        aligned = "".join("".join(f"{cell:>8}" for cell in row) + "\n" for row in rows)
        semicolons = "".join(";".join(row).replace(".", ",") + "\n" for row in rows)
        path = write(tmp_path / name, aligned if save == "aligned" else semicolons)
    result = compare({"a": path})
    assert (result["scored_at"], result["methods"]["a"]["scores"]) == ({"": 1500}, [[score]])


@pytest.mark.parametrize(
    "text",
    ["1800000000,1,5\n1800000009,2,6\n", "0.5 1\n0.7 2\n", "5 1\n3 2\n", "1,5,#NUM!\n2,9,3\n"],
)
def test_numbers_that_could_be_anything_need_a_header(tmp_path, text):
    with pytest.raises(ValueError, match="no header of names"):
        load(write(tmp_path / "a.txt", text))


def test_a_second_leg_is_appended_on_request(tmp_path):
    path = PUBLISHED / "second_leg.csv"
    with pytest.raises(ValueError, match="--repeats append"):
        compare({"a": path})
    result = compare({"a": path}, repeats="append")
    assert (result["scored_at"], result["methods"]["a"]["scores"]) == ({"": 500}, [[5]])
    (line,) = plot(path, repeats="append").axes[0].lines
    assert line.get_xydata().tolist() == [[100 * n, n] for n in range(1, 6)]
    assert list_runs(path, repeats="append")["step"].tolist() == [500]
    legs = write_run(tmp_path / "a.csv", [1, 2, 1, 2, 3, 1], range(6))
    assert plot(legs, repeats="append").axes[0].lines[0].get_xdata().tolist() == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("read", [load, summarize, plot, to_frame, compare])
def test_rows_of_means_among_the_seeds_are_refused(read):
    with pytest.raises(ValueError, match="line 4: 'mean' seems to sum up"):
        read(PUBLISHED / "mean_among_seeds.csv")


@pytest.mark.parametrize(
    ("configs", "expected"),
    [
        ({"ppo/seed0": {}, "ppo/seed1": {}, "a2c/seed0": {}}, {"a2c": 1, "ppo": 2}),
        ({"ppo-0": {"seed": 0}, "a2c-0": {"seed": 0}}, {"a2c": 1, "ppo": 1}),
        ({"a-0": {"lr": 1}, "a-1": {"lr": 1}, "b-0": {"lr": 2}}, {"lr=1": 2, "lr=2": 1}),
        ({"0": {"layers": 1}, "1": {"layers": 2}}, {"layers=1": 1, "layers=2": 1}),
        ({"x": {"seed": 0, "lr": 0.1}, "y": {"seed": 1, "lr": 0.3}}, {"lr=0.1": 1, "lr=0.3": 1}),
        ({"64/seed0": {}, "128/seed0": {}, "128/seed1": {}}, {"64": 1, "128": 2}),
        ({"x": {"seed": 0, "algo": "ppo"}, "y": {"seed": 1, "algo": "sac"}}, {"ppo": 1, "sac": 1}),
        ({n: {"seed": i, "id": 7 + i, "out": n} for i, n in enumerate("xy")}, {"all runs": 2}),
    ],
    ids=["folders", "one seed", "no seed", "trials", "a random search", "numbers", "names", "ids"],
)
def test_runs_are_seeds_only_if_nothing_else_tells_them_apart(tmp_path, configs, expected):
    for name, config in configs.items():
        write_run(tmp_path / name / "log.csv", [1], [1])
        write(tmp_path / name / "config.json", json.dumps(config))
    assert {name: len(own) for name, own in scores(tmp_path).items()} == expected


def test_an_environment_among_the_settings_is_a_task(tmp_path):
    for index, (env, lr) in enumerate([("x", 1), ("x", 2), ("y", 1), ("y", 2)]):
        write_run(tmp_path / f"run{index}" / "log.csv", [1], [index])
        write(tmp_path / f"run{index}" / "config.json", json.dumps({"env": env, "lr": lr}))
    assert scores(tmp_path) == {"lr=1": [[0, 2]], "lr=2": [[1, 3]]}


@pytest.mark.parametrize("paths", ["runs", "runs/*/*", "runs/a runs/b", "x=runs/a y=runs/b/*"])
@pytest.mark.parametrize(
    "command", ["ls", "watch", "summary", "plot --out a.svg", "compare", "report --out a.html"]
)
def test_every_command_takes_the_same_paths_and_flags(
    tmp_path, monkeypatch, capsys, paths, command
):
    monkeypatch.chdir(tmp_path)
    for name, rate in {"a/0": 1, "a/1": 1, "b/0": 77, "b/1": 77}.items():
        write_run(tmp_path / "runs" / name / "log.csv", [1], [1])
        write(tmp_path / "runs" / name / "config.json", json.dumps({"net": {"rate": rate}}))
    name, *flags = command.split()
    assert main([name, *paths.split(), *flags, "--group_by", "rate", "--repeats", "last"]) == 0
    shown = (tmp_path / flags[1]).read_text() if flags else capsys.readouterr().out
    assert ("77\n" if name in ("ls", "watch") else "rate=77") in shown


@pytest.mark.parametrize(
    ("configs", "expected"),
    [
        ({"a": {}, "b": {}, "c": {"per": True}, "d": {"per": True}}, ["per=True", "per=None"]),
        (
            {name: {"seed_steps": 5 + (name > "b")} for name in "abcd"},
            ["seed_steps=6", "seed_steps=5"],
        ),
        ({"dqn/0": {}, "dqn/1": {}, "ppo/2": {}, "ppo/3": {}}, ["ppo", "dqn"]),
        (
            {"01-31/23-58": {}, "01-31/23-59": {}, "02-01/00-00": {}, "02-01/00-01": {}},
            ["all runs"],
        ),
        ({"calm-sea": {}, "red-fox": {}, "wild-oak": {"job": 7}}, ["all runs"]),
    ],
)
def test_a_seed_for_each_run_does_not_hide_their_methods(tmp_path, configs, expected):
    for seed, (name, config) in enumerate(configs.items()):
        write_run(tmp_path / name / "log.csv", [1], [seed])
        write(tmp_path / name / "config.json", json.dumps({"seed": seed, **config}))
    assert compare(tmp_path, resamples=100)["ranking"] == expected
    if expected[0] == "per=True":
        with pytest.raises(ValueError, match="differ in 'per'"):
            compare({"a": tmp_path})


def test_a_seed_may_begin_a_path(tmp_path):
    for name, score in {"s0/a": 1, "s1/a": 2, "s0/b": 3, "s1/b": 4}.items():
        write_run(tmp_path / name / "log.csv", [1], [score])
    assert scores(tmp_path) == {"a": [[1], [2]], "b": [[3], [4]]}


@pytest.mark.parametrize(
    ("key", "drawn"),
    [
        ("batch_size", [32, 64, 128]),
        ("task_name", ["walk", "run", "stand"]),
        ("lora_rank", [4, 8, 16]),
        ("activation", ["relu", "tanh", "gelu"]),
        ("optimizer/name", ["adam", "sgd", "lion"]),
        ("model_id", ["resnet18", "resnet50", "google/vit"]),
        ("layers", [[64], [64, 64], [256]]),
        ("drop_path", [0.1, 0.2, 0.3]),
    ],
)
def test_a_random_search_with_a_seed_for_each_trial_is_not_pooled(tmp_path, key, drawn):
    for seed, value in enumerate(drawn):
        write_run(tmp_path / f"trial{seed}" / "log.csv", [1], [seed])
        config = {"run_name": f"trial{seed}", "seed": seed, key: value}
        write(tmp_path / f"trial{seed}" / "config.json", json.dumps(config))
    means = {name: row["mean"] for name, row in summarize(tmp_path).items() if "return" in name}
    assert means == {f"return[{key}={value}]": seed for seed, value in enumerate(drawn)}
    assert list(scores(tmp_path).values()) == [[[0]], [[1]], [[2]]]
    with pytest.raises(ValueError, match=f"differ in '{key}'"):
        compare({"a": tmp_path})
    assert scores(tmp_path, repeats="seeds") == {"all runs": [[0], [1], [2]]}


def test_what_only_identifies_a_run_is_no_setting(tmp_path):
    for seed in range(3):
        config = {
            "seed": seed,
            **dict.fromkeys(["name", "exp_name", "model_dir", "tensorboard_log"], f"ppo{seed}"),
            **dict.fromkeys(["SLURM_ARRAY_TASK_ID", "gpu_id", "start_time"], 100 + seed),
            "began": f"2024-01-31 23:5{seed}",
            "save_to": f"/scratch/{seed}",
            "env_fn": f"<function make at 0x7f3a5c00{seed}>",
            "logger": {f"<Logger object at 0x7f3a5c00{seed}>": {"first_row": True}},
        }
        write_run(tmp_path / f"{seed}" / "log.csv", [1], [seed])
        write(tmp_path / f"{seed}" / "config.json", json.dumps(config))
    assert scores(tmp_path) == scores({"all runs": tmp_path}) == {"all runs": [[0], [1], [2]]}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["seed0.csv", "seed1.csv"], {"all runs": [[0], [1]]}),
        (["0.csv", "1.csv"], {"all runs": [[0], [1]]}),
        (["a/s0.csv", "a/s1.csv", "b/s0.csv", "b/s1.csv"], {"a": [[0], [1]], "b": [[2], [3]]}),
        (["a_seed0.csv", "a_seed1.csv", "b.csv"], {"a": [[0], [1]], "b": [[2]]}),
        (["seed0.csv", "seed1.csv", "old/log.csv"], {".": [[0], [1]], "old": [[2]]}),
    ],
)
def test_numbered_logs_in_one_folder_are_runs(tmp_path, files, expected):
    for score, name in enumerate(files):
        write_run(tmp_path / name, [1], [score])
    assert scores(tmp_path) == expected
    assert sorted(list_runs(tmp_path)["latest"]) == list(range(len(files)))


@pytest.mark.parametrize(
    "files",
    [
        ["train.csv", "eval.csv"],
        ["train_seed3.csv", "eval_seed3.csv"],
        ["progress.csv", "eval_1000.csv", "eval_2000.csv"],
        ["0.monitor.csv", "1.monitor.csv"],
    ],
)
def test_the_several_logs_of_one_run_stay_together(tmp_path, files):
    for score, name in enumerate(files):
        write_run(tmp_path / name, [1], [score])
    assert list_runs(tmp_path)["run"].tolist() == [str(tmp_path)]


def test_methods_that_differ_do_not_read_the_same(tmp_path, capsys):
    for name, score in {"a": 200, "b": 199.99}.items():
        write_run(tmp_path / f"{name}.csv", [1], [score])
    assert main(["compare", str(tmp_path / "*")]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[2:4]]
    assert rows == [["a", "1", "200", "200"], ["b", "1", "199.99", "199.99"]]


@pytest.mark.parametrize("cell", ["", "n/a", "nan"])
def test_a_gap_in_a_numeric_setting_is_refused_and_pools_nothing(tmp_path, cell):
    table = write(tmp_path / "a.csv", f"lr,step,r\n1,1,0\n1,2,0\n{cell},3,0\n2,1,8\n2,2,8\n2,3,8\n")
    with pytest.raises(ValueError, match="line 4: the row needs a value for 'lr'"):
        summarize(table)
