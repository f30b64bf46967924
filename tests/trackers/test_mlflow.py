"""`MlflowWriter` on a sqlite store, which is read back."""

import concurrent.futures
import itertools
import math
import threading

import pytest

import tfmetrics as tfm
from tests.report.helpers import ListWriter, report_of
from tests.trackers.awkward import KEYS
from tests.training.test_seeds import two_reports_of_two_seeds
from tfmetrics.report import retry

mlflow = pytest.importorskip("mlflow")
databricks_pb2 = pytest.importorskip("mlflow.protos.databricks_pb2")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlflow")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(retry, "CALL_SECONDS", 60)  # However busy the machine is.
        mlflow.set_tracking_uri(f"sqlite:///{folder}/store.db")
        yield mlflow.MlflowClient()
    mlflow.set_tracking_uri(None)


@pytest.fixture
def run_id(client):
    return client.create_run("0").info.run_id


def history(client, run_id, name):
    metrics = sorted(client.get_metric_history(run_id, name), key=lambda metric: metric.timestamp)
    return [(metric.step, metric.value) for metric in metrics]


def test_the_active_run_gets_reports_from_any_thread(client):
    with mlflow.start_run() as run, tfm.StatsReporter("train", [tfm.MlflowWriter()]) as reporter:
        reporter.add_stat("loss", [1, 2])
        reporter.add_stat("spread", [1, 5], tfm.Aggregation.HISTOGRAM)
        reporter.add_stat("broken", math.nan)
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            report = pool.submit(reporter.write_stats, 2**40).result()
        [loss] = client.get_metric_history(run.info.run_id, "train/loss")
    assert (loss.step, loss.value, loss.timestamp) == (2**40, 1.5, int(report.time * 1000))
    latest = client.get_run(run.info.run_id).data.metrics
    assert latest["train/spread"] == 3
    assert math.isnan(latest["train/broken"])


def test_awkward_keys_stay_apart_and_keep_their_names_in_a_later_process(client, run_id, absl_log):
    stats = {key: index for index, key in enumerate(KEYS)}
    tfm.MlflowWriter(run_id).write(report_of(1, stats))
    names = {value: name for name, value in client.get_run(run_id).data.metrics.items()}
    assert sorted(names) == list(range(len(KEYS)))
    assert names[KEYS.index("a b")] == "train/a b"

    lookalike = names[0].removeprefix("train/")
    tfm.MlflowWriter(run_id).write(report_of(2, {lookalike: -1, **dict(reversed(stats.items()))}))
    assert sorted(client.get_run(run_id).data.metrics.values()) == list(range(-1, len(KEYS)))
    assert sorted(history(client, run_id, names[0])) == [(1, 0), (2, 0)]
    assert absl_log() == []


def test_properties_become_parameters(client, run_id):
    writer, long = tfm.MlflowWriter(run_id), "binding\n" * 1000
    writer.write_property("train", "args", {"rate": 0.1, "net": {"sizes": (2, 3), "act": "relu"}})
    writer.write_property("train", "many", dict.fromkeys(range(150)))
    writer.write_property("train", "gin", long)
    assert client.get_run(run_id).data.params == {
        "train/args/rate": "0.1",
        "train/args/net/sizes": "[2, 3]",
        "train/args/net/act": "relu",
        **{f"train/many/{index}": "null" for index in range(150)},
    }
    assert mlflow.artifacts.load_text(f"runs:/{run_id}/properties/train/gin.txt") == long


def test_a_resumed_run_repeats_steps_and_may_change_a_property(client, run_id, absl_log):
    for resumed_from, step, rate in [(0, 20, 0.1), (10, 20, 0.2), (20, 30, 0.3)]:
        writer = tfm.MlflowWriter(run_id)
        writer.resume("train", resumed_from)
        writer.write_property("train", "args", {"rate": rate, "seed": 1})
        writer.write(report_of(step, {"loss": rate}, time=1000 + resumed_from))
        writer.close()
    assert history(client, run_id, "train/loss") == [(20, 0.1), (20, 0.2), (30, 0.3)]
    assert history(client, run_id, "train_resumed_from") == [(10, 10), (20, 20)]
    data = client.get_run(run_id).data
    assert data.params == {"train/args/rate": "0.1", "train/args/seed": "1"}
    assert (data.tags["train/args/rate"], "train/args/seed" in data.tags) == ("0.3", False)
    assert absl_log() == [
        "MLflow cannot change the parameter train/args/rate, so its new value is in a tag."
    ]


@pytest.mark.parametrize("is_given", [False, True])
def test_a_missing_or_deleted_run_is_one_warning(client, run_id, absl_log, is_given):
    client.delete_run(run_id)
    writers = [tfm.MlflowWriter(run_id if is_given else None), ListWriter()]
    with tfm.StatsReporter("train", writers) as reporter:
        for step in range(3):
            reporter.add_stat("loss", 1)
            reporter.write_stats(step)
    assert len(writers[1].reports) == 3
    warning, error = absl_log()
    assert ("deleted" if is_given else "Call mlflow.start_run") in warning
    assert error == "3 reports or properties could not be sent to MLflow."


