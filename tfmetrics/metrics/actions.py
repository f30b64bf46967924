"""Which actions were chosen."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics import graph
from tfmetrics.config import configurable, positive_int
from tfmetrics.deque import check_capacity
from tfmetrics.metrics.base import TFHistogramStepMetric, TFMultiMetricStepMetric
from tfmetrics.metrics.builtin import BuiltinMetric
from tfmetrics.metrics.packing import Packing, with_paths
from tfmetrics.metrics.stores import Tally, Window
from tfmetrics.samples import Samples
from tfmetrics.selection import Selection, select, select_all
from tfmetrics.trajectory import Trajectory


def _newest(rows: Trajectory, limit: int, skip_boundaries: bool) -> tuple[Any, Selection]:
    """The actions of the newest `limit` rows."""
    if skip_boundaries:
        selection = select(~rows.is_boundary(), limit)
    else:
        selection = select_all(tf.size(rows.step_type), limit)
    return tf.nest.map_structure(lambda t: tf.gather(t, selection.rows), rows.action), selection


@configurable
class ChosenActionHistogram(BuiltinMetric, TFHistogramStepMetric):
    """The newest `buffer_size` actions, in storage order: a nest of `[count, ...]` tensors.

    Summaries have a histogram for each component. Without a `dtype` it keeps the actions' own. Like
    TF-Agents it includes the actions of boundary rows, unless `skip_boundaries`.
    """

    _fields = ("action",)
    _buffer_size: int

    def __init__(
        self,
        name: str = "ChosenActionHistogram",
        dtype: tf.DType | None = None,
        buffer_size: int = 100,
        *,
        skip_boundaries: bool = False,
    ) -> None:
        super().__init__(name)
        if buffer_size is None:
            raise ValueError("buffer_size must be a number, since the result is the actions.")
        self._dtype = None if dtype is None else tf.as_dtype(dtype)
        self._buffer_size = positive_int("buffer_size", buffer_size)
        self._skip_boundaries = skip_boundaries
        # Before its first step, a worker may already read the others' actions.
        unseen = tf.float64 if self._usage.replicas.span_workers else tf.int32
        self._packing = Packing(tf.TensorSpec([], self._dtype or unseen))
        self._knows_actions = graph.in_v1_graph()
        self._start()

    def _read_by_caller(self) -> None:
        # A graph that reads before the first update holds the default layout for good.
        if not tf.executing_eagerly():
            self._knows_actions = True

    def _new_store(self) -> Window:
        return Window(self._buffer_size, [self._packing.size])

    def _check_rows(self, rows: Trajectory) -> None:
        self._check(Packing.of_rows(rows.action))

    def _record_rows(self, store: Window, rows: Trajectory) -> None:
        self._adopt(Packing.of_rows(rows.action))
        actions, selection = _newest(rows, self._buffer_size, self._skip_boundaries)
        store.record(self._packing.pack(actions), selection)

    def _result_of(self, merged: Samples) -> Any:
        return self._packing.unpack(merged.data())

    def _series(self, result: Any) -> list[tuple[str, tf.Tensor]]:
        series = []
        for path, leaf in with_paths(result):
            key = f"{self.name}/{path}" if path else self.name
            size = leaf.shape[1:].num_elements()
            columns = tf.unstack(tf.reshape(tf.cast(leaf, tf.float64), [-1, size]), axis=1)
            series += [(f"{key}/{i}" if size > 1 else key, c) for i, c in enumerate(columns)]
        return series

    def _describe_state(self) -> dict[str, Any]:
        actions = self._packing.to_json() if self._knows_actions else None
        return {"quantity": "actions", "skip_boundaries": self._skip_boundaries, "actions": actions}

    def _accept_state(self, description: Mapping[str, Any]) -> None:
        super()._accept_state({**description, "actions": self._describe_state()["actions"]})
        if description["actions"] is not None:
            packing = Packing.from_json(description["actions"])
            self._check(packing)
            self._adopt(packing)

    def _check(self, actions: Packing) -> None:
        check_capacity("buffer_size", self._buffer_size, [actions.size], tf.float64)
        if self._knows_actions and actions.shapes() != self._packing.shapes():
            raise ValueError(
                f"{self.name} holds actions like {self._packing.specs}, but got {actions.specs}. "
                "Use one histogram for each kind of action, and update it before a graph reads it."
            )
        kept = self._packing if self._knows_actions else self._in_our_dtype(actions)
        for given, spec in zip(*map(tf.nest.flatten, (actions.specs, kept.specs)), strict=True):
            would_wrap = spec.dtype.is_integer and spec.dtype.size < min(4, given.dtype.size)
            if would_wrap or (given.dtype.is_floating and not spec.dtype.is_floating):
                raise ValueError(
                    f"{self.name} holds {spec.dtype.name} actions and would truncate "
                    f"{given.dtype.name} ones; give it a wider or floating dtype."
                )

    def _adopt(self, actions: Packing) -> None:
        """Takes on the structure of these actions, if it has seen none before."""
        if self._knows_actions:
            return
        old_size = self._packing.size
        self._packing, self._knows_actions = self._in_our_dtype(actions), True
        if actions.size != old_size:
            resized = self._new_stores(self._engine.replicas)
            for store, other in zip(self._stores, resized, strict=True):
                store.take_items_from(other)
        self._engine.forget_traces()

    def _in_our_dtype(self, actions: Packing) -> Packing:
        return Packing(
            tf.nest.map_structure(
                lambda spec: tf.TensorSpec(spec.shape, self._dtype or spec.dtype), actions.specs
            )
        )


@configurable
class ActionFrequencyMetric(BuiltinMetric, TFMultiMetricStepMetric):
    """The share of the newest steps that took each of the actions 0 to `num_actions - 1`.

    The result is `[num_actions]` of `dtype`: zeros without any steps, and NaN while it covers an
    action outside that range. Boundary rows are left out. `buffer_size=None` covers every step
    since `reset()`.
    """

    _fields = ("action",)

    def __init__(
        self,
        num_actions: int,
        name: str = "ActionFrequency",
        prefix: str = "Metrics",
        dtype: tf.DType = tf.float32,
        buffer_size: int | None = 100,
    ) -> None:
        self._num_actions = positive_int("num_actions", num_actions)
        super().__init__(name, prefix, [str(action) for action in range(self._num_actions)])
        self._dtype = tf.as_dtype(dtype)
        if not self._dtype.is_floating:
            raise ValueError(f"dtype must be a floating type, but is {dtype!r}.")
        if buffer_size is not None:
            self._buffer_size = positive_int("buffer_size", buffer_size)
        self._start()

    def _new_store(self) -> Tally | Window:
        if self._buffer_size is not None:
            return Window(self._buffer_size, [])
        return Tally(
            graph.zero_variable([], tf.int64, "steps"),
            graph.zero_variable([self._num_actions], tf.float64, "counts"),
        )

    def _check_rows(self, rows: Trajectory) -> None:
        action = rows.action
        is_scalar = not tf.nest.is_nested(action) and action.shape[1:].num_elements() == 1
        if not is_scalar or action.dtype.is_floating:
            raise ValueError(
                f"{self.name} needs one integer action for each row, but got {action}; "
                "use ChosenActionHistogram for other actions."
            )

    def _record_rows(self, store: Tally | Window, rows: Trajectory) -> None:
        rows = rows.replace(action=tf.reshape(rows.action, [-1]))
        if isinstance(store, Tally):
            store.add(*self._tally(Samples(rows.action, ~rows.is_boundary())))
        else:
            assert self._buffer_size is not None
            actions, selection = _newest(rows, self._buffer_size, skip_boundaries=True)
            store.record(tf.cast(actions, tf.float64), selection)

    def _tally(self, actions: Samples) -> tuple[tf.Tensor, tf.Tensor]:
        """The number of steps, and how many of them took each action."""
        chosen = tf.cast(actions.values, tf.int64)
        counted = actions.valid & (chosen >= 0) & (chosen < self._num_actions)
        counts = tf.math.unsorted_segment_sum(
            tf.cast(counted, tf.float64), graph.where(counted, chosen, 0), self._num_actions
        )
        return actions.count(), counts

    def _merged_tally(self, merged: Any) -> tuple[tf.Tensor, tf.Tensor]:
        return self._tally(merged) if isinstance(merged, Samples) else merged

    def _result_of(self, merged: Any) -> tf.Tensor:
        steps, counts = self._merged_tally(merged)
        steps = tf.cast(steps, tf.float64)
        shares = tf.cast(counts / tf.maximum(steps, 1), self._dtype)
        return graph.where(tf.equal(tf.reduce_sum(counts), steps), shares, np.nan)

    def _count_of(self, merged: Any) -> tf.Tensor:
        return self._merged_tally(merged)[0]

    def _describe_state(self) -> dict[str, Any]:
        quantity = {"quantity": "action counts", "num_actions": self._num_actions}
        return {**super()._describe_state(), **quantity}
