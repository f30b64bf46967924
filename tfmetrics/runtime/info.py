"""Reading one key of `policy_info`, which follows the convention of Gymnasium's vector infos."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.core.arrays import HOST, Array, Arrays
from tfmetrics.core.rows import Batch
from tfmetrics.core.sources import Info
from tfmetrics.runtime.fields import as_arrays, as_numbers, fields_of, is_tensor


class InfoReader:
    """Attributes:
    has_come: whether any row has given the key; in a graph, whether any may.
    others: the keys that came before it did.
    """

    def __init__(self, info: Info) -> None:
        self.info = info
        self.has_come = False
        self.others: set[str] = set()
        self._what = f"policy_info[{info.key!r}]"
        self._indices = {name: index for index, name in enumerate(info.names)}

    def read(self, xp: Arrays, trajectory: Any, batch: Batch) -> tuple[Array, Array]:
        """Float64 values and booleans for who gave one, both of the batch shape."""
        (policy_info,) = fields_of(trajectory, ["policy_info"])
        values, given = _find(policy_info, self.info.key)
        if self.has_come and given is None and xp is HOST and batch.is_plain(values):
            return values.astype(np.float64), batch.trues
        if not self.has_come:
            self.others.update(_keys_in(policy_info))
        if values is None:
            if self.info.is_required:
                raise ValueError(
                    f"trajectory.policy_info has no {self.info.key!r}; supply it, as RecordMetrics "
                    "and Driver do, or give the metric another key or a predicate."
                )
            values = given = batch.falses
        elif self._indices and not is_tensor(values) and np.asarray(values).dtype.kind in "OU":
            values = self._as_indices(np.asarray(values))
        values = xp.cast(self._per_row(xp, values, batch), tf.float64)
        given = batch.trues if given is None else xp.cast(self._per_row(xp, given, batch), tf.bool)
        if not self.has_come:
            self.has_come = bool(given.any()) if xp is HOST else given is not batch.falses
        return values, given

    def _per_row(self, xp: Arrays, values: Any, batch: Batch) -> Array:
        if xp is HOST and batch.is_plain(values):
            return values
        leaf = as_arrays(values)
        if tf.nest.is_nested(leaf):
            inner = ", ".join(f"{self.info.key}/{key}" for key in _keys_in(values))
            raise ValueError(f"{self._what} is a nest; name one of its keys: {inner}.")
        leaf = as_numbers(xp, leaf, self._what)
        if not batch.covers(leaf) or set(leaf.shape[len(batch.shape) :]) - {1}:
            raise ValueError(
                f"{self._what} must have one value for each row, of shape {batch.shape}, but has "
                f"{leaf.shape}; use EpisodeSumMetric for a function of several."
            )
        return leaf[(..., *[0] * (len(leaf.shape) - len(batch.shape)))]

    def _as_indices(self, names: np.ndarray) -> np.ndarray:
        numbers = (-1 if name is None or isinstance(name, str) else name for name in names.flat)
        indices = list(map(self._indices.get, names.flat, numbers))
        return np.array(indices).reshape(names.shape)


def _entries(info: Any) -> Mapping[str, Any]:
    if isinstance(info, dict | Mapping):
        return info
    return info._asdict() if hasattr(info, "_asdict") else getattr(info, "__dict__", {})


def _find(info: Any, key: str) -> tuple[Any, Any]:
    """The values of `key` and their mask; None for either if it is not there."""
    entries = _entries(info)
    if key in entries:
        values = entries[key]
        # TF-Agents fills the fields that a policy does not emit with an empty tuple.
        return None if isinstance(values, tuple) and not values else values, entries.get(f"_{key}")
    outer, _, inner = key.partition("/")
    return _find(entries[outer], inner) if inner and outer in entries else (None, None)


def _keys_in(info: Any) -> Iterator[str]:
    for key, value in _entries(info).items():
        if isinstance(value, Mapping | tuple):
            yield from (f"{key}/{inner}" for inner in _keys_in(value))
        elif not str(key).startswith("_"):
            yield str(key)
