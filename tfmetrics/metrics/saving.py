"""A built-in metric in a checkpoint. docs/guarantees.md describes the format."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import tensorflow as tf

if TYPE_CHECKING:
    from tfmetrics.metrics.builtin import BuiltinMetric

FORMAT_VERSION = 1

Tensors = Mapping[str, tf.Tensor]


class Saver(tf.Module):
    """Stands in a checkpoint for state that must be gathered first and may be reshaped after.

    `PythonState` is the public way to do this, but it fails in a v1 graph, saves stale values
    from a `tf.function`, and cannot pose as a variable of TF-Agents.
    """

    def __init__(self, save: Callable[[], Tensors], restore: Callable[[Tensors], Any]) -> None:
        super().__init__()
        self._save = save
        self._restore = restore

    def _serialize_to_tensors(self) -> Tensors:
        return self._save()

    def _copy_trackable_to_cpu(self, object_map: dict[Any, Any]) -> None:
        """Takes the snapshot that an asynchronous checkpoint writes later."""
        tensors = self._save()
        if self not in object_map:  # TensorFlow asks the copy only once, so it needs variables.
            with tf.device("CPU:0"):
                copies = {
                    k: tf.Variable(t, False, shape=tf.TensorShape(None)) for k, t in tensors.items()
                }
            object_map[self] = Saver(lambda: copies, self._restore)
        for key, variable in object_map[self]._save().items():
            variable.assign(tensors[key])

    def _restore_from_tensors(self, restored_tensors: Tensors) -> tf.Operation:
        return tf.group(self._restore(restored_tensors))


def save(metric: "BuiltinMetric") -> Tensors:
    """The state of every replica, with the totals of its episodes in progress."""
    header = {"format_version": FORMAT_VERSION, **metric._describe_state()}
    counts, values = metric._stacked_state()
    tensors = {"header": tf.constant(json.dumps(header)), "counts": counts, "values": values}
    if metric._quantity is None:
        sizes, totals = tf.zeros([0], tf.int64), tf.zeros([0, 0], tf.float64)
    else:
        sizes, totals = metric._engine.update.totals.save(metric._quantity)
    return {**tensors, "batch_sizes": sizes, "totals": totals}


def restore(metric: "BuiltinMetric", tensors: Tensors) -> list[Any]:
    """Loads what `save` gave, and returns the assignments."""
    if tf.executing_eagerly():
        header = json.loads(tensors["header"].numpy())
        version = header.pop("format_version")
        if version > FORMAT_VERSION:
            raise ValueError(
                f"The checkpoint of {metric.name} has format {version}, and this release reads "
                f"up to {FORMAT_VERSION}; upgrade tfmetrics."
            )
        metric._accept_state(header)
    assignments = load_stores(metric, [tensors["counts"], tensors["values"]])
    if metric._quantity is not None:
        totals = metric._engine.update.totals
        assignments += totals.restore(metric._quantity, tensors["batch_sizes"], tensors["totals"])
    return assignments


def load_stores(metric: "BuiltinMetric", stacked: Sequence[tf.Tensor]) -> list[Any]:
    """Gives each local store its part of saved states, refitted if their sizes were others."""
    replicas, example = metric._engine.replicas, metric._stores[0]
    shapes = [[replicas.count, *variable.shape] for variable in example.state]
    fits = all(p.shape.is_compatible_with(shape) for p, shape in zip(stacked, shapes, strict=True))
    if not fits:
        stacked = example.refit(replicas.count, *(part.numpy() for part in stacked))
    return [
        variable.assign(tf.ensure_shape(part, shape)[replica_id])
        for replica_id, store in zip(replicas.ids, metric._stores, strict=True)
        for variable, part, shape in zip(store.state, stacked, shapes, strict=True)
    ]
