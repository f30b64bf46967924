"""What the figures show, read back from their artists, and where they are written."""

import pathlib
import statistics
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.figure import Figure

from tests.analysis.logs import SB3, report, write, write_run
from tfmetrics_logs import analysis
from tfmetrics_logs.analysis import plot

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def test_groups_show_mean_band_and_range_and_a_short_group_counts(tmp_path, figures):
    groups = [[1, 2, 6], [4, 4, 10], [7, 9]]
    log = write_run(tmp_path / "a.csv", range(10, 90, 10), [y for group in groups for y in group])
    assert plot(log, tmp_path / "new" / "a.png", group=3) == [tmp_path / "new" / "a.png"]
    (panel,) = figures[0].axes
    low, high, mean = panel.lines
    assert (panel.get_xlabel(), panel.get_ylabel()) == ("Steps", "return")
    assert mean.get_xydata().tolist() == [[20, 3], [50, 6], [75, 8]]
    assert (low.get_ydata().tolist(), high.get_ydata().tolist()) == ([1, 4, 7], [6, 10, 9])
    band = panel.collections[0].get_paths()[0].vertices
    for (x, y), group in zip(mean.get_xydata(), groups, strict=True):
        edge, sigma = band[band[:, 0] == x, 1], statistics.pstdev(group)
        assert (edge.min(), edge.max()) == pytest.approx((y - sigma, y + sigma))


def test_non_finite_values_are_marked_and_spoil_no_group(tmp_path, figures):
    log = write_run(tmp_path / "a.csv", range(4), [1, 3, "inf", 5])
    plot(log, tmp_path / "a.png", group=2)
    *_, mean, marks = figures[0].axes[0].lines
    assert (mean.get_ydata().tolist(), marks.get_xdata().tolist()) == ([2, 5], [2.5])


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_the_largest_numbers_are_drawn_in_a_unit_of_their_own(tmp_path, figures):
    log = write_run(tmp_path / "a.csv", range(4), [1.7e308, 1.5e308, -1.7e308, "inf"])
    plot(log, tmp_path / "a.png", group=2)
    (panel,) = figures[0].axes
    assert panel.get_ylabel() == "return\n(in units of 1e+308)"
    assert panel.lines[2].get_ydata() == pytest.approx([1.6, -1.7])


def test_runs_overlay_in_their_own_colours(tmp_path, figures):
    logs = [write_run(tmp_path / name / "log.csv", [1, 2], [i, 5]) for i, name in enumerate("ab")]
    plot(logs, tmp_path / "a.pdf", keys="RETURN")
    a, b = figures[0].axes[0].lines
    assert (a.get_ydata()[0], b.get_ydata()[0]) == (0, 1)
    assert a.get_color() != b.get_color()
    assert [text.get_text() for text in figures[0].legends[0].texts] == ["a/log.csv", "b/log.csv"]
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")


def test_x_is_the_axis_asked_for_or_else_the_row(tmp_path, figures):
    with pytest.warns(UserWarning, match="no episodes for .*'time/fps'"):
        plot(SB3, tmp_path / "a.png", x="episodes", group=1)
    assert [panel.get_ylabel() for panel in figures[0].axes] == ["r", "l"]
    assert figures[0].axes[0].lines[0].get_xdata()[:3].tolist() == [1, 2, 3]
    plot(write(tmp_path / "a.csv", "a\n4\n5\n"), tmp_path / "a.png")
    assert figures[1].axes[0].get_xlabel() == "Row"
    plot(write(tmp_path / "b", report(5, a=1) + report(8, a=1)), tmp_path / "a.png", x="time")
    np.testing.assert_equal(figures[2].axes[0].lines[0].get_xdata(), [0, 3])


def test_odd_keys_stay_text_and_inside_the_folder(tmp_path):
    keys = ["$\\bad{$", "../../up", ".././Up", "a\x1b<b>"]
    log = write(tmp_path / "log", report(1, **dict.fromkeys(keys, 1)))
    files = plot(log, tmp_path / "out" / "run.svg", separate=True)
    assert set(tmp_path.rglob("*")) == {log, tmp_path / "out", *files}
    assert {file.parent for file in files} == {tmp_path / "out"}
    assert len({file.name.lower() for file in files}) == len(keys)
    for key, file in zip(keys, files, strict=True):
        assert key.replace("\x1b", " ") in ElementTree.parse(file).getroot().itertext()


