"""Our JSONL log, CSV log and episode log."""

import json

import numpy as np
import pytest

from tests.analysis.logs import EPISODE_HEADER, START, report, values, write
from tfmetrics_logs.analysis import load, summarize

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

JSONL = (
    '{"format_version": 1, "category": "train", "time": 1, "properties": {"lr": 0.1}}\n'
    + report(10, loss=1, step_=7, NumberOfEpisodes=2).replace("step_", "step")
    + report(10, "eval", loss=50)
    + report(20, loss="NaN", NumberOfEpisodes=5, **{"=cmd()": "-Infinity"})
    + report(30, loss=3.5, NumberOfEpisodes=9).replace("{", '{"added_later": 4, ', 1)
)
CSV = f"""format_version,category,step,time,loss,'step,NumberOfEpisodes,'=cmd()
1,train,10,{START + 10},1,7,2,
1,eval,10,{START + 10},50,,,
1,train,20,{START + 20},nan,,5,-inf
1,train,30,{START + 30},3.5,,9,
"""


@pytest.mark.parametrize(
    "log", [JSONL, CSV, CSV.replace(",train,20", ", train ,20")], ids=["jsonl", "csv", "padded"]
)
def test_reports_load_by_category_and_key(tmp_path, log):
    path = write(tmp_path / "log", log)
    expected = {
        "train/loss": [1, np.nan, 3.5],
        "train/step": [7],
        "train/NumberOfEpisodes": [2, 5, 9],
        "train/=cmd()": [-np.inf],
        "eval/loss": [50],
    }
    np.testing.assert_equal(values(path), expected)
    axes = {"steps": [10, 20, 30], "time": [0, 10, 20], "episodes": [2, 5, 9]}
    np.testing.assert_equal(load(path)["train/loss"].axes, axes)
    np.testing.assert_equal(load(path)["train/=cmd()"].axes["episodes"], [5])


def test_a_replayed_step_counts_once_for_each_key(tmp_path):
    log = report(1, a=1) + report(2, a=2, b=20) + report(3, a=3) + report(2, a=5) + report(4, a=6)
    assert values(write(tmp_path / "log", log)) == {"a": [1, 5, 3, 6], "b": [20]}


@pytest.mark.parametrize("log", [JSONL, CSV], ids=["jsonl", "csv"])
def test_a_log_cut_anywhere_in_its_last_line_gives_the_lines_above(tmp_path, log):
    whole = log[: log.rindex("\n", 0, -1) + 1]
    expected = values(write(tmp_path / "whole", whole))
    for end in range(len(whole) + 1, len(log) - 1):
        with pytest.warns(UserWarning, match="line 5: skipped the last line"):
            np.testing.assert_equal(values(write(tmp_path / "cut", log[:end])), expected)


def test_whole_json_needs_no_line_end(tmp_path):
    assert values(write(tmp_path / "log", report(1, a=2).strip())) == {"a": [2]}


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (report(1, a=1) + '{"format_version": 3, "v": []}\n', "line 2: .* is 3.* newer tfmetrics"),
        (CSV.replace("1,eval", "3,eval"), "line 3: .* is 3.* newer tfmetrics"),
        (EPISODE_HEADER + "3,1,1,0,1,1\n", "line 2: .* is 3.* newer tfmetrics"),
        (report(1, a=1)[:30] + "\n" + report(2, a=1), "line 1: expected a JSON object"),
        (report(1, a=1) + "[" * 100_000 + "\n", "line 2: expected a JSON object"),
        (report(1, a=1) + report(2, a="high"), "line 2: 'high' in column 'a' is not a number"),
        (report(1, a=1) + '{"a": 2}\n', "line 2: no format_version"),
        (CSV.replace("eval,10", "eval,"), "line 3: the row needs a number for 'step'"),
        (CSV.replace("eval", ""), "line 3: a report needs a category"),
    ],
    ids=range(9),
)
def test_a_faulty_log_is_refused_with_its_cause(tmp_path, log, message):
    with pytest.raises(ValueError, match=message):
        load(write(tmp_path / "log", log))


def episode_log(path, rows):
    """The return of each (step, environment) row is its position in the file."""
    lines = (f"1,{step},{START + i},{env},{i},5\n" for i, (step, env) in enumerate(rows))
    return write(path, EPISODE_HEADER + "".join(lines))


