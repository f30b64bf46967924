import itertools
import json
import subprocess
import sys
import time

import gin
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tfmetrics as tfm
from tests.envs import Paying
from tests.training.callbacks.helpers import (
    EVERY_STEP,
    NEVER,
    Scores,
    reporter_and_reports,
    run,
    series,
)


class Spy(tfm.Callback):
    def __init__(self, name, events, fails_in=None, stops_in=None):
        self.name, self.events, self.fails_in, self.stops_in = name, events, fails_in, stops_in

    def note(self, event, state=None):
        self.events.append(f"{self.name} {event}" + (f" {state.step}" if state else ""))
        if event == self.fails_in:
            raise RuntimeError(event)
        if event == self.stops_in:
            state.request_stop(f"{self.name} asked")

    def __enter__(self):
        self.note("enter")

    def __exit__(self, *exception):
        self.note("exit")

    def on_run_begin(self, state):
        self.note("start", state)

    def on_iteration_begin(self, state):
        self.note("begin", state)

    def on_iteration_end(self, state):
        self.note("end", state)

    def on_run_end(self, state):
        self.note("finish", state)


def test_hooks_come_in_order():
    events = []
    run([Spy("a", events), Spy("b", events)], iterations=1)
    hooks = ["enter", "start 0", "begin 0", "end 10", "finish 10"]
    assert events == [*(f"{name} {hook}" for hook in hooks for name in "ab"), "b exit", "a exit"]


@pytest.mark.parametrize("hook", ["enter", "start", "begin", "end", "finish", "exit"])
def test_an_error_in_any_hook_exits_what_was_entered(hook):
    events = []
    with pytest.raises(RuntimeError, match=hook):
        run([Spy("a", events), Spy("b", events, fails_in=hook)], iterations=1)
    assert events[-1] == "a exit"
    assert ("b exit" in events) == (hook != "enter")


def test_a_keyboard_interrupt_exits_the_callbacks_without_ending_the_run():
    def interrupt(iteration):
        raise KeyboardInterrupt

    events = []
    with pytest.raises(KeyboardInterrupt):
        run([Spy("a", events)], iterations=3, work=interrupt)
    assert events == ["a enter", "a start 0", "a begin 0", "a exit"]


@pytest.mark.parametrize(("hook", "step"), [("start", 0), ("begin", 0), ("end", 10)])
def test_a_hook_can_ask_to_stop(hook, step):
    events = []
    state = run([Spy("a", events, stops_in=hook), Spy("b", events, stops_in=hook)], iterations=5)
    assert (state.step, state.stop_reason) == (step, "a asked")
    assert f"b finish {step}" in events


def test_the_loop_stops_at_num_episodes():
    with tfm.CallbackManager([], num_episodes=5) as loop:
        while loop.begin_iteration():
            loop.end_iteration(7, 2)
    assert (loop.state.step, loop.state.episodes, loop.state.iterations) == (21, 6, 3)


def test_calls_out_of_turn_are_refused():
    loop = tfm.CallbackManager([])
    with pytest.raises(ValueError, match="inside `with"):
        loop.begin_iteration()
    with loop:
        with pytest.raises(ValueError, match="out of turn"):
            loop.end_iteration(1, 0)
        loop.begin_iteration()
        with pytest.raises(ValueError, match="out of turn"):
            loop.begin_iteration()
        with pytest.raises(ValueError, match="steps must"):
            loop.end_iteration(-1, 0)
    with pytest.raises(ValueError, match="has been used already"), loop:
        pass


def test_bad_lists_are_refused(tmp_path):
    nan, savers = (
        tfm.NanCallback(),
        [tfm.CheckpointCallback(tmp_path, {}, EVERY_STEP) for _ in "ab"],
    )
    for callbacks, message in [
        (savers, "two CheckpointCallbacks"),
        ([nan, nan], "twice"),
        ([tfm.NanCallback], "list of tfmetrics.Callback"),
    ]:
        with pytest.raises(ValueError, match=message):
            tfm.CallbackManager(callbacks)