def test_a_failed_save_leaves_the_old_figure_and_no_litter(tmp_path, monkeypatch):
    def fail(_, file, **__):
        file.write(b"half")
        raise OSError("No space left")

    out = write(tmp_path / "a.png", b"old")
    monkeypatch.setattr(Figure, "savefig", fail)
    with pytest.raises(OSError, match=r"a\.png: No space left"):
        plot(SB3, out, keys=["r"])
    assert (list(tmp_path.iterdir()), out.read_bytes()) == ([out], b"old")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keys": ["reward"]}, "No key 'reward' in sb3. The keys are: .*'time/fps'.*'r', 'l'"),
        ({"keys": ["time/fps"], "x": "episodes"}, "no episodes for 'time/fps'"),
        ({"keys": []}, "keys must"),
        ({"x": "epochs"}, "x must"),
        ({"group": 0}, "group must"),
        ({"group": 1.5}, "group must"),
        ({"out": "a.jpg"}, "out must"),
        ({"paths": []}, "paths must"),
    ],
)
def test_bad_arguments_are_named(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        plot(**{"paths": SB3, "out": tmp_path / "a.png", **options})


@pytest.mark.parametrize("url", ["ram://b/a.png", pathlib.Path("gs://b/a.png")])
def test_a_url_never_becomes_a_local_folder(url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "log.csv").write_text("step,r\n1,1\n2,2\n")
    for call in (
        lambda: analysis.plot("log.csv", url),
        lambda: analysis.plot(pathlib.Path(url), "a.png"),
        lambda: analysis.compare({"a": "log.csv"}, out=url),
    ):
        with pytest.raises(ValueError, match="must be a path on a mounted file system"):
            call()
    assert [path.name for path in tmp_path.iterdir()] == ["log.csv"]


def test_a_table_gets_a_line_for_each_seed_a_colour_for_each_agent_and_a_panel_for_each_task(
    tmp_path,
):
    rows = [
        f"{agent},{game},{seed},{step},{100 * i + 10 * seed + step}\n"
        for step in (1, 2)
        for i, agent in enumerate(["dqn", "c51"])
        for game in ("Pong", "Hero")
        for seed in range(2)
    ]
    log = write(tmp_path / "a.csv", "agent,game,seed,step,r\n" + "".join(rows))
    figure = plot(log, title="Atari", xlabel="Frames", ylabel="Score")
    assert [panel.get_title("left") for panel in figure.axes] == ["Pong", "Hero"]
    lines = figure.axes[1].lines
    assert [line.get_ydata()[-1] for line in lines] == [2, 12, 102, 112]
    assert lines[0].get_color() == lines[1].get_color() != lines[2].get_color()
    assert figure.legends[0].texts[0].get_text() == "agent=dqn (2 seeds)"
    title, panel = figure.legends[0].get_title(), figure.axes[0]
    texts = title.get_text(), panel.get_xlabel(), panel.get_ylabel()
    assert texts == ("Atari", "Frames", "Score")


def test_steps_that_start_over_begin_another_line(tmp_path):
    log = write_run(tmp_path / "a.csv", [1, 2, 1, 2], [1, 2, 3, 4])
    assert [line.get_ydata().tolist() for line in plot(log).axes[0].lines] == [[1, 2], [3, 4]]
    assert [line.get_ydata().tolist() for line in plot(log, repeats="last").axes[0].lines] == [
        [3, 4]
    ]


def test_smoothing_is_tensorboards_and_hides_no_spike(tmp_path):
    raw = [1, 5, np.nan, 2, 900, 3]
    faint, smoothed, fault = (
        plot(write_run(tmp_path / "a.csv", range(6), raw), smooth=0.6).axes[0].lines
    )
    total, count, expected = 0.0, 0, []
    for value in raw:
        if np.isfinite(value):
            total, count = 0.6 * total + 0.4 * value, count + 1
        expected.append(total / (1 - 0.6**count) if np.isfinite(value) else value)
    np.testing.assert_allclose(smoothed.get_ydata(), expected)
    assert (np.nanmax(faint.get_ydata()), fault.get_xdata().tolist()) == (900, [2])
    with pytest.raises(ValueError, match="smooth must"):
        plot(tmp_path / "a.csv", smooth=1)