@pytest.mark.parametrize(
    ("rows", "kept"),
    [
        ([(4, 0), (4, 1), (8, 0)], [0, 1, 2]),
        ([(4, 0), (8, 0), (12, 1), (6, 1), (14, 0)], [0, 3, 4]),
        ([(4, 0), (8, 0), (8, 1), (8, 0), (8, 1), (9, 0)], [0, 3, 4, 5]),
        ([(4, 0), (8, 0), (20, 0), (6, 0), (9, 0)], [0, 3, 4, 2]),
        ([(4, 0), (8, 0), (6, 0), (9, 0), (5, 0), (10, 0)], [0, 4, 5]),
    ],
)
def test_a_resume_supersedes_the_episodes_that_it_replays(tmp_path, rows, kept):
    run = load(episode_log(tmp_path / "log", rows))
    assert list(run) == ["return", "length"]
    assert run["return"].values.tolist() == kept
    assert run["return"].axes["steps"].tolist() == [rows[i][0] for i in kept]
    assert run["return"].axes["episodes"].tolist() == list(range(1, len(kept) + 1))


def test_a_sorted_episode_log_is_not_taken_for_a_resume(tmp_path):
    log = EPISODE_HEADER + "1,8,2,0,1,1\n1,4,1,0,2,1\n1,9,3,0,3,1\n"
    assert values(write(tmp_path / "log", log))["return"] == [2, 1, 3]


def test_summary_counts_non_finite_values_apart_from_its_statistics(tmp_path):
    log = report(1, a=1e9 + 1) + report(2, a=1e9 + 3) + report(3, a="Infinity", b="NaN")
    a = {"count": 2, "mean": 1e9 + 2, "std": 1, "min": 1e9 + 1, "max": 1e9 + 3, "last": np.inf}
    b = {**dict.fromkeys(a, np.nan), "count": 0, "nan": 1, "inf": 0}
    expected = {"a": {**a, "nan": 0, "inf": 1}, "b": b}
    np.testing.assert_equal(summarize(write(tmp_path / "log", log)), expected)


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "."])
def test_a_resumed_run_that_reports_at_other_steps_replaces_the_killed_one(tmp_path, name):
    steps = [100, 203, 301, 402, 900, 201, 304, 304, 405]
    rows = [(step, START + i, 1 if i < 5 else 2) for i, step in enumerate(steps)]
    line = '{"format_version": 1, "category": "t", "step": %d, "time": %d, "stats": {"a": %d}}\n'
    write(tmp_path / "a.jsonl", "".join(line % row for row in rows))
    table = "".join("1,t,{},{},{}\n".format(*row) for row in rows)
    write(tmp_path / "a.csv", "format_version,category,step,time,a\n" + table)
    series = load(tmp_path / name)["a"]
    assert series.axes["steps"].tolist() == [100, 201, 304, 405, 900]
    assert series.values.tolist() == [1, 2, 2, 2, 1]


def test_a_summary_of_huge_numbers_does_not_overflow(tmp_path):
    log = "".join(
        report(step, a=a) for step, a in enumerate([1.5e308, 1.5e308, -1.5e308, -1.5e308])
    )
    summary = summarize(write(tmp_path / "log", log))["a"]
    assert (summary["mean"], summary["std"]) == (0, pytest.approx(1.5e308))


def test_a_long_log_is_read_alike_throughout(tmp_path):
    rows = [{"a": i / 3, "b": i} if i % 5 else {"a": i / 3} for i in range(40_000)]
    rows[25_000] |= {"a": "NaN"}
    rows[39_000] |= {"late": 1}
    log = "".join(report(step, **stats) for step, stats in enumerate(rows))
    expected = {k: [float(row[k]) for row in rows if k in row] for k in ("a", "b", "late")}
    found = values(write(tmp_path / "log", log))
    assert repr(found) == repr(expected)
    for fault in ("null", '{"stats": {"a": 1}}', report(1, a=1).strip() * 2):
        with pytest.raises(ValueError, match="line 15001"):
            load(write(tmp_path / "log", log.replace(report(15_000, a=5000.0), fault + "\n")))


def test_a_long_nested_log_of_another_tool_is_flattened(tmp_path):
    rows = [
        {"step": i, "env": {"won": i % 2 == 0, "r": i or None}, "id": "x"} for i in range(50_000)
    ]
    found = values(write(tmp_path / "log", "".join(json.dumps(row) + "\n" for row in rows)))
    steps = list(range(50_000))
    assert found == {"step": steps, "env/won": [1, 0] * 25_000, "env/r": steps[1:]}


def test_a_group_that_is_named_like_a_number_says_nothing_of_decimal_marks(tmp_path):
    text = EPISODE_HEADER.replace("\n", ",group\n") + '2,1,9,0,5,1,"1,234"\n2,2,9,0,7,1,"64,64"\n'
    assert values(write(tmp_path / "a.csv", text)) == {"return": [5, 7], "length": [1, 1]}
    text = 'format_version,category,step,time,a\n2,"1,234",1,9,5\n'
    assert values(write(tmp_path / "b.csv", text)) == {"a": [5]}
