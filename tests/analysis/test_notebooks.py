"""What a notebook shows of a run, a comparison and a plot."""

import pickle
from xml.etree import ElementTree

import numpy as np
import pytest

from tests.analysis.logs import report, write
from tfmetrics_logs.analysis import compare, load, plot

NAME = "<script>alert('$x$ & y')</script>"


def rows(html):
    page = ElementTree.fromstring(html)
    assert page.find(".//script") is None
    return [[cell.text for cell in row] for row in page.iter("tr")]


def test_a_run_is_a_table_of_its_series(tmp_path):
    run = load(write(tmp_path / "<b>", report(1, **{NAME: 1}) + report(2, **{NAME: 3})))
    assert rows(run._repr_html_())[1] == [NAME, "2", "2", "1", "1", "3", "3", "0", "0"]
    assert list(pickle.loads(pickle.dumps(run))) == [NAME]


def test_a_comparison_is_a_table_of_its_methods():
    html = compare({NAME: np.ones(10), "b": np.zeros(10)}, resamples=100)._repr_html_()
    assert rows(html)[1][:3] == [NAME, "10", "1 [1, 1]"]
    assert f"{NAME} is better" in ElementTree.fromstring(html)[-1].text


def test_a_large_score_is_written_out():
    html = compare({"a": np.full(10, 12345.6)}, resamples=100)._repr_html_()
    assert rows(html)[1][2] == "12346 [12346, 12346]"


def test_without_a_file_plot_returns_its_figure(tmp_path):
    log = write(tmp_path / "log", report(1, **{"$\\bad{$": 4}))
    figure = plot(log)
    assert figure.axes[0].lines[0].get_ydata().tolist() == [4]
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert list(tmp_path.iterdir()) == [log]
    with pytest.raises(ValueError, match="separate needs out"):
        plot(log, separate=True)
