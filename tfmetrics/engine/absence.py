"""A metric's value, or its absence where the number would be plausible and wrong."""

import numpy as np
import tensorflow as tf

from tfmetrics.core.accumulators import View
from tfmetrics.core.arrays import HOST, Array, Arrays
from tfmetrics.core.spec import Value
from tfmetrics.engine.audit import BIASED, Audit
from tfmetrics.engine.metric_state import MetricState


def value(
    xp: Arrays, metric: MetricState, view: View, audit: Audit, is_biased: Array, has_fault: Array
) -> Value:
    """That of a view. An absent one has a count of 0, and is NaN, or 0 if it is an integer."""
    spec, key = metric.spec, metric.key
    present = spec.value(xp, view)
    if not spec.can_mislead:
        return present
    is_biased = is_biased if spec.signal.of_episodes else False
    lacks_key = key is not None and key.is_missing(xp, view)
    if xp is not HOST:
        return _left_out(xp, present, tf.reduce_any([is_biased, lacks_key, has_fault]))
    metric.why_absent = BIASED if is_biased else key.reason() if key and lacks_key else None
    if warning := spec.warning(view):
        audit.warn_once(f"{metric.name} {warning}")
    if metric.why_absent is None:
        return present
    if is_biased:
        audit.warn_once(f"Metrics of episodes have no value, because {BIASED}.")
    return _left_out(xp, present, np.True_)


def _left_out(xp: Arrays, present: Value, is_absent: Array) -> Value:
    def replaced(leaf: Array, filler: float) -> Array:
        filler = filler if tf.as_dtype(leaf.dtype).is_floating else 0
        return xp.where(~is_absent, leaf, np.array(filler, _dtype(leaf)))

    result = tf.nest.map_structure(lambda leaf: replaced(leaf, np.nan), present.result)
    return Value(result, tf.nest.map_structure(lambda leaf: replaced(leaf, 0), present.count))


def _dtype(leaf: Array) -> type:
    return tf.as_dtype(leaf.dtype).as_numpy_dtype
