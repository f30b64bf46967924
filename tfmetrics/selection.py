"""Finding the newest rows that a mask lets through."""

from typing import NamedTuple

import tensorflow as tf

from tfmetrics import graph

_LONG_MASK = 2**16


class Selection(NamedTuple):
    """Some rows out of those that a mask chose.

    Attributes:
        rows: `[k]` indices, oldest first.
        ranks: `[k]` int64, how many chosen rows come before each.
        total: int64 scalar, how many rows the mask chose, dropped ones included.
        valid: `[k]` booleans where `rows` is padded to a static shape, else None.
    """

    rows: tf.Tensor
    ranks: tf.Tensor
    total: tf.Tensor
    valid: tf.Tensor | None = None


def select_all(count: int | tf.Tensor, limit: int) -> Selection:
    """The last `limit` of `count` rows."""
    total = tf.cast(count, tf.int64)
    rows = tf.range(tf.maximum(total - limit, 0), total)
    return Selection(rows, rows, total)


def select(mask: tf.Tensor, limit: int | None, total: tf.Tensor | None = None) -> Selection:
    """The last `limit` true rows of the `[n]` booleans `mask`; all of them if it is None.

    Given `total`, the int64 number of true rows, it need not search all of a long mask.
    """
    size = mask.shape[0]
    if size and graph.needs_static_shapes():
        return _select_padded(mask, size if limit is None else min(limit, size))
    if total is not None and limit is not None and size > _LONG_MASK:
        start = size - size // 16
        in_tail = _true_rows(mask[start:]) + start
        rows = tf.cond(tf.size(in_tail) >= limit, lambda: in_tail, lambda: _true_rows(mask))
    else:
        rows = _true_rows(mask)
    if total is None:
        total = tf.size(rows, tf.int64)
    if limit is None or (size is not None and size <= limit):
        return Selection(rows, tf.range(total), total)
    return Selection(rows[-limit:], select_all(total, limit).ranks, total)


def _true_rows(mask: tf.Tensor) -> tf.Tensor:
    return tf.reshape(tf.where(mask), [-1])


def _select_padded(mask: tf.Tensor, limit: int) -> Selection:
    """Descends a binary tree of counts, since XLA's cumsum and searchsorted are slow."""
    counts = tf.cast(mask, tf.int64)
    left_counts = []
    while counts.shape[0] > 1:
        pairs = tf.reshape(tf.pad(counts, [[0, counts.shape[0] % 2]]), [-1, 2])
        left, right = tf.unstack(pairs, axis=1)
        left_counts.append(left)
        counts = left + right
    total = counts[0]

    ranks = tf.maximum(total - limit, 0) + tf.range(limit, dtype=tf.int64)
    valid = ranks < total
    remaining = graph.where(valid, ranks, -1)  # Padding keeps left, and so stays in range.
    rows = tf.zeros_like(ranks)
    for level in reversed(left_counts):
        on_the_left = tf.gather(level, rows)
        goes_right = on_the_left <= remaining
        remaining -= graph.where(goes_right, on_the_left, 0)
        rows = 2 * rows + tf.cast(goes_right, tf.int64)
    return Selection(rows, ranks, total, valid)
