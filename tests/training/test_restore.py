"""Another program loads a run's checkpoints."""

import uuid

import gymnasium as gym
import keras
import numpy as np
import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.training.callbacks.agent import Agent, summary_after
from tests.training.callbacks.helpers import NEVER, run
from tests.training.callbacks.test_python_state import module
from tests.training.saving import train

SCORES = [1, 9, 2, 3, 4]


def files_in(folder):
    return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in folder.rglob("*")}


def trained(folder):
    agent, state = Agent(), {"count": 0}

    def work(iteration):
        agent.step()
        state["count"] += 1

    train(folder, {"state": state, "agent": agent}, 5, work, SCORES, keep_last=1, keep_every=15)
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("run"))


@pytest.mark.parametrize(("which", "step"), [("newest", 25), ("best", 10), (15, 15), (10, 10)])
def test_any_checkpoint_loads_and_no_file_changes(which, step, folder):
    before, agent = files_in(folder), Agent()
    assert tfm.restore(folder, {"agent": agent}, which) == step
    agent.step()
    assert agent.summary() == summary_after(step // 5 + 1)
    assert files_in(folder) == before


def test_one_checkpoint_loads_by_its_path(folder):
    assert tfm.restore(tf.train.latest_checkpoint(folder / "checkpoints" / "best"), {}) == 10


def test_a_checkpoint_loads_from_a_url(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    memory = pytest.importorskip("fsspec").filesystem("memory")
    url = trained(f"memory://{uuid.uuid4().hex}")
    before = memory.cat(memory.find(url))
    for which, count in [("newest", 5), ("best", 2), (15, 3)]:
        assert tfm.restore(url, {"state": (state := {})}, which) == 5 * count
        assert state == {"count": count}
    assert memory.cat(memory.find(url)) == before
    with pytest.raises(ValueError, match="no intact checkpoint"):
        tfm.restore(f"{url}-not", {})


def test_an_object_may_hold_less_than_the_saved_one(folder):
    actor = module(model=Agent().model)
    tfm.restore(folder / "checkpoints", {"agent": actor})
    assert actor.model(np.ones((1, 3))).numpy().item() == summary_after(5)["output"][0]


def unbuilt():
    return keras.Sequential([keras.layers.Normalization(), keras.layers.Dense(1)])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            lambda: [{"agnet": Agent()}],
            r"not saved \['agnet'\]. Its names are \['state', 'agent'\]",
        ),
        (lambda: [{}, 20], r"no checkpoint at step 20. It has those at the steps \[10, 15, 25\]"),
        (lambda: [{}, "last"], "which must be"),
        (lambda: [Agent()], "must be a dict"),
        (lambda: [{"agent": module(net=Agent().model)}], "does not match"),
        (lambda: [{"agent": module(weights=np.zeros(1))}], r"has trackables\['agent'\].weights"),
        (lambda: [{"agent": module(model=unbuilt())}], "build Keras models"),
    ],
)
def test_restoring_a_missing_name_or_step_is_an_error(arguments, message, folder):
    with pytest.raises(ValueError, match=message):
        tfm.restore(folder, *arguments())


def test_an_unranked_best_and_a_folder_with_no_run_are_errors(tmp_path):
    with pytest.raises(ValueError, match="no intact checkpoint"):
        tfm.restore(tmp_path / "run", {})
    assert not (tmp_path / "run").exists()
    train(tmp_path, {}, 1)
    with pytest.raises(ValueError, match=r"with a value of best_key.*steps \[5\]"):
        tfm.restore(tmp_path, {}, "best")


def single():
    return gym.wrappers.NormalizeObservation(gym.make("Pendulum-v1"))


def vector(size=2):
    return gym.wrappers.vector.NormalizeObservation(gym.make_vec("Pendulum-v1", size, "sync"))


TRAINING = {
    "single": lambda: gym.wrappers.NormalizeReward(single()),
    "vector": lambda: gym.wrappers.vector.NormalizeReward(vector(3)),
    "members": lambda: gym.vector.SyncVectorEnv([single] * 3),
}


def wander(env):
    env.reset(seed=0)
    for _ in range(20):
        env.step(env.action_space.high)


@pytest.mark.parametrize("make", [single, vector])
@pytest.mark.parametrize("training", TRAINING)
def test_an_environment_gets_the_normalisers_frozen(training, make, tmp_path):
    with tfm.Run(tmp_path, 1) as first:
        env = first.record(TRAINING[training]())
        for _ in first:
            wander(env)
    count = 1 if training == "single" else 3
    seen = []
    for seed in range(count):
        bare = gym.make("Pendulum-v1")
        seen += [bare.reset(seed=seed)[0], *(bare.step(np.float32([2]))[0] for _ in range(20))]
    tfm.restore(tmp_path, {}, env=(later := make()))
    wander(later)
    np.testing.assert_allclose(later.obs_rms.mean, np.mean(seen, 0), atol=1e-3)
    np.testing.assert_allclose(later.obs_rms.var, np.var(seen, 0), atol=1e-3)
    with pytest.raises(ValueError, match="the wrappers of the training environment"):
        tfm.restore(tmp_path, {}, env=gym.make("Pendulum-v1"))


def test_normalisers_load_from_a_callback_that_saved_the_environment(tmp_path):
    env, later = single(), single()
    run(
        [tfm.CheckpointCallback(tmp_path, {"w": tf.Variable(0), "env": env}, NEVER)],
        1,
        lambda _: wander(env),
    )
    assert tfm.restore(tmp_path, {}, env=later) == 10
    wander(later)
    np.testing.assert_array_equal(later.obs_rms.mean, env.obs_rms.mean)
