"""A run at format 3 with state that TensorFlow does not track. Never rewrite it.

It is what release 0.2.0 left after `program(folder, 2, resume_from="pre")`, with the path of "pre"
changed to "/project/pre".
"""

import collections
import dataclasses
import pathlib
import shutil

import gymnasium as gym
import numpy as np
import tensorflow as tf

import tfmetrics as tfm
from tests.envs import Corridor
from tests.training.helpers import play

FOLDER = pathlib.Path(__file__).with_name("3_state")

Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass
class Record:
    values: np.ndarray


class Box:
    total = 0

    def get_state(self):
        return {"total": self.total}

    def set_state(self, state):
        self.total = state["total"]


class Seen(tfm.TFStepMetric):
    def __init__(self):
        super().__init__("Seen")
        self.counts = np.zeros(1)

    def call(self, trajectory): ...
    def reset(self): ...
    def result(self): ...


def program(folder, iterations, **options):
    agent = tf.Module()
    agent.weight, agent.grid, agent.epsilon = tf.Variable(0.0), np.zeros((40, 40)), 1.0
    agent.box, agent.layers = Box(), [(np.ones(2), 0)]
    state = {"pair": Pair(0, "a"), "record": Record(np.zeros(1)), "table": {}}
    state |= {"recent": collections.deque(maxlen=2), "tensor": tf.zeros(2)}
    random, metrics = np.random.default_rng(0), tfm.MetricSet([seen := Seen()])
    save = {"agent": agent, "state": state, "random": random, "metrics": metrics}
    config = {"sizes": {8, 16}, "sig": 0.1}
    with tfm.Run(folder, 5 * iterations, save=save, config=config, **options) as run:
        env = run.record(normaliser := gym.wrappers.NormalizeObservation(Corridor()))
        for step in run:
            play(env)
            agent.weight.assign_add(1.0)
            agent.grid += random.integers(99)
            agent.epsilon, agent.box.total = agent.epsilon / 2, agent.box.total + step + 1
            agent.layers = [(array * 2, count + 1) for array, count in agent.layers]
            state["pair"] = Pair(state["pair"].left + 1, state["pair"].right + "a")
            state["record"] = Record(state["record"].values + 1)
            state["table"][step, "up"] = step
            state["recent"].append((np.full(2, step), step))
            state["tensor"], seen.counts = state["tensor"] + 1, seen.counts + 1
    attributes = agent.weight.numpy(), agent.grid, agent.epsilon, agent.box.total, *agent.layers[0]
    others = state["record"].values, list(state["recent"]), state["tensor"].numpy(), seen.counts
    return *attributes, *others, state["pair"], state["table"], vars(normaliser.obs_rms)


def test_it_goes_on_as_a_run_that_never_stopped(tmp_path, monkeypatch):
    shutil.copytree(FOLDER, tmp_path / "run")
    monkeypatch.chdir(tmp_path)
    for iterations in (3, 4):  # The second resume is from today's format.
        resumed = program("run", iterations, resume_from="pre")
        np.testing.assert_equal(resumed, program(str(iterations), iterations))


def test_another_program_loads_it():
    agent, env = tf.Module(), gym.wrappers.NormalizeObservation(Corridor())
    agent.weight, agent.box = tf.Variable(0.0), Box()
    assert tfm.restore(FOLDER, {"agent": agent}, env=env) == 10
    assert (float(agent.weight), agent.epsilon, agent.box.total) == (2, 0.25, 7)
    np.testing.assert_allclose(env.obs_rms.mean, 102.5, rtol=1e-4)
