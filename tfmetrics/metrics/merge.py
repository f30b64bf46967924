"""Results over the metrics of independent actors."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf

from tfmetrics import graph
from tfmetrics.metrics.base import TFStepMetric
from tfmetrics.metrics.builtin import BuiltinMetric, is_stock
from tfmetrics.metrics.metric_set import check_names, members_of

_RULES = {"sum": tf.reduce_sum, "max": tf.reduce_max, "min": tf.reduce_min}


def merged_results(metric_sets: Iterable[Any]) -> dict[str, Any]:
    """The results that the actors' states give together, by name. No state changes.

    Counters add, a window is the union of the actors' windows, and statistics of all episodes
    combine exactly. For saved state, restore each actor's checkpoint into a set of its own.

    Args:
        metric_sets: a `MetricSet` or a list of metrics for each actor. They must match in all but
            batch size, and a user's own metric must have `merge_rules`.
    """
    actors = []
    for metric_set in metric_sets:
        members = members_of(metric_set)
        if not all(isinstance(member, TFStepMetric) for member in members):
            raise ValueError(f"metric_sets must hold sets of metrics, but holds {metric_set!r}.")
        check_names(members)
        actors.append({member.name: member for member in members})
    if not actors:
        raise ValueError("metric_sets is empty; pass at least one set.")
    for index, actor in enumerate(actors):
        if actor.keys() != actors[0].keys():
            raise ValueError(
                f"Sets 0 and {index} do not match: only one of them has "
                f"{', '.join(sorted(actor.keys() ^ actors[0].keys()))}."
            )
    return {name: _merge([actor[name] for actor in actors]) for name in actors[0]}


def _merge(metrics: Sequence[Any]) -> Any:
    first = metrics[0]
    if len(set(metrics)) < len(metrics):
        raise ValueError(f"The same {first.name} is given twice, and would count twice.")
    _check_match(first.name, [{"class": type(metric).__name__} for metric in metrics])
    return _merge_builtin(metrics) if is_stock(first) else _merge_by_rules(metrics)


def _merge_builtin(metrics: Sequence[BuiltinMetric]) -> Any:
    descriptions = [metric._describe() for metric in metrics]
    _check_match(metrics[0].name, descriptions)
    # A histogram that has seen no action has no shape yet, and nothing to add.
    shaped = [m for m, d in zip(metrics, descriptions, strict=True) if d.get("actions", True)]
    metrics = shaped or metrics
    states = [metric._engine.read(("state", metric), metric._stacked_state) for metric in metrics]
    stacked = [tf.concat(parts, axis=0) for parts in zip(*states, strict=True)]
    return metrics[0]._result_of(metrics[0]._stores[0].merge(*stacked))


def _check_match(name: str, descriptions: Sequence[dict[str, Any]]) -> None:
    for key in descriptions[0]:
        values = [(index, d[key]) for index, d in enumerate(descriptions)]
        if key == "actions":
            values = [(index, value) for index, value in values if value is not None]
        for index, value in values:
            if value != values[0][1]:
                raise ValueError(
                    f"Sets {values[0][0]} and {index} do not match: the {key} of {name} is "
                    f"{values[0][1]!r} in one and {value!r} in the other."
                )


def _merge_by_rules(metrics: Sequence[TFStepMetric]) -> Any:
    """`result()` of a shallow copy of the first metric, whose variables are the merged ones."""
    first = metrics[0]
    rules = first.merge_rules
    ruled = {id(getattr(first, attribute, None)) for attribute in rules}
    unruled = [variable.name for variable in first.variables if id(variable) not in ruled]
    if not rules or unruled or not set(rules.values()) <= _RULES.keys():
        raise ValueError(
            f"{first.name} declares no merge rule for {', '.join(unruled) or 'its state'}. Give "
            f"{type(first).__name__} `merge_rules`, which maps each attribute that holds a "
            f"variable to one of {', '.join(_RULES)}."
        )
    merged = copy.copy(first)
    for attribute, rule in rules.items():
        value = _RULES[rule](tf.stack([getattr(metric, attribute) for metric in metrics]), axis=0)
        graph.set_untracked(merged, attribute, tf.Variable(value, trainable=False))
    return type(first).result(merged)  # The instance's own might be bound to the original.
