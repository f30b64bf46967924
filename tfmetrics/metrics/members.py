"""How sets, reporters and recorders see a metric. Only here are the kinds of metric told apart.

A built-in metric is `Declared`: an engine runs its spec. Any other is a plain `Member`, which can
only be called, read and reset.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import tensorflow as tf

from tfmetrics.core.arrays import Arrays
from tfmetrics.core.rows import Layout
from tfmetrics.core.signals import InGroups
from tfmetrics.core.sources import Info, Source, UserFunction
from tfmetrics.core.spec import Spec, Value
from tfmetrics.metrics.series import Series, scalars
from tfmetrics.runtime.distribute import Replicas
from tfmetrics.runtime.engine import Engine, Follower
from tfmetrics.runtime.loops import for_each_step
from tfmetrics.runtime.slot import Slot

Naming = Callable[[Arrays, Value], list[Series]]


class Member:
    """A user's subclass, a metric of another library, or any other observer.

    Attributes:
        feed: shows it a trajectory, even if a set owns it.
        series: names the parts of a value.
        is_fed: whether it takes trajectories, which a Keras metric does not.
        fields: the fields of a trajectory that it reads; None if it may read any.
        info_keys: the keys of `policy_info` that it reads; `group_keys` name a group.
        inner: the built-in metric's own member, if this is a subclass of one.
    """

    is_custom = True
    engine: Engine | None = None
    fields: frozenset[str] | None = None
    info_keys: frozenset[str] = frozenset()
    group_keys: frozenset[str] = frozenset()
    inner: "Declared | None" = None

    def __init__(
        self,
        metric: Any,
        prefix: str | None,
        replicas: Replicas | None = None,
        feed: Follower | None = None,
        series: Naming | None = None,
    ) -> None:
        self.metric, self.prefix, self.replicas = metric, prefix, replicas
        self.feed = feed or self._feed_steps
        self.series = series or self._foreign_series
        self.is_fed = callable(metric) and not hasattr(metric, "update_state")
        self.is_owned = self.is_used = False

    @property
    def name(self) -> str:
        return self.metric.name

    @property
    def is_metric(self) -> bool:
        """Whether it has a name, a result and a reset."""
        has_name = isinstance(getattr(self.metric, "name", None), str)
        return has_name and hasattr(self.metric, "result") and self._reset_method() is not None

    @property
    def is_foreign(self) -> bool:
        """Whether it is no `TFStepMetric` of ours."""
        return self.replicas is None

    @property
    def own_summaries(self) -> Any:
        """Its `tf_summaries`, if it has one that works here."""
        if tf.executing_eagerly() and hasattr(type(self.metric), "summary_placeholder"):
            return None  # That of TF-Agents' NumPy metrics works only in a v1 graph.
        return getattr(self.metric, "tf_summaries", None)

    def observe(self, trajectory: Any, layout: Layout) -> Any:
        """Feeds it, unless a set owns it."""
        self.check_not_owned()
        result = self.feed(trajectory, layout)
        self.is_used = True
        return result

    def check_not_owned(self) -> None:
        if self.is_owned:
            raise ValueError(
                f"{self.name} belongs to a MetricSet, so this step would count twice; update the "
                "set instead. What updates metrics one by one, as TF-Agents' Actor and "
                "eager_compute do, needs a plain list of metrics that are in no set."
            )

    def value(self) -> Value:
        count = getattr(self.metric, "count", None)
        if callable(count):
            count = count()
        elif self.is_fed:  # One written for TF-Agents may mean anything by `count`. Keras does not.
            count = None
        return Value(self.metric.result(), None if count is None else tf.reduce_sum(count))

    def reset(self) -> Any:
        return self._reset_method()()

    def _reset_method(self) -> Any:
        return getattr(self.metric, "reset", None) or getattr(self.metric, "reset_state", None)

    def _feed_steps(self, trajectory: Any, layout: Layout) -> None:
        if layout is Layout.STEP:
            self.metric(trajectory)
        else:
            for_each_step(self.metric, trajectory, layout)

    def _foreign_series(self, xp: Arrays, value: Value) -> list[Series]:
        # TF-Agents is no dependency, so its base class is known by name.
        if any(kind.__name__ == "TFHistogramStepMetric" for kind in type(self.metric).__mro__):
            return [Series(self.name, *value, is_histogram=True)]
        return scalars(xp, self.name, *value, getattr(self.metric, "metric_names", ()))


class Declared(Member):
    """A built-in metric: a slot, in an engine of its own until a set takes it over.

    Attributes:
        batch_size: the one that the user gave, if any.
    """

    is_custom = False
    engine: Engine
    replicas: Replicas

    def __init__(self, plain: Member, spec: Spec, batch_size: int | None) -> None:
        super().__init__(
            plain.metric, plain.prefix, plain.replicas, self._feed_engine, plain.series
        )
        self.start(spec, batch_size, self.replicas)
        keys = [source.key for source in spec.signal.sources()]
        self.info_keys = frozenset(key.key for key in keys if isinstance(key, Info))
        if not any(isinstance(key, UserFunction) for key in keys):
            self.fields = frozenset(key if isinstance(key, str) else "policy_info" for key in keys)
        if isinstance(spec.signal, InGroups) and isinstance(spec.signal.by, Source):
            assert isinstance(spec.signal.by.key, Info)
            self.group_keys = frozenset([spec.signal.by.key.key])

    def __getstate__(self) -> dict[str, Any]:
        with self.engine.settled():  # Before a copy is taken of the slot.
            return vars(self)

    def start(self, spec: Spec, batch_size: int | None, replicas: Replicas) -> None:
        """Gives it an empty slot and an engine."""
        self.batch_size, self.replicas = batch_size, replicas
        self.slot = Slot(self.name, spec, replicas)
        self.engine = Engine([self.slot], replicas, batch_size)

    def value(self) -> Value:
        return self.engine.read([self.slot])[0]

    def _feed_engine(self, trajectory: Any, layout: Layout) -> Any:
        return self.engine.observe(trajectory, layout)


def member_of(metric: Any) -> Member:
    """Our own metrics have theirs as `__member__`, a name that no subclass will want."""
    return getattr(metric, "__member__", None) or Member(
        metric, getattr(metric, "_prefix", "Metrics")
    )


def metrics_in(metrics: Any) -> list[Any]:
    """The metrics in a set, in a list of metrics and sets, or the one given."""
    is_one = callable(metrics) and not hasattr(metrics, "results")
    if is_one or not isinstance(metrics, Iterable) or isinstance(metrics, str):
        return [metrics]
    return [metric for item in metrics for metric in metrics_in(item)]


def members_in(metrics: Any) -> list[Member]:
    """Those of `metrics_in`, which must be metrics, of different names."""
    members = [member_of(metric) for metric in metrics_in(metrics)]
    for member in members:
        if isinstance(member.metric, type) or not member.is_metric:
            raise ValueError(
                "metrics must all be instances of tfmetrics.TFStepMetric, or have a name, result() "
                f"and reset(), but one is {member.metric!r}."
            )
    names = [member.name for member in members]
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"Two of the metrics are called {name!r}; give one another name.")
    return members


def declared_in(metrics: Any) -> list[Declared]:
    """The built-in metrics among `metrics_in`, and those within users' subclasses."""
    members = (member.inner or member for member in map(member_of, metrics_in(metrics)))
    return [member for member in members if isinstance(member, Declared)]


def values_of(members: Sequence[Member]) -> list[Value]:
    """Neighbours in one engine are read at one moment, and in one exchange between workers."""
    values: list[Value] = []
    for engine, group in itertools.groupby(members, lambda member: member.engine):
        neighbours: list[Any] = list(group)
        if engine is None:
            values += [member.value() for member in neighbours]
        else:
            values += engine.read([member.slot for member in neighbours])
    return values
