"""Where state lives under `tf.distribute`, and how it is brought together."""

import concurrent.futures
import json
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import tensorflow as tf

from tfmetrics import graph
from tfmetrics.metrics.packing import Packing

_T = TypeVar("_T")


def is_chief() -> bool:
    """Whether this process is the one that writes: the "chief" of TF_CONFIG, else worker 0."""
    config = json.loads(os.environ.get("TF_CONFIG") or "{}")
    cluster, task = config.get("cluster", {}), config.get("task", {})
    kind, index = task.get("type"), task.get("index", 0)
    resolver = tf.distribute.get_strategy().cluster_resolver
    if resolver is not None and resolver.task_type is not None:
        cluster = resolver.cluster_spec().as_dict()
        kind, index = resolver.task_type, resolver.task_id
    if kind in (None, "chief", "evaluator"):
        return True
    return kind == "worker" and int(index) == 0 and "chief" not in cluster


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
        self._exchanges = graph.Functions()

    @classmethod
    def of_scope(cls) -> "Replicas":
        """Those of the strategy in whose scope this is called."""
        return cls(tf.distribute.get_strategy() if tf.distribute.has_strategy() else None)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Replicas":
        return self

    def create(self, make: Callable[[], _T]) -> list[_T]:
        """`make()` for each local replica, its variables plain and on that replica's device."""
        is_scoped = tf.distribute.has_strategy() or tf.inside_function()
        if self.strategy is None and (graph.in_v1_graph() or not is_scoped):
            return [make()]

        def make_on(device: str | None) -> _T:
            with tf.device(device):
                return make()

        devices = self.strategy.extended.worker_devices if self.strategy else [None]
        # A strategy would distribute the variables, and a `tf.function` refuse them on a retrace.
        # Both scopes belong to this thread, so another thread is the public way out.
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            return list(pool.map(make_on, devices))

    def calling(self) -> int | None:
        """The local index of the replica making this call, or None outside `strategy.run`."""
        context = replica_context()
        if context is None:
            return None
        if context.strategy is not self.strategy:
            if context.num_replicas_in_sync == 1:
                return 0
            raise ValueError(
                f"This metric was made outside the scope of the strategy whose "
                f"{context.num_replicas_in_sync} replicas are using it, so they would overwrite "
                "each other's episodes. Make it inside `with strategy.scope():`."
            )
        replica_id = tf.get_static_value(context.replica_id_in_sync_group)
        if replica_id is None:
            raise ValueError(
                f"{type(self.strategy).__name__} is not supported; "
                "use MirroredStrategy or MultiWorkerMirroredStrategy."
            )
        return self.ids.index(replica_id)

    def concatenate(self, local: Sequence[tf.Tensor]) -> tf.Tensor:
        """Joins a tensor from every replica along axis 0. Every worker must make this call."""
        if self.strategy is None or not self.span_workers:
            return tf.concat(local, axis=0)
        by_id = dict(zip(self.ids, local, strict=True))
        joined = self.strategy.gather(self._distribute(by_id.__getitem__), axis=0)
        return tf.ensure_shape(joined, [None, *local[0].shape[1:]])

    def stack(self, local: Sequence[Sequence[tf.Tensor]]) -> list[tf.Tensor]:
        """Given like tensors from each local replica, stacks each over all the replicas.

        Every worker must make this call. It costs one exchange, however many the tensors are.
        """
        if not self.span_workers:
            return [tf.stack(tensors) for tensors in zip(*local, strict=True)]
        if not local[0]:
            return []
        packing = Packing(list(local[0]))
        rows = [packing.pack([tf.expand_dims(t, 0) for t in tensors]) for tensors in local]
        specs = [tf.TensorSpec([1, packing.size], tf.float64)] * len(rows)
        # Exchanges pair up by the order of their traces, so these are never traced again.
        joined = self._exchanges.run(packing.size, lambda *r: self.concatenate(r), rows, specs.copy)
        return packing.unpack(tf.ensure_shape(joined, [self.count, packing.size]))

    def _distribute(self, of_id: Callable[[int], Any]) -> Any:
        assert self.strategy is not None
        return self.strategy.experimental_distribute_values_from_function(
            lambda context: of_id(context.replica_id_in_sync_group)
        )
