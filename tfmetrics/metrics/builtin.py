"""What all built-in metrics share. Each declares a store, what goes in, and what comes out."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, TypeGuard, TypeVar

import tensorflow as tf

from tfmetrics import graph
from tfmetrics.config import warn_of_leftover_bindings
from tfmetrics.metrics import saving
from tfmetrics.metrics.base import TFStepMetric, Usage
from tfmetrics.metrics.engine import Engine
from tfmetrics.metrics.episodes import Progress, Quantity
from tfmetrics.metrics.replicas import Replicas
from tfmetrics.metrics.rows import Layout
from tfmetrics.metrics.stores import Store
from tfmetrics.metrics.totals import RunningTotals
from tfmetrics.metrics.update import Update
from tfmetrics.trajectory import Trajectory

_Metric = TypeVar("_Metric", bound="BuiltinMetric")


class BuiltinMetric(TFStepMetric):
    """Gets rollouts, XLA, staging, checkpoints, replicas and merging for a subclass.

    A subclass sets its attributes and then calls `_start`.
    """

    _checkpoint_name: ClassVar[str] = "state"
    _keeps_order: ClassVar[bool] = True  # Whether it must tell time from environments.
    _quantity: Quantity | None = None  # What it needs summed over episodes.
    _batch_size: int | None = None
    _buffer_size: int | None = None
    _stores: Sequence[Any]  # One for each local replica.
    _engine: Engine

    # What a subclass declares.

    @property
    def _fields(self) -> tuple[str, ...] | None:
        """The fields read besides the step types; None if a user's function may read any."""
        return () if self._quantity is None else self._quantity.fields

    def _new_store(self) -> Store:
        raise NotImplementedError

    def _check_rows(self, rows: Trajectory) -> None:
        """Raises if these `[n]` rows cannot be recorded."""

    def _record_rows(self, store: Any, rows: Trajectory) -> None:
        """Adds what it keeps of `[n]` rows themselves."""

    def _record_progress(self, store: Any, progress: Progress) -> None:
        """Adds what it keeps of steps and finished episodes."""

    def _read_by_caller(self) -> None:
        """Told before the result is read, eagerly or in the caller's graph."""

    def _result_of(self, merged: Any) -> Any:
        """The result, from what the store's `merge` gave."""
        raise NotImplementedError

    def _count_of(self, merged: Any) -> tf.Tensor:
        return merged.count()

    def _describe_state(self) -> dict[str, Any]:
        """What the stored numbers mean, as JSON. A checkpoint must agree with it."""
        return {"covers": "everything" if self._buffer_size is None else "a window"}

    def _describe(self) -> dict[str, Any]:
        """All that must agree for two metrics to merge."""
        kind = {"class": type(self).__name__, "buffer_size": self._buffer_size}
        return {**kind, **self._describe_state()}

    # The public interface.

    def __call__(self, trajectory: Any) -> Any:
        """Observes one step of `[B]` environments, or an unbatched one, and returns it."""
        if not is_stock(self):
            return super().__call__(trajectory)
        return self._observe(self._engine, trajectory, Layout.STEP)

    def call(self, trajectory: Any) -> Any:
        """The update itself, for a subclass that overrides it to call."""
        if is_stock(self):
            self._check_not_owned()
        return self._engine.observe(trajectory, Layout.STEP)

    def update_rollout(self, rollout: Any, time_major: bool = True) -> Any:
        """Observes a `[T, B]` block of steps, or `[B, T]` if not `time_major`, and returns it."""
        if not is_stock(self):
            return super().update_rollout(rollout, time_major)
        return self._observe(self._engine, rollout, Layout.of_rollout(time_major))

    def result(self) -> Any:
        """The value of the metric, over all replicas."""
        self._read_by_caller()
        return self._engine.read(("result", self), lambda: self._result_of(self._merged()))

    def count(self) -> tf.Tensor:
        """The number of episodes behind `result()`, an int64 scalar.

        For a metric of actions or steps, it is the number of those.
        """
        return self._engine.read(("count", self), lambda: self._count_of(self._merged()))

    def reset(self) -> tf.Operation | None:
        """Forgets counts and finished episodes; episodes in progress keep their totals.

        In a v1 graph, returns the op to run.
        """
        return self._engine.reset([self])

    @property
    def variables(self) -> Sequence[tf.Variable]:
        """The variables. Asking for them ends the staging of eager steps."""
        self._engine.expose()
        return super().variables

    # The mechanism.

    def _start(self) -> None:
        for ancestor in type(self).__mro__:
            warn_of_leftover_bindings(ancestor.__name__)
        replicas = self._usage.replicas
        graph.set_untracked(self, "_stores", self._new_stores(replicas))
        quantities = [] if self._quantity is None else [self._quantity]
        totals = RunningTotals(quantities, self._batch_size, replicas)
        self._join(Engine(Update([self], (), totals), replicas))
        saver = saving.Saver(self._save_settled, self._restore_settled)
        self._track_trackable(saver, self._checkpoint_name, overwrite=True)

    def _check_variables_merge(self) -> None:
        """The stores see to that."""

    def _new_stores(self, replicas: Replicas) -> Sequence[Store]:
        return replicas.create(self._new_store)

    def _join(self, engine: Engine) -> None:
        self._engine = engine
        graph.set_untracked(self, "_totals", engine.update.totals)  # For `variables` to find.

    def _fresh(self: _Metric, buffer_size: int | None, replicas: Replicas) -> _Metric:
        """An unused metric like this one, for any batch size."""
        twin = object.__new__(type(self))
        settings = {k: v for k, v in vars(self).items() if not k.startswith("_self_")}
        twin.__dict__.update(settings)
        twin._restart(buffer_size, replicas)
        return twin

    def _restart(self, buffer_size: int | None, replicas: Replicas) -> None:
        self._batch_size, self._buffer_size, self._usage = None, buffer_size, Usage(replicas)
        self._start()

    def _stacked_state(self) -> list[tf.Tensor]:
        """Each state variable, from every replica along a new first axis."""
        return self._engine.replicas.stack([store.state for store in self._stores])

    def _merged(self) -> Any:
        return self._stores[0].merge(*self._stacked_state())

    def _accept_state(self, description: Mapping[str, Any]) -> None:
        """Gets ready to load state that is described so, or raises."""
        for key, ours in self._describe_state().items():
            if description.get(key) != ours:
                raise ValueError(
                    f"The checkpoint does not fit {self.name}: its `{key}` is "
                    f"{description.get(key)!r} and the metric's is {ours!r}. Make the metric as it "
                    "was when saved, or leave it out of the restore."
                )

    def _save(self) -> saving.Tensors:
        return saving.save(self)

    def _restore(self, tensors: saving.Tensors) -> list[Any]:
        return saving.restore(self, tensors)

    def _save_settled(self) -> saving.Tensors:
        with self._engine.settled():
            return self._save()

    def _restore_settled(self, tensors: saving.Tensors) -> list[Any]:
        with self._engine.settled():
            assignments = self._restore(tensors)
        self._usage.is_used = True
        return assignments

    def _trackable_children(self, save_type: Any = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        children = super()._trackable_children(save_type, **kwargs)
        if save_type == "savedmodel":  # Exported functions need the variables that they capture.
            del children[self._checkpoint_name]
            children.update({f"variable_{i}": v for i, v in enumerate(self.variables)})
        return children


def results_of(metrics: Sequence[BuiltinMetric], replicas: Replicas) -> list[Any]:
    """The results of metrics on the same replicas, for one exchange between workers."""
    local = [
        [variable for metric in metrics for variable in metric._stores[replica].state]
        for replica in range(len(replicas.ids))
    ]
    stacked = iter(replicas.stack(local))
    stores = [metric._stores[0] for metric in metrics]
    merged = [store.merge(*itertools.islice(stacked, len(store.state))) for store in stores]
    return [metric._result_of(view) for metric, view in zip(metrics, merged, strict=True)]


def is_stock(metric: object) -> TypeGuard[BuiltinMetric]:
    """Whether this is a built-in metric, and no subclass has changed what it does."""
    kind = type(metric)
    return (
        issubclass(kind, BuiltinMetric)
        and kind.call is BuiltinMetric.call
        and kind.result is BuiltinMetric.result
        and kind.reset is BuiltinMetric.reset
    )
