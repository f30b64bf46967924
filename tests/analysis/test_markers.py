"""Format 2: a marker abandons the earlier rows past its step, and nothing else."""

import json
import random

import pytest
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from tests.analysis.logs import EPISODE_HEADER, START, load_split, report, values, write
from tfmetrics_logs.analysis import compare, load
from tfmetrics_logs.read.loading import LogReader

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

RESUME = None  # In place of a row's value.


def as_jsonl(path, rows):
    def line(time, step, value):
        if value is RESUME:
            return {"format_version": 2, "time": time, "resumed_from": step}
        fields = {"format_version": 2, "category": "t", "step": step, "time": time}
        return fields | {"stats": {"return": value}}

    write(path, "".join(json.dumps(line(START + i, *row)) + "\n" for i, row in enumerate(rows)))


def as_table(header, row, marker):
    def write_table(path, rows):
        lines = (
            (marker if value is RESUME else row).format(step=step, time=time, value=value)
            for time, (step, value) in enumerate(rows)
        )
        write(path, "\n".join([header, *lines, ""]))

    return write_table


def as_events(path, rows, began=START):
    with path.open("wb") as file:
        writer = RecordWriter(file)
        writer.write(Event(wall_time=began, file_version="brain.Event:2").SerializeToString())
        for i, (step, value) in enumerate(rows):
            event = Event(step=step + 1, session_log=SessionLog(status=SessionLog.START))
            if value is not RESUME:
                summary = Summary(value=[Summary.Value(tag="return", simple_value=value)])
                event = Event(step=step, summary=summary)
            event.wall_time = began + i
            writer.write(event.SerializeToString())


WRITERS = {
    "jsonl": as_jsonl,
    "events": as_events,
    "csv": as_table(
        "format_version,category,step,time,resumed_from,return",
        "2,t,{step},{time},,{value}",
        "2,,,0,{step},",
    ),
    "episodes": as_table(
        "format_version,step,time,environment,return,length,group,resumed_from",
        "2,{step},{time},0,{value},1,7,",
        "2,,0,,,,,{step}",
    ),
    "samples": as_table("caseid,reward,return,resumed_from", "{step},0,{value},", ",,,{step}"),
}


@pytest.mark.parametrize("kind", WRITERS)
@pytest.mark.parametrize("seed", range(8))
def test_a_log_gives_the_lineage_of_the_last_attempt(tmp_path, kind, seed):
    rng, rows, lineage, step = random.Random(seed), [(1, 0)], [(1, 0)], 1
    for value in range(1, 60):
        if rng.random() < 0.2:
            step = rng.randint(1, step)
            rows.append((step, RESUME))
            lineage = [row for row in lineage if row[0] <= step]
        else:
            step += rng.randint(1, 9)
            rows.append((step, value))
            lineage.append((step, value))
    WRITERS[kind](tmp_path / "log", rows)
    run = load(tmp_path / "log")
    assert list(zip(run["return"].axes["steps"], run["return"].values, strict=True)) == lineage
    assert not {"resumed_from", "group"} & set(run)


@pytest.mark.parametrize("kind", ["jsonl", "csv", "events", "episodes"])
def test_rows_at_one_step_all_count_but_a_report_that_is_repeated_after_a_marker(tmp_path, kind):
    WRITERS[kind](tmp_path / "log", [(1, 1), (1, 2), (2, 3), (2, RESUME), (2, 4)])
    expected = [1, 2, 3, 4] if kind == "episodes" else [1, 2, 4]
    assert values(tmp_path / "log")["return"] == expected


@pytest.mark.parametrize("kind", ["jsonl", "csv", "episodes"])
def test_a_resume_without_a_marker_replaces_what_it_replays(tmp_path, kind):
    WRITERS[kind](tmp_path / "log", [(1, 1), (3, 2), (2, 3), (3, 4)])
    assert values(tmp_path / "log")["return"] == [1, 3, 4]


def test_episodes_that_were_written_at_once_in_any_order_all_count(tmp_path):
    log = EPISODE_HEADER + "2,3,0,0,1,1\n2,2,0,1,2,1\n2,3,0,0,3,1\n"
    assert values(write(tmp_path / "log", log))["return"] == [2, 1, 3]


def test_a_marker_may_be_of_one_category_and_follow_format_1(tmp_path):
    old = report(1, a=1) + report(2, a=2) + report(2, a=3) + report(3, a=4) + report(3, "eval", a=9)
    marker = '{"format_version": 2, "time": 0, "resumed_from": 2, "category": "train"}\n'
    assert values(write(tmp_path / "log", old + marker)) == {"train/a": [1, 3], "eval/a": [9]}
    everywhere = marker.replace(', "category": "train"', "")
    assert values(write(tmp_path / "log", old + everywhere)) == {"a": [1, 3]}


def test_format_1_may_have_a_key_named_like_the_marker(tmp_path):
    log = "format_version,category,step,time,resumed_from\n1,t,5,0,1\n1,t,6,0,2\n2,,,0,5\n"
    assert values(write(tmp_path / "log", log)) == {"resumed_from": [1]}


def test_a_second_run_in_a_format_1_log_replaces_nothing(tmp_path):
    log = "format_version,category,step,time,a\n1,t,1,0,1\n1,t,2,1,1\n1,t,1,2,9\n"
    assert values(write(tmp_path / "log", log)) == {"a": [1, 1, 9]}


def test_markers_hold_in_every_part_of_a_split_log(tmp_path):
    WRITERS["episodes"](tmp_path / "log", [(1, 1), (2, 2), (1, RESUME), (3, 3)])
    (run,) = load_split(tmp_path / "log", ["group"]).values()
    assert (run["return"].values.tolist(), run.properties["group"]) == ([1, 3], "7")


@pytest.mark.parametrize(
    ("began", "expected"),
    [
        (START + 100, [1, 2, 2, 2, 1]),
        (START + 1, [1, 2, 1, 1, 2, 2, 1]),
    ],
)
def test_an_unmarked_later_event_file_loads_but_does_not_compare(tmp_path, began, expected):
    as_events(tmp_path / "a.tfevents", [(100, 1), (203, 1), (301, 1), (900, 1)])
    as_events(tmp_path / "b.tfevents", [(201, 2), (304, 2), (304, 2)], began)
    assert values(tmp_path)["return"] == expected
    with pytest.raises(ValueError, match="its steps go back"):
        compare({"a": tmp_path})


@pytest.mark.parametrize("kind", ["jsonl", "csv", "events"])
def test_a_reader_sees_each_row_and_each_resume_once_it_is_whole(tmp_path, kind):
    WRITERS[kind](tmp_path / "whole", [(1, 1), (2, 2), (1, RESUME), (3, 3)])
    data, reader, seen = (tmp_path / "whole").read_bytes(), LogReader(tmp_path / "run"), []
    assert reader.read() == []
    name = "a.tfevents" if kind == "events" else f"a.{kind}"
    for end in [*range(0, len(data), 7), len(data)]:
        write(tmp_path / "run" / name, data[:end])
        for run in filter(None, reader.read()):
            seen.append(run["return"].values.tolist())
    assert seen == [[1], [1, 2], [1], [1, 3]]
    assert reader.read() == []
