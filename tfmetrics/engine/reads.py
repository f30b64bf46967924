"""Reading a group's metrics: contents of replicas, views that merge them, values and results."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf

from tfmetrics.core import layout, reset_bias
from tfmetrics.core.accumulators import Moments, Parts, View
from tfmetrics.core.arrays import HOST, Array, Arrays
from tfmetrics.core.nests import Nest
from tfmetrics.core.spec import Value
from tfmetrics.core.statistics import MEAN
from tfmetrics.core.windows import Window
from tfmetrics.engine import absence
from tfmetrics.engine.audit import are_biased
from tfmetrics.engine.group import MetricGroup
from tfmetrics.engine.metric_state import MetricState
from tfmetrics.engine.state import State, reading
from tfmetrics.runtime import tracing

_unconverted = tf.autograph.experimental.do_not_convert


@contextlib.contextmanager
def checked(group: MetricGroup) -> Iterator[None]:
    """Holds the group for a read, and raises or warns of what its transitions have shown."""
    with group.holding():
        group.user_updates.check_may_read()
        if tf.executing_eagerly():
            yield
            group.check()  # Only now, since other workers may have waited for this one.
        else:
            checks = [] if tracing.needs_static_shapes() else group.audit.assertions()
            with tf.control_dependencies(checks):
                yield


@_unconverted
def values(group: MetricGroup, metrics: Sequence[MetricState]) -> list[Value]:
    """The metrics' values over all replicas: NumPy arrays in eager code, and else tensors."""
    if tf.executing_eagerly() and not group.replicas.strategy:
        return _local_values(group, metrics)
    if context := group.replicas.own_context():
        return context.merge_call(lambda _: values(group, metrics))
    with checked(group), np.errstate(all="ignore"):
        xp, audit = tracing.arrays(), group.audit
        merged, is_biased = views(xp, group, metrics)
        has_fault = audit.has_fault()
        pairs = zip(metrics, merged, strict=True)
        return [absence.value(xp, *pair, audit, is_biased, has_fault) for pair in pairs]


def results(group: MetricGroup, metrics: Sequence[MetricState]) -> list[Nest]:
    """The results of their `values`, as tensors."""
    if group.replicas.strategy or not tf.executing_eagerly():
        return _merged_results(group, metrics)
    if group.in_variables:
        return _as_results(metrics, _local_values(group, metrics))
    with group.lock:
        group.user_updates.check_may_read()
        # Most results stay as they are until an episode ends, and tensors are slow to make.
        audit, cache = group.audit, group.results
        counts = audit.on_host[0].arrays[0].tolist()[layout.EPISODES :]
        counts.append(audit.reset_stats[0].arrays[0].tolist())
        stale = [metric for metric in metrics if metric not in cache or cache[metric][0] != counts]
        if not stale:
            return [cache[metric][1] for metric in metrics]
        fresh = dict(zip(stale, _as_results(stale, _local_values(group, stale)), strict=True))
        for metric, result in fresh.items():
            if _changes_only_with_episodes(group, metric) and isinstance(result, tf.Tensor):
                cache[metric] = counts, result
        return [fresh[metric] if metric in fresh else cache[metric][1] for metric in metrics]


def views(
    xp: Arrays, group: MetricGroup, metrics: Sequence[MetricState]
) -> tuple[list[View], Array]:
    """Each metric's content, merged over all replicas, and whether resets have biased episodes."""
    if xp is HOST and group.replicas.count == 1:
        return _local_views(group, metrics, _parts(group, metrics), with_spreads=True)
    *contents, (reset_stats,) = stacked(xp, group, metrics)
    merged = [m.store.merge(xp, *each) for m, each in zip(metrics, contents, strict=True)]
    return merged, are_biased(xp, reset_stats)


def stacked(xp: Arrays, group: MetricGroup, metrics: Sequence[MetricState]) -> list[list[Array]]:
    """Each metric's content and then the reset stats, from every replica along a new first axis."""
    if xp is not HOST:
        for metric in metrics:
            group.adopt(metric, metric.spec.with_fixed_shapes())
    parts = _parts(group, metrics)
    local = [
        [*(m.store.content(xp, parts[m.states[replica]]) for m in metrics), parts[reset_stats]]
        for replica, reset_stats in enumerate(group.audit.reset_stats)
    ]
    joined = iter(group.replicas.stack(xp, [[*itertools.chain(*each)] for each in local]))
    return [list(itertools.islice(joined, len(content))) for content in local[0]]


@_unconverted
def _merged_results(group: MetricGroup, metrics: Sequence[MetricState]) -> list[Nest]:
    if context := group.replicas.own_context():  # So that all replicas get the very same.
        return context.merge_call(lambda _: _merged_results(group, metrics))
    return _as_results(metrics, values(group, metrics))


def _local_values(group: MetricGroup, metrics: Sequence[MetricState]) -> list[Value]:
    """`values` of a single replica in eager code, which may be asked for at every step."""
    audit = group.audit
    with group.lock, np.errstate(all="ignore"):
        group.user_updates.check_may_read()
        parts = _parts(group, metrics)
        audit.check(0, parts[audit.in_graphs[0]][0], group.streams.own.batch_size or 0)
        merged, is_biased = _local_views(group, metrics, parts, with_spreads=False)
        pairs = zip(metrics, merged, strict=True)
        return [
            absence.value(HOST, metric, view, audit, is_biased, False) for metric, view in pairs
        ]


def _local_views(
    group: MetricGroup,
    metrics: Sequence[MetricState],
    parts: dict[State, Parts],
    with_spreads: bool,
) -> tuple[list[View], bool]:
    found: list[View] = []
    for metric in metrics:
        store, own = metric.store, parts[metric.states[0]]
        if isinstance(store, Window):
            found.append(store.view(own, may_hold_unknown=group.was_loaded))
        elif isinstance(store, Moments):
            found.append(store.view(own, with_spreads or metric.spec.statistic != MEAN))
        else:
            found.append(store.view(own))
    (stats,) = parts[group.audit.reset_stats[0]]
    if group.seeds:
        return found, are_biased(HOST, stats[None])
    return found, reset_bias.is_biased(reset_bias.ResetStats(*stats.tolist()))  # This is quicker.


def _parts(group: MetricGroup, metrics: Sequence[MetricState]) -> dict[State, Parts]:
    """The parts of the metrics' states and of the audit's, read with one op."""
    if (key := tuple(metrics)) not in group.readers:
        own = (state for metric in metrics for state in metric.states)
        group.readers[key] = reading([*own, *group.audit.reset_stats, *group.audit.in_graphs])
    return group.readers[key]()


def _changes_only_with_episodes(group: MetricGroup, metric: MetricState) -> bool:
    signal = metric.spec.signal
    is_users = getattr(metric.spec.statistic, "name", None) == "apply"  # It may read variables.
    return (
        signal.of_episodes
        and signal.rule is group.audit.rule
        and not (is_users or metric.why_absent)
    )


def _as_results(metrics: Sequence[MetricState], read: Sequence[Value]) -> list[Nest]:
    pairs = zip(metrics, read, strict=True)
    return [tracing.as_tensors(metric.spec.result(value)) for metric, value in pairs]
