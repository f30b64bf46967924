import argparse
import concurrent.futures
import dataclasses
import enum
import pickle
import types

import gin
import numpy as np
import pytest
import tensorflow as tf

from tests.report.helpers import ListWriter, read_csv, read_jsonl
from tfmetrics import (
    Aggregation,
    CsvWriter,
    JsonlWriter,
    StatsReporter,
    StatsSummary,
    TensorBoardWriter,
)
from tfmetrics.analysis import load
from tfmetrics.report import pipeline


@pytest.fixture
def reporter():
    return StatsReporter("train", [])


def values_of(report):
    return {key: summary.value for key, summary in report.stats.items()}


def test_a_report_holds_every_value_and_clears_the_interval():
    writer = ListWriter()
    with StatsReporter("eval", [writer], is_training=False) as reporter:
        for value in (1, np.array([[2.0, 3.0]]), tf.constant(6.0)):
            reporter.add_stat("loss", value)
            reporter.add_stat("hits", value, Aggregation.SUM)
            reporter.set_stat("rate", value)
        reporter.add_stat("nothing", [])
        reporter.add_property("ignored by a writer that takes none", 1)
        assert reporter.get_stats_summaries("loss").std == pytest.approx(np.std([1, 2, 3, 6]))
        assert StatsReporter("eval", []).get_stats_summaries("loss").num == 0
        first, second = reporter.write_stats(10), reporter.write_stats(20)
    reporter.close()
    assert (writer.reports, writer.times_closed) == ([first, second], 1)
    assert (first.category, first.is_training, first.returns) == ("eval", False, None)
    assert values_of(first) == {"loss": 3, "hits": 12, "rate": 6}
    assert values_of(second) == {}


@pytest.mark.parametrize("kind", [int, np.int32, tf.constant, tf.Variable])
def test_a_step_may_be_any_integer_scalar(reporter, kind):
    step = reporter.write_stats(kind(7)).step
    assert (type(step), step) == (int, 7)


def test_the_latest_value_outlasts_its_interval(reporter):
    assert reporter.latest_value("loss") is None
    reporter.add_stat("loss", [1, 3])
    assert reporter.latest_value("loss") == 2
    reporter.write_stats(1)
    reporter.write_stats(2)
    assert reporter.latest_value("loss") == 2
    reporter.add_stat("loss", 0)
    assert reporter.latest_value("loss") == 0


def test_most_recent_environment_stats_come_from_worker_zero(reporter):
    foreign = enum.Enum("StatsAggregationMethod", {"MOST_RECENT": 1, "SUM": 2})
    for worker in range(2):
        stats = {"level": [(worker + 5, foreign.MOST_RECENT)], "hits": [(1, foreign.SUM), (2, 2)]}
        reporter.record_environment_stats(stats, worker)
    assert values_of(reporter.write_stats(1)) == {"level": 5, "hits": 6}