def test_what_came_before_the_run_started_goes_to_it(client):
    with tfm.StatsReporter("train", [tfm.MlflowWriter()]) as reporter:
        reporter.add_property("seed", 1)
        with mlflow.start_run() as run:
            reporter.write_stats(1)
    assert client.get_run(run.info.run_id).data.params == {"train/seed": "1"}


def test_failed_reports_are_sent_again_and_each_fault_is_told(
    client, run_id, absl_log, monkeypatch
):
    def log_batch(*arguments, **options):
        if fault:
            raise mlflow.MlflowException(f"http://me:hunter2@db at {next(clock)}", fault)
        return real(*arguments, **options)

    real, writer, clock = mlflow.MlflowClient.log_batch, tfm.MlflowWriter(run_id), itertools.count()
    monkeypatch.setattr(mlflow.MlflowClient, "log_batch", log_batch)
    down, denied = databricks_pb2.TEMPORARILY_UNAVAILABLE, databricks_pb2.PERMISSION_DENIED
    for step, fault in enumerate([None, down, down, denied, None, down]):  # noqa: B007
        writer.write(report_of(step, {"loss": step}, time=step))
    assert history(client, run_id, "train/loss") == [(step, step) for step in range(5)]
    fault = None
    writer.close()
    assert history(client, run_id, "train/loss") == [(step, step) for step in range(6)]
    assert ["me:***@db" in line for line in absl_log()] == [True, True]


def test_a_bad_parameter_or_artifact_store_costs_nothing_else(
    client, run_id, absl_log, monkeypatch
):
    def log_batch(self, run_id, *arguments, params=(), **options):
        if any(parameter.value == "bad" for parameter in params):
            raise mlflow.MlflowException.invalid_parameter_value("bad value")
        return real(self, run_id, *arguments, params=params, **options)

    real, writer = mlflow.MlflowClient.log_batch, tfm.MlflowWriter(run_id)
    monkeypatch.setattr(mlflow.MlflowClient, "log_batch", log_batch)
    with monkeypatch.context() as patch:
        patch.setattr(mlflow.MlflowClient, "log_text", lambda *_: open("/"))  # noqa: SIM115
        writer.write_property("train", "args", {"a": 1, "b": "bad", "c": "x" * 7000, "d": "\udc80"})
        writer.write_property("train", "args", {"c": "y" * 7000, "api_key": "hunter2"})
        writer.write(report_of(1, {"loss": 2}))
    data = client.get_run(run_id).data
    assert data.params == {
        "train/args/a": "1",
        "train/args/d": "\\udc80",
        "train/args/api_key": "***",
    }
    assert data.metrics == {"train/loss": 2}
    writer.close()
    assert mlflow.artifacts.load_text(f"runs:/{run_id}/properties/train/args/c.txt") == "y" * 7000
    assert len(absl_log()) == 3
    assert absl_log()[-1] == "1 reports or properties could not be sent to MLflow."


def test_a_server_that_hangs_holds_nothing_up_and_catches_up(client, run_id, absl_log, monkeypatch):
    answers, log_batch = threading.Event(), mlflow.MlflowClient.log_batch
    monkeypatch.setattr(
        mlflow.MlflowClient, "log_batch", lambda *a, **k: answers.wait() and log_batch(*a, **k)
    )
    writer = tfm.MlflowWriter(run_id)
    with monkeypatch.context() as patch:
        for name, limit in [("CALL_SECONDS", 0), ("CLOSING_SECONDS", 0), ("MOST_WAITING", 3)]:
            patch.setattr(retry, name, limit)
        for step in range(5):
            writer.write(report_of(step, {"loss": step}, time=step))
        writer.close()
    full, unsent = absl_log()
    assert "some are dropped" in full
    assert "5 reports or properties could not be sent" in unsent
    answers.set()
    writer.close()
    assert history(client, run_id, "train/loss") == [(0, 0), (1, 1), (2, 2)]


def test_a_run_id_must_be_text(client, run_id):
    with pytest.raises(ValueError, match=r"run\.info\.run_id"):
        tfm.MlflowWriter(client.get_run(run_id))


def test_images_and_videos_are_artifacts(client, run_id, tmp_path):
    frames = [[[0, 255], [255, 0]]] * 3
    with tfm.StatsReporter("train", [tfm.MlflowWriter(run_id)]) as reporter:
        reporter.add_image("map", frames[0])
        reporter.add_video("eval/video", frames)
        reporter.write_stats(7)
    client.download_artifacts(run_id, "media", str(tmp_path))
    assert (tmp_path / "media/train/map/7.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "media/train/eval/video/7.mp4").read_bytes()[4:8] == b"ftyp"


def test_a_run_of_many_seeds_shows_the_mean_and_the_spread(client, run_id, tmp_path):
    expected = two_reports_of_two_seeds(tmp_path, [tfm.MlflowWriter(run_id)])
    assert {key: sorted(history(client, run_id, f"train/{key}")) for key in expected} == expected
