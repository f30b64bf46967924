"""A run that saves whatever a test gives it."""

import re

import pytest

import tfmetrics as tfm
from tests.envs import Corridor
from tests.training.helpers import play


def train(folder, save, iterations, work=lambda iteration: None, scores=None, **options):
    """Each iteration has five steps, and is counted from 0."""
    options = {"report_every": 5, "best_key": scores and "score", **options}
    with tfm.Run(folder, 5 * iterations, save=save, **options) as run:
        env = run.record(Corridor())
        for step in run:
            play(env)
            work(step // 5)
            run.log(score=scores[step // 5] if scores else 0)
    return run


def steps_in(folder):
    """Those of the checkpoints that `restore` offers."""
    with pytest.raises(ValueError, match="no checkpoint at step -1") as error:
        tfm.restore(folder, {}, -1)
    return list(map(int, re.findall(r"\d+", str(error.value).rpartition("steps")[2])))