@pytest.mark.parametrize(
    ("method", "arguments", "message"),
    [
        ("add_stat", ("", 1), "key must"),
        ("add_stat", ("two\nlines", 1), "key must"),
        ("add_stat", ("loss", "1"), "value must"),
        ("add_stat", ("more", {"a": 1, "b": "2"}), "'more/b', value must"),
        ("add_stat", ("loss", 1, "sum"), "aggregation must"),
        ("set_stat", ("loss", 1), "'loss', aggregation is MOST_RECENT"),
        ("record_environment_stats", ({"a": [(1, 0)], "loss": [(1, 2)]}, 0), "aggregation is SUM"),
        ("record_environment_stats", ({"a": 1.0}, 0), "stats must"),
        ("record_environment_stats", ({}, "0"), "worker_id must"),
        ("write_stats", (1.5,), "step must"),
        ("write_stats", ([1],), "step must"),
        ("write_stats", (-1,), "step must"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(reporter, method, arguments, message):
    reporter.add_stat("loss", 2)
    with pytest.raises(ValueError, match=message):
        getattr(reporter, method)(*arguments)
    assert values_of(reporter.write_stats(1)) == {"loss": 2}


@pytest.mark.parametrize("writers", [ListWriter(), [ListWriter], ["log.csv"], [ListWriter()] * 2])
def test_bad_writers_are_refused(writers):
    with pytest.raises(ValueError, match="writers"):
        StatsReporter("train", writers)


def test_a_symbolic_tensor_is_refused_where_only_the_host_counts():
    record = tf.function(lambda loss: StatsSummary.of(loss), autograph=False)
    with pytest.raises(ValueError, match=r"not a tensor inside a tf\.function"):
        record(tf.constant(1.0))


def test_a_dict_gives_a_key_for_each_leaf(reporter):
    reporter.add_stat("loss", {"actor": 1, "critic": {0: [2, 4], "q": tf.constant(5.0)}})
    reporter.set_stat("rate", {"actor": [1, 2]})
    expected = {"loss/actor": 1, "loss/critic/0": 3, "loss/critic/q": 5, "rate/actor": 2}
    assert values_of(reporter.write_stats(1)) == expected


def test_a_namespace_or_a_dataclass_gives_its_fields(tmp_path):
    network = dataclasses.make_dataclass("Network", ["sizes", "rest"], slots=True)
    value = argparse.Namespace(rate=0.5, net=network((64, 64), types.SimpleNamespace(bias=True)))
    with StatsReporter("train", [JsonlWriter(tmp_path / "log")]) as reporter:
        reporter.add_property("args", value)
    [line] = read_jsonl(tmp_path / "log")
    fields = {"rate": 0.5, "net": {"sizes": [64, 64], "rest": {"bias": True}}}
    assert line["properties"] == {"args": fields}


def test_awkward_fields_do_not_stop_a_property(tmp_path):
    @dataclasses.dataclass
    class Config:
        rest: list
        token: str = dataclasses.field(default="secret", repr=False)
        cache: int = dataclasses.field(init=False, repr=False)

    config = Config([tf.constant(0.5, tf.bfloat16), "\udc80"])
    config.rest.append(config)
    writers = [JsonlWriter(tmp_path / "log.jsonl"), TensorBoardWriter(tmp_path / "events")]
    with StatsReporter("train", writers) as reporter:
        reporter.add_property("config", config)
        reporter.add_stat("loss", 1)
        reporter.write_stats(1)
    for name in ("log.jsonl", "events"):
        assert load(tmp_path / name).properties == {"config/rest": [0.5, "\udc80", "..."]}


def test_a_closed_reporter_takes_no_more(reporter):
    reporter.close()
    with pytest.raises(ValueError, match="closed"):
        reporter.add_stat("loss", 1)
    with pytest.raises(ValueError, match="closed"):
        reporter.write_stats(1)


def test_no_value_is_lost_between_threads_and_reports(reporter):
    def record():
        for _ in range(3000):
            reporter.add_stat("hits", 1, Aggregation.SUM)

    total = 0
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        recordings = [pool.submit(record) for _ in range(4)]
        while not all(recording.done() for recording in recordings):
            total += values_of(reporter.write_stats(0)).get("hits", 0)
    assert total + reporter.get_stats_summaries("hits").sum == 12000


@pytest.mark.parametrize("aggregation", Aggregation)
def test_memory_does_not_grow_with_the_values(reporter, aggregation):
    for values in np.random.default_rng(0).normal(size=(300, 100)):
        reporter.add_stat("x", values, aggregation)
    assert len(pickle.dumps(reporter.get_stats_summaries("x"))) < 1000


def test_a_failing_writer_costs_the_others_nothing(caplog):
    class Broken:
        def __init__(self, name):
            self.name = name

        def write(self, report=None):
            raise RuntimeError(self.name)

        close = write

    writer = ListWriter()
    reporter = StatsReporter("train", [Broken("first"), writer, Broken("second")])
    reporter.add_stat("loss", 1)
    with pytest.raises(RuntimeError, match="first"):
        reporter.write_stats(1)
    assert "RuntimeError: second" in caplog.text
    with pytest.raises(RuntimeError, match="first"):
        reporter.close()
    assert (values_of(*writer.reports), writer.times_closed) == ({"loss": 1}, 1)


def test_a_busy_file_stops_the_constructor_which_releases_the_others(tmp_path):
    free = CsvWriter(tmp_path / "free")
    with (
        StatsReporter("a", [CsvWriter(tmp_path / "busy")]),
        pytest.raises(OSError, match="busy: another process or writer"),
    ):
        StatsReporter("b", [free, CsvWriter(tmp_path / "busy")])
    with StatsReporter("c", [CsvWriter(tmp_path / "free")]) as reporter:
        reporter.write_stats(1)
    assert read_csv(tmp_path / "free")[1][1] == "c"


def test_two_reporters_share_a_writer(tmp_path):
    writer = JsonlWriter(tmp_path / "log")
    with StatsReporter("train", [writer]) as train:
        with StatsReporter("eval", [writer]) as evaluation:
            evaluation.add_property("rate", tf.Variable(0.5))
        train.write_stats(2)
    first, second = read_jsonl(tmp_path / "log")
    assert (first["category"], first["properties"]) == ("eval", {"rate": 0.5})
    assert (second["category"], second["step"]) == ("train", 2)


def test_only_the_chief_touches_files(tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "is_chief", lambda: False)
    writers = [kind(tmp_path / "logs" / "x") for kind in (CsvWriter, TensorBoardWriter)]
    with StatsReporter("train", writers) as reporter:
        reporter.add_property("seed", 1)
        reporter.add_stat("loss", 1)
        assert values_of(reporter.write_stats(1)) == {"loss": 1}
    assert not list(tmp_path.iterdir())


def test_gin_configures_the_reporter_and_its_writers(tmp_path, request):
    request.addfinalizer(gin.clear_config)
    gin.parse_config(f"""
        tfmetrics.StatsReporter.category = "train"
        tfmetrics.StatsReporter.writers = [@tfmetrics.JsonlWriter()]
        tfmetrics.JsonlWriter.path = {str(tmp_path / "log")!r}
    """)
    with StatsReporter() as reporter:
        reporter.add_property("gin", gin.operative_config_str())
    [line] = read_jsonl(tmp_path / "log")
    assert "StatsReporter.category = 'train'" in line["properties"]["gin"]
