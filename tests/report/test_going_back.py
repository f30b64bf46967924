"""The three rules of a log, against lists in plain Python."""

import contextlib
import itertools
import os
import pathlib
import random

import pytest

import tfmetrics as tfm
from tests.report.helpers import as_others_read, read_csv, read_jsonl, report_of
from tests.training.callbacks.helpers import Crash, history
from tfmetrics.analysis import load, to_frame

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

WRITERS = {"run.jsonl": tfm.JsonlWriter, "run.csv": tfm.CsvWriter, "events": tfm.TensorBoardWriter}
each_format = pytest.mark.parametrize("name", WRITERS)


@contextlib.contextmanager
def start(path):
    """Yields the log, and a function that reports a value at each of some steps."""

    def write(value, *steps):
        for step in steps:
            writer.write(report_of(step, {"by": value}, time=next(clock)))

    clock = itertools.count(random.random())
    with contextlib.closing(WRITERS[path.name](path)) as writer:
        yield writer.__log__("train"), write


def earlier_files(folder):
    return sorted(path for path in folder.rglob("earlier/*") if path.name[0] != ".")


@each_format
@pytest.mark.parametrize("seed", range(3))
def test_any_position_comes_back_and_every_row_is_kept_once(name, seed, tmp_path):
    rng, path = random.Random(seed), tmp_path / name
    rows, written, checkpoints = [], [], []
    for number in range(25):
        with start(path) as (log, write):
            step = rng.randrange(1, 20)
            if rng.random() < 0.5:  # A warm-up, a stray start, or a restore of the user's own.
                write(-number, step)
                rows = [*(row for row in rows if row[0] < step), (step, -number)]
                written.append(rows[-1])
            if checkpoints and rng.random() < 0.7:
                position, rows = rng.choice(checkpoints)
                log.rewind(position)
            for _ in range(rng.randrange(1, 6)):
                step = (rows[-1][0] if rows else 0) + rng.randrange(1, 4)
                write(number, step)
                rows = [*rows, (step, number)]
                written.append(rows[-1])
                if rng.random() < 0.4:
                    checkpoints.append((log.position(), rows))
        assert history(path, "by") == rows
    assert as_others_read(path, "by") == rows
    moved = [row for file in earlier_files(tmp_path) for row in history(file, "by")]
    assert sorted(rows + moved) == sorted(written)


@each_format
def test_disk_use_is_linear_in_the_number_of_resumes(name, tmp_path):
    position, sizes = None, []
    for number in range(20):
        with start(tmp_path / name) as (log, write):
            write(number, 0)  # Moves the whole history away, each time.
            if position:
                log.rewind(position)
            write(number, *range(1000 + 10 * number, 1010 + 10 * number))
            position = log.position()
            write(number, 9999)
        sizes.append(sum(path.stat().st_size for path in tmp_path.rglob("*") if path.is_file()))
    assert len(history(tmp_path / name, "by")) == 1 + 200 + 1
    assert sizes[19] - sizes[9] < 1.2 * sizes[9]


@each_format
def test_a_kill_at_any_file_operation_loses_no_row(name, tmp_path, monkeypatch):
    def crashing(function):
        def wrapper(*arguments, **options):
            if next(calls) == crash_at:
                raise Crash
            return function(*arguments, **options)

        return wrapper

    for crash_at in itertools.count():
        path, calls = tmp_path / str(crash_at) / name, itertools.count()
        with start(path) as (log, write):
            write(1, 10, 20)
            middle = log.position()
            write(1, 30, 40)
            end = log.position()
        with contextlib.suppress(Crash), monkeypatch.context() as patch:
            for operation in ("unlink", "replace", "rename"):
                patch.setattr(pathlib.Path, operation, crashing(getattr(pathlib.Path, operation)))
            with start(path) as (log, write):
                write(2, 5)
                log.rewind(middle)
            break
        with start(path) as (log, write):
            log.rewind(end)
        assert history(path, "by") == [(10, 1), (20, 1), (30, 1), (40, 1)]
    assert crash_at > 5


@each_format
def test_a_start_repeats_its_own_step_and_replaces_that_of_another(name, tmp_path):
    for number in (1, 2):
        with start(tmp_path / name) as (_, write):
            write(number, 10 * number, 20, 20)
    assert history(tmp_path / name, "by") == [(10, 1), (20, 2), (20, 2), (20, 2)]


