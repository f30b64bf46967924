"""Under XLA, the steps of a wide batch are recorded in a branch of their own."""

import numpy as np
import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.collect.test_recorder import AUTORESETS, by_hand, results, stream, totals

COPIES = 100


def wide(blocks):
    return [tf.constant(np.tile(block, COPIES)) for block in blocks]


def of_one_copy(metrics):
    steps, episodes, *means = results(metrics)
    return [steps / COPIES, episodes / COPIES, *means]


@pytest.mark.parametrize("autoreset", AUTORESETS)
@pytest.mark.parametrize("has_dead", [False, True])
def test_a_loop_and_a_rollout_agree_with_plain_python(autoreset, has_dead):
    data, metrics = stream(1, autoreset, has_dead), totals()
    recorder = tfm.Recorder(metrics, autoreset)

    @tf.function(jit_compile=True)
    def record(*blocks):
        for t in tf.range(6):
            recorder.step(*(b[t] for b in blocks[:3]), alive=blocks[3][t] if has_dead else None)
        recorder.rollout(*(b[6:] for b in blocks[:3]), alive=blocks[3][6:] if has_dead else None)

    record(*wide(data))
    assert of_one_copy(metrics) == by_hand(autoreset, *data)


@pytest.mark.parametrize("is_inside", [False, True])
def test_a_recorded_reward_keeps_its_gradient_and_counts_once(is_inside):
    data, metrics, scale = stream(1, "same_step", False), totals(), tf.Variable(1.0)
    recorder, (reward, terminated, truncated, _) = tfm.Recorder(metrics, "same_step"), wide(data)

    def collect():
        total = 0.0
        for t in (tf.range if is_inside else range)(len(reward)):  # No loop's tape leaves XLA.
            step = recorder.step(scale * reward[t], terminated[t], truncated[t])
            total += tf.reduce_sum(step.reward)
        return total

    def gradient(function):
        with tf.GradientTape() as tape:
            total = function()
        return tape.gradient(total, scale)

    compiled = tf.function(jit_compile=True)
    found = compiled(gradient)(collect) if is_inside else gradient(compiled(collect))
    assert found == np.sum(reward)
    assert of_one_copy(metrics) == by_hand("same_step", *data)
