"""The example of many seeds learns, and a kill changes none of its numbers."""

import pathlib
import subprocess
import sys
import time

import pandas as pd
import pytest

from tfmetrics import analysis

EXAMPLE = pathlib.Path(__file__).parents[2] / "examples/many_seeds.py"
KEYS = ["AverageReturn", "NumberOfEpisodes", "loss", "eval/AverageReturn"]


def started(folder, *options):
    command = [sys.executable, EXAMPLE, folder, "--seeds=8", "--num_steps=200000", *options]
    return subprocess.Popen(command, stderr=subprocess.DEVNULL)


@pytest.mark.slow
def test_two_settings_compare_and_a_killed_run_logs_the_same(tmp_path):
    whole, killed, slow = (tmp_path / name for name in ("whole", "killed", "slow"))
    assert started(whole).wait() == started(slow, "--learning_rate=1e-5").wait() == 0
    with started(killed) as process:
        log = killed / "metrics.jsonl"
        while not (log.exists() and log.read_text().count('"loss"') >= 12):
            assert process.poll() is None
            time.sleep(0.005)
        process.kill()
    assert started(killed).wait() == 0
    assert analysis.list_runs(killed)["resumes"].max() == 1
    frames = (
        analysis.to_frame(folder, keys=KEYS).drop(columns="run") for folder in (whole, killed)
    )
    pd.testing.assert_frame_equal(*frames, check_exact=True)
    result = analysis.compare(
        [whole, slow], resamples=100, out=tmp_path / "curves.png", figure="curves"
    )
    assert result["ranking"] == ["learning_rate=0.01", "learning_rate=1e-05"]
    assert [len(method["scores"]) for method in result["methods"].values()] == [8, 8]
