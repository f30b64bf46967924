"""What it costs a learner to merge a snapshot from each of many actors."""

import functools
import gc
import pickle
import sys
import tracemalloc
from collections.abc import Sequence

import numpy as np

import tfmetrics as tfm
from benchmarks.harness import BUFFER_SIZE, in_turns, is_wanted, print_table, six, workload

COUNTS = (100, 1000)
BATCH_SIZE = 8


def make_reporter() -> tfm.StatsReporter:
    return tfm.StatsReporter("train", [], tfm.MetricSet(six(tfm, BATCH_SIZE)))


def sent_by_a_new_actor(seed: int, rollout: tfm.Trajectory) -> bytes:
    actor, rng = make_reporter(), np.random.default_rng(seed)
    actor.metrics.update_rollout(rollout.replace(reward=rollout.reward * rng.random()))
    actor.add_stat("entropy", rng.random(BATCH_SIZE))
    actor.add_stat("lag", rng.integers(10), tfm.Aggregation.MAX)
    return pickle.dumps(actor.drain())


def merge_all(learner: tfm.StatsReporter, messages: Sequence[bytes]) -> None:
    for message in messages:
        learner.merge(pickle.loads(message))


def bytes_held(messages: Sequence[bytes], steps_each: int) -> int:
    """By a learner that has merged them and has not reported yet."""
    gc.collect()
    tracemalloc.start()
    merge_all(learner := make_reporter(), messages)
    gc.collect()
    sys._clear_type_cache()  # noqa: SLF001  It keeps some thousands of NumPy's attribute names.
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert learner.latest_value("EnvironmentSteps") == len(messages) * steps_each
    return held


def main() -> None:
    rollout = tfm.Trajectory(**workload(BATCH_SIZE))
    steps = np.count_nonzero(~rollout.is_boundary())
    messages = [sent_by_a_new_actor(seed, rollout) for seed in range(max(COUNTS))]
    runs = [functools.partial(merge_all, make_reporter(), messages[:count]) for count in COUNTS]
    times = in_turns(*runs, seconds=3)
    print_table(
        f"Six metrics with windows of {BUFFER_SIZE} and two stats; a snapshot of "
        f"{rollout.is_last().sum()} episodes is {max(map(len, messages)):,} bytes",
        ["Actors", "Merging a snapshot of each", "For one", "The learner's memory"],
        (
            [
                f"{count:,}",
                f"**{seconds / times[0]:.1f}** ({seconds * 1e3:,.0f} ms)",
                f"{seconds / count * 1e6:.0f} µs",
                f"{bytes_held(messages[:count], steps) / 1e3:.0f} kB",
            ]
            for count, seconds in zip(COUNTS, times, strict=True)
        ),
    )


if __name__ == "__main__" and is_wanted("actors"):
    main()
