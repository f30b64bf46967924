"""Running the episode kernel over a rollout of any length, with XLA."""

import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any

import tensorflow as tf

from tfmetrics.metrics import episodes
from tfmetrics.metrics.episodes import Block, Progress, Quantity, Term
from tfmetrics.trajectory import StepType, Trajectory

# XLA compiles each length anew, so a rollout goes in chunks of a few fixed lengths.
_CHUNK_LENGTHS = (2, 8, 32, 128, 512, 2048)
_MOST_ROWS = 2**19
# A call costs more than a chunk of this many rows or steps, so smaller ones are not worth a trace.
_FEW_ROWS, _FEW_STEPS = 2**13, 128


def chunk_length(batch_size: int, num_steps: int | None = None) -> int:
    """The shortest worthwhile chunk that holds `num_steps`, or else the longest."""
    lengths = [n for n in _CHUNK_LENGTHS if n * batch_size <= _MOST_ROWS] or [_CHUNK_LENGTHS[0]]
    if num_steps is None:
        return lengths[-1]
    worthwhile = (n for n in lengths if n >= _FEW_STEPS or n * batch_size >= _FEW_ROWS)
    return next((n for n in worthwhile if n >= num_steps), lengths[-1])


def advance_rollout(
    carried: Mapping[Quantity, tf.Variable],
    rows: Trajectory,
    amounts: Mapping[Quantity, tf.Tensor | None],
    batch_size: int,
    most_steps: int | None,
    limits: Collection[int | None],
    record: Callable[[Progress], None],
) -> None:
    """Adds `[T * B]` rows of `amounts` to the totals `carried`, recording chunk after chunk.

    `most_steps` is a bound on T, if one is known while tracing. `limits` are those with which
    `record` asks for finished episodes.
    """
    length = chunk_length(batch_size, most_steps)
    size = length * batch_size
    num_rows = rows.step_type.shape[0] or tf.size(rows.step_type)
    is_one_chunk = most_steps is not None and most_steps <= length
    num_chunks = 1 if is_one_chunk else (num_rows + size - 1) // size
    # Keeping every row's totals is most of the cost, and a waste if few episodes are wanted.
    keep_totals = None in limits or 4 * sum(filter(None, limits)) > batch_size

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
        block = episodes.block_of(carried, of(step_types), of(next_step_types), chunk)
        sums = _call(_XLA_SUMS, block, keep_totals)
        episodes.carry_on(carried, sums)
        totals_at = None if keep_totals else functools.partial(_totals_at, block)
        record(Progress(list(carried), sums, totals_at))
        return [index + 1]

    if is_one_chunk:
        advance_chunk(0)
    else:
        tf.while_loop(lambda index: index < num_chunks, advance_chunk, [0], parallel_iterations=1)


def _totals_at(block: Block, rows: tf.Tensor, limit: int) -> list[tf.Tensor]:
    """The totals at up to `limit` of the flattened rows."""
    count = tf.size(rows)
    padded = tf.ensure_shape(tf.pad(rows, [[0, limit - count]]), [limit])
    return [total[:count] for total in _call(_XLA_SUMS_AT, block, padded)]


def _sums_at(block: Block, rows: tf.Tensor) -> list[tf.Tensor]:
    """Runs the environment of each of the rows again, this time keeping the totals."""
    count, batch_size = rows.shape[0], block.step_type.shape[1]
    environments = rows % batch_size

    def narrow(tensor: tf.Tensor | None, axis: int = 1) -> tf.Tensor | None:
        return None if tensor is None else tf.gather(tensor, environments, axis=axis)

    terms = [Term(narrow(t.carried, axis=0), narrow(t.amounts), t.gamma) for t in block.terms]
    sums = episodes.running_sums(
        Block(narrow(block.step_type), narrow(block.next_step_type), terms)
    )
    positions = rows // batch_size * count + tf.range(count, dtype=tf.int64)
    return [tf.gather(total, positions) for total in sums.totals]


# They hold no variables, so every metric in the process shares their compilations.
_XLA_SUMS = tf.function(episodes.running_sums, jit_compile=True, autograph=False)
_XLA_SUMS_AT = tf.function(_sums_at, jit_compile=True, autograph=False)


def _call(function: Any, *arguments: Any) -> Any:
    # Calling the function itself would warn of retracing in a program with a few batch sizes.
    return function.get_concrete_function(*arguments)(*arguments)
