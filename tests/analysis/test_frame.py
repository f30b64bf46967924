"""All runs as one DataFrame."""

import json
from pathlib import Path

import pytest

from tests.analysis.logs import write, write_run
from tfmetrics_logs.analysis import to_frame

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(autouse=True)
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for method, settings in {
        "a2c": {"lr": 0.1, "step": 5},
        "ppo": {"net": {"size": [8, 8]}},
    }.items():
        for seed in (0, 1):
            folder = tmp_path / f"runs/{method}/walk_{seed}"
            write_run(folder / "log.csv", [10, 20], [seed, seed + len(settings)])
            write(folder / "config.json", json.dumps(settings))


def test_a_row_for_each_value_with_fields_and_properties():
    frame = to_frame("runs/{method}/{task}_{seed}")
    assert list(frame) == [
        *("run", "key", "step", "value", "method", "task", "seed"),
        *("lr", "properties/step", "net/size"),
    ]
    first = ["runs/a2c/walk_0", "return", 10, 0, "a2c", "walk", "0", 0.1, 5]
    assert (len(frame), frame.iloc[0].tolist()[:-1]) == (8, first)
    assert frame.groupby("method")["value"].mean().to_dict() == {"a2c": 1.5, "ppo": 1}
    assert frame.groupby("net/size").size().to_dict() == {(8, 8): 4}


def test_keys_a_split_table_and_a_log_without_steps():
    published = Path(__file__).parent / "layouts/published.csv"
    logs = [published, write(Path("bare.csv"), "episode_reward,b\n7,8\n")]
    frame = to_frame(logs, keys="episode_reward", split_by="seed")
    assert frame.groupby("seed")["value"].max().to_dict() == {1: 21, 2: 22, 3: 23}
    assert (frame["run"].nunique(), frame["step"].isna().sum()) == (4, 1)


@pytest.mark.parametrize(
    ("pattern", "options", "message"),
    [
        ("nowhere/*", {}, "Nothing matches"),
        ("runs/{key}/*", {}, "{key} is the name of a column"),
        ("runs/*/{task}{seed}", {}, "Cannot tell which part"),
        ("runs/*/*", {"keys": ["loss"]}, "No key 'loss' .* 'return'"),
    ],
)
def test_bad_patterns_and_keys_are_refused(pattern, options, message):
    with pytest.raises(ValueError, match=message):
        to_frame(pattern, **options)
