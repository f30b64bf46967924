"""Short scripted runs."""

import tfmetrics as tfm
from tests.report.helpers import ListWriter

EVERY_STEP = tfm.Schedule(steps=1)
NEVER = tfm.Schedule(steps=10**9)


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
