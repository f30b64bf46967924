"""The episode kernel: sums per-step quantities over episodes, for a step or a whole rollout."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfmetrics import graph
from tfmetrics.selection import Selection, select
from tfmetrics.trajectory import StepType, Trajectory

# A rollout is scanned in chunks of a few fixed lengths, since XLA compiles each length anew.
_CHUNK_LENGTHS = (2, 8, 32, 128)
_SMALL_CHUNK, _LARGE_CHUNK = 2**13, 2**19  # In rows.


@dataclasses.dataclass(frozen=True)
class Quantity:
    """Something to sum over each episode. Metrics of equal quantities share their totals.

    Attributes:
        label: what checkpoints call it.
        per_step: maps `[n]` rows to `[n, *shape]` numbers; None counts the rows.
        fields: the fields that `per_step` reads; None if it is a user's, and may read anything.
        shape: the shape of one total.
        gamma: the k-th step of an episode, from 0, is weighted by `gamma ** k`.
    """

    label: str
    per_step: Callable[[Trajectory], tf.Tensor] | None
    fields: tuple[str, ...] | None
    shape: tuple[int, ...] = ()
    gamma: float = 1.0

    def __deepcopy__(self, memo: dict[int, Any]) -> "Quantity":
        return self  # A copy of `per_step` would not equal it.

    def with_dependencies(self) -> tuple["Quantity", ...]:
        """The totals that must be carried for this one, in the order they are computed."""
        return (self,) if self.gamma == 1 else (LENGTH, self)


LENGTH = Quantity("length", None, ())


class Progress:
    """What a run of `[n]` rows did: how many steps it took, and which episodes it finished."""

    def __init__(
        self, steps: tf.Tensor, ended: tf.Tensor, totals: Mapping[Quantity, tf.Tensor]
    ) -> None:
        self.steps = steps
        self._ended = ended
        self._totals = totals
        self._select = functools.cache(lambda limit: select(ended, limit))

    def episodes(self) -> tf.Tensor:
        """The number of episodes finished, an int64 scalar."""
        # Windows need the indices anyway, and TensorFlow merges the equal ops.
        return self._select(1).total

    def finished(self, quantity: Quantity, limit: int | None) -> tuple[tf.Tensor, Selection]:
        """The float64 totals of the last `limit` finished episodes, or of all for None."""
        selection = self._select(limit)
        return tf.gather(self._totals[quantity], selection.rows), selection


def advance_step(
    carried: Mapping[Quantity, tf.Variable],
    rows: Trajectory,
    amounts: Mapping[Quantity, tf.Tensor | None],
) -> Progress:
    """Adds one `[B]` step of `amounts` to the totals `carried`."""
    return _advance(_running_totals, carried, rows.step_type, rows.next_step_type, amounts)


def advance_rollout(
    carried: Mapping[Quantity, tf.Variable],
    rows: Trajectory,
    amounts: Mapping[Quantity, tf.Tensor | None],
    batch_size: int,
    most_steps: int | None,
    record: Callable[[Progress], None],
) -> None:
    """Adds `[T * B]` rows of `amounts` to the totals `carried`, recording chunk after chunk.

    `most_steps` is a bound on T, if one is known while tracing.
    """
    length = chunk_length(batch_size, most_steps)
    size = length * batch_size
    num_rows = rows.step_type.shape[0] or tf.size(rows.step_type)
    is_one_chunk = most_steps is not None and most_steps <= length
    num_chunks = 1 if is_one_chunk else (num_rows + size - 1) // size

    def in_chunks(flat: tf.Tensor | None, filler: int = 0) -> tf.Tensor | None:
        if flat is None:
            return None
        components = flat.shape[1:]
        paddings = [[0, num_chunks * size - num_rows]] + [[0, 0]] * components.rank
        padded = tf.pad(flat, paddings, constant_values=tf.constant(filler, flat.dtype))
        leading = [] if is_one_chunk else [num_chunks]
        return tf.reshape(padded, [*leading, length, batch_size, *components])

    # Boundary rows change nothing, so they make the padding.
    step_types = in_chunks(rows.step_type, int(StepType.LAST))
    next_step_types = in_chunks(rows.next_step_type)
    chunks = {quantity: in_chunks(amount) for quantity, amount in amounts.items()}

    def advance_chunk(index: Any) -> list[tf.Tensor]:
        def of(chunked: Any) -> Any:
            return chunked if is_one_chunk or chunked is None else chunked[index]

        chunk = {quantity: of(amount) for quantity, amount in chunks.items()}
        record(_advance(_compiled_totals, carried, of(step_types), of(next_step_types), chunk))
        return [index + 1]

    if is_one_chunk:
        advance_chunk(0)
    else:
        tf.while_loop(lambda index: index < num_chunks, advance_chunk, [0], parallel_iterations=1)


def chunk_length(batch_size: int, num_steps: int | None = None) -> int:
    """The shortest chunk that holds `num_steps` and is worth a call, or else the longest."""
    lengths = [n for n in _CHUNK_LENGTHS if n * batch_size <= _LARGE_CHUNK] or [_CHUNK_LENGTHS[0]]
    if num_steps is None:
        return lengths[-1]
    fitting = (n for n in lengths if n >= num_steps and n * batch_size >= _SMALL_CHUNK)
    return next(fitting, lengths[-1])


def _advance(
    kernel: Callable[..., Any],
    carried: Mapping[Quantity, tf.Variable],
    step_type: tf.Tensor,
    next_step_type: tf.Tensor,
    amounts: Mapping[Quantity, tf.Tensor | None],
) -> Progress:
    terms = [(variable.value(), amounts[q], q.gamma) for q, variable in carried.items()]
    steps, ended, totals, still_open = kernel(step_type, next_step_type, terms)
    for variable, value in zip(carried.values(), still_open, strict=True):
        variable.assign(value, read_value=False)
    return Progress(steps, ended, dict(zip(carried, totals, strict=True)))


def _running_totals(
    step_type: tf.Tensor,
    next_step_type: tf.Tensor,
    terms: Sequence[tuple[tf.Tensor, tf.Tensor | None, float]],
) -> tuple[tf.Tensor, tf.Tensor, list[tf.Tensor], list[tf.Tensor]]:
    """The rules of docs/episodes.md, for `[B]` or `[T, B]` rows.

    Each term is the totals carried in, the rows' amounts and gamma. Returns the number of steps,
    and for the flattened rows whether each ends an episode and its totals so far; then the totals
    to carry on.
    """
    is_rollout = step_type.shape.rank == 2
    live = tf.not_equal(step_type, int(StepType.LAST))
    ended = live & tf.equal(next_step_type, int(StepType.LAST))
    fresh = tf.equal(step_type, int(StepType.FIRST))
    if is_rollout:
        fresh |= tf.pad(ended[:-1], [[1, 0], [0, 0]])

    def add_row(total: tf.Tensor, row: Sequence[tf.Tensor]) -> tf.Tensor:
        # In float32, a million rewards of 0.1 sum to 100958.
        return graph.where(row[0], 0, total) + tf.cast(row[1], tf.float64)

    totals, still_open = [], []
    lengths = None
    for carried, amount, gamma in terms:
        added = live if amount is None else graph.where(live, amount, 0)
        if gamma != 1:
            assert lengths is not None
            weights = tf.constant(gamma, tf.float64) ** tf.maximum(lengths - 1, 0)
            added = weights * tf.cast(added, tf.float64)
        if is_rollout:
            total = tf.scan(add_row, (fresh, added), carried)
            still_open.append(graph.where(ended[-1], 0, total[-1]))
            totals.append(tf.reshape(total, [-1, *carried.shape[1:]]))
        else:
            total = add_row(carried, (fresh, added))
            still_open.append(graph.where(ended, 0, total))
            totals.append(total)
        if amount is None:
            lengths = total
    # XLA sums floats faster than integers, and exactly so in a chunk.
    is_chunk = is_rollout and live.shape.num_elements() <= _LARGE_CHUNK
    steps = tf.reduce_sum(tf.cast(live, tf.float32 if is_chunk else tf.int64))
    return steps, tf.reshape(ended, [-1]) if is_rollout else ended, totals, still_open


# It holds no variables, so every metric in the process shares its compilations.
_XLA_TOTALS = tf.function(_running_totals, jit_compile=True, autograph=False)


def _compiled_totals(*arguments: Any) -> Any:
    return _XLA_TOTALS.get_concrete_function(*arguments)(*arguments)
