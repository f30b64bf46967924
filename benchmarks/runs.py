"""Ways to show a workload to metrics, and the check that two of them agree."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

import tfmetrics as tfm
from benchmarks.harness import (
    BATCH_HEADERS,
    BATCH_SIZES,
    at,
    cost_cell,
    in_turns,
    is_wanted,
    looped,
    print_table,
)

# A run shows the whole workload to some metrics, then gives all their results by name.
Run = Callable[[], dict[str, Any]]


def read(metrics: Any) -> dict[str, Any]:
    """The results on the host, of a list of metrics or of anything with `results()`."""
    if isinstance(metrics, list):
        return {metric.name: _on_host(metric.result()) for metric in metrics}
    return {name: _on_host(result) for name, result in metrics.results().items()}


def _on_host(result: Any) -> Any:
    if isinstance(result, dict):
        return {key: _on_host(part) for key, part in result.items()}
    return result.numpy() if hasattr(result, "numpy") else result


def _observers_of(metrics: Any) -> Sequence[Any]:
    return metrics if isinstance(metrics, list) else [metrics]


def eager(metrics: Any, rollout: Any, read_every_step: bool = False) -> Run:
    steps = [at(rollout, step) for step in range(len(rollout.step_type))]
    observers = _observers_of(metrics)

    def run() -> dict[str, Any]:
        for step in steps:
            for observer in observers:
                observer(step)
            if read_every_step:
                read(metrics)
        return read(metrics)

    return run


def from_flags(step: Callable[..., Any], metrics: Any, rollout: Any, *info: Any) -> Run:
    """Calls `step` with the rewards and flags of each step, and with any `info` for it."""
    done = rollout.next_step_type == tfm.StepType.LAST
    steps = list(zip(rollout.reward, done, np.zeros_like(done), *info, strict=True))

    def run() -> dict[str, Any]:
        for arguments in steps:
            step(*arguments)
        return read(metrics)

    return run


def seen_by_a_graph(metrics: Any) -> Any:
    """The metrics, whose state is then in variables."""
    for metric in metrics:
        tf.function(metric.result).get_concrete_function()
    return metrics


def in_loop(metrics: Any, rollout: Any, jit_compile: bool = False) -> Run:
    loop = looped(_observers_of(metrics), jit_compile)
    return lambda: (loop(rollout), read(metrics))[1]


def as_rollout(metrics: Any, rollout: Any) -> Run:
    return lambda: (metrics.update_rollout(rollout), read(metrics))[1]


def agreeing(ours: Run, reference: Run, same: Mapping[str, str] | None = None) -> tuple[Run, Run]:
    """Returns both, once ours has given every result of the reference.

    `same` maps the names of further results of ours to the reference's result that each must equal.
    """
    for _ in range(2):  # The second time, episodes go on from the first.
        results, expected = ours(), reference()
        assert expected
        for name, other in {**{name: name for name in expected}, **(same or {})}.items():
            np.testing.assert_allclose(results[name], expected[other], rtol=1e-5, err_msg=name)
    return ours, reference


def print_costs(title: str, rows: Mapping[str, Callable[[int], tuple[Run, Run]]]) -> None:
    """Each row makes our run and the reference's, for a batch size."""

    def cells(name: str) -> list[str]:
        # An earlier release lacks some of the classes that rows are named after.
        if not all(hasattr(tfm, word) for word in name.split("`") if word.endswith("Metric")):
            return ["n/a"] * len(BATCH_SIZES)
        return [cost_cell(*in_turns(*rows[name](size))) for size in BATCH_SIZES]

    print_table(
        f"{title}: our time over the reference's, and both for a step",
        ["Use", "Reference", *BATCH_HEADERS],
        ([name, *cells(name)] for name in filter(is_wanted, rows)),
    )
