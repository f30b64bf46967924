"""Files that could be misread without a word, or could stop a folder that is otherwise whole."""

import numpy as np
import pytest
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_tensor_proto

from tests.analysis.logs import START, values, write
from tfmetrics_logs.analysis import compare, load

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def events(folder, value, marked_start=None, **steps):
    """Writes a file whose every value is `value`. A higher one makes a later file."""
    path, began = folder / f"events.out.tfevents.{abs(value)}", START + 100 * abs(value)
    records = [Event(file_version="brain.Event:2")]
    if marked_start is not None:
        records.append(Event(step=marked_start, session_log=SessionLog(status=SessionLog.START)))
    for tag, step in ((key, x) for key in steps for x in steps[key]):
        records.append(Event(step=step))
        records[-1].summary.value.add(tag=tag, tensor=make_tensor_proto(np.array(value)))
    with path.open("wb") as file:
        for record in records:
            record.wall_time = began
            RecordWriter(file).write(record.SerializeToString())
    return path


def test_two_runs_in_one_event_file_load_but_do_not_compare(tmp_path):
    log = events(tmp_path, 1, **{"return": [1, 2, 3, 1, 2]})
    assert load(log)["return"].axes["steps"].tolist() == [1, 2, 3, 1, 2]
    with pytest.raises(ValueError, match="its steps start over"):
        compare({"a": log})


def test_a_start_at_step_0_abandons_earlier_files(tmp_path):
    assert values(events(tmp_path, 1, marked_start=0, a=[1, 2])) == {"a": [1, 1]}
    events(tmp_path, 2, marked_start=0, b=[1])
    assert values(tmp_path) == {"b": [2]}


def test_a_key_whose_own_counter_starts_over_keeps_both_parts(tmp_path):
    events(tmp_path, 1, a=[10, 20, 30], own=[0, 1], setting=[0])
    events(tmp_path, 2, a=[20, 30, 40], own=[0, 1], setting=[0])
    assert values(tmp_path) == {"a": [1, 2, 2, 2], "own": [1, 1, 2, 2], "setting": [2]}


def test_damage_before_whole_records_is_an_error(tmp_path):
    data = (damaged := events(tmp_path, 1, a=[1])).read_bytes()
    write(damaged, data[:5] + b"\7" + data[6:])
    with pytest.raises(ValueError, match=r"tfevents\.1, record 1: damaged"):
        load(tmp_path)


def test_a_complex_number_is_no_series(tmp_path):
    events(tmp_path, 1j, a=[1])
    events(tmp_path, 2, b=[1])
    assert values(tmp_path) == {"b": [2]}


@pytest.mark.parametrize("per_second", [1, 10**3, 10**6, 10**9])
def test_unix_times_in_any_unit(tmp_path, per_second):
    rows = "".join(f"{(START + seconds) * per_second},1\n" for seconds in (0, 10))
    run = load(write(tmp_path / "a.csv", "timestamp,a\n" + rows))
    assert run["a"].axes["time"] == pytest.approx([0, 10])


@pytest.mark.parametrize("title", ["[[run 1]]", "[{lr}]"])
def test_a_title_in_brackets_is_no_json(tmp_path, title):
    assert values(write(tmp_path / "a.csv", f"{title}\na,b\n1,2\n")) == {"a": [1], "b": [2]}


@pytest.mark.parametrize("text", ['[{"b": 1}, 2]', "[[1, 2], [3, 4]]"])
def test_an_array_of_other_things_is_skipped(tmp_path, text):
    write(tmp_path / "a.csv", "a\n1\n")
    write(tmp_path / "b.jsonl", text)
    with pytest.warns(UserWarning, match=r"Skipped .*b\.jsonl .* expected a JSON object"):
        assert values(tmp_path) == {"a": [1]}


def test_a_run_that_was_set_aside_is_no_category(tmp_path):
    for value, place in enumerate(["earlier-1/run", "run"]):
        name = f"{place}/events.out.tfevents.1.123456789"
        write(tmp_path / name, (made := events(tmp_path, value, a=[1])).read_bytes())
        made.unlink()
    assert (values(tmp_path), values(tmp_path / "earlier-1")) == ({"a": [1]}, {"a": [0]})
