"""Keeping a nest of tensors in one float64 vector, so that one window can hold it."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.core.arrays import Array, Arrays
from tfmetrics.core.nests import Nest, with_paths
from tfmetrics.core.signals import as_matrix


class Packing:
    """Packs nests like `specs`, a nest of anything with a `shape` and a `dtype`.

    Attributes:
        specs: the nest, as `tf.TensorSpec`s.
        size: the length of the vector.
    """

    def __init__(self, specs: Nest) -> None:
        self.specs = tf.nest.map_structure(lambda s: tf.TensorSpec(s.shape, s.dtype), specs)
        self._sizes = [math.prod(spec.shape) for spec in tf.nest.flatten(self.specs)]
        self.size = sum(self._sizes)

    @classmethod
    def of_rows(cls, rows: Nest) -> "Packing":
        """For one row of a nest of `[n, ...]` arrays."""
        if any(None in tuple(leaf.shape[1:]) for leaf in tf.nest.flatten(rows)):
            raise ValueError(
                f"Actions must have a static shape after the batch axis, but got {rows}. Set it "
                "with tf.ensure_shape."
            )
        return cls(tf.nest.map_structure(lambda t: tf.TensorSpec(t.shape[1:], t.dtype), rows))

    @classmethod
    def from_json(cls, encoded: Any) -> "Packing":
        """Undoes `to_json`. Named tuples come back as plain ones."""
        return cls(_decode(encoded))

    def to_json(self) -> Any:
        return _encode(self.specs)

    def shapes(self) -> dict[str, list[int]]:
        """The shape of each leaf by its path, such as "arm/0"; "" if there is no nest."""
        return {path: spec.shape.as_list() for path, spec in with_paths(self.specs)}

    def unpack(self, xp: Arrays, packed: Array) -> Nest:
        """`[size]` or `[n, size]` as a nest in the specs' dtypes, with `n` leading."""
        start, leaves = 0, []
        for spec, size in zip(tf.nest.flatten(self.specs), self._sizes, strict=True):
            # XLA needs the -1 for a length that depends on data, but nothing empty can imply one.
            leading = [-1 if size else xp.size(packed)] * (len(packed.shape) - 1)
            part = xp.reshape(packed[..., start : start + size], [*leading, *spec.shape])
            leaves.append(xp.cast(part, spec.dtype))
            start += size
        return tf.nest.pack_sequence_as(self.specs, leaves)


def pack(xp: Arrays, rows: Nest) -> Array:
    """A nest of `[n, ...]` arrays as float64 `[n, size]`."""
    if isinstance(rows, np.ndarray):
        return as_matrix(xp, rows)
    return xp.concat([as_matrix(xp, leaf) for leaf in tf.nest.flatten(rows)], 1)


def _encode(nest: Nest) -> Any:
    if isinstance(nest, Mapping):
        return {"dict": [[key, _encode(nest[key])] for key in sorted(nest)]}
    if isinstance(nest, list | tuple):
        return {"list" if isinstance(nest, list) else "tuple": [_encode(item) for item in nest]}
    return {"shape": nest.shape.as_list(), "dtype": nest.dtype.name}


def _decode(encoded: Any) -> Nest:
    if "dict" in encoded:
        return {key: _decode(item) for key, item in encoded["dict"]}
    if "list" in encoded:
        return [_decode(item) for item in encoded["list"]]
    if "tuple" in encoded:
        return tuple(_decode(item) for item in encoded["tuple"])
    return tf.TensorSpec(encoded["shape"], encoded["dtype"])
