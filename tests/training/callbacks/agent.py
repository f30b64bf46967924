"""An agent with every kind of state, whose every step depends on all of it."""

import collections
import dataclasses
import enum
import functools
import logging
import random
import threading

import gymnasium as gym
import keras
import numpy as np
import tensorflow as tf

Transition = collections.namedtuple("Transition", "observation action reward")


class Phase(enum.Enum):
    WARM_UP = 1
    LEARNING = 2


@dataclasses.dataclass
class Record:
    step: int
    weights: np.ndarray


class Replay:
    """A ring, with no method for checkpoints."""

    def __init__(self, size):
        self.rows, self.cursor, self.is_full = np.zeros((size, 3), np.float32), 0, False
        self.random, self.lock = np.random.default_rng(0), threading.Lock()

    def add(self, row):
        self.rows[self.cursor] = row
        self.cursor = (self.cursor + 1) % len(self.rows)
        self.is_full |= self.cursor == 0

    def sample(self):
        return self.rows[self.random.integers(len(self.rows) if self.is_full else self.cursor)]


class Noise:
    """Gives its state, with a generator in it."""

    def __init__(self):
        self._random = np.random.default_rng(1)

    def __call__(self):
        return self._random.normal(size=3)

    def get_state(self):
        return {"random": self._random}

    def set_state(self, state):
        self._random = state["random"]


class Agent(tf.Module):
    def __init__(self, rate=0.1):
        super().__init__()
        start = keras.initializers.Constant(0.5)
        self.normaliser = keras.layers.Normalization()
        layers = [self.normaliser, keras.layers.Dense(1, kernel_initializer=start)]
        self.model = keras.Sequential([keras.Input([3]), *layers])
        self.optimizer = keras.optimizers.Adam(rate)  # Its first step builds it.
        self.old_optimizer = tf.compat.v1.train.AdamOptimizer(0.01)
        self.bias, self.mean_loss = tf.Variable(0.0), keras.metrics.Mean()
        self.seeds = keras.random.SeedGenerator(2) if hasattr(keras, "random") else None
        self.replay, self.noise, self.random = Replay(4), Noise(), random.Random(3)
        self.actions = gym.spaces.Discrete(3, seed=4)
        self.table = collections.defaultdict(lambda: np.zeros(3))
        self.visits, self.seen = {}, set()
        self.losses, self.window, self.recent = [], [], collections.deque(maxlen=3)
        self.has_begun, self.text, self.phase = False, "", Phase.WARM_UP
        self.first_loss, self.best, self.best_score = None, None, -np.inf
        self.hidden, self.mask = tf.zeros(3), np.array([0, -np.inf])
        self.steps, self.rate, self.log, self.squash = 0, rate, logging.getLogger("agent"), np.tanh

    def step(self):
        row = self.squash(self.noise() + self.hidden.numpy() + self.random.random())
        if self.seeds is not None:
            row += keras.random.normal([3], seed=self.seeds).numpy()
        self.replay.add(row)
        rows = self.replay.sample()[None]
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum((self.model(rows) + self.bias - self.mean_loss.result()) ** 2)
        weights = self.model.trainable_variables
        *gradients, of_bias = tape.gradient(loss, [*weights, self.bias])
        self.optimizer.apply_gradients(list(zip(gradients, weights, strict=True)))
        self.old_optimizer.apply_gradients([(of_bias, self.bias)])
        self.mean_loss(tf.tanh(loss))
        self.normaliser.adapt_mean.assign_add(row.astype(np.float32) / 10)
        self.normaliser.finalize_state()
        self._remember(row, int(self.actions.sample()), float(loss))

    def _remember(self, row, action, loss):
        self.steps += 1
        self.table[action, self.has_begun][action] += loss
        self.visits.setdefault((action, "a"), []).append(self.steps)
        self.seen.add(action)
        self.losses.append(loss)
        self.window.append((action, loss))
        if len(self.window) > 2:
            self.window.pop(0)
        self.recent.append(Transition(row, action, loss))
        self.has_begun, self.text = True, f"{self.text}{action}"
        self.phase = Phase.LEARNING if self.steps > 1 else Phase.WARM_UP
        self.first_loss = loss if self.first_loss is None else self.first_loss
        if -loss > self.best_score:
            self.best, self.best_score = Record(self.steps, self.model.get_weights()[-1]), -loss
        self.hidden = tf.tanh(self.hidden + row.astype(np.float32))

    def summary(self):
        """All of its state, as plain values that can be compared."""
        best = self.best and (type(self.best).__name__, self.best.step, self.best.weights.tolist())
        return {
            "output": [self.model(np.ones((1, 3))).numpy().item(), self.bias.numpy().item()],
            "replay": [self.replay.rows.tolist(), self.replay.cursor, self.replay.is_full],
            "table": {key: values.tolist() for key, values in self.table.items()},
            "visits": {key: list(steps) for key, steps in self.visits.items()},
            "lists": [list(self.losses), [tuple(pair) for pair in self.window], set(self.seen)],
            "recent": [(type(t).__name__, t.observation.tolist(), *t[1:]) for t in self.recent],
            "plain": [self.steps, self.has_begun, self.text, self.phase.name, self.first_loss],
            "others": [best, self.hidden.numpy().tolist(), float(self.mean_loss.result())],
        }


_SUMMARIES = []


@functools.cache
def _unbroken():
    return Agent()


def summary_after(num_steps):
    """That of an agent which has never met a checkpoint."""
    while len(_SUMMARIES) <= num_steps:
        _SUMMARIES.append(_unbroken().summary())
        _unbroken().step()
    return _SUMMARIES[num_steps]
