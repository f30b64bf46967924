"""How sets, reporters and recorders see a metric. Only here are the three kinds told apart."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.core.accumulators import Count, CountView
from tfmetrics.core.arrays import HOST, Arrays
from tfmetrics.core.seeds import across_seeds
from tfmetrics.core.series import Series, scalars
from tfmetrics.core.signals import REWARD, PerEpisode, info_keys_of
from tfmetrics.core.spec import Spec, Value
from tfmetrics.core.statistics import MEAN, Summary
from tfmetrics.core.transitions import Axes, for_classes
from tfmetrics.engine import reads
from tfmetrics.engine.group import MetricGroup
from tfmetrics.engine.metric_state import MetricState
from tfmetrics.engine.rollouts import for_each_step
from tfmetrics.engine.user_updates import UserUpdate
from tfmetrics.runtime import tracing
from tfmetrics.runtime.distribute import Replicas
from tfmetrics.trajectory import TrajectoryLike

# Ours, one of TF-Agents or Keras, or any object with a name, `result()` and `reset()`.
Metric = Any
Metrics = Metric | Iterable[Metric]  # One, a set, or a list of metrics and sets.
Naming = Callable[[Arrays, Value], list[Series]]


class MetricHandle:
    """What is known of a metric of any kind.

    Attributes:
        series: names the parts of a value.
        replicas: None unless it is a `TFStepMetric` of ours.
        builtin: the built-in metric that it is, or is a subclass of.
        call: its own code that takes trajectories. With None, a group or nobody takes them.
        owner: the name of its set.
        copies: if it serves only the first of many seeds, those that serve the others.
        seed_counts: for a counter of many seeds, what counts for each.
    """

    series: Naming
    replicas: Replicas | None = None
    builtin: "BuiltinHandle | None" = None
    call: UserUpdate | None = None
    owner: str | None = None
    copies: Sequence["MetricHandle"] = ()
    seed_counts: "BuiltinHandle | None" = None

    def __init__(self, metric: Metric, prefix: str | None) -> None:
        self.metric, self.prefix = metric, prefix

    @property
    def name(self) -> str:
        return self.metric.name

    @property
    def fed(self) -> "BuiltinHandle | None":
        """Its `builtin`, if that takes the very trajectories that the metric is given."""
        return None if self.call else self.builtin

    @property
    def takes_steps(self) -> bool:
        """A metric of Keras does not."""
        return bool(self.call or self.builtin)

    @property
    def companions(self) -> list["MetricHandle"]:
        """Those that hold further state of its seeds."""
        return [*self.copies, *filter(None, [self.seed_counts])]

    def all_series(self, xp: Arrays, value: Value) -> list[Series]:
        """The `series` of its value, joined with those of its `companions`."""
        if self.seed_counts:
            return self.seed_counts.series(xp, self.seed_counts.value())
        own = [] if value.result is None else self.series(xp, value)
        others = [each.all_series(xp, each.value()) for each in self.copies]
        return across_seeds(xp, [own, *others]) if others else own

    def value(self) -> Value:
        count = getattr(self.metric, "count", None)
        count = count() if callable(count) else None  # It may be a variable that means anything.
        return Value(self.metric.result(), None if count is None else tf.reduce_sum(count))

    def reset(self) -> tf.Operation | None:
        return self.metric.reset()

    def observe(self, trajectory: TrajectoryLike, axes: Axes) -> TrajectoryLike:
        """Feeds it, unless a set owns it."""
        self.check_not_owned()
        fed = self.fed
        return fed.group.observe(trajectory, axes) if fed else self.feed(trajectory, axes)

    def feed(self, trajectory: TrajectoryLike, axes: Axes) -> TrajectoryLike:
        """Shows its own code a trajectory. Info keys that it reads as numbers stay exact."""
        assert self.call is not None
        sources = self.builtin.state.spec.signal.sources() if self.builtin else ()
        exact_keys = info_keys_of(source for source in sources if source.is_optional)
        return self.call(for_classes(trajectory, exact_keys), axes)

    def check_not_owned(self) -> None:
        if self.owner:
            raise ValueError(owned_error(self.name))


class BuiltinHandle(MetricHandle):
    """A metric whose state is all there is to it. Its `group` is its own, until it joins a set."""

    replicas: Replicas
    emptied_by: Callable[[], object] | None = None  # Gives what each report empties it, if any.

    def __init__(
        self, of: MetricHandle, spec: Spec, replicas: Replicas, batch_size: int | None = None
    ) -> None:
        """Takes the metric and its naming from `of`."""
        super().__init__(of.metric, of.prefix)
        self.series, self.replicas = of.series, replicas
        self.state = MetricState(of.name, spec, replicas, batch_size)
        self.builtin, self.group = self, MetricGroup([self.state], replicas)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"emptied_by": None}

    @property
    def is_mean_return(self) -> bool:
        spec = self.state.spec
        signal = dataclasses.replace(spec.signal, whole_games=None, seeds=0)
        return spec.statistic == MEAN and signal == PerEpisode(REWARD)

    def summary(self) -> Summary:
        """That of the values that it covers, on all replicas. For eager code."""
        with reads.checked(self.group), np.errstate(all="ignore"):
            (view,), _ = reads.views(HOST, self.group, [self.state])
            assert not isinstance(view, CountView)
            summary = view if isinstance(view, Summary) else view.summary()
            return summary.pooled() if self.state.spec.signal.seeds else summary

    def know_key_with(self, other: "BuiltinHandle") -> None:
        """From now on, an info key that has come to either has come to both. It must be unused."""
        self.state.key = other.state.key

    def value(self) -> Value:
        return reads.values(self.group, [self.state])[0]

    def reset(self) -> tf.Operation | None:
        return self.group.reset([self.state], clears_errors=len(self.group.metrics) == 1)

    def local_count(self) -> int:
        """This worker's share of the count, which it can read by itself."""
        with tracing.outside_graphs(), self.group.holding():
            views = (self.state.store.view(each.read()) for each in self.state.states)
            return sum(int(view.count.sum()) for view in views)


