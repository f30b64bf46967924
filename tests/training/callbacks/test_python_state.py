"""Checkpoints of what TensorFlow does not track: arrays, objects with a state, and normalisers."""

import collections
import dataclasses
import itertools
import pickle
import re

import gymnasium as gym
import keras
import numpy as np
import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.oracle import feed
from tests.training.callbacks.helpers import EVERY_STEP, NEVER, run

Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass(frozen=True)
class Frozen:
    array: np.ndarray


class Box:
    def __init__(self, state):
        self.state = state

    def get_state(self):
        return self.state

    def set_state(self, state):
        self.state = state


class BoxCallback(Box, tfm.Callback):
    pass


def module(**attributes):
    made = tf.Module()
    for name, value in attributes.items():
        setattr(made, name, value)
    return made


def train(folder, trackables, iterations=1, work=lambda: None, callbacks=()):
    saver = tfm.CheckpointCallback(folder, trackables, EVERY_STEP)
    run([*callbacks, saver], iterations, lambda _: (work(), None)[1])
    return trackables


def test_a_run_that_restarts_after_every_iteration_ends_as_one_that_does_not(tmp_path):
    def program(folder, iterations):
        held, start = np.zeros(3), np.zeros(2, np.float32)
        inner = module(grid=np.zeros((40, 40)), layers=[(np.ones(2), 0)], lazy=None)
        agent = module(inner=inner, weight=tf.Variable(0.0), table={"a": [np.zeros(())]})
        state = {"online": start, "target": start, "count": 0, "pair": Pair(np.ones(1), "a")}
        state |= {"q": collections.defaultdict(float), "recent": collections.deque(maxlen=2)}
        state |= {"frozen": Frozen(np.ones(1)), "mixed": [tf.Variable(0), tf.zeros(2)]}
        random, legacy = np.random.default_rng(0), np.random.RandomState(0)

        def work():
            held[:] += random.normal() + legacy.normal()
            inner.grid += held[0]
            inner.layers = [(array * 2, count + 1) for array, count in inner.layers]
            inner.lazy = np.append([] if inner.lazy is None else inner.lazy, held)
            agent.weight.assign_add(1.0)
            agent.table["a"][0] = agent.table["a"][0] + 1
            state["online"] = state["online"] + held[:2]
            state["count"] += 1
            state["pair"] = Pair(state["pair"].left + 1, state["pair"].right + "a")
            state["q"][state["count"] % 3, "up"] += 1
            state["recent"].append(Pair(held.copy(), state["count"]))
            state["frozen"] = Frozen(state["frozen"].array * 3)
            state["mixed"][1] += float(state["mixed"][0].assign_add(1))

        parts = {"held": held, "agent": agent, "state": state, "random": [random, legacy]}
        train(folder, parts, iterations, work)
        state["recent"], state["frozen"] = list(state["recent"]), state["frozen"].array
        state["mixed"] = [part.numpy() for part in state["mixed"]]
        attributes = inner.grid, *inner.layers[0], inner.lazy, agent.table["a"][0]
        return held, start, state, attributes, agent.weight.numpy()

    for iterations in range(1, 6):
        restarted = program(tmp_path / "restarted", iterations)
    np.testing.assert_equal(restarted, program(tmp_path / "whole", 5))
    assert restarted[2]["count"] == 5


ARRAYS = [
    *[np.arange(6).reshape(2, 3).T, np.arange(2000)[::2], np.zeros((0, 3)), np.array(True)],
    *[np.array(["é", "ab"]), np.array([1j]), np.array([1], ">i2"), np.uint64(2**64 - 1)],
    np.array(["2020-01-01"], "datetime64[D]"),
    np.array([(1, [2, 3])], [("a", "i1"), ("b", "f4", 2)]),
    np.array([1.5], tf.bfloat16.as_numpy_dtype),
]


