"""Short scripted runs."""

import contextlib

import pytest

import tfmetrics as tfm
from tests.report.helpers import ListWriter, as_others_read
from tfmetrics.analysis import load

EVERY_STEP = tfm.Schedule(steps=1)
EVERY_30 = tfm.Schedule(steps=30)
NEVER = tfm.Schedule(steps=10**9)
STATS_LOGS = ["run.jsonl", "run.csv", "events"]


class Scores(tfm.Callback):
    """Gives iteration `i`, counted from 0, the score `scores[i]`, unless that is None."""

    def __init__(self, scores, key="score"):
        self.scores, self.key = scores, key

    def on_iteration_end(self, state):
        if (score := self.scores[state.iterations - 1]) is not None:
            state.scores[self.key] = score


class Crash(BaseException):
    """Ends a run as a kill would: nothing catches it."""


def run(callbacks, iterations, work=None, steps=10, episodes=1):
    """Runs until there have been `iterations`. `work(i)` may return the loss."""
    with tfm.CallbackManager(callbacks, num_steps=iterations * steps) as loop:
        while loop.begin_iteration():
            loss = work and work(loop.state.iterations)
            loop.end_iteration(steps, episodes, loss=loss)
    return loop.state


def reporter_and_reports(metrics=None, category="train"):
    writer = ListWriter()
    return tfm.StatsReporter(category, [writer], metrics), writer.reports


def series(reports, key):
    return [(report.step, report.stats[key].value) for report in reports if key in report.stats]


def history(path, key):
    series = load(path)[key]
    return list(zip(series.axes["steps"].tolist(), series.values.tolist(), strict=True))


def writers_in(folder):
    kinds = (tfm.JsonlWriter, tfm.CsvWriter, tfm.TensorBoardWriter)
    return [kind(folder / name) for kind, name in zip(kinds, STATS_LOGS, strict=True)]


def assert_history(folder, expected):
    """Of the stat "by", as we, pandas and TensorBoard read it."""
    for name in STATS_LOGS:
        assert history(folder / name, "by") == as_others_read(folder / name, "by") == expected


def attempt(callbacks, iterations, work, crashes):
    """Runs up to `iterations` of ten steps, and then either ends or crashes."""

    def work_or_crash(iteration):
        if iteration == iterations:
            raise Crash
        work(iteration)

    with pytest.raises(Crash) if crashes else contextlib.nullcontext():
        run(callbacks, iterations + crashes, work_or_crash)
