"""Combining the metrics of independent actors: for a result, or into a learner's own."""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypedDict

import numpy as np
import tensorflow as tf

from tfmetrics.core.accumulators import Parts
from tfmetrics.core.arrays import HOST, align
from tfmetrics.core.nests import Nest
from tfmetrics.core.reset_bias import NUM_SHARED
from tfmetrics.core.spec import Spec
from tfmetrics.core.statistics import Statistic
from tfmetrics.engine import absence, reads
from tfmetrics.engine.audit import are_biased
from tfmetrics.engine.group import MetricGroup
from tfmetrics.engine.handles import BuiltinHandle, MetricHandle, Metrics, handles_in
from tfmetrics.engine.state import write
from tfmetrics.runtime import tracing

_RULES = {"sum": tf.reduce_sum, "max": tf.reduce_max, "min": tf.reduce_min}


class MetricSnapshot(TypedDict):
    """What one metric has gathered, in JSON values. Numbers that JSON lacks are texts.

    Attributes:
        contents: the condensed content of each replica that has any.
        variables: by attribute, the values of those that have `merge_rules`.
        has_key: whether its info key has come.
        cuts: the shared `ResetStats` of its group's audit.
    """

    settings: dict[str, Any]
    contents: list[list[Any]]
    variables: dict[str, Any]
    has_key: bool
    cuts: list[Any]


def merged_results(metric_sets: Iterable[Metrics]) -> dict[str, Nest]:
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
    actors = [{handle.name: handle for handle in handles_in(metrics)} for metrics in metric_sets]
    if not actors:
        raise ValueError("metric_sets is empty; pass at least one set.")
    for index, actor in enumerate(actors):
        if actor.keys() != actors[0].keys():
            raise ValueError(
                f"Sets 0 and {index} do not match: only one of them has "
                f"{', '.join(sorted(actor.keys() ^ actors[0].keys()))}. Give every actor the same "
                "metrics."
            )
    return {name: _merged_seeds([actor[name] for actor in actors]) for name in actors[0]}


@contextlib.contextmanager
def draining(handles: Sequence[MetricHandle]) -> Iterator[dict[str, MetricSnapshot]]:
    """Gives the metrics' snapshots by name, and then empties them, unless the block raises."""
    with _changing(handles) as groups:
        for group in groups:
            group.check()
        yield {handle.name: _snapshot_of(handle) for handle in handles}
        for handle in handles:
            if handle.builtin:  # The audit keeps its counts, so frequent drains hide no fault.
                handle.builtin.group.reset([handle.builtin.state], clears_errors=False)
            if handle is not handle.builtin:
                handle.reset()


@contextlib.contextmanager
def merging(
    handles: Sequence[MetricHandle], snapshots: Mapping[str, MetricSnapshot], counts: Sequence[Any]
) -> Iterator[None]:
    """Raises unless the snapshots fit the metrics, and adds them unless the block raises.

    `counts` are the steps, episodes and dropped episodes that the actor's progress has gained.
    """
    # A metric that takes no steps, such as the Keras Mean of a loss, may be the learner's alone.
    handles = [handle for handle in handles if handle.takes_steps or handle.name in snapshots]
    names = {handle.name for handle in handles}
    if differing := names ^ snapshots.keys():
        sides = [f"only the {'learner' if n in names else 'actor'} has {n}" for n in differing]
        raise _misfit(", and ".join(sorted(sides)))
    with _changing(handles):
        changes = [each for handle in handles for each in _changes(handle, snapshots[handle.name])]
        yield
        for change in changes:
            change()
        reset_stats = {h.builtin.group: snapshots[h.name]["cuts"] for h in handles if h.builtin}
        for group, theirs in reset_stats.items():
            group.is_used = group.was_loaded = True
            steps, episodes, dropped = counts
            write(group.audit.merging(steps, episodes, dropped, theirs))


@contextlib.contextmanager
def _changing(handles: Sequence[MetricHandle]) -> Iterator[list[MetricGroup]]:
    groups = list(dict.fromkeys(handle.builtin.group for handle in handles if handle.builtin))
    with contextlib.ExitStack() as held:
        for group in groups:
            held.enter_context(group.changing())
        yield groups


def _settings(handle: MetricHandle) -> dict[str, Any]:
    """What must agree for two metrics to be merged, as JSON."""
    settings: dict[str, Any] = {"class": type(handle.metric).__name__}
    if handle is not handle.builtin:
        settings["merge_rules"] = rules = _rules_of(handle)
        settings["shapes"] = {name: list(getattr(handle.metric, name).shape) for name in rules}
    if handle.builtin:
        spec = handle.builtin.state.spec
        settings |= {
            "buffer_size": getattr(spec.accumulator, "size", spec.accumulator.describe()["covers"]),
            "statistic": str(spec.statistic) if isinstance(spec.statistic, Statistic) else "",
            **spec.describe(),
            "dtype": getattr(spec.dtype, "name", ""),
            "whole_games": bool(spec.signal.whole_games),
        }
    return settings


