import json
import os
import re
import time

import pytest
from rich.text import Text

from tests.analysis.logs import START, report, write, write_our_run
from tfmetrics_logs.cli.main import main


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("LINES", "9")


@pytest.fixture
def follow(monkeypatch, capsys):
    """Runs the command as on a terminal, with a change after each view. Returns the views."""
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")

    def follow(words, *changes):
        views, pending = [], list(changes)

        def sleep(_):
            plain = Text.from_ansi(capsys.readouterr().out.replace("\r", "")).plain
            views.append([" ".join(line.split()) for line in plain.splitlines()])
            if not pending:
                raise KeyboardInterrupt
            pending.pop(0)()

        monkeypatch.setattr(time, "sleep", sleep)
        assert main(["watch", *words]) == 130
        assert "\x1b[?25h" in capsys.readouterr().out  # The cursor is back.
        return views

    return follow


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def row(step, seconds, **stats):
    fields = {"format_version": 2, "category": "train", "step": step, "time": START + seconds}
    return json.dumps({**fields, "stats": stats}) + "\n"


def test_values_curves_speed_and_age(tmp_path, capsys):
    seconds = [0, 2, 4, 6, 1000, 1002, 1004, 1006]  # With a pause.
    rows = [
        row(500 * i, t, up=i, flat=0.1, bad=1 if i < 7 else "NaN") for i, t in enumerate(seconds)
    ]
    os.utime(write(tmp_path / "a" / "stats.jsonl", "".join(rows)), (0, time.time() - 3700))
    assert main(["watch", "a"]) == 0
    heading, *keys = capsys.readouterr().out.splitlines()
    assert re.fullmatch(r"a  step 3,500  250 steps/s  last report 1:0[12]:\d\d ago", heading)
    assert [line.split() for line in keys] == [
        ["up", "7", "▁▂▃▄▅▆▇█"],
        ["flat", "0.1", "▄" * 8],
        ["bad", "nan", "▄" * 7 + "!"],
    ]


def test_a_long_constant_is_flat_and_fills_the_line(tmp_path, capsys):
    write(tmp_path / "a", "".join(report(step, lr=0.0003) for step in range(999)))
    assert main(["watch", "a", "--once"]) == 0
    line = capsys.readouterr().out.splitlines()[1]
    assert (len(line), set(line.split()[2])) == (80, {"▄"})


def test_it_waits_reads_only_new_bytes_and_follows_a_resume(tmp_path, follow):
    log = tmp_path / "run" / "stats.jsonl"

    def spoil_and_add():
        with log.open("r+b") as file:
            file.seek(len(row(0, 0, a=0)))
            file.write(b"spoilt")
        append(log, row(100, 100, a=7) + row(101, 101, a=9)[:20])

    marker = json.dumps({"format_version": 2, "time": START + 200, "resumed_from": 1}) + "\n"
    views = follow(
        ["run"],
        lambda: write(log, "".join(row(step, step, a=step) for step in range(100))),
        spoil_and_add,
        lambda: append(log, row(101, 101, a=9)[20:] + marker + row(2, 201, a=-1)),
    )
    assert views[0] == ["run", "no report so far"]
    assert [view[0].split()[2] for view in views[1:]] == ["99", "100", "2"]
    assert [view[1].split()[1] for view in views[1:3]] == ["99", "7"]
    assert views[3][1:] == ["a -1 ▅█▁"]


def test_it_follows_a_resume_that_is_not_marked(tmp_path, follow):
    rows = "".join(f"{step},{step},{step},1\n" for step in range(1, 10))
    log = write(tmp_path / "progress.csv", "time/total_timesteps,time/time_elapsed,a,rare\n" + rows)
    _, view = follow(["progress.csv"], lambda: append(log, "3,1,-1,\n"))
    assert view[0].startswith("progress.csv step 3 ")
    assert view[-2:] == ["a -1 ▆█▁", "rare 1 " + "▄" * 9]


def test_runs_share_the_screen_and_a_faulty_one_stops_no_other(tmp_path, follow):
    many = write(tmp_path / "many", report(1, **dict.fromkeys("abcdef", 1)))
    write(tmp_path / "bad", report(1, a=1) + "{\n")
    _, view = follow(["many", "bad"], lambda: append(many, report(2, a=5)))
    assert view[1:5] == ["a 5 ▁█", "b 1 ▄", "4 more: choose with --keys", "bad"]
    assert "line 2" in view[5]


def test_keys_may_gain_a_category(tmp_path, follow):
    log = write(tmp_path / "a", report(1, r=1, other=1))
    before, after = follow(
        ["a", "--keys", "r", "typo"], lambda: append(log, report(1, "eval", r=2))
    )
    assert before[1:] == ["no key 'typo' so far", "r 1 ▄"]
    assert after[2:] == ["train/r 1 ▄", "eval/r 2 ▄"]


