"""The cost of an update and of a read under MirroredStrategy, on logical CPUs."""

import tensorflow as tf

import tfmetrics as tfm
from benchmarks.harness import (
    NUM_STEPS,
    as_tensors,
    at,
    in_turns,
    is_wanted,
    print_table,
    six,
    workload,
)

COUNTS = (1, 2, 4)
BATCH_SIZE = 64


def runs_for(count: int) -> list:
    """Compiled updates of every replica, and reads."""
    strategy = tf.distribute.MirroredStrategy([f"CPU:{index}" for index in range(count)])
    with strategy.scope():
        metrics = tfm.MetricSet(six(tfm, BATCH_SIZE))
    rollout = as_tensors(tfm.Trajectory(**workload(BATCH_SIZE)))

    @tf.function
    def update() -> None:
        for step in tf.range(NUM_STEPS):
            strategy.run(metrics, [at(rollout, step)])

    update()
    steps = metrics["EnvironmentSteps"].result()
    assert steps == count * tf.math.count_nonzero(~rollout.is_boundary())
    return [update, metrics.results]


def main() -> None:
    devices = [tf.config.LogicalDeviceConfiguration()] * max(COUNTS)
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], devices)
    times = in_turns(*(run for count in COUNTS for run in runs_for(count)), seconds=3)
    print_table(
        f"Six metrics with {BATCH_SIZE} environments on each replica",
        ["Replicas", "A step of all of them", "A read"],
        (
            [count, f"{update / NUM_STEPS * 1e6:.0f} µs", f"{read * 1e6:.0f} µs"]
            for count, update, read in zip(COUNTS, times[::2], times[1::2], strict=True)
        ),
    )


if __name__ == "__main__" and is_wanted("replicas"):
    main()