@each_format
def test_a_fresh_run_and_the_old_one_load_apart(name, tmp_path):
    for properties, steps in [({"rate": 0.1, "old": True}, (10, 20, 30)), ({"rate": 0.2}, (10,))]:
        with tfm.StatsReporter("train", [WRITERS[name](tmp_path / name)]) as reporter:
            reporter.add_property("args", properties)
            for step in steps:
                reporter.set_stat(f"by{len(steps)}", step)
                reporter.write_stats(step)
    (old_path,) = earlier_files(tmp_path)
    old, new = load(old_path), load(tmp_path / name)
    assert (list(old), old["by3"].values.tolist()) == (["by3"], [10, 20, 30])
    assert (list(new), new["by1"].values.tolist()) == (["by1"], [10])
    if name == "run.csv":
        assert read_csv(tmp_path / name)[0][4:] == ["by1"]
    else:
        assert old.properties == {"args/rate": 0.1, "args/old": True}
        assert new.properties == {"args/rate": 0.2}


@pytest.mark.parametrize("name", ["run.jsonl", "run.csv"])
def test_an_old_run_of_several_categories_stays_in_one_piece(name, tmp_path):
    for number, order in [(1, ["eval", "train", "train", "eval"]), (2, ["train", "eval"])]:
        with WRITERS[name](tmp_path / name) as writer:
            for index, category in enumerate(order):
                writer.write(report_of(index * (number == 1), {"by": number}, category))
    (old,) = earlier_files(tmp_path)
    assert [history(old, key) for key in ("eval/by", "train/by")] == [
        [(0, 1), (3, 1)],
        [(1, 1), (2, 1)],
    ]
    assert [history(tmp_path / name, key) for key in ("eval/by", "train/by")] == [[(0, 2)]] * 2


def test_earlier_files_are_read_only_where_they_are_named(tmp_path):
    for number in (1, 2):
        with start(tmp_path / "run.jsonl") as (_, write):
            write(number, 10)
    assert history(tmp_path, "by") == [(10, 2)]
    for pattern, value in [("**/*.jsonl", 2), ("*", 2), ("earlier/*.jsonl", 1)]:
        assert to_frame(f"{tmp_path}/{pattern}")["value"].tolist() == [value]


def test_a_log_that_a_spreadsheet_has_rounded_goes_back_by_steps(tmp_path):
    path = tmp_path / "run.csv"
    with start(path) as (log, write):
        write(1, 10, 20)
        position = log.position()
    path.write_bytes(
        b"format_version,category,step,time,by\r\n"
        b"2,train,10,0,1\r\n2,train,2.00E+01,1,1\r\n2,train,30,2,1\r\n"
    )
    with start(path) as (log, write):
        log.rewind(position)
        write(2, 35)
    assert history(path, "by") == [(10, 1), (20, 1), (35, 2)]


def test_an_event_that_a_kill_cut_short_is_moved_away(tmp_path):
    path = tmp_path / "events"
    with start(path) as (_, write):
        write(1, 10, 20)
    (file,) = path.glob("train/*tfevents*")
    file.write_bytes(file.read_bytes()[:-9])
    with start(path) as (_, write):
        write(2, 30)
    assert history(path, "by") == as_others_read(path, "by") == [(10, 1), (30, 2)]


def test_the_events_of_another_program_in_the_folder_are_left_alone(tmp_path):
    theirs = tmp_path / "events" / "train" / "events.out.tfevents.1700000000.host.12.0.v2"
    theirs.parent.mkdir(parents=True)
    theirs.write_bytes(b"theirs")
    for number in (1, 2):
        with start(tmp_path / "events") as (_, write):
            write(number, 10)
    assert theirs.read_bytes() == b"theirs"


def test_a_reporter_refuses_to_go_back_unless_it_is_told(tmp_path):
    with tfm.StatsReporter("train", [tfm.CsvWriter(tmp_path / "run.csv")]) as reporter:
        for step in (10, 20, 30):
            reporter.set_stat("by", 1)
            reporter.write_stats(step)
        reporter.set_stat("by", 2)
        with pytest.raises(ValueError, match=r"has reached 30.*resume\(step\)"):
            reporter.write_stats(25)
        reporter.resume(10)
        reporter.write_stats(25)
    assert as_others_read(tmp_path / "run.csv", "by") == [(10, 1), (25, 2)]


