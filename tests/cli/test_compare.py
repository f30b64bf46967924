import json

import pytest

from tests.analysis.logs import write, write_run
from tfmetrics_logs.cli.main import main


@pytest.fixture(autouse=True)
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed in range(10):
        for name, offset in {"low": 0, "near": 0.5, "high": 20}.items():
            write_run(tmp_path / f"{name}{seed}.csv", [50, 100], [0, seed + offset])


def test_methods_are_ranked_and_tested_against_the_best(capsys):
    methods = ["a=low*", "b=near*", "c=high*", "d=high0.csv", "d=high1.csv"]
    assert main(["compare", *methods, "--resamples", "500"]) == 0
    out, err = capsys.readouterr()
    lines = out.splitlines()
    assert lines[0] == "return at step 100; 95% intervals"
    assert [line.split()[0] for line in lines[2:6]] == ["c", "d", "b", "a"]
    assert lines[5].split()[:3] == ["a", "10", "4.5"]
    assert [line.split(" = ")[0] for line in lines[6:]] == ["P(c > d)", "P(c > b)", "P(c > a)"]
    verdicts = [line.split(": ")[1] for line in lines[6:]]
    assert verdicts == ["too few seeds to say", "c is better", "c is better"]
    assert err.startswith("warning: d has too few seeds to say (2)")


def test_all_pairs_are_on_request(capsys):
    assert main(["compare", "a=low*", "b=near*", "c=high*", "--resamples=500", "--all_pairs"]) == 0
    last = capsys.readouterr().out.splitlines()[-1]
    assert last.startswith("P(b > a) = 0.55 [")
    assert last.endswith("no clear difference")


def test_flags_reach_the_json_and_the_figure_is_written(tmp_path, capsys):
    flags = "--key return --last 1 --bounds=-5:5 --confidence 0.5 --target 2 --seed 3 --json"
    assert main(["compare", "a=low*", *flags.split(), "--out", "a.png"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["confidence"] == 0.5
    assert result["methods"]["a"]["optimality_gap"]["estimate"] == pytest.approx(2 - 0.725)
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_malformed_bounds_are_a_usage_error(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["compare", "a=low*", "--bounds", "1"])
    assert "expected" in capsys.readouterr().err


def test_a_sweep_whose_folders_hold_equals_signs(tmp_path, capsys):
    for lr in (1, 2):
        write(tmp_path / f"lr={lr}" / "log.csv", f"tick,loss\n5,{lr}\n")
        write(tmp_path / f"lr={lr}" / "params.json", json.dumps({"lr": lr}))
    flags = "--group_by lr --step_key tick --key loss --mode min --target 0 --table markdown"
    assert main(["compare", "lr=*", *flags.split(), "--figure", "profile", "--out", "a.svg"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert (lines[0], lines[2]) == ("| Task | lr=1 | lr=2 |", "| loss | **1.000** | 2.000 |")
    assert "Share of runs with a score &lt; " in (tmp_path / "a.svg").read_text()


def test_a_run_that_falls_short_is_listed(tmp_path, capsys):
    for task, end in {"pong": 82, "hero": 100}.items():
        write_run(tmp_path / task / "0.csv", [0, 100], [0, 0])
        write_run(tmp_path / task / "1.csv", [0, end], [0, 0])
    assert main(["compare", "a\x1b={task}/*", "--bounds", "atari", "--resamples", "100"]) == 0
    heading, _, row, cut = capsys.readouterr().out.splitlines()
    assert heading.startswith("return, normalised, over 2 tasks at step 100;")
    assert row.startswith(r"a\x1b ")
    assert cut == "pong/1.csv ends at step 82, and keeps its last score."


def test_scale_and_at_reconcile_different_budgets(tmp_path, capsys):
    write_run(tmp_path / "frames.csv", [200, 400, 800], [1, 2, 3])
    words = ["compare", "a=low*", "b=frames.csv", "--exclude", "low9.csv", "--json"]
    assert main(words) == 1
    assert "step 100 for a, and step 800 for b. Give --at" in capsys.readouterr().err
    assert main([*words, "--scale", "b=0.25", "--at", "1e2"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["methods"]["b"]["scores"], result["methods"]["a"]["seeds"]) == ([[2]], 9)
