"""The list of a sweep, from status files that are spelled out by hand."""

import json
import os
import subprocess
import sys
import time

import fsspec
import numpy as np
import pytest

from tests.analysis.logs import SB3, report, write, write_our_run, write_run
from tfmetrics_logs.analysis import compare, list_runs, plot
from tfmetrics_logs.cli.main import main
from tfmetrics_logs.read import listing_text

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:.*too few seeds")


@pytest.fixture(autouse=True)
def sweep(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_our_run(tmp_path / "runs/r1", [1, 9, 7], {"lr": 0.1, "net": {"size": 8}, "step": 5})
    write_our_run(tmp_path / "runs/r2", [2], {"lr": 0.01}, state="failed", reason="Error: \x1b[2J")
    write_our_run(tmp_path / "runs/r10", [3, 4], {"lr": 0.1}, state="running")


def test_a_row_for_each_run_without_reading_its_logs(tmp_path):
    write(tmp_path / "runs/r1/metrics.jsonl", "spoilt")
    runs = list_runs("runs")
    columns = ["run", "state", "step", "progress", "steps_per_second", "latest", "best", "lr"]
    assert runs[columns].to_numpy().tolist() == [
        ["runs/r1", "finished", 300, 1, 50, 7, 9, 0.1],
        ["runs/r2", "failed", 100, 1 / 3, 50, 2, 2, 0.01],
        ["runs/r10", "running", 200, 2 / 3, 50, 4, 4, 0.1],
    ]
    assert runs.loc[0, ["net/size", "properties/step"]].tolist() == [8, 5]


def test_the_logs_give_the_same_row_as_the_status():
    from_logs = list_runs("runs", keys="AverageReturn").drop(columns="AverageReturn")
    assert from_logs.equals(list_runs("runs"))
    assert list_runs("runs", mode="min")["best"].tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match=r"No key 'typo' .* 'AverageReturn'"):
        list_runs("runs", key="typo")


