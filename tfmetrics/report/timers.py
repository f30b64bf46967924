"""Where the process spends its wall time, and the latest readings of a few quantities."""

from __future__ import annotations

import contextlib
import contextvars
import dataclasses
import functools
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

import numpy.typing as npt
import tensorflow as tf
from absl import logging

from tfmetrics.report.arguments import as_floats, check_name
from tfmetrics.report.summary import StatsSummary
from tfmetrics.runtime.tracing import is_tracing
from tfmetrics_logs.files.strict_json import Json, to_json_value

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


@dataclasses.dataclass
class _Timer:
    total: float = 0.0
    count: int = 0
    children: dict[str, _Timer] = dataclasses.field(default_factory=dict)

    def as_tree(self) -> dict[str, Json]:
        # Children can exceed their parent: it may still be running, or they ran side by side.
        own_time = max(0.0, self.total - sum(child.total for child in self.children.values()))
        children: Json = {name: child.as_tree() for name, child in self.children.items()}
        return {"total": self.total, "count": self.count, "self": own_time, "children": children}


_lock = threading.Lock()
_started = time.perf_counter()
_root = _Timer(count=1)
_innermost = contextvars.ContextVar("innermost_timer", default=_root)
_gauges: dict[str, tuple[float, StatsSummary]] = {}


@contextlib.contextmanager
def hierarchical_timer(name: str) -> Iterator[None]:
    """Times a `with` block, as a child of the timer that encloses it in this thread.

    Inside a `tf.function` it would run only during tracing, so it warns and times nothing. Put it
    around the call of the function.

    Args:
        name: The name of the block in `get_timer_tree`.
    """
    check_name(name, "name")
    if is_tracing():
        _warn_once(name)
        yield
        return
    parent = _innermost.get()
    with _lock:
        timer = parent.children.get(name) or parent.children.setdefault(name, _Timer())
    _innermost.set(timer)
    start = time.perf_counter()
    try:
        yield
    finally:
        elapsed = time.perf_counter() - start
        _innermost.set(parent)
        with _lock:
            timer.total += elapsed
            timer.count += 1


def timed(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """A decorator that times each call of a function, like `hierarchical_timer`.

    Args:
        function: Any function. The timer has its qualified name.

    Returns:
        The timed function.
    """
    name = getattr(function, "__qualname__", type(function).__qualname__)

    @functools.wraps(function)
    def timed_function(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        with hierarchical_timer(name):
            return function(*args, **kwargs)

    return timed_function


def set_gauge(name: str, value: npt.ArrayLike) -> None:
    """Sets a gauge: a named number whose latest, lowest and highest values the process keeps.

    Inside a `tf.function`, use `StatsReporter.set_stat` instead.

    Args:
        name: The name of the gauge in `get_timer_tree`.
        value: A number, or an array or eager tensor of shape `[]`.
    """
    check_name(name, "name")
    reading = as_floats(value, "value")
    if is_tracing():
        raise ValueError(
            f"The gauge {name!r} cannot be set inside a tf.function, where that would happen only "
            "while tracing. Use StatsReporter.set_stat, which works there."
        )
    if reading.ndim:
        raise ValueError(f"value must be a scalar, got shape {reading.shape}.")
    with _lock:
        history = _gauges[name][1] if name in _gauges else StatsSummary()
        _gauges[name] = float(reading), history.merge(StatsSummary.of(float(reading)))


def get_timer_tree() -> dict[str, Any]:
    """Reads all timers and gauges of this process.

    Returns:
        Nested dicts, ready for `json.dump`. Each node has `total` and `self` in seconds, `count`,
        and `children` by name. A block counts once it has ended. The root covers the time since
        import, and each thread's outermost timers are its children. The root also has `gauges`,
        each with `value`, `min`, `max` and `count`.
    """
    with _lock:
        _root.total = time.perf_counter() - _started
        gauges = {
            name: {"value": value, "min": history.min, "max": history.max, "count": history.num}
            for name, (value, history) in _gauges.items()
        }
        return {**_root.as_tree(), "gauges": to_json_value(gauges)}


@tf.autograph.experimental.do_not_convert
@functools.cache
def _warn_once(name: str) -> None:
    logging.warning(
        "The timer %r is inside a tf.function, where it cannot measure anything. Put it around the "
        "call of that function.",
        name,
    )
