import io
import pathlib
import sys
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
def test_a_video_reaches_the_folder_and_tensorboard(run, size):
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
        ("add_image", np.full((2, 2), -99), "from -99"),
        ("add_image", [["a"]], "real numbers"),
        ("add_video", np.zeros((8, 8, 3)), r"\[T, H, W, C\]"),
        ("add_video", np.zeros((2, 3, 8, 8)), "channels last"),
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


def test_a_loop_reports_an_image_at_its_own_step(run):
    recorder = tfm.Recorder(run.metrics, "same_step")
    for step in run:
        recorder.step(1.0, False)
        if step == 2:
            run.reporter.add_image("key", PICTURE)
        if step == 5:
            break
    assert list(run.folder.glob("media/*/*")) == [pathlib.Path(run.folder, "media/key/3.png")]


def paint(folder, grey, num_steps, **options):
    """Reports an image of that grey at every step, and returns the grey of each file by step."""
    with tfm.Run(folder, num_steps, save_every=2, **options) as run:
        recorder = tfm.Recorder(run.metrics, "same_step")
        for _ in run:
            recorder.step(1.0, False)
            run.reporter.add_image("key", np.full((2, 2), grey))
    return {
        int(path.stem): Image.open(path).getpixel((0, 0)) for path in folder.glob("media/key/*")
    }


@pytest.mark.parametrize("has_index", [True, False])
def test_images_go_to_earlier_and_come_back_with_their_rows(tmp_path, has_index):
    first = paint(tmp_path, 1, 6)
    assert first == dict.fromkeys(range(1, 7), 1)
    if not has_index:  # As an earlier release left it.
        (tmp_path / ".media.jsonl").unlink()
        assert paint(tmp_path, 1, 7) == (first := {**first, 7: 1})
    newest = tf.train.latest_checkpoint(tmp_path / "checkpoints")
    older = tmp_path / "checkpoints" / "ckpt-2"
    assert paint(tmp_path, 2, 5, resume_from=older) == {1: 1, 2: 1, 3: 1, 4: 1, 5: 2}
    assert paint(tmp_path, 3, 1, resume_from=newest) == first
    assert [Image.open(path).getpixel((0, 0)) for path in tmp_path.glob("media/earlier/*/*")] == [2]


def test_pixels_out_of_range_are_clipped(run):
    for step, pixels in enumerate([[1.01, -0.01, 0.2], [7.0, np.nan, 0.2]]):
        run.reporter.add_image("key", [pixels])
        run.reporter.write_stats(step)
        assert np.array(Image.open(run.folder / f"media/key/{step}.png")).tolist() == [[255, 0, 51]]


def test_frames_that_change_size_cost_only_the_video(run, absl_log):
    run.log(loss=1)
    run.reporter.add_video("key", [np.zeros((8, 8)), np.zeros((8, 6))])
    report = run.reporter.write_stats(1)
    assert (report.stats["loss"].value, report.media) == (1, {})
    assert any("frame 1 is (8, 6)" in line for line in absl_log())


def test_without_pyav_a_video_warns_and_the_run_goes_on(run, absl_log, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    run.reporter.add_video("film", [PICTURE])
    run.reporter.add_image("picture", PICTURE)
    assert list(run.reporter.write_stats(0).media) == ["picture"]
    assert sum("[video] extra" in line for line in absl_log()) == 1
