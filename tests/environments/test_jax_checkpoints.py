"""JAX's arrays and keys in a run's checkpoints."""

import jax
import jax.numpy as jnp
import tensorflow as tf

import tfmetrics as tfm


def train(folder, num_steps):
    agent = tf.Module()
    agent.layers = [(jnp.ones(600), jnp.zeros(2, "bfloat16"))]
    state = {"key": jax.random.key(0), "params": {"w": [jnp.zeros(3)]}, "agent": agent}
    saver = tfm.CheckpointCallback(folder, state, tfm.Schedule(steps=1))
    with tfm.CallbackManager([saver], num_steps=num_steps) as loop:
        while loop.begin_iteration():
            state["key"], key = jax.random.split(state["key"])
            noise = jax.random.normal(key)
            state["params"] = jax.tree.map(jnp.add, state["params"], {"w": [noise]})
            agent.layers = [(weights * noise, bias + 1) for weights, bias in agent.layers]
            loop.end_iteration(1, 0)
    return [*state["params"]["w"], *agent.layers[0]]


def test_a_resumed_run_ends_as_an_unbroken_one(tmp_path):
    train(tmp_path / "resumed", 2)
    for num_steps in (2, 3):
        resumed, whole = (train(tmp_path / name, num_steps) for name in ("resumed", str(num_steps)))
        for loaded, array in zip(resumed, whole, strict=True):
            assert isinstance(loaded, jax.Array)
            assert (loaded.dtype, loaded.tolist()) == (array.dtype, array.tolist())
