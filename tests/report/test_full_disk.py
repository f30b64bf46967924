"""A run on a disk that refuses to let any file grow."""

import contextlib
import resource

import pytest

import tfmetrics as tfm
from tests.envs import Corridor
from tests.report.helpers import ListWriter, as_others_read, read_events
from tests.training.helpers import assert_is_whole, play
from tfmetrics.report import retry


@contextlib.contextmanager
def full_disk():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_run_goes_on_and_writes_everything_later(tmp_path, capsys):
    with contextlib.ExitStack() as disk, tfm.Run(tmp_path, 30, report_every=5) as run:
        env = run.record(Corridor())
        for step in run:
            if step == 5:
                disk.enter_context(full_disk())
            if step == 20:
                disk.close()
            play(env, step // 5 + 1)
            run.log(loss=step // 5 + 1)
    assert_is_whole(tmp_path, 30)
    assert len(read_events(tmp_path / "tensorboard" / "train")["loss"]) == 6


def test_episodes_wait_in_order(tmp_path, capsys, absl_log):
    with tfm.EpisodeLog(tmp_path / "a.csv") as log:
        log.write_episodes([1], [0], [1], [1])
        with full_disk():
            log.write_episodes([2], [0], [2], [1])
            log.write_episodes([3], [0], [3], [1])
            assert log.__episodes__.last_step() == 3
    assert as_others_read(tmp_path / "a.csv", "return") == [(1, 1), (2, 2), (3, 3)]
    assert sum("written later" in line for line in absl_log()) == 1


def test_a_failure_that_lasts_is_raised(tmp_path, monkeypatch, capsys):
    other = ListWriter()
    reporter = tfm.StatsReporter("train", [tfm.CsvWriter(tmp_path / "a.csv"), other])
    with full_disk():
        reporter.write_stats(1)
        monkeypatch.setattr(retry, "PATIENCE_SECONDS", 0)
        with pytest.raises(OSError, match=r"a\.csv"):
            reporter.write_stats(2)
        with pytest.raises(OSError, match=r"a\.csv"):
            reporter.close()
    assert len(other.reports) == 2
