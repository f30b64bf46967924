"""Finding the k-th true row of a mask in a graph, with no shape that depends on data."""

import numpy as np
import tensorflow as tf

_WORD = 32
_BITS = np.array([1 << bit for bit in range(_WORD)], np.int64)
_BRANCHES = 16


class BitSearch:
    """Packs a static `[n]` mask into words, and narrows down to a row's word and then to its bit.

    Each stage ends in a short sum, which XLA stores. It would otherwise repeat the whole search
    for everything that uses the rows.

    Attributes:
        total: int64 scalar, the number of true rows.
    """

    def __init__(self, mask: tf.Tensor) -> None:
        self._size = mask.shape[0]
        bits = tf.reshape(tf.concat([mask, tf.zeros(-self._size % _WORD, bool)], 0), [-1, _WORD])
        self._words = tf.reduce_sum(tf.cast(bits, tf.int64) * _BITS, 1)
        ones = _ones_in(self._words)
        self.total, self._before = tf.reduce_sum(ones), tf.cumsum(ones, exclusive=True)

    def rows_at(self, ranks: tf.Tensor) -> tf.Tensor:
        """Int64 `[k]`: the true rows that have these numbers of others before them, or any row."""
        num_words, strides = self._words.shape[0], [1]
        while strides[0] * _BRANCHES < num_words:
            strides.insert(0, strides[0] * _BRANCHES)
        padding = tf.fill([strides[0] * _BRANCHES - num_words], np.int64(tf.int64.max))
        before, word = tf.concat([self._before, padding], 0), tf.zeros_like(ranks)
        for stride in strides:
            starts = tf.gather(tf.reshape(before[::stride], [-1, _BRANCHES]), word)
            word = word * _BRANCHES + _how_many(starts <= ranks[:, None]) - 1

        pattern, wanted = tf.gather(self._words, word), ranks - tf.gather(before, word)
        bit = tf.zeros_like(ranks)
        for further in (np.arange(8, _WORD, 8), np.arange(1, 8)):
            below = tf.bitwise.left_shift(np.int64(1), bit[:, None] + further) - 1
            bit += further[0] * _how_many(_ones_in(pattern[:, None] & below) <= wanted[:, None])
        return tf.minimum(word * _WORD + bit, self._size - 1)


def _how_many(flags: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.cast(flags, tf.int64), 1)


def _ones_in(words: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.raw_ops.PopulationCount(x=words), tf.int64)
