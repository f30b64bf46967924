"""The plot that follows a growing log."""

import gc
import weakref

import pytest

from tests.analysis.logs import report, write
from tfmetrics_logs.plot.api import LivePlot

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def append(path, text):
    with path.open("ab") as file:
        file.write(text if isinstance(text, bytes) else text.encode())


def shown(figure):
    return {panel.get_ylabel(): panel.lines[-1].get_ydata().tolist() for panel in figure.axes}


def test_a_log_that_arrives_byte_by_byte_is_drawn_at_each_whole_row(tmp_path, figures):
    log = tmp_path / "log.csv"
    live = LivePlot(log, tmp_path / "a.png")
    assert not live.redraw()
    write(log, "")
    assert not live.redraw()
    for byte in "caseid,ré\r\n1,2.5\r\n2,35\r\n3,4".encode():
        append(log, bytes([byte]))
        live.redraw()
    live.close()
    assert list(map(shown, figures)) == [{"ré": [2.5]}, {"ré": [2.5, 35]}]
    assert {path.name for path in tmp_path.iterdir()} == {"log.csv", "a.png"}


def test_old_bytes_are_not_read_again(tmp_path, figures):
    log = write(tmp_path / "log", "".join(report(step, a=1) for step in range(10)))
    live = LivePlot(log, tmp_path / "a.png")
    live.redraw()
    with log.open("r+b") as file:
        file.write(b"spoilt")
    append(log, report(9, a=2) + report(10, a=3))
    assert live.redraw()
    assert shown(figures[-1]) == {"a": [1] * 9 + [2, 3]}
    assert not live.redraw()


@pytest.mark.parametrize("atomic", [True, False])
def test_a_live_plot_follows_a_file_whose_header_widens(tmp_path, figures, atomic):
    log = write(tmp_path / "log", "format_version,category,step,time,a\n1,t,1,0,5\n")
    live = LivePlot(log, tmp_path / "a.png")
    live.redraw()
    wider = "format_version,category,step,time,a,b\n1,t,1,0,5,\n1,t,2,0,6,7\n"
    write(tmp_path / ".new" if atomic else log, wider).replace(log)
    live.redraw()
    assert shown(figures[-1]) == {"a": [5, 6], "b": [7]}


def test_keys_may_come_late_or_gain_a_category(tmp_path, figures):
    log = write(tmp_path / "log", report(1, other=1))
    live = LivePlot(log, tmp_path / "a.png", keys=["a", "typo"])
    assert not live.redraw()
    append(log, report(2, a=1) + report(2, "eval", a=9))
    live.redraw()
    assert shown(figures[-1]) == {"train/a": [1], "eval/a": [9]}
    with pytest.warns(UserWarning, match="No key 'typo' .* 'train/other'"):
        live.close()


def test_an_axis_that_the_log_lacks_is_warned_of(tmp_path):
    live = LivePlot(write(tmp_path / "log", report(1, a=1)), tmp_path / "a.png", x="episodes")
    assert not live.redraw()
    with pytest.warns(UserWarning, match="gives no episodes, so nothing was drawn"):
        live.close()


def test_a_figure_that_could_not_be_saved_is_drawn_again(tmp_path):
    live = LivePlot(write(tmp_path / "log", report(1, a=1)), tmp_path / "out" / "a.png")
    in_the_way = write(tmp_path / "out", "")
    with pytest.raises(OSError, match="Cannot write"):
        live.redraw()
    in_the_way.unlink()
    assert live.redraw()


def test_a_key_may_name_the_only_category(tmp_path, figures):
    LivePlot(write(tmp_path / "log", report(1, a=4)), tmp_path / "a.png", keys="train/a").redraw()
    assert shown(figures[-1]) == {"a": [4]}


def test_a_faulty_line_is_not_passed_over_on_the_next_redraw(tmp_path):
    log = write(tmp_path / "log", report(1, a=1) + "{\n" + report(2, a=1))
    live = LivePlot(log, tmp_path / "a.png")
    for _ in range(2):
        with pytest.raises(ValueError, match="line 2"):
            live.redraw()


def test_no_figure_outlives_a_redraw(tmp_path, figures):
    live = LivePlot(write(tmp_path / "log", report(1, a=1)), tmp_path / "a.png")
    live.redraw()
    figure = weakref.ref(figures.pop())
    gc.collect()
    assert figure() is None
