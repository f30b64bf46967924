"""The mean return of each component of a structured reward."""

import functools
from typing import Any

import tensorflow as tf

from tfmetrics import graph
from tfmetrics.config import configurable
from tfmetrics.metrics.base import TFMultiMetricStepMetric
from tfmetrics.metrics.episode_metric import EpisodeMetric
from tfmetrics.metrics.episodes import Quantity
from tfmetrics.metrics.packing import Packing, with_paths
from tfmetrics.trajectory import Trajectory


@configurable
class AverageReturnMultiMetric(EpisodeMetric, TFMultiMetricStepMetric):
    """The mean return of the newest episodes for each element of a reward like `reward_spec`.

    `reward_spec` is any nest of specs with static shapes. The result has its structure and shapes,
    in `dtype`, or in float64 where the spec is.
    """

    def __init__(
        self,
        reward_spec: Any,
        name: str = "AverageReturnMultiMetric",
        prefix: str = "Metrics",
        dtype: tf.DType = tf.float32,
        batch_size: int | None = None,
        buffer_size: int | None = 10,
    ) -> None:
        specs = tf.nest.flatten(reward_spec)
        if not specs or not all(_is_static_spec(spec) for spec in specs):
            raise ValueError(
                f"reward_spec must be a nest of specs with static shapes, but is {reward_spec!r}."
            )

        def of_result(spec: Any) -> tf.TensorSpec:
            is_double = tf.as_dtype(spec.dtype) == tf.float64
            return tf.TensorSpec(spec.shape, tf.float64 if is_double else dtype)

        self._packing = Packing(tf.nest.map_structure(of_result, reward_spec))
        per_step = functools.partial(_packed_reward, self._packing)
        self._quantity = Quantity("returns", per_step, ("reward",), (self._packing.size,))
        super().__init__(name, prefix, dtype, batch_size, buffer_size)
        graph.set_untracked(self, "_metric_names", _names(reward_spec))

    def _result_of(self, merged: Any) -> Any:
        return self._packing.unpack(merged.mean())

    def _describe_state(self) -> dict[str, Any]:
        return {**super()._describe_state(), "reward_spec": self._packing.shapes()}


def _is_static_spec(spec: Any) -> bool:
    is_spec = hasattr(spec, "shape") and hasattr(spec, "dtype")
    return is_spec and tf.TensorShape(spec.shape).is_fully_defined()


def _packed_reward(packing: Packing, rows: Trajectory) -> tf.Tensor:
    shapes = Packing.of_rows(rows.reward).shapes()
    if shapes != packing.shapes():
        raise ValueError(
            f"The reward does not fit reward_spec: after the batch axes its parts have the shapes "
            f"{shapes}, and the spec's {packing.shapes()}. Make the two agree."
        )
    return packing.pack(rows.reward)


def _names(reward_spec: Any) -> list[str]:
    """Each spec's own name if it has one that no other has, else its key or position."""
    leaves = with_paths(reward_spec)
    given = [getattr(spec, "name", None) for _, spec in leaves]
    return [
        name if name and given.count(name) == 1 else path or "reward"
        for name, (path, _) in zip(given, leaves, strict=True)
    ]
