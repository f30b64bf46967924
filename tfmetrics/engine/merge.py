"""Results over the metrics of independent actors."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.core.accumulators import Count
from tfmetrics.core.statistics import Statistic
from tfmetrics.engine.members import member_of, members_in
from tfmetrics.engine.slot import Slot
from tfmetrics.runtime import tracing

RULES = {"sum": tf.reduce_sum, "max": tf.reduce_max, "min": tf.reduce_min}


def merged_results(metric_sets: Iterable[Any]) -> dict[str, Any]:
    """Combines the metrics of several actors into one result for each metric. No metric changes.

    Counters are added, and windows are pooled. Metrics with `buffer_size=None` combine exactly. To
    combine saved metrics, first restore each actor's checkpoint into a set of its own.

    Args:
        metric_sets: A `MetricSet` or a list of metrics for each actor. They must agree in names,
            classes and all settings but `batch_size`. A class of your own needs `merge_rules`.
            Functions such as `per_step` cannot be compared, and are assumed to be the same.

    Returns:
        A dict from each metric's name to its result, as tensors. A statistic for which no actor has
        an episode is NaN, in float64 if the metric's `dtype` is an integer type.
    """
    actors = [{member.name: member for member in members_in(metrics)} for metrics in metric_sets]
    if not actors:
        raise ValueError("metric_sets is empty; pass at least one set.")
    for index, actor in enumerate(actors):
        if actor.keys() != actors[0].keys():
            raise ValueError(
                f"Sets 0 and {index} do not match: only one of them has "
                f"{', '.join(sorted(actor.keys() ^ actors[0].keys()))}. Give every actor the same "
                "metrics."
            )
    return {name: _merge([actor[name] for actor in actors]) for name in actors[0]}


def _merge(members: Sequence[Any]) -> Any:
    first, metrics = members[0], [member.metric for member in members]
    if len(set(map(id, metrics))) < len(metrics):
        raise ValueError(
            f"The same {first.name} is given twice, and would count twice. Pass each actor's "
            "metrics once."
        )
    _check_match(first.name, [{"class": type(metric).__name__} for metric in metrics])
    return _merge_by_rules(metrics) if first.is_custom else _merge_slots([m.slot for m in members])


def _merge_slots(slots: Sequence[Slot]) -> Any:
    settings = [settings_of(slot) for slot in slots]
    _check_match(slots[0].name, settings)
    # One that has left a setting open has seen no step, and has nothing to add.
    slots = [s for s, its in zip(slots, settings, strict=True) if None not in its.values()] or slots
    xp, contents, spec = tracing.arrays(), [], slots[0].spec
    for slot in slots:
        with slot.engine.reading() as ledger:
            contents += [[xp.concat([part]) for part in ledger.stacked(xp, [slot])[0]]]  # Copies.
    with np.errstate(all="ignore"):
        view = slots[0].store.merge(xp, *map(xp.concat, zip(*contents, strict=True)))
        result, count = spec.value(xp, view)
    # Counts, sums and lists of actions are true of no values too.
    is_total = isinstance(spec.keep, Count) or spec.report == Statistic("sum") or spec.learns_from
    return _nan_if_empty(tracing.as_tensors(result), None if is_total else count)


def _nan_if_empty(result: Any, count: Any) -> Any:
    """A mean of 0, or an extreme at its dtype's limit, would look like a real result."""
    if isinstance(count, dict):  # Each group has its own.
        return {group: _nan_if_empty(result[group], count[group]) for group in result}
    if count is None or (tf.executing_eagerly() and count > 0):
        return result

    def of_leaf(leaf: tf.Tensor) -> tf.Tensor:
        floats = leaf if leaf.dtype.is_floating else tf.cast(leaf, tf.float64)
        return tf.where(count > 0, floats, np.nan)

    return tf.nest.map_structure(of_leaf, tracing.as_tensors(result))


def settings_of(slot: Slot) -> dict[str, Any]:
    """What must agree for two slots to be merged, as JSON. None is a setting left open."""
    spec = slot.spec
    return {
        "buffer_size": getattr(spec.keep, "size", spec.keep.covers),
        **spec.describe(),
        "statistic": str(spec.report) if isinstance(spec.report, Statistic) else "",
        "dtype": getattr(spec.dtype, "name", ""),
        "whole_games": bool(spec.signal.whole_games),
    }


def _check_match(name: str, settings: Sequence[dict[str, Any]]) -> None:
    for key in settings[0]:
        values = [(index, s[key]) for index, s in enumerate(settings) if s.get(key) is not None]
        for index, value in values:
            if value != values[0][1]:
                raise ValueError(
                    f"Sets {values[0][0]} and {index} do not match: the {key} of {name} is "
                    f"{values[0][1]!r} in one and {value!r} in the other. Give every actor the "
                    "same settings."
                )


def rules_of(metric: Any, merged_otherwise: Sequence[tf.Variable] = ()) -> dict[str, str]:
    """Its `merge_rules`. Raises unless they cover all its other variables."""
    rules = dict(getattr(metric, "merge_rules", {}))
    ruled = {*(id(getattr(metric, name, None)) for name in rules), *map(id, merged_otherwise)}
    unruled = [v.name for v in getattr(metric, "variables", ()) if id(v) not in ruled]
    if not ruled or unruled or not set(rules.values()) <= RULES.keys():
        raise ValueError(
            f"{metric.name} declares no merge rule for {', '.join(unruled) or 'its state'}. Give "
            f"{type(metric).__name__} `merge_rules`, which maps each attribute that holds a "
            f"variable to one of {', '.join(RULES)}."
        )
    return rules


def _merge_by_rules(metrics: Sequence[Any]) -> Any:
    """`result()` of a shallow copy of the first metric, whose variables are the merged ones."""
    first = metrics[0]
    merged = copy.copy(first)
    for attribute, rule in rules_of(first).items():
        value = RULES[rule](tf.stack([getattr(metric, attribute) for metric in metrics]), axis=0)
        tracing.set_untracked(merged, attribute, tf.Variable(value, trainable=False))
    # The instance's own methods might be bound to the original.
    count = None if member_of(first).is_foreign else type(first).count(merged)
    return _nan_if_empty(
        type(first).result(merged), None if count is None else tf.reduce_sum(count)
    )