def _difference(name: str, one: Mapping[str, Any], other: Mapping[str, Any]) -> tuple[str, ...]:
    """The first setting that differs, and its two values; or nothing."""
    for key, value in one.items():
        is_open = key == "actions" and None in (value, other.get(key))  # No action has been seen.
        if other.get(key) != value and not is_open:
            return f"the {key} of {name}", repr(value), repr(other.get(key))
    return ()


def _rules_of(handle: MetricHandle) -> dict[str, str]:
    """Its `merge_rules`. Raises unless they cover all its own variables."""
    metric, builtin = handle.metric, handle.builtin
    rules = dict(getattr(metric, "merge_rules", {}))
    ruled = {id(getattr(metric, name, None)) for name in rules}
    ruled |= set(map(id, builtin.group.variables(builtin.state) if builtin else ()))
    unruled = [v.name for v in getattr(metric, "variables", ()) if id(v) not in ruled]
    if not ruled or unruled or not set(rules.values()) <= _RULES.keys():
        raise ValueError(
            f"{metric.name} declares no merge rule for {', '.join(unruled) or 'its state'}. Give "
            f"{type(metric).__name__} `merge_rules`, which maps each attribute that holds a "
            f"variable to one of {', '.join(_RULES)}."
        )
    return rules


def _merged_seeds(handles: Sequence[MetricHandle]) -> Nest:
    """A metric that has a copy for each seed gives a list, as in a set's results."""
    if len({len(handle.copies) for handle in handles}) > 1:
        raise ValueError(f"The sets do not match: they differ in the seeds of {handles[0].name}.")
    results = [*map(_merged, zip(*([each, *each.copies] for each in handles), strict=True))]
    return results if handles[0].copies else results[0]


def _merged(handles: Sequence[MetricHandle]) -> Nest:
    first, settings = handles[0], [_settings(handle) for handle in handles]
    if len({id(handle.metric) for handle in handles}) < len(handles):
        raise ValueError(
            f"The same {first.name} is given twice, and would count twice. Pass each actor's "
            "metrics once."
        )
    known = next((i for i, each in enumerate(settings) if each.get("actions", True)), 0)
    for index, theirs in enumerate(settings):
        if difference := _difference(first.name, settings[known], theirs):
            raise ValueError(
                "Sets {} and {} do not match: {} is {} in one and {} in the other. Give every "
                "actor the same settings.".format(known, index, *difference)
            )
    if first is first.builtin:  # One that has seen no action has nothing to add.
        seen = [h for h, its in zip(handles, settings, strict=True) if its.get("actions", True)]
        return _merged_builtins([each.builtin for each in seen or handles if each.builtin])
    if first.builtin:
        raise ValueError(
            f"{first.name} is a subclass of a built-in metric, whose result cannot be merged. "
            "Declare it with EpisodeMetric, or merge its snapshots with a StatsReporter."
        )
    merged = copy.copy(first.metric)  # Its variables become the merged ones.
    for name, rule in settings[0]["merge_rules"].items():
        value = _RULES[rule](tf.stack([getattr(each.metric, name) for each in handles]), axis=0)
        tracing.set_untracked(merged, name, tf.Variable(value, trainable=False))
    kind = type(merged)  # The instance's own methods might be bound to the original.
    count = kind.count(merged) if first.replicas else None
    return _nan_if_empty(kind.result(merged), None if count is None else tf.reduce_sum(count))


def _merged_builtins(handles: Sequence[BuiltinHandle]) -> Nest:
    xp, stacked, has_fault = tracing.arrays(), [], False
    for handle in handles:
        with reads.checked(handle.group):
            content, reset_stats = reads.stacked(xp, handle.group, [handle.state])
            stacked.append([xp.concat([part]) for part in (*content, *reset_stats)])  # Copies.
            has_fault |= handle.group.audit.has_fault()
    *content, all_stats = (xp.concat(parts) for parts in zip(*stacked, strict=True))
    first = next(
        (each for each in handles if each.state.key and each.state.key.was_seen), handles[0]
    )
    spec, is_biased = first.state.spec, are_biased(xp, all_stats)
    with np.errstate(all="ignore"):
        view = first.state.store.merge(xp, *content)
        audit = first.group.audit
        result, count = absence.value(xp, first.state, view, audit, is_biased, has_fault)
    is_total = not spec.can_mislead or spec.statistic == Statistic("sum")  # True of no values too.
    return _nan_if_empty(tracing.as_tensors(result), None if is_total else count)


