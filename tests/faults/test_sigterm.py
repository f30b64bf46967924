"""A run is told to end, by a scheduler that takes the machine away, or by Ctrl-C."""

import multiprocessing
import os
import signal
import threading
import time

import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.report.helpers import as_others_read, read_jsonl
from tests.training.callbacks.agent import Agent, summary_after
from tests.training.callbacks.helpers import (
    NEVER,
    STATS_LOGS,
    reporter_and_reports,
    run,
    writers_in,
)
from tfmetrics.analysis import load


def train(folder, work):
    agent = Agent()
    try:
        with tfm.StatsReporter("train", writers_in(folder)) as reporter:
            saver = tfm.CheckpointCallback(folder, {"agent": agent}, NEVER)
            callbacks = [tfm.LossCallback(reporter), tfm.ReportCallback(reporter, NEVER), saver]
            run(callbacks, 5, lambda iteration: work(iteration) or agent.step() or agent.steps)
        (folder / "finished").touch()
    finally:
        (folder / "cleaned up").touch()
    return agent.summary()


def terminate():
    os.kill(os.getpid(), signal.SIGTERM)


def signal_once(iteration):
    if iteration == 2:
        terminate()


def signal_with_an_echo(iteration):
    signal_once(iteration)
    signal_once(iteration)


def signal_twice(iteration):
    terminate()
    time.sleep(0.1)
    terminate()


def signal_and_fail(iteration):
    if iteration == 3:
        terminate()
        raise EOFError("The signal has ended an environment's process too.")


def status_of(*arguments):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tfmetrics"])
    process = context.Process(target=train, args=arguments)
    process.start()
    try:
        process.join(60)
        return process.exitcode
    finally:
        process.kill()


@pytest.mark.parametrize("work", [signal_once, signal_with_an_echo, signal_and_fail])
def test_the_run_reports_saves_ends_and_goes_on_from_there(work, tmp_path):
    assert status_of(tmp_path, work) == 128 + signal.SIGTERM
    assert (tmp_path / "cleaned up").exists()
    assert not (tmp_path / "finished").exists()
    assert train(tmp_path, lambda iteration: None) == summary_after(5)
    loss = load(tmp_path / "run.jsonl")["loss"]
    assert (loss.axes["steps"].tolist(), loss.values.tolist()) == ([30, 50], [2, 4.5])
    for name in STATS_LOGS:
        assert as_others_read(tmp_path / name, "loss") == [(30, 2), (50, 4.5)]


def test_a_second_signal_ends_it_without_a_save(tmp_path):
    assert status_of(tmp_path, signal_twice) == -signal.SIGTERM
    assert read_jsonl(tmp_path / "run.jsonl") == []
    assert not list(tmp_path.glob("ckpt*"))


@pytest.mark.parametrize(("presses", "reported"), [(1, [30]), (2, [])])
def test_the_first_ctrl_c_saves_and_the_second_does_not(tmp_path, presses, reported):
    def press(iteration):
        for _ in range(presses * (iteration == 2)):
            signal.raise_signal(signal.SIGINT)
            time.sleep(0.1)

    with pytest.raises(KeyboardInterrupt):
        train(tmp_path, press)
    assert [row["step"] for row in read_jsonl(tmp_path / "run.jsonl")] == reported
    assert bool(tf.train.latest_checkpoint(tmp_path)) == bool(reported)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert run([], 2).iterations == 2


@pytest.fixture
def _keep_the_handler():
    previous = signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGTERM, previous)


@pytest.mark.usefixtures("_keep_the_handler")
def test_a_handler_of_the_program_is_called_after_the_last_report():
    reporter, reports = reporter_and_reports()
    seen = []
    signal.signal(signal.SIGTERM, lambda *_: seen.append([report.step for report in reports]))
    assert "SIGTERM" in run([tfm.ReportCallback(reporter, NEVER)], 5, signal_once).stop_reason
    assert seen == [[30]]
    assert run([], 5).iterations == 5
    terminate()
    assert len(seen) == 2


@pytest.mark.usefixtures("_keep_the_handler")
def test_an_ignored_signal_stays_ignored():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    assert run([], 5, signal_once).iterations == 5


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_a_forked_child_can_be_terminated_without_stopping_the_run():
    def fork_and_terminate(iteration):
        context = multiprocessing.get_context("fork")
        started = context.Event()
        child = context.Process(target=lambda: started.set() or time.sleep(20))
        child.start()
        started.wait()
        child.terminate()
        child.join()
        assert child.exitcode == -signal.SIGTERM

    assert run([], 2, fork_and_terminate).iterations == 2


def test_a_run_in_another_thread_leaves_signals_alone():
    states = []
    thread = threading.Thread(target=lambda: states.append(run([], 2)))
    thread.start()
    thread.join()
    assert states[0].iterations == 2
