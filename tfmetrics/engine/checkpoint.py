"""Saving and restoring the state of built-in metrics.

A counter is one variable, `environment_steps` or `number_episodes`, with the sum over replicas.
What its dtype cannot hold is in an int64 `remainder`, if there is any. Every other metric has a
child `state` with these tensors, for R replicas:

- `header`: JSON with `format_version` and what the numbers mean. For a window it has the `clock`
  that its samples depend on, for episodes the shared `ResetStats` as `cuts`, and whether a
  recorder's episode `is_open`, for an info key `has_key`, and the number of `seeds`, if any.
- `counts`: int64 `[R]`, the number of values ever added.
- `values`: float64 `[R, buffer_size, ...]`, the ring. With `buffer_size=None` it is `[R, 4, ...]`:
  sum, squared deviations, minimum and maximum. The header's `keeps` says how many of those count:
  "sums" one, "deviations" two and "moments" all. For action frequencies it is `[R, num_actions]`.
  G groups add an axis of size G + 1, after R in `counts` and after the 4, and interleave their
  rings. S seeds repeat that for each, or else have a group each, and end with one more.
- `batch_sizes`: int64 `[R]`. It is 0 before the first step, or -1 if the episodes then in progress
  are left out. It is empty for metrics of actions.
- `totals`: float64, a row for each environment with the totals of its episode so far.

A total or a value of +-1.7e308 marks an episode that is left out. This is format 4. Format 3 lacks
`keeps`, `cuts`, `is_open` and `has_key`, and has `over` only for an `InfoMetric`. Format 1 also
lacks that mark, the -1 and the clock. Format 2 changed only logs.
"""

import functools
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.core.accumulators import Count, Edit
from tfmetrics.core.arrays import HOST, Array, Arrays, Operation
from tfmetrics.core.layout import STEPS
from tfmetrics.core.reset_bias import NUM_SHARED
from tfmetrics.core.windows import CLOCK, Window
from tfmetrics.engine import reads
from tfmetrics.engine.group import MetricGroup
from tfmetrics.engine.handles import BuiltinHandle
from tfmetrics.engine.metric_state import MetricState
from tfmetrics.engine.state import Changes, write
from tfmetrics.runtime import tracing
from tfmetrics.runtime.tf_private import VARIABLE_KEY, Saver, Tensors

FORMAT_VERSION = 4


def state_saver(handle: BuiltinHandle) -> Saver:
    """For the content of every replica, with the totals of its episodes in progress."""
    return Saver(functools.partial(_save, handle), functools.partial(_restore, handle))


def count_saver(handle: BuiltinHandle, is_remainder: bool) -> Saver:
    """For a count's sum over replicas in its dtype, or for what that cannot hold.

    It poses as a plain variable, which is how TF-Agents saves it.
    """
    save = functools.partial(_save_count, handle, is_remainder)
    return Saver(save, functools.partial(_restore_count, handle, is_remainder))


def begin_restore(handle: BuiltinHandle) -> None:
    """To be called when TensorFlow has matched the metric with a checkpoint.

    It may restore metrics one by one, so a restore lasts until a step comes or a metric comes
    again. The recorders' episodes in progress are no part of the restored run.
    """
    group, metric, is_eager = handle.group, handle.state, tf.executing_eagerly()
    with group.changing():
        steps = group.counts()[STEPS] if is_eager else group.restored_at
        if steps != group.restored_at or metric in group.loaded:
            group.restored_at, group.matched, group.loaded = steps, set(), set()
        group.matched.add(metric)
        group.is_used = group.was_loaded = True
        group.restores += 1
        group.streams.begin_restore(steps)
        if is_eager and group.matched.issuperset(group.metrics):
            write(group.audit.clear_errors(HOST, slice(None), False))


def begin_restore_beside(group: MetricGroup) -> None:
    """To be called when a member of the set is matched that may be outside this group."""
    with group.changing():
        if tf.executing_eagerly() and not group.progress().steps:
            write(_leaving_out_unmatched(group))


def _save(handle: BuiltinHandle) -> Tensors:
    group, metric = handle.group, handle.state
    if not tf.executing_eagerly():  # A restore in a graph asks for this first, too.
        group.move_to_variables(group.streams.own)
    with group.holding(), np.errstate(all="ignore"):
        xp, totals = tracing.arrays(), metric.spec.signal.running_totals
        (counts, values), (reset_stats,) = reads.stacked(xp, group, [metric])
        sizes, matrix = np.zeros(0, np.int64), np.zeros((0, 0))
        if totals:
            sizes, matrix = group.streams.own.save(xp, totals)
        arrays = {"counts": counts, "values": values, "batch_sizes": sizes, "totals": matrix}
        # A tensor may share an array's memory, and the state is changed in place.
        arrays = {key: np.array(a, order="C") if xp is HOST else a for key, a in arrays.items()}
        _check_before_save(group)
        return {"header": _header(group, metric, reset_stats), **tracing.as_tensors(arrays)}


def _header(group: MetricGroup, metric: MetricState, reset_stats: Array) -> tf.Tensor:
    facts = {"format_version": FORMAT_VERSION, **metric.spec.describe()}
    if metric.key:
        facts["has_key"] = metric.key.was_seen
    xp, numbers = tracing.arrays(), {}
    if metric.spec.signal.of_episodes:
        numbers["cuts"] = xp.reduce(Operation.MAX, reset_stats)[:NUM_SHARED]
        # A graph cannot know what the recorders will be doing when it runs.
        facts["is_open"] = xp is not HOST or group.streams.has_open_episodes()
    if isinstance(metric.store, Window):
        numbers["clock"] = xp.asarray(metric.states[0].read()[CLOCK])
    if xp is HOST:
        return tf.constant(json.dumps(facts | {key: n.tolist() for key, n in numbers.items()}))
    entries = [tf.strings.join([f', "{key}": ', _as_json(n)]) for key, n in numbers.items()]
    return tf.strings.join([json.dumps(facts)[:-1], *entries, "}"])