def _nan_if_empty(result: Nest, count: Nest) -> Nest:
    """A mean of 0, or an extreme at its dtype's limit, would look like a real result."""
    if isinstance(count, dict):  # Each group has its own.
        return {group: _nan_if_empty(result[group], count[group]) for group in result}
    if count is None or (tf.executing_eagerly() and np.all(count > 0)):
        return result

    def of_leaf(leaf: tf.Tensor) -> tf.Tensor:
        floats = leaf if leaf.dtype.is_floating else tf.cast(leaf, tf.float64)
        return tf.where(align(count > 0, floats), floats, np.nan)

    return tf.nest.map_structure(of_leaf, tracing.as_tensors(result))


def _snapshot_of(handle: MetricHandle) -> MetricSnapshot:
    settings, cuts, has_key = _settings(handle), [], False
    contents: list[Parts] = []
    if handle.builtin:
        state, audit = handle.builtin.state, handle.builtin.group.audit
        contents = [state.store.content(HOST, each.read()) for each in state.states]
        contents = [state.store.compact(content) for content in contents if content[0].any()]
        reset_stats = np.max([each.read()[0] for each in audit.reset_stats], axis=0)
        cuts = reset_stats[:NUM_SHARED].tolist()
        has_key = bool(state.key and state.key.was_seen)
    names = settings.get("merge_rules", ())
    return MetricSnapshot(
        settings=settings,
        contents=[[_as_json(part) for part in content] for content in contents],
        variables={name: _as_json(getattr(handle.metric, name).numpy()) for name in names},
        has_key=has_key,
        cuts=cuts,
    )


def _as_json(numbers: np.ndarray) -> Any:
    if np.isfinite(numbers).all():
        return numbers.tolist()
    return np.where(np.isfinite(numbers), np.array(numbers, object), numbers.astype(str)).tolist()


def _changes(handle: MetricHandle, snapshot: MetricSnapshot) -> list[Callable[[], object]]:
    """The calls that add the snapshot, which can no longer fail. Raises if it does not fit."""
    ours, builtin = _settings(handle), handle.builtin
    theirs = snapshot["settings"] | {"actions": None}  # The spec sees to those.
    if difference := _difference(handle.name, ours, theirs):
        raise _misfit("{0} is {2} on the actor and {1} on the learner".format(*difference))
    changes: list[Callable[[], object]] = []
    if builtin and snapshot["contents"]:
        spec = builtin.state.spec.restored(snapshot["settings"])
        content = _appended(builtin, spec, snapshot["contents"])
        changes.append(functools.partial(_load, builtin, spec, content, snapshot["has_key"]))
    if handle is not builtin and handle.replicas and handle.replicas.span_workers:
        raise ValueError(
            f"{handle.name} is a metric class of your own, whose variables a single worker cannot "
            "read. Use built-in metrics on a learner that has several workers."
        )
    for name, rule in ours.get("merge_rules", {}).items():
        variable = getattr(handle.metric, name)
        sent = np.array(snapshot["variables"][name], variable.numpy().dtype)
        both = tf.stack([variable, tf.constant(sent)])
        changes.append(functools.partial(variable.assign, _RULES[rule](both, axis=0)))
    return changes


def _appended(builtin: BuiltinHandle, spec: Spec, contents: Sequence[Sequence[Any]]) -> Parts:
    """The content of the first replica, with these after it."""
    state, accumulator = builtin.state, spec.accumulator
    is_reshaped = accumulator != state.spec.accumulator  # Only an empty state changes its shape.
    with np.errstate(all="ignore"):
        content = (
            accumulator.empty()
            if is_reshaped
            else state.store.content(HOST, state.states[0].read())
        )
        for later in contents:
            parts = [np.array(new, old.dtype) for new, old in zip(later, content, strict=True)]
            content = accumulator.appended(content, parts)
    return content


def _load(builtin: BuiltinHandle, spec: Spec, content: Parts, has_key: bool) -> None:
    state = builtin.state
    builtin.group.adopt(state, spec)
    if state.key and has_key:
        state.key.was_seen = True
    first = state.states[0]
    write([(first, edit) for edit in state.store.load(HOST, first.read(), content)])


def _misfit(difference: str) -> ValueError:
    return ValueError(
        f"The snapshot does not fit the learner: {difference}. Nothing was merged. Give the actors "
        "and the learner the same metrics."
    )
