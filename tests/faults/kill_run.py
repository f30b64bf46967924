"""A run whose every number follows from its iteration, so that a test can tell what was saved."""

import os
import resource
import signal

import numpy as np
import tensorflow as tf

import tfmetrics as tfm
from tests.oracle import feed
from tests.training.callbacks.agent import Agent

WINDOW, KEEP_LAST, KEEP_BEST = 4, 2, 2
NUM_WEIGHTS = 500_000  # Enough that most of the time goes into writing checkpoints.
NOBODY = 65534


def score_of(iteration):
    """Rises with setbacks, so that the best checkpoints keep changing."""
    return iteration + (iteration * 37 % 11) / 2


class Scorer(tfm.Callback):
    def __init__(self, reporter):
        self.reporter = reporter

    def on_iteration_end(self, state):
        self.reporter.set_stat("score", score_of(state.iterations))


class Herald(tfm.Callback):
    def __init__(self, send):
        self.send = send

    def on_iteration_begin(self, state):
        self.send(("saved", state.step))

    def on_iteration_end(self, state):
        self.send(("reported", state.step))


def train(folder, send, num_steps=None, obstruct=None):
    """Iteration `i`, from 1, is one step with reward `i`. An episode takes three of them."""
    weights, agent = tf.Variable(tf.zeros(NUM_WEIGHTS)), Agent()
    metrics = tfm.MetricSet(
        [
            tfm.EnvironmentSteps(),
            tfm.NumberOfEpisodes(),
            tfm.AverageReturnMetric(buffer_size=WINDOW),
        ]
    )
    writers = [
        tfm.JsonlWriter(folder / "run.jsonl"),
        tfm.CsvWriter(folder / "run.csv"),
        tfm.TensorBoardWriter(folder / "events"),
    ]
    every = tfm.Schedule(steps=1)
    saver = tfm.CheckpointCallback(
        folder / "checkpoints",
        {"weights": weights, "metrics": metrics, "agent": agent, "replay": agent.replay},
        every,
        keep_last=KEEP_LAST,
        newest_only=["replay"],
        best_key="score",
        keep_best=KEEP_BEST,
    )
    with tfm.StatsReporter("train", writers, metrics) as reporter:
        callbacks = [Scorer(reporter), tfm.ReportCallback(reporter, every), Herald(send), saver]
        with tfm.CallbackManager(callbacks, num_steps=num_steps) as loop:
            found = {name: value.numpy().item() for name, value in metrics.results().items()}
            found["counts"] = (loop.state.step, loop.state.episodes)
            found["weights"] = np.unique(weights).tolist()
            found["agent"] = agent.summary()
            found["best"] = [(_weights_in(path), score) for path, score in saver.best]
            send(("resumed", found))
            if obstruct:
                obstruct(folder)
            while loop.begin_iteration():
                step = loop.state.step + 1
                feed(metrics, f"{('ML', 'FM', 'MM')[step % 3]}:{step}")
                weights.assign_add(tf.ones(NUM_WEIGHTS))
                agent.step()
                loop.end_iteration(1, int(step % 3 == 0))


def main(folder, connection, num_steps, obstruct):
    try:
        train(folder, connection.send, num_steps, obstruct)
    except OSError as error:
        connection.send(("error", error))


def fill_disk(folder):
    """No file can grow to the size of a checkpoint."""
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (NUM_WEIGHTS, NUM_WEIGHTS))


def take_away_permission(folder):
    """Leaves the logs writable, and the checkpoints only readable."""
    (folder / "checkpoints").chmod(0o555)


def as_ordinary_user(folder, connection, num_steps, obstruct):
    """Root could write anywhere."""
    if os.geteuid() == 0:
        for steps in (1, 2):  # Imports what a resumed run needs, which only root may be able to.
            train(folder / "warm-up", lambda message: None, steps)
        for path in [folder, *folder.rglob("*")]:
            os.chown(path, NOBODY, NOBODY)
        os.seteuid(NOBODY)
    main(folder, connection, num_steps, obstruct)


def _weights_in(prefix):
    return np.unique(tf.train.load_variable(prefix, "weights/.ATTRIBUTES/VARIABLE_VALUE")).tolist()
