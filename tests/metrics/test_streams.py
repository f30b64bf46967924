"""Random streams, cut into steps and blocks at random, against the oracle."""

import hypothesis
import hypothesis.strategies as st
import pytest
import tensorflow as tf

from tests.catalogue import BUILT_IN, check, make_set
from tests.oracle import History, cut, random_rollout, steps_of

BLOCK = st.tuples(
    st.sampled_from(["steps", "time major", "batch major", "reset", "read"]),
    st.integers(0, 2**32),
    st.one_of(st.integers(0, 6), st.integers(120, 140)),
    st.sampled_from([0.01, 0.3, 1.0]),
    st.sampled_from([False, False, False, True]),
)


@hypothesis.settings(max_examples=60)
@hypothesis.given(st.sampled_from([1, 7]), st.lists(BLOCK, min_size=1, max_size=6))
def test_any_cutting_of_a_stream_matches_the_oracle(batch_size, blocks):
    metrics, history = make_set(BUILT_IN), History()
    for action, seed, length, end_rate, many_cuts in blocks:
        rollout = random_rollout(seed, length, batch_size, end_rate, many_cuts)
        history.observe(rollout)
        if action == "time major":
            metrics.update_rollout(rollout)
        elif action == "batch major":
            swapped = tf.nest.map_structure(lambda field: field.swapaxes(0, 1), rollout)
            metrics.update_rollout(swapped, time_major=False)
        else:
            for step in steps_of(rollout):
                metrics(step)
        if action == "reset":
            metrics.reset()
            history.reset()
        elif action == "read":
            check(metrics.results(), history)
    check(metrics.results(), history)
    count = 0 if history.is_biased else len(history.episodes)
    assert (metrics["mean"].count(), metrics["mean/all"].count()) == (min(5, count), count)


def test_a_wide_batch_in_chunks_of_every_length():
    rollout = random_rollout(1, 45, 4096, end_rate=0.05)
    metrics = make_set(BUILT_IN[:6])
    for start, stop in [(0, 1), (1, 8), (8, 45)]:
        metrics.update_rollout(cut(rollout, slice(start, stop)))
    check(metrics.results(), History().observe(rollout))


@pytest.mark.parametrize("batch_size", [2, 4096])
def test_eager_steps_rollouts_and_reads_trace_nothing(batch_size, monkeypatch):
    metrics, rollout = make_set(BUILT_IN), random_rollout(0, 30, batch_size)
    monkeypatch.setattr(tf.Graph, "__init__", lambda *_: pytest.fail("Something was traced."))
    for length in range(9, 30):
        metrics.update_rollout(cut(rollout, slice(length)))
        metrics(cut(rollout, length))
    assert metrics.results()["steps"] > 0