def test_an_episode_log_sorts_one_call_and_refuses_to_go_back_between_two(tmp_path):
    with tfm.EpisodeLog(tmp_path / "a.csv") as log:
        log.write_episodes([9, 4], [0, 1], [1, 2], [1, 1])
        with pytest.raises(ValueError, match="has reached 9"):
            log.write_episodes([8], [0], [3], [1])
        log.resume(5)
        log.write_episodes([8], [0], [3], [1])
    assert as_others_read(tmp_path / "a.csv", "return") == [(4, 2), (8, 3)]


@each_format
@pytest.mark.parametrize("where", [slice(0, None), slice(0, 30), slice(7, 30), slice(-5, None)])
def test_zeros_that_a_power_cut_left_after_the_checkpoint_are_set_aside(name, where, tmp_path):
    with start(tmp_path / name) as (log, write):
        write(1, 10, 20)
        position = log.position()
        (file,) = (path for path in tmp_path.rglob("[!.]*") if path.is_file())
        size = file.stat().st_size
        write(1, 30, 40, 50)
    rest = bytearray(file.read_bytes()[size:])
    rest[where] = bytes(len(rest[where]))
    file.write_bytes(file.read_bytes()[:size] + rest)
    with start(tmp_path / name) as (log, write):
        log.rewind(position)
        write(2, 30)
    assert as_others_read(tmp_path / name, "by") == [(10, 1), (20, 1), (30, 2)]
    assert all(history(path, "by")[-1] in [(40, 1), (50, 1)] for path in earlier_files(tmp_path))
    assert b"\0" * 5 in next(tmp_path.rglob("*.cut")).read_bytes()


@each_format
def test_a_log_that_was_empty_at_the_checkpoint_goes_on_after_zeros_at_its_start(name, tmp_path):
    with start(tmp_path / name) as (log, write):
        position = log.position()
        write(1, 10, 20, 30)
    (file,) = (path for path in tmp_path.rglob("[!.]*") if path.is_file())
    file.write_bytes(bytes(20) + file.read_bytes()[20:])
    with start(tmp_path / name) as (log, write):
        log.rewind(position)
        write(2, 10)
    assert history(tmp_path / name, "by") == [(10, 2)]


def test_a_long_log_with_any_text_goes_back_in_place_and_forth_again(tmp_path):
    path, texts = tmp_path / "a.csv", ["plain", 'a "quote"', "two\nlines", '"\n\n,"', "nul\0"]

    def write(steps):
        notes = {"note": [texts[step % 5] for step in steps]}
        log.write_episodes(steps, [0] * len(steps), steps, steps, columns=notes)
        return log.__episodes__.position(), path.read_bytes()

    with tfm.EpisodeLog(path) as log:
        moments = [write(range(first, first + 3001)) for first in (0, 3001, 6002)]
    inode = path.stat().st_ino
    for position, content in [moments[0], moments[2], moments[1]]:
        with tfm.EpisodeLog(path) as log:
            log.__episodes__.rewind(position)
        assert (path.read_bytes(), path.stat().st_ino) == (content, inode)
    assert [row[-1] for row in read_csv(path)[1:6]] == [*texts[:4], "nul\ufffd"]


def test_broken_rows_far_up_a_log_outlast_a_new_column(tmp_path):
    path, rows = tmp_path / "run.csv", [f"2,train,{step},0,1" for step in range(3, 1100)]
    broken = ['2,train,1,0,"a"b', "2,train,2,0,0,5"]
    path.write_text("\n".join(["format_version,category,step,time,by", *broken, *rows, ""]))
    with tfm.CsvWriter(path) as writer:
        writer.write(report_of(1100, {"new": 1}))
    assert [",".join(filter(None, row)) for row in read_csv(path)[1:3]] == broken


def test_the_rows_of_another_category_outlast_a_kill_during_a_cut(tmp_path, monkeypatch):
    def truncate_and_crash(*arguments):
        truncate(*arguments)
        raise Crash

    truncate = os.truncate
    monkeypatch.setattr(os, "truncate", truncate_and_crash)
    with tfm.JsonlWriter(tmp_path / "run.jsonl") as writer, pytest.raises(Crash):  # noqa: PT012
        for step, category in [(10, "train"), (20, "train"), (20, "eval"), (15, "train")]:
            writer.write(report_of(step, {"by": step}, category))
    kept = [row for path in tmp_path.rglob("[!.]*.jsonl") for row in read_jsonl(path)]
    assert sorted((row["category"], row["step"]) for row in kept) == [
        ("eval", 20),
        ("train", 10),
        ("train", 20),
    ]
