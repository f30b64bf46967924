import io
import pathlib
import tempfile
import tracemalloc

import av
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import tfmetrics as tfm
from tests.report.helpers import ListWriter, read_events

PICTURE = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)


@pytest.fixture
def run(tmp_path):
    with tfm.Run(tmp_path / "run") as run:
        yield run


def shown_by_tensorboard(run, tag):
    [(step, (_, _, data))] = read_events(run.folder / "tensorboard" / "train")[tag]
    return step, Image.open(io.BytesIO(data))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (PICTURE, PICTURE),
        (tf.constant(PICTURE / 255), PICTURE),
        (PICTURE.tolist(), PICTURE),
        (np.array([[-1e-7, 1 + 1e-7]]), [[0, 255]]),
        (PICTURE[..., :1], PICTURE[..., 0]),
        (PICTURE[..., 0] > 99, 255 * (PICTURE[..., 0] > 99)),
        (PICTURE[..., [0, 1, 2, 0]], PICTURE[..., [0, 1, 2, 0]]),
    ],
)
def test_an_image_reaches_the_folder_and_tensorboard(run, given, expected):
    run.reporter.add_image("maps/value", given)
    run.reporter.write_stats(7)
    np.testing.assert_array_equal(Image.open(run.folder / "media/maps/value/7.png"), expected)
    step, image = shown_by_tensorboard(run, "maps/value")
    assert step == 7
    np.testing.assert_array_equal(image, expected)


@pytest.mark.parametrize("size", [(32, 48), (33, 47), (1, 1)])
def test_so_does_a_video(run, size):
    greys = [0, 100, 200]
    run.reporter.add_video("agent", np.uint8([np.full((*size, 3), g) for g in greys]), fps=12.5)
    run.reporter.write_stats(3)
    with av.open(str(run.folder / "media/agent/3.mp4")) as file:
        assert file.streams.video[0].average_rate == 12.5
        frames = [frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)]
    np.testing.assert_allclose([frame.mean() for frame in frames], greys, atol=3)
    _, gif = shown_by_tensorboard(run, "agent")
    assert (gif.n_frames, gif.size, gif.info["duration"]) == (3, size[::-1], 80)


def test_a_long_video_takes_bounded_memory(run):
    frames = (np.full((64, 64, 3), n % 251, np.uint8) for n in range(3000))
    tracemalloc.start()
    run.reporter.add_video("long", frames)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000 * 64 * 64 * 3 / 5
    run.reporter.write_stats(0)
    with av.open(str(run.folder / "media/long/0.mp4")) as file:
        assert file.streams.video[0].frames == 3000
    assert 100 < shown_by_tensorboard(run, "long")[1].n_frames <= 200


@pytest.mark.parametrize(
    ("method", "value", "message"),
    [
        ("add_image", np.zeros((3, 8, 8)), r"channels last.*\(3, 8, 8\)"),
        ("add_image", np.zeros((0, 8)), "shape"),
        ("add_image", np.full((2, 2), 255.0), "floats from 0 to 1"),
        ("add_image", np.full((2, 2), np.nan), "nan"),
        ("add_image", np.full((2, 2), -1), "from -1"),
        ("add_image", [["a"]], "real numbers"),
        ("add_video", np.zeros((8, 8, 3)), r"\[T, H, W, C\]"),
        ("add_video", np.zeros((2, 3, 8, 8)), "channels last"),
        ("add_video", [np.zeros((8, 8)), np.zeros((8, 6))], r"frame 1 is \(8, 6\)"),
        ("add_video", [], "no frame"),
        ("add_video", None, "iterable"),
    ],
)
def test_what_is_no_picture_is_refused(method, value, message, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    writer = ListWriter()
    with tfm.StatsReporter("train", [writer]) as reporter, pytest.raises(ValueError, match=message):
        getattr(reporter, method)("key", value)
    assert not writer.reports
    assert not list(tmp_path.glob("tfmetrics-*"))


def test_a_stat_cannot_take_the_key_of_an_image(run):
    run.reporter.add_image("key", PICTURE)
    actor = tfm.StatsReporter("actor", [])
    actor.add_stat("key", 1)
    with pytest.raises(ValueError, match="'key' is the key of an image"):
        run.reporter.merge(actor.drain())
    run.reporter.write_stats(1)
    with pytest.raises(ValueError, match="'key' is the key of an image"):
        run.log(key=1)


def test_a_graph_a_taken_key_and_a_bad_rate_are_refused(run):
    with pytest.raises(ValueError, match="outside"):
        tf.function(lambda: run.reporter.add_image("key", PICTURE))()
    run.log(loss=1)
    for key in ("loss", "AverageReturn"):
        with pytest.raises(ValueError, match=key):
            run.reporter.add_image(key, PICTURE)
    with pytest.raises(ValueError, match="fps"):
        run.reporter.add_video("key", [PICTURE], fps=0)


def test_any_key_stays_within_the_folder(tmp_path):
    keys = ["../up", "/root", "a:b", "a?b", "earlier", "é" * 300]
    with tfm.Run(tmp_path / "run") as run:
        for key in keys:
            run.reporter.add_image(key, PICTURE)
    assert len(list(tmp_path.glob("run/media/**/0.png"))) == len(list(tmp_path.rglob("*.png"))) == 6


def test_a_loop_reports_one_at_its_own_step(run):
    recorder = tfm.Recorder(run.metrics, "same_step")
    for step in run:
        recorder.step(1.0, False)
        if step == 2:
            run.reporter.add_image("key", PICTURE)
        if step == 5:
            break
    assert list(run.folder.glob("media/*/*")) == [pathlib.Path(run.folder, "media/key/3.png")]
