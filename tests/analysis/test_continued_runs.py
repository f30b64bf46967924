"""Other tools' tables whose clock, or count of episodes, begins again while the run goes on."""

import numpy as np
import pytest

from tests.analysis.logs import START, write
from tfmetrics_logs.analysis import compare, load

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:.*too few seeds")


def table(path, steps, counts, name="time"):
    rows = (f"{s},{count},{s}\n" for s, count in zip(steps, counts, strict=True))
    return write(path / "log.csv", f"step,{name},return\n" + "".join(rows))


@pytest.mark.parametrize(("axis", "name"), [("time", "time"), ("episodes", "episode")])
def test_the_last_rows_of_a_continued_run_are_scored(tmp_path, axis, name):
    log = table(tmp_path, range(1, 9), [5, 50, 100, 150, 200, 5, 50, 100], name)
    assert load(log)["return"].axes[axis].tolist() == [5, 50, 100, 150, 200, 205, 250, 300]
    result = compare({"a": log}, x=axis, target=10, resamples=100)
    assert (result["scored_at"], result["methods"]["a"]["scores"]) == ({"": 300}, [[8]])


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        ([10, 20, 30, "", 10, 20], [10, 20, 30, np.nan, 40, 50]),
        ([10, 20, 30, 29, 50, 60], [10, 20, 30, 29, 50, 60]),
        ([START + t for t in (1, 0, 2, 3, 4, 5)], [1, 0, 2, 3, 4, 5]),
    ],
)
def test_only_a_clock_that_begins_again_is_carried_on(tmp_path, times, expected):
    run = load(table(tmp_path, range(1, 7), times))
    np.testing.assert_equal(run["return"].axes["time"], expected)


@pytest.mark.parametrize(
    ("resumed", "expected"),
    [([10, 20, 30], [70, 80, 90]), ([31, 41, 51], [31, 41, 51])],
    ids=["a new clock", "a restored one"],
)
def test_the_clock_after_steps_go_back(tmp_path, resumed, expected):
    log = table(tmp_path, [1, 2, 3, 4, 5, 6, 3, 4, 5], [10, 20, 30, 40, 50, 60, *resumed])
    assert load(log)["return"].axes["time"].tolist() == [10, 20, *expected, 60]


def test_each_run_of_a_table_keeps_its_own_clock(tmp_path):
    log = table(tmp_path, [1, 2, 3] * 2, [10, 20, 30] * 2)
    assert load(log)["return"].axes["time"].tolist() == [10, 20, 30] * 2