@pytest.mark.parametrize("kind", [Box, BoxCallback])
def test_any_state_comes_back_as_it_was_and_nothing_is_unpickled(kind, tmp_path, monkeypatch):
    def resume(box):
        is_callback = kind is BoxCallback
        train(tmp_path, {} if is_callback else {"box": box}, callbacks=[box] * is_callback)
        return box.state

    plain = {1: (b"\xff", None), "__kind__": [2**100, float("inf")], "pair": Pair(1, 2)}
    resume(kind({"arrays": ARRAYS, "plain": plain}))
    for name in ("load", "loads", "Unpickler"):
        monkeypatch.delattr(pickle, name)
    state = resume(kind({"plain": {"pair": Pair(0, 0)}}))
    assert state["plain"] == plain
    assert type(state["plain"]["pair"]) is Pair
    for loaded, array in zip(state["arrays"], ARRAYS, strict=True):
        assert (type(loaded), loaded.dtype, loaded.shape) == (type(array), array.dtype, array.shape)
        assert loaded.tobytes() == array.tobytes()


def test_a_callback_keeps_arrays_in_any_checkpoint(tmp_path):
    path = tf.train.Checkpoint(box=BoxCallback({"w": np.ones(2)})).write(str(tmp_path / "a"))
    tf.train.Checkpoint(box=(box := BoxCallback({}))).read(path).assert_consumed()
    np.testing.assert_equal(box.state, {"w": np.ones(2)})


def test_a_modules_settings_may_change_and_a_keras_models_arrays_are_saved(tmp_path):
    def make(rate):
        model = keras.Sequential([keras.Input([2]), keras.layers.Dense(1)])
        model.layers[0].seen = np.full(2, rate)
        return module(model=model, rate=rate, sizes=[rate] * rate, act=abs, clip=tf.constant(rate))

    train(tmp_path, {"agent": make(1)})
    agent = train(tmp_path, {"agent": make(2)})["agent"]
    assert (agent.rate, agent.sizes, agent.clip) == (2, [2, 2], 2)
    assert agent.model.layers[0].seen.tolist() == [1, 1]


def test_a_modules_number_is_saved_once_the_run_has_changed_it(tmp_path):
    def program(rate, iterations):
        agent = module(epsilon=1.0, counts={"updates": 0}, rate=rate, shape=(rate, 9))

        def work():
            agent.epsilon /= 2
            agent.counts["updates"] += 1

        return train(tmp_path, {"agent": agent}, iterations, work)["agent"]

    program(1, 2)
    agent = program(2, 3)  # One more iteration.
    assert (agent.epsilon, agent.counts["updates"]) == (1 / 8, 3)
    assert (agent.rate, agent.shape) == (2, (2, 9))


@pytest.mark.parametrize(
    ("value", "name"),
    [
        (object(), "trackables['a']"),
        ({"b": [1, lambda: 0]}, "trackables['a']['b'][1]"),
        ({"b": np.array([[None]])}, "trackables['a']['b']"),
        (module(b=Box({"c": object()})), "trackables['a'].b.get_state()['c']"),
        (np.ma.array([1]), "trackables['a']"),
        ({object(): np.zeros(1)}, "a key of trackables['a'] (number 1)"),
        (gym.make("CartPole-v1"), "trackables['a']"),
    ],
)
def test_what_cannot_be_saved_is_refused_by_name(value, name, tmp_path):
    with pytest.raises(ValueError, match=f"^{re.escape(name)} cannot be saved"):
        tfm.CheckpointCallback(tmp_path, {"a": value}, NEVER)


def test_a_callbacks_state_is_checked_before_the_first_iteration(tmp_path):
    with pytest.raises(ValueError, match=r"BoxCallback\.get_state\(\)\['a'\] cannot be saved"):
        train(tmp_path, {}, work=pytest.fail, callbacks=[BoxCallback({"a": object()})])


@pytest.mark.parametrize("wrap", [dict, module])
@pytest.mark.parametrize(
    "arrays",
    [{}, {"a": np.zeros(4)}, {"a": np.zeros(3, int)}, {"a": np.zeros(3), "b": np.zeros(3)}],
    ids=["fewer", "shape", "dtype", "more"],
)
def test_other_arrays_are_an_error(wrap, arrays, tmp_path):
    train(tmp_path, {"agent": wrap(a=np.ones(3))})
    with pytest.raises(ValueError, match=r"does not match trackables.*trackables\['agent'\]"):
        train(tmp_path, {"agent": wrap(**arrays)})


def normalised(env=None, wrappers=gym.wrappers):
    return wrappers.NormalizeReward(wrappers.NormalizeObservation(env or gym.make("Pendulum-v1")))


