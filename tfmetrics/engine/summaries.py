"""Writing a metric with `tf.summary`."""

from collections.abc import Iterable

import tensorflow as tf
from tensorboard.plugins.scalar.metadata import create_summary_metadata

from tfmetrics.core.accumulators import Count
from tfmetrics.core.arrays import HOST, Arrays
from tfmetrics.core.series import Series, join_tag
from tfmetrics.engine.handles import BuiltinHandle, Metric, MetricHandle, handle_of
from tfmetrics.runtime import tf_private, tracing
from tfmetrics.runtime.distribute import Replicas

_SCALAR = create_summary_metadata(display_name=None, description=None).SerializeToString()


def _can_skip(is_recording: bool | tf.Tensor, replicas: Replicas | None) -> bool:
    """Whether nothing will be written, and nobody waits for this call to read the metrics."""
    is_alone = replicas is None or replicas.strategy is None
    return is_alone and tf.executing_eagerly() and not is_recording


def summarise(
    handles: Iterable[MetricHandle],
    replicas: Replicas,
    train_step: int | tf.Tensor | tf.Variable | None,
    step_metrics: Iterable[Metric],
) -> list[tf.Tensor]:
    """Has each metric write its summaries, in its own way if it has one. Returns the writes."""
    is_recording = tf_private.is_recording()
    if _can_skip(is_recording, replicas):
        return []
    arguments = train_step, list(step_metrics)
    writes: list[tf.Tensor] = []
    with tf.summary.record_if(is_recording):
        for handle in handles:
            own = getattr(handle.metric, "tf_summaries", None)
            if tf.executing_eagerly() and hasattr(type(handle.metric), "summary_placeholder"):
                own = None  # That of TF-Agents' NumPy metrics works only in a v1 graph.
            writes += (own(*arguments) if own else write_summaries(handle, *arguments)) or []
    return writes


def write_summaries(
    handle: MetricHandle,
    train_step: int | tf.Tensor | tf.Variable | None,
    step_metrics: Iterable[Metric],
) -> list[tf.Tensor]:
    is_recording = tf_private.is_recording()
    if _can_skip(is_recording, handle.replicas):
        return []
    steps = {} if train_step is None else {handle.prefix: train_step}
    for other in step_metrics:
        if other.name != handle.name:
            steps["_".join(filter(None, [handle.prefix, "vs", other.name]))] = _step_of(other)
    steps = {scope: _as_step(step) for scope, step in steps.items()}
    xp, writes = tracing.arrays(), []
    value = handle.value()
    for series in handle.all_series(xp, value):
        has_value = True if series.count is None else series.count > 0
        if xp is HOST and not (has_value and is_recording):
            continue
        with tf.summary.record_if(xp is HOST or is_recording & has_value):
            writes += [_write(xp, scope, series, step) for scope, step in steps.items()]
    return writes


def _step_of(metric: Metric) -> tf.Tensor:
    """A counter's result may be rounded, or stuck at its dtype's limit. Its count is exact."""
    handle = handle_of(metric)
    is_counter = isinstance(handle, BuiltinHandle) and isinstance(handle.state.store, Count)
    return metric.count() if is_counter else metric.result()


def _as_step(step: int | tf.Tensor | tf.Variable) -> tf.Tensor:
    if isinstance(step, tf.Tensor) and step.dtype is tf.int64:
        return step
    return tf.cast(tf.convert_to_tensor(step), tf.int64)


def _write(xp: Arrays, scope: str | None, series: Series, step: tf.Tensor) -> tf.Tensor:
    tag = join_tag(scope, series.key)
    if series.is_histogram:
        return tf.summary.histogram(tag, series.values, step=step)
    # `tf.summary.scalar` builds this metadata anew each time, which doubles the cost.
    tag = join_tag(tf.get_current_name_scope(), tag)
    value = tracing.as_tensors(xp.cast(series.values, tf.float32))
    if xp is HOST and not tf.distribute.has_strategy():
        return tf_private.write_summary(tag, value, step, _SCALAR)
    return tf.summary.write(tag, value, step, _SCALAR)
