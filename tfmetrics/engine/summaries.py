"""Writing a metric with `tf.summary`."""

from collections.abc import Iterable
from typing import Any

import tensorflow as tf
from tensorboard.plugins.scalar.metadata import create_summary_metadata

from tfmetrics.core.accumulators import Count
from tfmetrics.core.arrays import HOST
from tfmetrics.core.series import Series, join_tag
from tfmetrics.engine.members import Member, member_of
from tfmetrics.runtime import tracing
from tfmetrics.runtime.distribute import Replicas

_SCALAR = create_summary_metadata(display_name=None, description=None).SerializeToString()


def _can_skip(is_recording: tf.Tensor, replicas: Replicas | None) -> bool:
    """Whether nothing will be written, and nobody waits for this call to read the metrics."""
    is_alone = replicas is None or replicas.strategy is None
    return is_alone and tf.executing_eagerly() and not is_recording


def summarise(
    members: Iterable[Member], replicas: Replicas, train_step: Any, step_metrics: Iterable[Any]
) -> list[tf.Tensor]:
    """Has each member write its summaries, in its own way if it has one. Returns the writes."""
    is_recording = tf.summary.should_record_summaries()
    if _can_skip(is_recording, replicas):
        return []
    arguments = train_step, list(step_metrics)
    writes: list[tf.Tensor] = []
    with tf.summary.record_if(is_recording):
        for member in members:
            own = member.own_summaries
            writes += (own(*arguments) if own else write_summaries(member, *arguments)) or []
    return writes


def write_summaries(
    member: Member, train_step: Any, step_metrics: Iterable[Any]
) -> list[tf.Tensor]:
    is_recording = tf.summary.should_record_summaries()
    if _can_skip(is_recording, member.replicas):
        return []
    steps = {} if train_step is None else {member.prefix: train_step}
    for other in step_metrics:
        if other.name != member.name:
            steps["_".join(filter(None, [member.prefix, "vs", other.name]))] = _step_of(other)
    xp, writes = tracing.arrays(), []
    value = member.value()
    for series in () if value.result is None else member.series(xp, value):
        has_value = True if series.count is None else series.count > 0
        if xp is HOST and not (has_value and is_recording):
            continue
        with tf.summary.record_if(xp is HOST or is_recording & has_value):
            writes += [_write(xp, scope, series, step) for scope, step in steps.items()]
    return writes


def _step_of(metric: Any) -> Any:
    """A counter's result may be rounded, or stuck at its dtype's limit. Its count is exact."""
    slot = member_of(metric).plain_slot
    is_counter = slot is not None and isinstance(slot.store, Count)
    return metric.count() if is_counter else metric.result()


def _write(xp: Any, scope: str | None, series: Series, step: Any) -> tf.Tensor:
    tag = join_tag(scope, series.key)
    step = step if getattr(step, "dtype", None) is tf.int64 else tf.cast(step, tf.int64)
    if series.is_histogram:
        return tf.summary.histogram(tag, series.values, step=step)
    # `tf.summary.scalar` builds this metadata anew each time, which doubles the cost.
    tag = join_tag(tf.get_current_name_scope(), tag)
    value = tracing.as_tensors(xp.cast(series.values, tf.float32))
    return tf.summary.write(tag, value, step, _SCALAR)
