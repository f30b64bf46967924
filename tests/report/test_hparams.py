"""Properties as the backend of TensorBoard's HParams view serves them."""

import json

from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.hparams.hparams_plugin import HParamsPlugin
from werkzeug.test import Client

import tfmetrics as tfm
from tfmetrics.analysis import load


def table_of(logdir):
    """The hyperparameters and the last value of each scalar, by run."""
    runs = EventMultiplexer().AddRunsFromDirectory(str(logdir)).Reload()
    plugin = HParamsPlugin(TBContext(data_provider=MultiplexerDataProvider(runs, str(logdir))))
    request = {"allowedStatuses": ["STATUS_UNKNOWN"], "sliceSize": 99}
    answer = Client(plugin.get_plugin_apps()["/session_groups"]).post(data=json.dumps(request))
    return {
        session["name"]: (
            group["hparams"],
            {metric["name"]["tag"]: metric["value"] for metric in session["metricValues"]},
        )
        for group in answer.json["sessionGroups"]
        for session in group["sessions"]
    }


def test_every_property_is_in_the_table_beside_the_scalars(tmp_path):
    for name, rate in [("a", 0.1), ("b", 0.2)]:
        with tfm.StatsReporter("train", [tfm.TensorBoardWriter(tmp_path / name)]) as reporter:
            reporter.add_property("agent", {"rate": rate, "net": {"sizes": [64, 64], "bias": True}})
            reporter.add_property("gin", "f.x = 1\nf.y = 2")
            reporter.set_stat("loss", 10 * rate)
            reporter.write_stats(1)
            reporter.add_property("env", {"id": "Ant", "limit": None, "seed": 2**64 + 1})
    shared = {"agent/net/sizes": "[64, 64]", "agent/net/bias": True}
    shared |= {"env/id": "Ant", "env/limit": "null", "env/seed": str(2**64 + 1)}
    assert table_of(tmp_path) == {
        "a/train": ({"agent/rate": 0.1, **shared}, {"loss": 1}),
        "b/train": ({"agent/rate": 0.2, **shared}, {"loss": 2}),
    }
    assert list(load(tmp_path / "a")) == ["loss"]


def test_a_resumed_run_shows_what_it_has_changed_beside_the_first_value(tmp_path):
    with tfm.StatsReporter("train", [tfm.TensorBoardWriter(tmp_path)]) as reporter:
        reporter.add_property("of an old run", 1)
        reporter.write_stats(9)
    for step in (1, 2):
        with tfm.StatsReporter("train", [tfm.TensorBoardWriter(tmp_path)]) as reporter:
            reporter.add_property("steps", step)
            reporter.resume(step - 1)
            reporter.set_stat("loss", step)
            reporter.write_stats(step)
    assert table_of(tmp_path) == {"train": ({"steps": 1, "steps after step 1": 2}, {"loss": 2})}


def test_a_resumed_run_keeps_the_properties_that_it_does_not_repeat(tmp_path):
    first = {"agent": {"rate": 0.1, "bias": True, "id": "ppo"}, "host": {"name": "a", "gpu": 0}}
    for properties in (first, {"host": {"name": "b"}}):
        with tfm.StatsReporter("train", [tfm.TensorBoardWriter(tmp_path)]) as reporter:
            for key, value in properties.items():
                reporter.add_property(key, value)
    expected = {"agent/rate": 0.1, "agent/bias": True, "agent/id": "ppo", "host/name": "b"}
    assert table_of(tmp_path) == {"train": (expected, {})}
