"""Whatever ends a run, it keeps what was complete."""

import contextlib
import os
import signal
import sys
import time

import numpy as np
import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.envs import Corridor, normalised_in_workers
from tests.training.helpers import assert_is_whole, episodes, play, series, train
from tfmetrics.analysis import load

NEVER = {"report_every": 1000, "save_every": 1000}


class Failing(tfm.Callback):
    def __init__(self, hook, step, error):
        def fail(state):
            if state.step == step:
                raise error

        setattr(self, hook, fail)


class Counting(tfm.Callback):
    count = 0

    def on_iteration_end(self, state):
        self.count += 1

    def get_state(self):
        return {"count": self.count}

    def set_state(self, saved):
        self.count = saved["count"]


def saved_step(folder):
    with tfm.Run(folder) as run:
        return run.step


@pytest.mark.parametrize("error", [KeyError, SystemExit])
@pytest.mark.parametrize(
    ("hook", "step"), [("on_iteration_begin", 10), ("on_iteration_end", 10), ("on_run_end", 20)]
)
def test_a_callbacks_error_is_raised_after_a_report_and_a_save(tmp_path, hook, step, error):
    with pytest.raises(error):
        train(tmp_path, callbacks=[Failing(hook, step, error), Counting()], **NEVER)
    assert series(tmp_path, "loss") == [(step, (1 + step / 5) / 2)]
    assert saved_step(tmp_path) == step
    _, weight = train(tmp_path, 30, callbacks=[counting := Counting()], **NEVER)
    assert weight == counting.count == 6
    assert episodes(tmp_path) == [(5 * n, 5 * n) for n in range(1, 7)]


def test_of_two_errors_the_first_is_raised_and_a_missing_best_key_is_none(tmp_path, absl_log):
    failing = [Failing("on_iteration_end", 10, error) for error in (KeyError, IndexError)]
    with pytest.raises(KeyError):
        train(tmp_path, callbacks=failing, best_key="comes later", **NEVER)
    assert [line for line in absl_log() if "failed too" in line] == ["Another callback failed too."]
    assert saved_step(tmp_path) == 10


def test_a_floating_point_error_is_reported_and_not_saved(tmp_path):
    guard = Failing("on_iteration_end", 15, FloatingPointError)
    with pytest.raises(FloatingPointError):
        train(tmp_path, callbacks=[guard], report_every=1000, save_every=5)
    assert series(tmp_path, "loss") == [(15, 2)]
    assert saved_step(tmp_path) == 10


@pytest.mark.parametrize("key", ["td_error", "loss"])
def test_ruined_weights_are_reported_and_overwrite_no_checkpoint(tmp_path, key):
    weight = tf.Variable(0.0)

    def diverge():
        with tfm.Run(tmp_path, 100, save={"w": weight}, report_every=1000, save_every=5) as run:
            env = run.record(Corridor())
            for step in run:
                play(env)
                run.log({key: weight.assign_add(np.nan if step == 15 else 1.0)})

    with pytest.raises(FloatingPointError, match="no longer finite at step 20"):
        diverge()
    np.testing.assert_equal(load(tmp_path)[key].values, [np.nan])
    assert (tfm.restore(tmp_path, {"w": weight}), weight.numpy()) == (15, 3)


@pytest.mark.parametrize("ending", [KeyError, signal.SIGTERM])
def test_ruined_weights_are_not_saved_at_an_error_or_a_signal(tmp_path, ending):
    weight = tf.Variable(0.0)

    def diverge():
        failing = Failing("on_iteration_end", 15, KeyError)
        with tfm.Run(tmp_path, save={"w": weight}, callbacks=[failing], save_every=10) as run:
            env = run.record(Corridor())
            for step in run:
                play(env)
                weight.assign_add(np.nan if step == 10 else 1.0)
                if step == 10 and ending is signal.SIGTERM:
                    signal.raise_signal(ending)
                    raise EOFError

    with pytest.raises(KeyError if ending is KeyError else SystemExit):
        diverge()
    assert (tfm.restore(tmp_path, {"w": weight}), weight.numpy()) == (10, 2)


def test_a_writers_error_costs_no_checkpoint(tmp_path):
    class Broken:
        def write(self, report):
            raise KeyError

        def close(self):
            pass

    with pytest.raises(KeyError):
        train(tmp_path, writers=[Broken()], report_every=10, save_every=1000)
    assert (series(tmp_path, "loss"), saved_step(tmp_path)) == ([(10, 1.5)], 10)


def test_an_error_within_an_iteration_saves_nothing_of_it(tmp_path):
    def fail_at_15():
        with tfm.Run(tmp_path, 50, report_every=1000, save_every=10) as run:
            env = run.record(Corridor())
            for step in run:
                play(env)
                if step == 15:
                    raise KeyError

    with pytest.raises(KeyError):
        fail_at_15()
    assert saved_step(tmp_path) == 10


