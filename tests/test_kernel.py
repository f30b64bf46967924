"""The kernel's own checks, which keep a mistake in the engine from corrupting memory."""

import numpy as np
import pytest

import tfmetrics as tfm
from tests.oracle import feed
from tfmetrics import kernel
from tfmetrics.engine import host

FIRST, LAST, ONES = np.zeros(2, np.int8), np.full(2, 2, np.int8), np.ones(2)


def plan_of(added=None, slots=None, totals=None, source=0, tracks=(0,)):
    """A window of three returns, for two environments."""
    added = np.zeros((), np.int64) if added is None else added
    state = added, np.zeros(3) if slots is None else slots, np.zeros((), np.int64)
    track = 0, 0, source, -1, 1.0, np.zeros(2) if totals is None else totals
    sink = 1, 0, True, -1, list(tracks), -1, False, -1, None, 3, 1, *state
    return kernel.native.make_plan(0, True, np.zeros(6, np.int64), 2, [], [track], [sink])


@pytest.mark.parametrize(
    "fault",
    [
        {"slots": np.zeros(2)},
        {"slots": np.zeros(3, np.float32)},
        {"slots": np.zeros(6)[::2]},
        {"totals": np.broadcast_to(0.0, 2)},
        {"source": 1},
        {"source": -1},
        {"tracks": [1]},
        {"tracks": [0, 0]},
    ],
)
def test_a_plan_that_does_not_fit_its_arrays_is_refused(fault):
    with pytest.raises(ValueError, match=r"kernel needs|contiguous|read-only"):
        plan_of(**fault)


@pytest.mark.parametrize("reward", [None, np.ones(3), np.ones((2, 2)), np.ones((2, 1, 1)), [1, 1]])
def test_rows_that_do_not_fit_change_nothing(reward):
    plan = plan_of(added := np.zeros((), np.int64))
    assert not kernel.native.apply(plan, None, FIRST, LAST, reward, [], 2)
    with pytest.raises(ValueError, match="batch size"):
        kernel.native.apply(plan, None, FIRST, LAST, ONES, [], 1)
    assert added == 0


@pytest.mark.parametrize("count", [-5, 2**63 - 1])
def test_any_count_in_a_checkpoint_stays_within_the_ring(count):
    plan = plan_of(np.array(count, np.int64), slots := np.zeros(3))
    assert kernel.native.apply(plan, None, FIRST, LAST, ONES, [], 2)
    assert slots.sum() == 2


@pytest.mark.parametrize("has_kernel", [True, False])
@pytest.mark.parametrize("width", [1, 70])
def test_an_episode_log_gets_every_episode(has_kernel, width, tmp_path, monkeypatch):
    if not has_kernel:
        monkeypatch.setattr(kernel, "native", None)
    rewards = np.arange(4.0 * width).reshape(4, width)
    with tfm.EpisodeLog(tmp_path / "a.csv") as log:
        recorder = tfm.Recorder([], "same_step", episode_log=log)
        recorder.rollout(rewards[:3], np.arange(3)[:, None] + 0 * rewards[:3] == 1)
        recorder.step(rewards[3], np.ones(width, bool))
    rows = np.loadtxt(tmp_path / "a.csv", delimiter=",", skiprows=1, usecols=(1, 3, 4, 5))
    returns = rewards.reshape(2, 2, width).sum(axis=1)
    expected = [[2 * (i + 1) * width, env, returns[i, env], 2] for i, env in np.ndindex(2, width)]
    assert rows.tolist() == expected


def test_without_the_kernel_it_says_once_that_it_is_slower(monkeypatch, absl_log):
    monkeypatch.setattr(kernel, "native", None)
    host._say_that_it_is_slower.cache_clear()
    assert [feed(tfm.MaxReturnMetric(), "FL:1 FL:3").result() for _ in range(2)] == [3, 3]
    (warning,) = absl_log()
    assert "slower" in warning