def _as_json(numbers: tf.Tensor) -> tf.Tensor:
    texts = tf.strings.as_string(numbers, precision=17 if numbers.dtype.is_floating else -1)
    for _ in numbers.shape:
        texts = "[" + tf.strings.reduce_join(texts, -1, separator=", ") + "]"
    return texts


def _restore(handle: BuiltinHandle, tensors: Tensors) -> list[tf.Operation]:
    group, metric = handle.group, handle.state
    with group.changing():
        xp, totals, changes = tracing.arrays(), metric.spec.signal.running_totals, []
        if xp is HOST:
            changes = _accept(handle, json.loads(tensors["header"].numpy()))
            tensors = {key: np.array(tensor) for key, tensor in tensors.items()}
        changes += _loading(xp, metric, [tensors["counts"], tensors["values"]])
        if totals:
            changes += group.streams.own.restore(
                xp, totals, tensors["batch_sizes"], tensors["totals"]
            )
        return _finish(handle, changes)


def _save_count(handle: BuiltinHandle, is_remainder: bool) -> Tensors:
    with handle.group.holding():
        xp, accumulator = tracing.arrays(), handle.state.spec.accumulator
        assert isinstance(accumulator, Count)
        total = accumulator.merge(xp, *reads.stacked(xp, handle.group, [handle.state])[0]).count
        if not is_remainder:  # That is also asked for before a restore is announced.
            _check_before_save(handle.group)
        return {VARIABLE_KEY: tracing.as_tensors(accumulator.split(xp, total)[is_remainder])}


def _restore_count(
    handle: BuiltinHandle, is_remainder: bool, tensors: Tensors
) -> list[tf.Operation]:
    """The remainder comes second, and is added."""
    with handle.group.changing():
        xp, metric = tracing.arrays(), handle.state
        count = xp.cast(xp.asarray(tensors[VARIABLE_KEY]), tf.int64)
        if not is_remainder:
            return _finish(handle, _loading(xp, metric, [xp.reshape(count, [1])]))
        first = metric.states[0]
        return write([(first, Edit(1, count, adds=True))] if metric.replicas.ids[0] == 0 else [])


def _check_before_save(group: MetricGroup) -> None:
    """A restore would hide that a graph has counted transitions which break the rules."""
    if tf.executing_eagerly():
        group.check()


def _finish(handle: BuiltinHandle, changes: Changes) -> list[tf.Operation]:
    group = handle.group
    group.loaded.add(handle.state)
    if not tf.executing_eagerly():
        group.move_to_variables(group.streams.own)
    return write([*changes, *_leaving_out_unmatched(group)])


def _leaving_out_unmatched(group: MetricGroup) -> Changes:
    """The metrics that are not matched have not seen the episodes that are now in progress."""
    group.was_loaded = True
    matched = {total for metric in group.matched for total in metric.spec.signal.running_totals}
    return group.streams.own.start(group.streams.own.rows.keys() - matched, is_known=False)


def _accept(handle: BuiltinHandle, header: dict[str, Any]) -> Changes:
    """Raises unless the header fits. Returns the edits for the state that it holds."""
    metric = handle.state
    if (version := header["format_version"]) > FORMAT_VERSION:
        raise ValueError(
            f"The checkpoint of {metric.name} has format {version}, and this release reads "
            f"up to {FORMAT_VERSION}; upgrade tfmetrics."
        )
    if version < 4:
        header = {"keeps": "moments", "over": _old_over(header), "has_key": True} | header
    try:
        handle.group.adopt(metric, metric.spec.restored(header))
    except ValueError as error:
        raise ValueError(
            f"The checkpoint does not fit {metric.name}: {error}. Create the metric with the "
            "settings that it was saved with, or leave it out of the restore."
        ) from None
    if metric.key and header.get("has_key"):
        metric.key.was_seen = True
    if header.get("is_open"):
        handle.group.streams.mark_starts_unknown(handle.group.restored_at)
    changes = handle.group.audit.loading(header["cuts"]) if "cuts" in header else []
    if isinstance(metric.store, Window):
        changes += [(state, Edit(CLOCK, header.get("clock", 0))) for state in metric.states]
    return changes


def _old_over(header: dict[str, Any]) -> str | None:
    """Before format 4, the quantity told how an episode's steps are folded."""
    if "gamma" not in header:
        return None
    first_word = header["quantity"].partition(" ")[0]
    return {"success": "last", "last": "last", "truncated": "last", "any": "max"}.get(
        first_word, "sum"
    )


def _loading(xp: Arrays, metric: MetricState, stacked: Sequence[Array]) -> Changes:
    """Gives each local replica its saved content, refitted if the sizes were others."""
    replicas, accumulator = metric.replicas, metric.spec.accumulator
    shapes = [tf.TensorShape([replicas.count, *part.shape]) for part in accumulator.empty()]
    if not all(s.is_compatible_with(part.shape) for s, part in zip(shapes, stacked, strict=True)):
        with np.errstate(all="ignore"):
            stacked = accumulator.reshard(replicas.count, *stacked)
    return metric.loading(xp, [[part[replica] for part in stacked] for replica in replicas.ids])
