"""A result as named series, which is how summaries and reports show it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import tensorflow as tf

from tfmetrics.core.arrays import Array, Arrays
from tfmetrics.core.nests import Nest, with_paths


class Series(NamedTuple):
    """A scalar, or the samples of a histogram. It is left out while its `count` is 0.

    Attributes:
        by_seed: on the host, the values of each of many seeds, or None where it has none.
    """

    key: str
    values: Array
    count: Array | None  # type: ignore[assignment]
    is_histogram: bool = False
    by_seed: Sequence[Array | None] = ()


def scalars(
    xp: Arrays, name: str, result: Nest, count: Array | None, parts: Sequence[str] = ()
) -> list[Series]:
    """Each element of `result`. `parts` names its leaves or its elements; else a dict's keys do."""
    leaves = [xp.asarray(leaf) for leaf in tf.nest.flatten(result)]
    if len(leaves) == 1 and not (parts or len(leaves[0].shape)):
        return [Series(name, leaves[0], count)]
    elements = [xp.unstack(xp.reshape(leaf, [-1])) for leaf in leaves]
    flat = [element for of_leaf in elements for element in of_leaf]
    if len(flat) == 1 and not parts:
        return [Series(name, flat[0], count)]
    if isinstance(result, Mapping) and not parts:
        parts = [path for path, _ in with_paths(result)]
    if len(parts) == len(leaves):
        parts = [
            f"{part}{index}" if len(leaf.shape) else part
            for part, leaf, of_leaf in zip(parts, leaves, elements, strict=True)
            for index in range(len(of_leaf))
        ]
    elif len(parts) != len(flat):
        stem = parts[0] if len(parts) == 1 else "Metric"
        parts = [f"{stem}{index}" for index in range(len(flat))]
    return [Series(f"{name}/{p}", element, count) for p, element in zip(parts, flat, strict=True)]


def join_tag(scope: str | None, name: str) -> str:
    """`scope/name`, or just the name without a scope."""
    return f"{scope}/{name}" if scope else name
