"""Results over the metrics of independent actors."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.core.statistics import Statistic
from tfmetrics.engine.members import members_in
from tfmetrics.engine.slot import Slot
from tfmetrics.runtime import tracing

_RULES = {"sum": tf.reduce_sum, "max": tf.reduce_max, "min": tf.reduce_min}


def merged_results(metric_sets: Iterable[Any]) -> dict[str, Any]:
    """The results that the actors' states give together, by name. No state changes.

    Counters add, a window is the union of the actors' windows, and statistics of all episodes
    combine exactly. For saved state, restore each actor's checkpoint into a set of its own.

    Args:
        metric_sets: a `MetricSet` or a list of metrics for each actor. They must match in all but
            batch size, and a user's own metric must have `merge_rules`.
    """
    actors = [{member.name: member for member in members_in(metrics)} for metrics in metric_sets]
    if not actors:
        raise ValueError("metric_sets is empty; pass at least one set.")
    for index, actor in enumerate(actors):
        if actor.keys() != actors[0].keys():
            raise ValueError(
                f"Sets 0 and {index} do not match: only one of them has "
                f"{', '.join(sorted(actor.keys() ^ actors[0].keys()))}."
            )
    return {name: _merge([actor[name] for actor in actors]) for name in actors[0]}


def _merge(members: Sequence[Any]) -> Any:
    first, metrics = members[0], [member.metric for member in members]
    if len(set(map(id, metrics))) < len(metrics):
        raise ValueError(f"The same {first.name} is given twice, and would count twice.")
    _check_match(first.name, [{"class": type(metric).__name__} for metric in metrics])
    return _merge_by_rules(metrics) if first.is_custom else _merge_slots([m.slot for m in members])


def _merge_slots(slots: Sequence[Slot]) -> Any:
    settings = [_settings(slot) for slot in slots]
    _check_match(slots[0].name, settings)
    # One that has left a setting open has seen no step, and has nothing to add.
    slots = [s for s, its in zip(slots, settings, strict=True) if None not in its.values()] or slots
    xp, contents = tracing.arrays(), []
    for slot in slots:
        with slot.engine.reading() as ledger:
            contents += [[xp.concat([part]) for part in ledger.stacked(xp, [slot])[0]]]  # Copies.
    with np.errstate(all="ignore"):
        view = slots[0].store.merge(xp, *map(xp.concat, zip(*contents, strict=True)))
        return tracing.as_tensors(slots[0].spec.value(xp, view).result)


def _settings(slot: Slot) -> dict[str, Any]:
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
                    f"{values[0][1]!r} in one and {value!r} in the other."
                )


def _merge_by_rules(metrics: Sequence[Any]) -> Any:
    """`result()` of a shallow copy of the first metric, whose variables are the merged ones."""
    first = metrics[0]
    rules = getattr(first, "merge_rules", {})
    ruled = {id(getattr(first, attribute, None)) for attribute in rules}
    unruled = [v.name for v in getattr(first, "variables", ()) if id(v) not in ruled]
    if not rules or unruled or not set(rules.values()) <= _RULES.keys():
        raise ValueError(
            f"{first.name} declares no merge rule for {', '.join(unruled) or 'its state'}. Give "
            f"{type(first).__name__} `merge_rules`, which maps each attribute that holds a "
            f"variable to one of {', '.join(_RULES)}."
        )
    merged = copy.copy(first)
    for attribute, rule in rules.items():
        value = _RULES[rule](tf.stack([getattr(metric, attribute) for metric in metrics]), axis=0)
        tracing.set_untracked(merged, attribute, tf.Variable(value, trainable=False))
    return type(first).result(merged)  # The instance's own might be bound to the original.
