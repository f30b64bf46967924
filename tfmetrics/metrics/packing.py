"""Keeping a nest of tensors in one float64 vector, so that one window can hold it."""

import math
from collections.abc import Mapping
from typing import Any

import tensorflow as tf


class Packing:
    """Packs nests like `specs`, a nest of anything with a `shape` and a `dtype`.

    Attributes:
        specs: the nest, as `tf.TensorSpec`s.
        size: the length of the vector.
    """

    def __init__(self, specs: Any) -> None:
        self.specs = tf.nest.map_structure(lambda s: tf.TensorSpec(s.shape, s.dtype), specs)
        self._sizes = [math.prod(spec.shape) for spec in tf.nest.flatten(self.specs)]
        self.size = sum(self._sizes)

    @classmethod
    def of_rows(cls, rows: Any) -> "Packing":
        """For one row of a nest of `[n, ...]` tensors."""
        if not all(leaf.shape[1:].is_fully_defined() for leaf in tf.nest.flatten(rows)):
            raise ValueError(f"Components must have a static shape, but the rows are {rows}.")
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

    def pack(self, rows: Any) -> tf.Tensor:
        """A nest of `[n, ...]` tensors as `[n, size]`."""
        leaves = zip(tf.nest.flatten(rows), self._sizes, strict=True)
        return tf.concat([tf.reshape(tf.cast(t, tf.float64), [-1, n]) for t, n in leaves], axis=1)

    def unpack(self, packed: tf.Tensor) -> Any:
        """`[size]` or `[n, size]` as a nest in the specs' dtypes, with `n` leading."""
        leading = [-1] * (packed.shape.rank - 1)
        parts = zip(tf.split(packed, self._sizes, -1), tf.nest.flatten(self.specs), strict=True)
        leaves = [tf.cast(tf.reshape(t, [*leading, *spec.shape]), spec.dtype) for t, spec in parts]
        return tf.nest.pack_sequence_as(self.specs, leaves)


def with_paths(nest: Any, path: str = "") -> list[tuple[str, Any]]:
    """The leaves in `tf.nest` order, each with the keys and positions that lead to it."""
    if isinstance(nest, Mapping):
        children = [(key, nest[key]) for key in sorted(nest)]
    elif isinstance(nest, list | tuple):
        children = list(enumerate(nest))
    else:
        return [(path, nest)]
    scope = f"{path}/" if path else ""
    return [leaf for key, child in children for leaf in with_paths(child, f"{scope}{key}")]


def _encode(nest: Any) -> Any:
    if isinstance(nest, Mapping):
        return {"dict": [[key, _encode(nest[key])] for key in sorted(nest)]}
    if isinstance(nest, list | tuple):
        return {"list" if isinstance(nest, list) else "tuple": [_encode(item) for item in nest]}
    return {"shape": nest.shape.as_list(), "dtype": nest.dtype.name}


def _decode(encoded: Any) -> Any:
    if "dict" in encoded:
        return {key: _decode(item) for key, item in encoded["dict"]}
    if "list" in encoded:
        return [_decode(item) for item in encoded["list"]]
    if "tuple" in encoded:
        return tuple(_decode(item) for item in encoded["tuple"])
    return tf.TensorSpec(encoded["shape"], encoded["dtype"])