def test_names_are_neither_markup_nor_control_characters(tmp_path, capsys):
    write(tmp_path / "[red]\x1b[2J", report(1, **{"[/b] :smile:": 1, "\x1b]0;x\a\n\x9b": 2}))
    assert main(["watch", "[red]\x1b[2J"]) == 0
    heading, first, second = capsys.readouterr().out.splitlines()
    assert heading.startswith(r"[red]\x1b[2J  step 1")
    assert first.startswith("  [/b] :smile: ")
    assert second.startswith(r"  \x1b]0;x\x07\n\x9b ")


@pytest.mark.parametrize(
    ("words", "message"),
    [("none", "none"), ("a --interval 0", "interval must"), ("a --step_key x", "No key 'x'")],
)
def test_bad_arguments_end_it_with_a_message(tmp_path, capsys, words, message):
    write(tmp_path / "a", report(1, r=1))
    assert main(["watch", *words.split()]) == 1
    assert message in capsys.readouterr().err


def test_a_warning_goes_with_its_cause(tmp_path, follow):
    write(tmp_path / "run" / "a.jsonl", report(1, a=1))
    notes = write(tmp_path / "run" / "notes.csv", "who,what\n" * 200)
    before, after = follow(["run"], notes.unlink)
    assert before[1].startswith("Skipped a file: run/notes.csv")
    assert after[1:] == ["a 1 ▄"]


def test_it_waits_for_the_end_of_the_last_line(tmp_path, capsys):
    write(tmp_path / "a.csv", "step,return\n100,395.5\n200,4")
    assert main(["watch", "a.csv", "--once"]) == 0
    assert capsys.readouterr().out.splitlines()[1].split()[:2] == ["return", "395.5"]


@pytest.mark.parametrize("path", ["runs", "runs/*"])
def test_a_sweep_is_a_table_that_picks_up_new_runs(tmp_path, follow, path):
    def start(*names):
        for name in names:
            write_our_run(tmp_path / "runs" / name, [1], {"lr": name}, state="running")

    other = tmp_path / "runs/other/log.csv"
    waiting, two, three, later = follow(
        [path, "--sort", "latest", "--reverse"],
        lambda: start("a", "b"),
        lambda: write(other, "step,return\n5,0\n"),
        lambda: append(other, "6,8\n"),
    )
    assert waiting[0].endswith("no run so far")
    assert two[0].startswith("2 runs in runs/: 2 running")
    assert two[2:] == ["a running 100 33% 50.00 1 1 a", "b running 100 33% 50.00 1 1 b"]
    assert (three[4], later[2]) == ("other unknown 5 return 0 0", "other unknown 6 return 8 8")


def test_a_sweep_too_long_for_the_screen_keeps_its_unfinished_runs(tmp_path, follow, capsys):
    for index in range(30):
        write_our_run(
            tmp_path / f"runs/{index}", [1], {}, state="failed" if index == 20 else "finished"
        )
    (view,) = follow(["runs"])
    assert [line.split()[0] for line in view[2:]] == ["0", "1", "2", "3", "20", "25"]
    assert view[-1] == "25 more: `tfmetrics ls` lists all"
    assert main(["watch", "runs", "--once"]) == 0
    assert len(capsys.readouterr().out.splitlines()) == 32


def test_a_folder_to_come_may_have_an_equals_sign(tmp_path, follow):
    _, view = follow(["runs/lr=1"], lambda: write(tmp_path / "runs/lr=1/a.jsonl", report(1, a=5)))
    assert view[1] == "a 5 ▄"


def test_one_run_shows_its_state_and_why_it_ended(tmp_path, capsys):
    write_our_run(tmp_path / "a", [1], {}, state="failed", reason="KeyError: 'x'")
    assert main(["watch", "a"]) == 0
    heading, reason, _ = capsys.readouterr().out.splitlines()
    assert (heading.split("  ")[:3], reason) == (
        ["a", "failed", "step 100 of 300"],
        "  KeyError: 'x'",
    )


@pytest.mark.parametrize(("column", "first", "second"), [("lr", 0.1, 0.01), ("agent", "a", "b")])
def test_the_runs_of_one_table_get_a_row_each(tmp_path, follow, column, first, second):
    table = write(tmp_path / "a.csv", f"{column},step,return\n{first},10,1\n{first},20,2\n")
    one, two = follow(["a.csv"], lambda: append(table, f"{second},10,70\n{second},20,80\n"))
    assert one[-1] == "return 2 ▁█"
    assert two[2:] == [
        f"a.csv[{column}={first}] unknown 20 2 2 {first}",
        f"a.csv[{column}={second}] unknown 20 80 80 {second}",
    ]


def test_a_run_of_many_seeds_shows_their_means(tmp_path, capsys):
    fields = json.loads(row(1, 1, r=2)) | {"seeds": {"r": [1, 3]}}
    write(tmp_path / "a.jsonl", json.dumps(fields) + "\n")
    assert main(["watch", "a.jsonl"]) == 0
    assert capsys.readouterr().out.splitlines()[1].split()[:2] == ["r", "2"]
