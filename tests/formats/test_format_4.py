"""Checkpoints at format 4. Every later release must open them: never rewrite them.

They are what `write` left. `run` has three iterations, of which the second was the best. It has no
Keras layer, since Keras 2 and 3 name their variables differently. `metrics` is the catalogue after
six steps of the rollout in `values.json`.
"""

import collections
import enum
import json
import pathlib
import random
import shutil

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.catalogue import CATALOGUE, check, make_set
from tests.envs import Corridor
from tests.oracle import History, cut, random_rollout
from tests.training.helpers import episodes, play, series

FOLDER = pathlib.Path(__file__).with_name("4")

Transition = collections.namedtuple("Transition", "observation reward")


class Phase(enum.Enum):
    EARLY = 1
    LATE = 2


class Helper:
    def __init__(self, count=0):
        self.count = count


class Agent(tf.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.optimizer = tf.Variable(1.0), tf.compat.v1.train.AdamOptimizer(0.1)
        self.helper, self.untracked = Helper(), Helper(tf.Variable(0))
        self.grid, self.hidden, self.random = np.zeros((20, 20)), tf.zeros(2), random.Random(0)
        self.table, self.seen = collections.defaultdict(float), set()
        self.phase, self.rate, self.made, self.same = Phase.EARLY, 0.5, None, None
        self.replay = collections.deque(maxlen=600)

    def step(self):
        draw = self.random.getrandbits(6)
        self.optimizer.apply_gradients([(self.weight * self.weight, self.weight)])
        self.helper.count += 1
        self.untracked.count.assign_add(2)
        self.grid += draw
        self.hidden += 1
        self.table[draw, "up"] += self.rate
        self.seen.add(draw)
        self.phase, self.made = Phase.LATE, Helper(draw)
        self.same = self.made
        self.replay.extend(Transition(np.int8([draw]), n % 3) for n in range(400))

    def summary(self):
        tensors = self.weight, self.untracked.count, self.hidden
        plain = self.helper.count, self.table, self.seen, self.phase, self.made.count
        arrays = np.concatenate([np.ravel(each) for each in [*tensors, self.grid]])
        return plain, self.same is self.made, arrays.astype(float).round(5).tolist()


def program(folder, iterations):
    agent = Agent()
    options = {"report_every": 5, "save_every": 5, "keep_last": 1, "keep_every": 15}
    options |= {"save": {"agent": agent, "replay": agent.replay}, "newest_only": ["replay"]}
    metrics = [tfm.MaxReturnMetric(), tfm.AverageReturnMetric(buffer_size=3)]
    with tfm.Run(folder, 5 * iterations, best_key="score", metrics=metrics, **options) as run:
        env = run.record(gym.wrappers.NormalizeObservation(Corridor()))
        for step in run:
            play(env, 1 + step // 5)
            agent.step()
            run.log(score=-abs(step - 5))
    return agent


def write(folder):
    program(folder / "run", 3)
    for path in list(folder.rglob(".*")):  # Locks.
        path.unlink()
    status = json.loads((path := folder / "run" / "status.json").read_text())
    path.write_text(json.dumps(status | {"command": ["python", "train.py"], "machine": "host"}))
    rollout, metrics = random_rollout(0, 14, 3), make_set()
    metrics.update_rollout(cut(rollout, slice(6)))
    tf.train.Checkpoint(metrics=metrics).write(str(folder / "metrics"))
    fields = tf.nest.map_structure(lambda x: json.dumps([x.tolist(), str(x.dtype)]), rollout)
    values = {"names": list(metrics.results()), "rollout": fields._asdict()}
    (folder / "values.json").write_text(json.dumps(values))


def after(count):
    agent = Agent()
    for _ in range(count):
        agent.step()
    return agent


@pytest.fixture(params=["as released", "as written now"])
def folder(request, tmp_path):
    if request.param == "as released":
        return shutil.copytree(FOLDER, tmp_path / "copy")
    write(tmp_path)
    return tmp_path


def test_the_run_goes_on_as_one_that_never_stopped(folder):
    folder /= "run"
    resumed, whole = program(folder, 4), after(4)
    assert resumed.summary() == whole.summary()
    assert list(resumed.replay) == list(whole.replay)
    assert {type(each) for each in resumed.replay} == {Transition}
    assert episodes(folder) == series(folder, "MaxReturn") == [(5 * n, 5 * n) for n in (1, 2, 3, 4)]
    assert series(folder, "AverageReturn") == [(5, 5), (10, 7.5), (15, 10), (20, 15)]
    assert tfm.restore(folder, {}, 15) == 15


def test_the_best_loads_with_its_normaliser(folder):
    agent, env = Agent(), gym.wrappers.NormalizeObservation(Corridor())
    assert tfm.restore(folder / "run", {"agent": agent}, "best", env) == 10
    assert agent.summary() == after(2).summary()
    assert round(env.obs_rms.count) == 12


def test_every_metric_goes_on(folder):
    values = json.loads((folder / "values.json").read_text())
    fields = tf.nest.map_structure(lambda text: np.array(*json.loads(text)), values["rollout"])
    rollout = tfm.Trajectory(**fields)
    metrics = make_set([entry for entry in CATALOGUE if entry.name in values["names"]])
    tf.train.Checkpoint(metrics=metrics).read(str(folder / "metrics")).assert_consumed()
    check(metrics.results(), History().observe(cut(rollout, slice(6))))
    metrics.update_rollout(cut(rollout, slice(6, None)))
    check(metrics.results(), History().observe(rollout))
