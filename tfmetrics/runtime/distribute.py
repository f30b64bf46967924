"""Where state lives under `tf.distribute`, and how it is brought together."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from tfmetrics.core.arrays import Array, Arrays
from tfmetrics.core.packing import Packing, pack
from tfmetrics.runtime import fork, tf_private, tracing
from tfmetrics.runtime.scopes import outside_scopes

_T = TypeVar("_T")


def _this_task() -> tuple[dict[str, list[str]], str | None, int]:
    """The cluster, and this process's kind and index: the strategy's, or else TF_CONFIG's."""
    resolver = tf.distribute.get_strategy().cluster_resolver
    if resolver is None or resolver.task_type is None:
        resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
    return resolver.cluster_spec().as_dict(), resolver.task_type, int(resolver.task_id or 0)


def is_chief() -> bool:
    """Whether this process is the one that writes: the "chief", else worker 0."""
    cluster, kind, index = _this_task()
    if kind in (None, "chief", "evaluator"):
        return True
    return kind == "worker" and index == 0 and "chief" not in cluster


def has_fellow_workers() -> bool:
    """Whether this process is one of several that train together."""
    cluster, kind, _ = _this_task()
    kinds = ("chief", "worker")
    return kind in kinds and sum(len(cluster.get(each, ())) for each in kinds) > 1


def replica_context() -> tf.distribute.ReplicaContext | None:
    """The context of the calling replica inside `strategy.run`, else None."""
    return tf.distribute.get_replica_context() if tf.distribute.has_strategy() else None


class Replicas:
    """The replicas of a strategy, or the only one there is without a strategy.

    Each replica has plain variables of its own. Distributed variables refuse scatters, and do
    not restore each replica's value.

    Attributes:
        count: the number of replicas on all workers.
        ids: the global indices of those on this worker.
        span_workers: whether some are on other workers.
    """

    def __init__(self, strategy: tf.distribute.Strategy | None) -> None:
        self.strategy = strategy
        self.count = 1
        self.ids: tuple[int, ...] = (0,)
        if strategy is not None:
            self.count = strategy.num_replicas_in_sync
            ids: list[int] = []
            self._distribute(ids.append)
            self.ids = tuple(ids)
        self.span_workers = len(self.ids) < self.count
        self._exchanges: dict[tuple[int | None, int], Callable[..., tf.Tensor]] = {}

    @classmethod
    def of_scope(cls) -> "Replicas":
        """Those of the strategy in whose scope this is called."""
        return cls(tf.distribute.get_strategy() if tf.distribute.has_strategy() else None)

    def __deepcopy__(self, memo: dict[int, object]) -> "Replicas":
        return self

    def each(self, function: Callable[[int], _T]) -> list[_T]:
        """`function(index)` for each local replica. Its variables are plain, and on that device."""
        is_scoped = tf.distribute.has_strategy() or tf.inside_function()
        if self.strategy is None and (tracing.in_v1_graph() or not is_scoped):
            return [function(0)]
        devices = self.strategy.extended.worker_devices if self.strategy else [None]

        def on_device(index: int) -> _T:
            with tf.device(devices[index]):
                return function(index)

        return outside_scopes(lambda: [on_device(index) for index in range(len(devices))])

    def summed_variable(self, dtype: tf.DType) -> tuple[tf.Variable, Sequence[tf.Variable]]:
        """A scalar that reads as the sum over the strategy's replicas, and its local parts."""
        assert self.strategy is not None
        variable = tracing.late_variable(
            np.zeros((), dtype.as_numpy_dtype),
            self.strategy,
            synchronization=tf.VariableSynchronization.ON_READ,
            aggregation=tf.VariableAggregation.SUM,
        )
        return variable, self.strategy.experimental_local_results(variable)

    def own_context(self) -> tf.distribute.ReplicaContext | None:
        """The context of the calling replica, if it is one of these."""
        context = None if self.strategy is None else replica_context()
        return context if context is not None and context.strategy is self.strategy else None

    def calling(self) -> int | None:
        """The local index of the replica making this call, or None outside `strategy.run`."""
        context = replica_context()
        if context is None:
            return None
        if context.strategy is not self.strategy:
            if context.num_replicas_in_sync == 1:
                return 0
            raise ValueError(
                "This metric was created outside the scope of the strategy whose "
                f"{context.num_replicas_in_sync} replicas are using it, so they would overwrite "
                "each other's episodes. Create it inside `with strategy.scope():`."
            )
        replica_id = tf.get_static_value(context.replica_id_in_sync_group)
        if replica_id is None:
            raise ValueError(
                f"{type(self.strategy).__name__} is not supported; "
                "use MirroredStrategy or MultiWorkerMirroredStrategy."
            )
        return self.ids.index(replica_id)

    def join(self, xp: Arrays, local: Sequence[Array], rows: int | None = None) -> Array:
        """Joins a float64 matrix from every replica, each of `rows` rows if that is given.

        Every worker must make this call.
        """
        if self.strategy is None or not self.span_workers:
            return xp.concat(local)
        if not tf.executing_eagerly():
            return self._gather(local)
        fork.check_tensorflow_runs()
        shape = rows, local[0].shape[1]
        # Exchanges pair up by the order of their traces, so these are never traced again.
        if shape not in self._exchanges:
            exchange = tf.function(lambda *parts: self._gather(parts, is_timed=False))
            specs = [tf.TensorSpec(shape, tf.float64)] * len(local)
            self._exchanges[shape] = exchange.get_concrete_function(*specs)
        with tf_private.within_timeout(self.strategy):
            return np.asarray(self._exchanges[shape](*tracing.as_tensors(list(local))))

    def stack(self, xp: Arrays, local: Sequence[Sequence[Array]]) -> list[Array]:
        """Given like arrays from each local replica, stacks each over all the replicas.

        Every worker must make this call. It costs one exchange, however many the arrays are.
        """
        if self.count == 1:
            return [xp.asarray(array)[None] for array in local[0]]
        if not (self.span_workers and local[0]):
            return [xp.stack(arrays) for arrays in zip(*local, strict=True)]
        packing = Packing(list(local[0]))
        rows = [pack(xp, [xp.asarray(array)[None] for array in arrays]) for arrays in local]
        joined = xp.reshape(self.join(xp, rows, 1), [self.count, packing.size])
        return packing.unpack(xp, joined)

    def _gather(self, local: Sequence[tf.Tensor], is_timed: bool = True) -> tf.Tensor:
        assert self.strategy is not None
        values = self._distribute(dict(zip(self.ids, local, strict=True)).__getitem__)
        if is_timed:
            joined = self.strategy.gather(values, axis=0)
        else:
            joined = tf_private.gather_untimed(self.strategy, values)
        return tf.ensure_shape(joined, [None, *local[0].shape[1:]])

    def _distribute(self, of_id: Callable[[int], Any]) -> Any:
        assert self.strategy is not None
        return self.strategy.experimental_distribute_values_from_function(
            lambda context: of_id(context.replica_id_in_sync_group)
        )