def test_the_table_shows_what_differs_and_why_runs_ended(tmp_path, capsys):
    write_our_run(tmp_path / "runs/r1", [1, 9, 7], {"lr": 0.1})
    assert main(["ls", "runs", "--sort", "best", "--reverse"]) == 0
    assert capsys.readouterr().out.splitlines() == [
        "3 runs in runs/: 1 finished, 1 running, 1 failed; latest and best of AverageReturn",
        "run  state     step  progress  steps/s  latest  best    lr",
        "r1   finished   300      100%    50.00       7     9   0.1",
        "r10  running    200       66%    50.00       4     4   0.1",
        "r2   failed     100       33%    50.00       2     2  0.01",
        r"r2 failed: Error: \x1b[2J",
    ]
    assert main(["ls", "runs/r2", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)[0]["reason"] == "Error: \x1b[2J"


def test_it_sorts_by_any_column_with_gaps_last(tmp_path):
    write_our_run(tmp_path / "runs/r3", [0], {"lr": "auto", "net": {"size": [4, 4]}})
    for column in list_runs("runs"):
        assert len(list_runs("runs", sort=column)) == 4
    assert list_runs("runs", sort="lr")["lr"].tolist() == [0.01, 0.1, 0.1, "auto"]
    assert list_runs("runs", sort="size", reverse=True)["net/size"][:2].tolist() == [(4, 4), 8]
    assert list_runs("runs", sort="steps/s")["run"][0] == "runs/r1"
    with pytest.raises(ValueError, match=r"No column 'rate'\. .* 'lr'"):
        list_runs("runs", sort="rate")


def test_a_run_is_lost_if_its_process_is_gone_or_it_has_long_been_silent(tmp_path):
    gone = subprocess.Popen([sys.executable, "-c", ""])
    gone.wait()
    elsewhere = {"machine": "another", "pid": gone.pid}
    cases = [{"pid": gone.pid}, elsewhere, {**elsewhere, "updated": time.time() - 600}]
    for index, fields in enumerate(cases):
        write_our_run(tmp_path / f"more/{index}", [1], {}, state="running", **fields)
    with (tmp_path / "more/0/metrics.jsonl").open("a") as log:
        log.write(report(200, AverageReturn=5))
    runs = list_runs("more")
    assert runs["state"].tolist() == ["lost", "running", "lost"]
    assert runs.loc[0, ["step", "best"]].tolist() == [200, 5]


def test_other_tools_runs_and_a_faulty_one_stand_beside_ours(tmp_path):
    write(tmp_path / "runs/bad/log.csv", "step,return\n1,2\n3,4,5\n")
    write_run(tmp_path / "runs/other/log.csv", [1, 2], [5, np.nan])
    write(tmp_path / "runs/other/status.json", '{"done": true}')
    runs = list_runs(["runs", SB3]).set_index("run")
    assert runs.loc["runs/bad", "state"] == "unreadable"
    assert "line 3" in runs.loc["runs/bad", "reason"]
    np.testing.assert_equal(runs.loc["runs/other", ["latest", "best"]].tolist(), [np.nan, 5])
    assert runs.loc[str(SB3), ["state", "key"]].tolist() == ["unknown", "rollout/ep_rew_mean"]


def test_a_sweep_behind_a_url(tmp_path):
    fsspec.filesystem("memory").put("runs", "me:hunter2@listing", recursive=True)
    runs = list_runs("memory://me:hunter2@listing")
    assert runs["run"].tolist() == [f"memory://listing/r{n}" for n in (1, 2, 10)]
    assert runs.drop(columns="run").equals(list_runs("runs").drop(columns="run"))


def test_runs_that_ended_early_change_no_budget_and_are_named(tmp_path):
    write_our_run(tmp_path / "runs/r3", [], {"lr": 0.01}, state="failed")
    write(tmp_path / "runs/r3/metrics.jsonl", report(0, **{"eval/AverageReturn": 99}))
    result = compare("runs", resamples=100)
    assert (result["scored_at"], result["ranking"]) == ({"": 300}, ["lr=0.1", "lr=0.01"])
    assert [os.path.basename(run["run"]) for run in result["short_runs"]] == ["r2", "r10"]
    assert result["left_out"] == ["runs/r3 (failed with no score)"]


def test_a_plot_marks_resumes(tmp_path):
    write_our_run(tmp_path / "resumed", [1, 2, 3], {}, resumes=[{"step": 200}])
    figure = plot("resumed")
    assert figure.axes[0].lines[-1].get_xdata().tolist() == [200]
    assert [text.get_text() for text in figure.legends[0].texts] == ["resumed"]
    assert plot("resumed", x="time").axes[0].lines[-1].get_xdata().tolist() == [100]


def test_a_key_does_not_overwrite_a_column_of_the_list(tmp_path):
    (tmp_path / "log.csv").write_text("step,progress\n1,0.5\n")
    with pytest.raises(ValueError, match="give --key"):
        list_runs(tmp_path, keys="progress")
    assert list_runs(tmp_path, key="progress")["latest"][0] == 0.5


def test_progress_is_not_rounded_below_a_whole_percent(tmp_path):
    (tmp_path / "log.csv").write_text("step,return\n1,0.5\n")
    runs = list_runs(tmp_path).assign(progress=0.29)
    assert listing_text.cells(runs)["progress"][0] == "29%"


@pytest.mark.parametrize("command", ["ls runs", "report runs --out a.html"])
def test_a_byte_that_is_no_utf8_does_not_hide_the_sweep(tmp_path, capsys, command):
    write_our_run(tmp_path / "runs/r2", [2], {"lr": "\udc81"}, state="failed", reason="no \udc80")
    assert main(command.split()) == 0
    shown = capsys.readouterr().out if command == "ls runs" else (tmp_path / "a.html").read_text()
    assert r"no \udc80" in shown


@pytest.mark.parametrize("keys", [None, "AverageReturn"], ids=["from the status", "from the logs"])
def test_a_secret_that_was_stored_in_clear_is_not_listed(tmp_path, keys):
    write_our_run(tmp_path, [1], {"secrets": {"db": "hunter2"}, "db.password.value": "hunter2"})
    (row,) = list_runs(tmp_path, keys=keys).to_dict("records")
    assert (row["secrets/db"], row["db.password.value"]) == ("***", "***")


@pytest.mark.parametrize("keys", [None, "AverageReturn"], ids=["from the status", "from the logs"])
def test_a_run_of_many_seeds_has_one_row_with_their_mean(tmp_path, keys):
    write_our_run(tmp_path, [2], {})
    line = json.loads((tmp_path / "metrics.jsonl").read_text())
    line["seeds"] = {"AverageReturn": [1, 3]}
    write(tmp_path / "metrics.jsonl", json.dumps(line) + "\n")
    assert list_runs(tmp_path, keys=keys)["latest"].tolist() == [2]


def test_a_reason_of_many_lines_shows_its_first_and_its_last(tmp_path, capsys):
    reason = 'ValueError: in user code:\n\n  File "a.py", line 3\n    f()\n\n  ValueError: no\n'
    write_our_run(tmp_path / "a", [1], {}, state="failed", reason=reason)
    assert main(["ls", str(tmp_path / "a")]) == 0
    last = capsys.readouterr().out.splitlines()[-1]
    assert last == "a failed: ValueError: in user code: ... ValueError: no"