def test_a_disk_that_is_full_for_a_while_costs_nothing(tmp_path, absl_log):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    class Filling(tfm.Callback):
        def on_iteration_begin(self, state):
            is_full = 10 <= state.step < 25
            resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]) if is_full else limits)

        def __exit__(self, *exception):
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    train(tmp_path, 30, callbacks=[Filling()])
    for warning in ("is written later", "will be tried again"):
        assert any(warning in line for line in absl_log())
    assert train(tmp_path, 40)[1] == 8
    assert_is_whole(tmp_path, 40)


def test_a_key_that_never_came_costs_no_checkpoint(tmp_path):
    with pytest.raises(ValueError, match=r"'los', which the run never produced.*'loss'"):
        train(tmp_path, best_key="los", **NEVER)
    assert saved_step(tmp_path) == 20


def evaluated(folder, actions, env=None, callbacks=(), **options):
    """Four iterations, after `n` of which the policy takes `actions[n]`."""
    saved = {"iterations": np.zeros((), int)}
    with tfm.Run(folder, 20, save=saved, callbacks=callbacks, **NEVER) as run:
        training = run.record(Corridor())
        run.evaluate_every(10, env or Corridor(), lambda _: actions[saved["iterations"]], **options)
        for _ in run:
            play(training)
            saved["iterations"] += 1
    return run


def test_a_failed_last_evaluation_is_made_at_the_restart(tmp_path):
    with pytest.raises(IndexError):
        evaluated(tmp_path, [1, 0, 0])
    assert saved_step(tmp_path) == 20
    assert evaluated(tmp_path, [1, 0, 0, 0, 3]).best[0][1] == 15
    assert series(tmp_path, "eval/AverageReturn") == [(0, 5), (10, 0), (20, 15)]
    assert len(episodes(tmp_path)) == 4


def test_a_pruned_trial_keeps_the_score_that_pruned_it(tmp_path):
    with pytest.raises(KeyError):
        evaluated(tmp_path, [1, 0, 2], callbacks=[Failing("on_iteration_end", 10, KeyError)])
    assert series(tmp_path, "eval/AverageReturn") == [(0, 5), (10, 10)]
    with tfm.Run(tmp_path, 10, save={"iterations": np.zeros((), int)}) as run:
        run.evaluate_every(10, Corridor(), None)
        assert (list(run), run.step, run.load_best()) == ([], 10, 10)


@pytest.mark.parametrize("fault", [lambda: 1 / 0, lambda: None, lambda: np.zeros(3)])
def test_a_renderer_that_fails_costs_only_its_video(tmp_path, fault, absl_log):
    class Fragile(Corridor):
        action = 0

        def step(self, action):
            self.action = action
            return super().step(action)

        def render(self):
            return fault() if (self.action, self.time) == (2, 3) else super().render()

    evaluated(tmp_path, [1, 0, 2, 0, 3], Fragile("rgb_array"), video=True)
    assert series(tmp_path, "eval/AverageReturn") == [(0, 5), (10, 10), (20, 15)]
    assert sorted(path.name for path in tmp_path.glob("media/eval/video/*")) == ["0.mp4", "20.mp4"]
    assert sum("has no video" in line for line in absl_log()) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("number", "error"), [(signal.SIGTERM, SystemExit), (signal.SIGINT, KeyboardInterrupt)]
)
def test_the_run_is_saved_if_a_signal_ends_the_environments_workers(tmp_path, number, error):
    def start(is_signalled):
        env = normalised_in_workers()
        saved = {"iterations": np.zeros(())}
        with contextlib.ExitStack() as stack:
            stack.callback(lambda: [process.kill() for process in env.processes])
            run = stack.enter_context(tfm.Run(tmp_path, 1000, save=saved, **NEVER))
            driver = tfm.Driver(run.record(env))
            for step in run:
                if not is_signalled:
                    return step, saved["iterations"], env.get_attr("obs_rms")[0].count
                driver.run(num_steps=4)
                if step == 16:
                    for process in env.processes:
                        os.kill(process.pid, number)
                        process.join()
                    signal.raise_signal(number)
                driver.run(num_steps=4)
                saved["iterations"] += 1

    with pytest.raises(error):
        start(is_signalled=True)
    step, iterations, count = start(is_signalled=False)
    assert (step, iterations) == (20, 2)
    assert count > 4
    assert series(tmp_path, "EnvironmentSteps")[0] == (20, 20)


def test_the_run_is_saved_if_a_step_fails_just_before_the_signal(tmp_path, monkeypatch):
    def signal_meanwhile(seconds):
        monkeypatch.undo()
        signal.raise_signal(signal.SIGTERM)

    def fail():
        with tfm.Run(tmp_path, **NEVER) as run:
            env = run.record(Corridor())
            for _ in run:
                play(env)
                monkeypatch.setattr(time, "sleep", signal_meanwhile)
                raise EOFError

    with pytest.raises(SystemExit, match="143"):
        fail()
    assert saved_step(tmp_path) == 5