def test_every_order_gives_the_same_run(tmp_path):
    for index, order in enumerate(itertools.permutations(range(5))):
        if index % 5:
            continue
        reporter, reports = reporter_and_reports()
        callbacks = [
            tfm.LossCallback(reporter),
            tfm.EvaluationCallback(reporter, Paying(7, 1), None, 1, tfm.Schedule(steps=20)),
            tfm.ReportCallback(reporter, EVERY_STEP),
            tfm.EarlyStoppingCallback("loss", target=2),
            saver := tfm.CheckpointCallback(tmp_path / str(index), {}, NEVER, best_key="loss"),
        ]
        assert run([callbacks[place] for place in order], 9, work=float).step == 30
        assert series(reports, "loss") == [(10, 0), (20, 1), (30, 2)]
        assert series(reports, "eval/AverageReturn") == [(20, 7)]
        assert [score for _, score in saver.best] == [2]


def test_a_users_callback_follows_those_listed_before_it_and_precedes_decisions(tmp_path):
    reporter, _ = reporter_and_reports()
    first, second, third = tfm.Callback(), tfm.Callback(), Scores([1, 2])
    report, loss = tfm.ReportCallback(reporter, EVERY_STEP), tfm.LossCallback(reporter)
    stop, saver = (
        tfm.EarlyStoppingCallback("score", target=1),
        tfm.CheckpointCallback(tmp_path, {}, NEVER),
    )
    state = run([saver, first, report, second, loss, stop, third], 2)
    assert list(state.callbacks) == [first, loss, report, second, third, stop, saver]
    assert state.iterations == 1


def test_a_worker_outside_its_strategy_is_refused(monkeypatch):
    config = {"cluster": {"worker": ["a", "b"]}, "task": {"type": "worker", "index": 1}}
    monkeypatch.setenv("TF_CONFIG", json.dumps(config))
    with pytest.raises(ValueError, match=r"strategy\.scope"):
        tfm.CallbackManager([])


@given(st.lists(st.integers(0, 30)), st.integers(1, 12), st.sampled_from(["steps", "episodes"]))
def test_a_schedule_fires_on_crossing_a_multiple(batches, period, unit):
    schedule, state, counter = tfm.Schedule(**{unit: period}), tfm.RunState(), itertools.count(1)
    assert not schedule.is_due(state)
    for size in batches:
        state.advance(**{"steps": 1, "episodes": 1, unit: size})
        passed = list(itertools.islice(counter, size))
        assert schedule.is_due(state) == any(count % period == 0 for count in passed)


def test_a_schedule_by_seconds_follows_the_running_time(monkeypatch):
    now = 500.0
    monkeypatch.setattr(time, "monotonic", lambda: now)
    schedule, state, fired = tfm.Schedule(seconds=2.5), tfm.RunState(), []
    for duration in [1, 1, 1, 1, 9, 1]:
        now += duration
        state.advance(1, 0)
        fired.append(schedule.is_due(state))
    assert fired == [False, False, True, False, True, False]


@pytest.mark.parametrize(
    "arguments",
    [{}, {"steps": 1, "seconds": 1}, {"steps": 0}, {"episodes": 1.5}, {"seconds": float("nan")}],
)
def test_bad_schedules_are_refused(arguments):
    with pytest.raises(ValueError, match=next(iter(arguments), "steps")):
        tfm.Schedule(**arguments)


def test_a_run_can_be_put_together_in_gin():
    gin.parse_config("""
        tfmetrics.CallbackManager.callbacks = [@tfmetrics.NanCallback(), @ReportCallback()]
        tfmetrics.CallbackManager.num_steps = 9
        tfmetrics.ReportCallback.every = @report/tfmetrics.Schedule()
        report/tfmetrics.Schedule.steps = 4
    """)
    reporter, reports = reporter_and_reports()
    gin.external_configurable(lambda: reporter, "reporter_of_test_loop")
    gin.parse_config("tfmetrics.ReportCallback.reporter = @reporter_of_test_loop()")
    with tfm.CallbackManager() as loop:
        while loop.begin_iteration():
            loop.end_iteration(1, 0)
    assert [report.step for report in reports] == [4, 8, 9]


@pytest.mark.slow
def test_only_the_progress_callback_needs_the_analysis_extra():
    code = (
        "import sys; sys.modules['matplotlib'] = None; import tfmetrics as tfm; print('imported');"
        "tfm.ProgressCallback('a.jsonl', 'a.png', tfm.Schedule(steps=1))"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout == "imported\n"
    assert "its [analysis] extra" in result.stderr