class SubclassHandle(MetricHandle):
    """A user's subclass of `TFStepMetric`, or of a built-in metric whose methods it replaces."""

    def __init__(
        self, metric: Metric, prefix: str | None, call: UserUpdate | None, series: Naming
    ) -> None:
        super().__init__(metric, prefix)
        self.call, self.series, self.replicas = call, series, Replicas.of_scope()


class ForeignHandle(MetricHandle):
    """A metric of TF-Agents or Keras, or any object with a name, a result and a reset."""

    def __init__(self, metric: Metric) -> None:
        super().__init__(metric, getattr(metric, "_prefix", "Metrics"))
        self.series = self._series
        if callable(metric) and not hasattr(metric, "update_state"):
            self.call = self._call

    def value(self) -> Value:
        if self._compiled() and not self.metric.built:
            return Value(None, None)
        count = None if self.call else getattr(self.metric, "count", None)
        if count is None or callable(count):
            return super().value()
        return Value(self.metric.result(), tf.reduce_sum(count))  # As in Keras.

    def reset(self) -> tf.Operation | None:
        return (getattr(self.metric, "reset", None) or self.metric.reset_state)()

    def _compiled(self) -> bool:
        """Whether it is the one in which Keras 3 keeps those that a model was compiled with."""
        return not self.call and type(self.metric).__name__ == "CompileMetrics"

    def _call(self, trajectory: TrajectoryLike, axes: Axes) -> None:
        if axes is Axes.STEP:
            self.metric(trajectory)
        else:
            for_each_step(self.metric, trajectory, axes)

    def _series(self, xp: Arrays, value: Value) -> list[Series]:
        if self._compiled():
            parts = zip(value.result.items(), self.metric.metrics, strict=True)
            return [
                series
                for (name, result), metric in parts
                for series in scalars(xp, name, result, handle_of(metric).value().count)
            ]
        # TF-Agents is no dependency, so its base class is known by name.
        if any(kind.__name__ == "TFHistogramStepMetric" for kind in type(self.metric).__mro__):
            return [Series(self.name, *value, is_histogram=True)]
        return scalars(xp, self.name, *value, getattr(self.metric, "metric_names", ()))


def owned_error(name: str) -> str:
    return (
        f"{name} belongs to a MetricSet, so this step would count twice; update the set instead. "
        "Code that updates metrics one by one, such as TF-Agents' Actor and eager_compute, needs a "
        "plain list of metrics that are in no set."
    )


def handle_of(metric: Metric) -> MetricHandle:
    """Our own metrics have theirs as `__handle__`, a name that no subclass will want."""
    return getattr(metric, "__handle__", None) or ForeignHandle(metric)


def metrics_in(metrics: Metrics) -> list[Metric]:
    """The metrics in a set, in a list of metrics and sets, or the one given."""
    is_one = callable(metrics) and not hasattr(metrics, "results")
    if is_one or not isinstance(metrics, Iterable) or isinstance(metrics, str):
        return [metrics]
    return [metric for item in metrics for metric in metrics_in(item)]


def handles_in(metrics: Metrics) -> list[MetricHandle]:
    """Those of `metrics_in`, which must be metrics, of different names."""
    listed = metrics_in(metrics)
    for metric in listed:
        has_methods = hasattr(metric, "result") and (
            hasattr(metric, "reset") or hasattr(metric, "reset_state")
        )
        has_name = isinstance(getattr(metric, "name", None), str)
        if isinstance(metric, type) or not (has_name and has_methods):
            raise ValueError(
                "metrics must all be instances of tfmetrics.TFStepMetric, or have a name, result() "
                f"and reset(), but one is {metric!r}."
            )
    names = [metric.name for metric in listed]
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"Two of the metrics are called {name!r}; give one another name.")
    return [handle_of(metric) for metric in listed]


def builtins_in(metrics: Metrics) -> list[BuiltinHandle]:
    """Those of the built-in metrics among `metrics_in`, and of users' subclasses of them."""
    return [each.builtin for each in map(handle_of, metrics_in(metrics)) if each.builtin]


def groups_in(metrics: Metrics) -> list[MetricGroup]:
    return list(dict.fromkeys(builtin.group for builtin in builtins_in(metrics)))


def seeds_of(metrics: Metrics) -> int:
    """The number of seeds into which a `Run` has split them, or 0."""
    return max((group.seeds for group in groups_in(metrics)), default=0)


def with_companions(handles: Iterable[MetricHandle]) -> dict[str, Metric]:
    """Their metrics by name, and the metrics that hold further state of their seeds."""
    return {
        f"{handle.name}/seeds {index}" if index else handle.name: each.metric
        for handle in handles
        for index, each in enumerate([handle, *handle.companions])
    }


def step_counter_in(metrics: Metrics) -> BuiltinHandle | None:
    """That of the first `EnvironmentSteps`."""
    counters = (each for each in builtins_in(metrics) if isinstance(each.state.store, Count))
    return next((each for each in counters if not each.state.spec.signal.of_episodes), None)


def values_of(handles: Sequence[MetricHandle]) -> list[Value]:
    """Neighbours in one group are read at one moment, and in one exchange between workers."""
    values: list[Value] = []
    for group, each in itertools.groupby(handles, lambda handle: getattr(handle, "group", None)):
        if group is None:
            values += [handle.value() for handle in each]
        else:
            values += reads.values(group, [h.state for h in each if isinstance(h, BuiltinHandle)])
    return values
