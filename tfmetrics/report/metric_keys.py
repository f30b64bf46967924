"""The keys that a reporter's metrics have in its reports, and that no stat can have."""

from typing import Any

import tensorflow as tf

from tfmetrics.core.arrays import HOST
from tfmetrics.engine import handles_in


class MetricKeys:
    """The metrics' keys. `can_read` says whether this worker may read a metric by itself."""

    def __init__(self, metrics: Any, can_read: bool) -> None:
        self._handles = {handle.name: handle for handle in handles_in(metrics)}
        self._can_read = can_read
        self._free: set[str] = set()

    def refuse(self, key: str) -> None:
        """Raises a ValueError if `key` is one of them."""
        if key in self._free:
            return
        for name in self._handles:
            if key == name or (key.startswith(f"{name}/") and self._has_parts(name)):
                raise ValueError(
                    f"The key {key!r} belongs to the reporter's metric {name!r}. Give the stat or "
                    "the metric another name."
                )
        self._free.add(key)

    def _has_parts(self, name: str) -> bool:
        """Whether it is, or may turn out to be, more than one number."""
        if not self._can_read:
            return True
        with tf.init_scope():
            handle = self._handles[name]
            value = handle.value()
            if value.result is None:
                return True
            series = handle.series(HOST, value)
        return [(each.key, each.is_histogram) for each in series] != [(name, False)]