ENVIRONMENTS = {
    "one": normalised,
    "vector": lambda: normalised(gym.make_vec("Pendulum-v1", 2), gym.wrappers.vector),
    "sync": lambda: gym.vector.SyncVectorEnv([normalised] * 2),
    "async": lambda: gym.vector.AsyncVectorEnv([lambda: gym.Wrapper(normalised())] * 2),
    "recorded": lambda: tfm.RecordMetrics(
        gym.wrappers.NormalizeObservation(gym.make("Pendulum-v1")), []
    ),
}


@pytest.mark.parametrize("make", ENVIRONMENTS.values(), ids=ENVIRONMENTS)
def test_an_environment_goes_on_normalising_as_it_did(make, tmp_path):
    def play(env, seed):
        env.reset(seed=seed)
        return [env.step(env.action_space.high)[0] for _ in range(5)]

    def reward_variance(env):
        if hasattr(env, "get_attr"):
            return [each.var for each in env.get_attr("return_rms")]
        return env.return_rms.var if hasattr(env, "return_rms") else None

    first, second = make(), make()
    train(tmp_path, {"env": first}, work=lambda: play(first, seed=0))
    train(tmp_path, {"env": second})
    assert reward_variance(second) == reward_variance(first)
    np.testing.assert_array_equal(play(second, seed=1), play(first, seed=1))
    first.close(), second.close()


def test_a_workers_outermost_normaliser_is_restored_or_refused(tmp_path):
    first, second = (gym.vector.AsyncVectorEnv([normalised]) for _ in range(2))
    first.reset(seed=0)
    train(tmp_path, {"env": first}, work=lambda: first.step(first.action_space.high))
    if gym.__version__.startswith("1.0."):
        with pytest.raises(ValueError, match=r"Gymnasium 1\.0"):
            train(tmp_path, {"env": second})
    else:
        train(tmp_path, {"env": second})
        assert second.get_attr("return_rms")[0].mean == first.get_attr("return_rms")[0].mean != 0
    first.close(), second.close()


def test_normalisers_whose_workers_have_gone_are_saved_as_they_were_last_read(tmp_path):
    def work():
        first.close() if next(calls) else first.reset(seed=0)

    first, calls = ENVIRONMENTS["async"](), itertools.count()
    train(tmp_path, {"env": first}, 2, work)
    tfm.restore(tmp_path, {"env": (second := ENVIRONMENTS["async"]())})
    assert [round(each.count) for each in second.get_attr("obs_rms")] == [1, 1]
    second.close()


def test_a_keras_model_that_has_been_fitted_resumes(tmp_path):
    def compiled():
        inputs = keras.Input([3])
        hidden = keras.layers.Dropout(0.5)(keras.layers.BatchNormalization()(inputs))
        model = keras.Model(inputs, keras.layers.Dense(1)(hidden))
        model.compile("adam", "mse")
        model.train_on_batch(np.ones((2, 3)), np.ones((2, 1)))
        return model

    first, second = compiled(), compiled()
    train(tmp_path, {"m": first}, work=lambda: first.fit(np.eye(3), np.ones((3, 1)), verbose=0))
    train(tmp_path, {"m": second})
    np.testing.assert_equal(second.get_weights(), first.get_weights())


def test_other_normalisers_are_an_error(tmp_path):
    train(tmp_path, {"env": normalised()})
    with pytest.raises(ValueError, match=r"trackables\['env'\].*normalisers have the shapes"):
        train(tmp_path, {"env": normalised(gym.make("CartPole-v1"))})


def test_a_reporters_metrics_are_restored_as_far_as_they_were_saved(tmp_path):
    def resume(names, rows, iterations):
        metrics = tfm.MetricSet([tfm.AverageReturnMetric(name=name) for name in names])
        reporting = tfm.ReportCallback(tfm.StatsReporter("train", [], metrics), NEVER)
        save = {"m": [metrics["listed"]]}
        train(tmp_path, save, iterations, lambda: feed(metrics, rows), [reporting])
        return [metrics[name].buffer.ordered.numpy().tolist() for name in names]

    resume(["listed", "kept", "gone"], "FL:3 FM:1", 1)
    listed, kept, new = resume(["listed", "kept", "new"], "ML:4", 2)
    assert listed == kept == [3, 5]
    assert 3 not in new
