"""Whatever a writer accepts, the reader gives back."""

import tempfile
from pathlib import Path

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

import tfmetrics as tfm
from tests.analysis.logs import values
from tfmetrics.analysis import load

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

AWKWARD = ["loss", "loss ", " loss", "Loss", "step", "Step", "time", "category", "resumed_from"]
AWKWARD += ["Resumed From", "format_version", "environment", "Group", "1", "nan", "'", "'a", '"']
AWKWARD += [' "a', "a,b", "a;b;c;d;e;f", "#", "=a", "-", "\t", "{", "column 5", "\u2028", "\ufeff"]
NAMES = st.sampled_from(AWKWARD) | st.text(
    st.characters(exclude_characters="\0\n\r/", exclude_categories=["Cs"]), min_size=1, max_size=6
)
NUMBERS = st.floats(width=32).map(lambda x: x + 0.0)  # A sum has no -0.
REPORTS = st.lists(st.dictionaries(NAMES, NUMBERS, min_size=1, max_size=4), min_size=1, max_size=4)
SETTINGS = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | st.text(max_size=6),
    lambda parts: st.lists(parts, max_size=3),
    max_leaves=5,
)
SEEDED = hypothesis.settings(max_examples=30, derandomize=True, deadline=None, database=None)


def write_reports(writers, category, reports):
    with tfm.StatsReporter(category, writers) as reporter:
        for step, stats in enumerate(reports):
            for key, value in stats.items():
                reporter.add_stat(key, value, tfm.Aggregation.MOST_RECENT)
            reporter.write_stats(step)


def by_key(reports, prefix=""):
    keys = {key for stats in reports for key in stats}
    return {prefix + key: [stats[key] for stats in reports if key in stats] for key in keys}


@SEEDED
@hypothesis.given(st.dictionaries(NAMES, REPORTS, min_size=1, max_size=2))
@hypothesis.example({"a": [dict.fromkeys(AWKWARD, 1.0)]})
@hypothesis.example({name: [{"a": 1.0}] for name in AWKWARD})
def test_any_keys_categories_and_values_read_back(categories):
    expected = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for category, reports in categories.items():
            writers = [tfm.JsonlWriter(folder / "a.jsonl"), tfm.CsvWriter(folder / "a.csv")]
            write_reports(writers, category, reports)
            expected |= by_key(reports, f"{category}/" if len(categories) > 1 else "")
        write_reports([tfm.TensorBoardWriter(folder / "events")], "any", reports)
        for path in (folder / "a.jsonl", folder / "a.csv", folder):
            np.testing.assert_equal(values(path), expected)
        np.testing.assert_equal(values(folder / "events"), by_key(reports))


@SEEDED
@hypothesis.given(st.dictionaries(NAMES, SETTINGS, max_size=4))
def test_any_properties_read_back(properties):
    with tempfile.TemporaryDirectory() as folder:
        with tfm.StatsReporter("train", [tfm.JsonlWriter(f"{folder}/a.jsonl")]) as reporter:
            for key, value in properties.items():
                reporter.add_property(key, value)
            reporter.add_stat("a", 1)
            reporter.write_stats(1)
        assert load(folder).properties == properties


@SEEDED
@hypothesis.given(st.dictionaries(NAMES, NUMBERS | st.none(), max_size=4), NAMES)
@hypothesis.example(dict.fromkeys(set(AWKWARD) - {"environment"}, 1.0), "1")
def test_any_columns_of_the_episode_log_read_back(columns, group):
    hypothesis.assume(not {"environment", "return", "length", "group"} & set(columns))
    with tempfile.TemporaryDirectory() as folder:
        with tfm.EpisodeLog(f"{folder}/a.csv") as log:
            log.write_episodes([1], [0], [0.5], [3])
            cells = {key: [value] for key, value in columns.items()}
            log.write_episodes([1], [1], [1.5], [4], columns={"group": [group], **cells})
        expected = {key: cell for key, cell in cells.items() if cell != [None]}
        np.testing.assert_equal(
            values(folder), {"return": [0.5, 1.5], "length": [3, 4], **expected}
        )


@pytest.mark.parametrize("text_log", [tfm.JsonlWriter, tfm.CsvWriter, None])
def test_large_and_nested_properties_read_back(tmp_path, text_log):
    array = np.random.default_rng(0).random((256, 256))
    name = "a.csv" if text_log is tfm.CsvWriter else "a.jsonl"
    writers = [tfm.TensorBoardWriter(tmp_path), *([text_log(tmp_path / name)] if text_log else [])]
    with tfm.StatsReporter("train", writers) as reporter:
        reporter.add_property("array", array)
        reporter.add_property("net", {"depth": 2, "notes": "two\n\n  lines"})
        reporter.add_stat("a", 1)
        reporter.write_stats(1)
    expected = {"array": array.tolist(), "net/depth": 2, "net/notes": "two\n\n  lines"}
    assert (values(tmp_path), load(tmp_path).properties) == ({"a": [1]}, expected)


@pytest.mark.parametrize("writer", [tfm.JsonlWriter, tfm.CsvWriter, tfm.TensorBoardWriter])
def test_categories_and_keys_with_slashes_stay_apart(tmp_path, writer):
    write_reports([writer(tmp_path / "log")], "a", [{"b/c": 1.0}])
    write_reports([writer(tmp_path / "log")], "a/b", [{"c": 2.0, "d": 3.0}])
    found = values(tmp_path / "log")
    assert (sorted(found.values()), found["a/b/d"]) == ([[1], [2], [3]], [3])
