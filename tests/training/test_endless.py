"""A run with no finished episode reports what a `StepMetric` of its rewards would."""

import contextlib

import numpy as np
import pytest

import tfmetrics as tfm
from tests.envs import Corridor
from tests.training.helpers import Crash, series

KEY = "RewardPerStep"


def endless(folder, crash_at=None, warm_up=0, resets=False, seeds=None, reward=float, metrics=list):
    """Step `t` of the loop pays `t`, and the warm-up nothing. It reports at every fourth step."""
    saved, ones = {"t": np.zeros((), int)}, np.ones(seeds or 1)
    options = {"seeds": seeds, "metrics": metrics(), "report_every": 4, "save_every": 1}
    with tfm.Run(folder, 12, save=saved, **options) as run:
        recorder = tfm.Recorder(run.metrics, "same_step")
        if not resets:
            saved["recorder"] = recorder
        for _ in range(warm_up):
            recorder.step(0 * ones, ones == 0)
        has_resumed = run.step > 0
        for step in run:
            if step == crash_at:
                raise Crash
            if resets and has_resumed:
                has_resumed = False
                recorder.reset()
            saved["t"] += 1
            recorder.step(reward(saved["t"]) * np.cumsum(ones), ones == 0)


@pytest.mark.parametrize("metrics", [list, lambda: [tfm.StepMetric(KEY)]], ids=["default", "given"])
@pytest.mark.parametrize(
    ("options", "means"),
    [
        ({}, [2.5, 6.5, 10.5]),
        ({"seeds": 3}, [5, 13, 21]),
        ({"resets": True}, [2.5, 6.5, 10.5]),
        ({"warm_up": 2}, [0.75, 4.5, 8.5]),
        ({"warm_up": 2, "resets": True}, [0.75, 4.5, 8.5]),
    ],
    ids=["plain", "seeds", "reset", "warm-up", "warm-up and reset"],
)
def test_a_report_covers_every_step_since_the_last_across_resumes(
    tmp_path, options, means, metrics
):
    for crash_at in (4, 5, 7, 10):
        with pytest.raises(Crash):
            endless(tmp_path, crash_at, metrics=metrics, **options)
    endless(tmp_path, metrics=metrics, **options)
    found = [(step, float(mean)) for step, mean in series(tmp_path, KEY)]
    assert found == list(zip([4, 8, 12], means, strict=True))


def test_an_infinite_reward_shows_in_its_own_report_and_in_no_later_one(tmp_path):
    endless(tmp_path, reward=lambda t: np.inf if t == 5 else t)
    assert [(step, float(mean)) for step, mean in series(tmp_path, KEY)] == [(4, 2.5), (8, np.inf)]


def test_a_resume_between_reports_may_reset_a_recorded_environment(tmp_path):
    def go(crash_at=None):
        with tfm.Run(tmp_path, 8, report_every=4, save_every=1) as run:
            env = run.record(Corridor(length=None))
            driver = tfm.Driver(env, lambda _: run.step + 1)
            for step in run:
                if step == crash_at:
                    raise Crash
                driver.run(num_steps=1)

    with pytest.raises(Crash):
        go(crash_at=6)
    go()
    assert series(tmp_path, KEY) == [(4, 2.5), (8, 6.5)]


def test_steps_that_were_reported_after_the_save_do_not_count_again(tmp_path):
    saved = {"t": np.zeros((), int)}
    with (
        contextlib.suppress(Crash),
        tfm.Run(tmp_path, 12, save=saved, save_every=1, report_every=4) as run,
    ):
        recorder = saved["recorder"] = tfm.Recorder(run.metrics, "same_step")
        for step in run:
            if step == 6:
                run.reporter.write_stats(step)
                raise Crash
            saved["t"] += 1
            recorder.step(np.ones(1) * saved["t"], np.zeros(1, bool))
    endless(tmp_path)
    assert series(tmp_path, KEY) == [(4, 2.5), (6, 5.5), (8, 7.5), (12, 10.5)]
