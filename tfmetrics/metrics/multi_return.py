"""The mean return of each component of a structured reward."""

import functools
from typing import Any

import tensorflow as tf

from tfmetrics.config import drop_in, within_memory_limit
from tfmetrics.core.accumulators import CountView, View
from tfmetrics.core.arrays import Array, Arrays
from tfmetrics.core.nests import Nest, with_paths
from tfmetrics.core.packing import Packing, pack
from tfmetrics.core.signals import PerEpisode, Source
from tfmetrics.core.spec import Spec
from tfmetrics.metrics.base import TFMultiMetricStepMetric
from tfmetrics.metrics.builtin import BufferSize, BuiltinMetric, number_type
from tfmetrics.metrics.declared import buffer
from tfmetrics.runtime import tracing


@drop_in
class AverageReturnMultiMetric(BuiltinMetric, TFMultiMetricStepMetric):
    """The mean return of the most recent episodes, for each element of a vector or nested reward.

    The result has the structure and shapes of `reward_spec`. Its dtype is `dtype`, except that a
    float64 spec gives float64. `metric_names` holds the specs' names, or else their keys or
    positions. Logs use the key `<name>/<metric name>`, followed by an index where a spec has
    several elements. See `TFStepMetric` for the other arguments.

    Args:
        reward_spec: A nest of specs with static shapes, such as `tf.TensorSpec`s, that describes
            one environment's reward.
    """

    def __init__(
        self,
        reward_spec: Nest,
        name: str = "AverageReturnMultiMetric",
        prefix: str = "Metrics",
        dtype: tf.DType = tf.float32,
        batch_size: int | None = None,
        buffer_size: BufferSize = 10,
        *,
        whole_games: bool | None = None,
    ) -> None:
        dtype = number_type(dtype)
        packing = _packing_of(reward_spec, dtype)
        shape = (within_memory_limit("The size of reward_spec", packing.size, 32),)
        source = Source("returns", "reward", functools.partial(_packed, packing), shape)
        report, details = functools.partial(_means, packing), {"reward_spec": packing.shapes()}
        spec = Spec(PerEpisode(source), buffer(buffer_size, shape), report, dtype, details)
        super().__init__(name, prefix, spec, batch_size, whole_games)
        tracing.set_untracked(self, "_metric_names", _names(reward_spec))


def _packing_of(reward_spec: Nest, dtype: tf.DType) -> Packing:
    def of_result(spec: Any) -> tf.TensorSpec:
        is_spec = hasattr(spec, "shape") and hasattr(spec, "dtype")
        if not (is_spec and tf.TensorShape(spec.shape).is_fully_defined()):
            raise ValueError(
                f"reward_spec must be a nest of specs with static shapes, but is {reward_spec!r}."
            )
        is_double = tf.as_dtype(spec.dtype) == tf.float64
        return tf.TensorSpec(spec.shape, tf.float64 if is_double else dtype)

    return Packing(
        tf.nest.map_structure(of_result, reward_spec if tf.nest.flatten(reward_spec) else None)
    )


def _packed(packing: Packing, xp: Arrays, reward: Nest) -> Array:
    shapes = {path: list(leaf.shape[1:]) for path, leaf in with_paths(reward)}
    if shapes != packing.shapes():
        raise ValueError(
            "The reward does not fit reward_spec: without the batch axes it has the shapes "
            f"{shapes}, but the spec has {packing.shapes()}. Correct the reward or the spec."
        )
    return pack(xp, reward)


def _means(packing: Packing, xp: Arrays, view: View, dtype: tf.DType) -> Nest:
    assert not isinstance(view, CountView)
    return packing.unpack(xp, view.mean())


def _names(reward_spec: Nest) -> list[str]:
    """Each spec's own name if it has one that no other has, else its key or position."""
    leaves = list(with_paths(reward_spec))
    given = [getattr(spec, "name", None) for _, spec in leaves]
    return [
        name if name and given.count(name) == 1 else path or "reward"
        for name, (path, _) in zip(given, leaves, strict=True)
    ]
