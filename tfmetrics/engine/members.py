"""How sets, reporters and recorders see an observer. Only here are the kinds told apart."""

import itertools
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import tensorflow as tf

from tfmetrics.config import flag_or_none
from tfmetrics.core.arrays import Arrays
from tfmetrics.core.fields import for_classes
from tfmetrics.core.rows import Layout
from tfmetrics.core.series import Series, scalars
from tfmetrics.core.sources import info_keys_of
from tfmetrics.core.spec import Spec, Value
from tfmetrics.engine.engine import Engine, Follower
from tfmetrics.engine.loops import for_each_step
from tfmetrics.engine.slot import Slot
from tfmetrics.runtime.distribute import Replicas

Naming = Callable[[Arrays, Value], list[Series]]


class Member:
    """A built-in metric, a user's subclass, a metric of another library, or any other observer.

    Attributes:
        replicas: None unless it is a `TFStepMetric` of ours.
        series: names the parts of a value.
        slot: if it is a built-in metric, or a subclass of one.
        is_custom: whether it has any code of the user's or of another library, beside a function.
        has_own_call: whether such code takes its trajectories. If not, its engine does.
        is_fed: whether it takes trajectories at all, which a Keras metric does not.
    """

    def __init__(
        self,
        metric: Any,
        prefix: str | None,
        replicas: Replicas | None = None,
        call: Follower | None = None,
        series: Naming | None = None,
    ) -> None:
        self.metric, self.prefix, self.replicas = metric, prefix, replicas
        self._call = call or self._call_for_each_step
        self.series = series or self._foreign_series
        self.slot: Slot | None = None
        self.is_custom = self.has_own_call = True
        self.is_fed = callable(metric) and not hasattr(metric, "update_state")
        self.is_owned = self.is_used = False

    def declare(self, spec: Spec, batch_size: int | None, overrides: Collection[str]) -> Slot:
        """Gives it an empty slot. `overrides` are the methods that a subclass has replaced."""
        assert self.replicas is not None
        self.is_custom, self.has_own_call = bool(overrides), "call" in overrides
        self.slot = slot_alone(self.name, spec, self.replicas, batch_size)
        return self.slot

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
    def fed_slot(self) -> Slot | None:
        """Its slot, if that takes the very trajectories that the metric is given."""
        return None if self.has_own_call else self.slot

    @property
    def plain_slot(self) -> Slot | None:
        """Its slot, if that is all there is to it."""
        return None if self.is_custom else self.slot

    @property
    def own_summaries(self) -> Any:
        """Its `tf_summaries`, if it has one that works here."""
        if tf.executing_eagerly() and hasattr(type(self.metric), "summary_placeholder"):
            return None  # That of TF-Agents' NumPy metrics works only in a v1 graph.
        return getattr(self.metric, "tf_summaries", None)

    def observe(self, trajectory: Any, layout: Layout) -> Any:
        """Feeds it, unless a set owns it."""
        self.check_not_owned()
        if self.has_own_call or self.slot is None:
            result = self.feed(trajectory, layout)
        else:
            result = self.slot.engine.observe(trajectory, layout)
        self.is_used = True
        return result

    def feed(self, trajectory: Any, layout: Layout) -> Any:
        """Shows its own code a trajectory, even if a set owns it."""
        return self._call(self.as_expected(trajectory), layout)

    def as_expected(self, trajectory: Any) -> Any:
        """The rows that its own code gets. Info keys that its slot reads as numbers stay exact."""
        sources = self.slot.spec.signal.sources() if self.slot else ()
        return for_classes(trajectory, info_keys_of(s for s in sources if s.is_optional))

    def check_not_owned(self) -> None:
        if self.is_owned:
            raise ValueError(
                f"{self.name} belongs to a MetricSet, so this step would count twice; update the "
                "set instead. Code that updates metrics one by one, such as TF-Agents' Actor and "
                "eager_compute, needs a plain list of metrics that are in no set."
            )

    def value(self) -> Value:
        if (slot := self.plain_slot) is not None:
            return slot.value()
        if self._holds_compiled_metrics and not self.metric.built:
            return Value(None, None)
        count = getattr(self.metric, "count", None)
        if callable(count):
            count = count()
        elif self.is_fed:  # One written for TF-Agents may mean anything by `count`. Keras does not.
            count = None
        return Value(self.metric.result(), None if count is None else tf.reduce_sum(count))

    def reset(self) -> Any:
        return self._reset_method()()

    @property
    def _holds_compiled_metrics(self) -> bool:
        """Whether it is the one in which Keras 3 keeps those that a model was compiled with."""
        return not self.is_fed and type(self.metric).__name__ == "CompileMetrics"

    def _reset_method(self) -> Any:
        return getattr(self.metric, "reset", None) or getattr(self.metric, "reset_state", None)

    def _call_for_each_step(self, trajectory: Any, layout: Layout) -> None:
        if layout is Layout.STEP:
            self.metric(trajectory)
        else:
            for_each_step(self.metric, trajectory, layout)

    def _foreign_series(self, xp: Arrays, value: Value) -> list[Series]:
        if self._holds_compiled_metrics:
            parts = zip(value.result.items(), self.metric.metrics, strict=True)
            return [
                series
                for (name, result), metric in parts
                for series in scalars(xp, name, result, member_of(metric).value().count)
            ]
        # TF-Agents is no dependency, so its base class is known by name.
        if any(kind.__name__ == "TFHistogramStepMetric" for kind in type(self.metric).__mro__):
            return [Series(self.name, *value, is_histogram=True)]
        return scalars(xp, self.name, *value, getattr(self.metric, "metric_names", ()))


def slot_alone(name: str, spec: Spec, replicas: Replicas, batch_size: int | None = None) -> Slot:
    """An empty slot in an engine of its own."""
    slot = Slot(name, spec, replicas, batch_size)
    Engine([slot], replicas)
    return slot


def join(members: Sequence[Member], whole_games: bool | None) -> Engine:
    """Gives unused members one engine, which alone may feed them from now on.

    Those that have no `whole_games` of their own take this one.
    """
    replicas, whole_games = _replicas_of(members), flag_or_none("whole_games", whole_games)
    # A reporter may already have given a member's engine a rider.
    own = [member.fed_slot for member in members if member.fed_slot]
    joining = own + [each for slot in own for each in slot.engine.slots if each.is_rider]
    apart = [member.slot.engine for member in members if member.slot and member.has_own_call]
    sizes = {slot.name: slot.batch_size for slot in joining if slot.batch_size is not None}
    if len(set(sizes.values())) > 1:
        raise ValueError(f"The metrics differ in batch_size, {sizes}; give them the same or None.")
    for slot in [*joining, *(slot for engine in apart for slot in engine.slots)]:
        if slot.spec.signal.whole_games is None:
            slot.spec = slot.spec.under(whole_games)
    for engine in apart if whole_games is not None else ():
        Engine(engine.slots, replicas)
    for member in members:
        member.is_owned = True
    return Engine(joining, replicas, [m.feed for m in members if m.has_own_call and m.is_fed])


def _replicas_of(members: Sequence[Member]) -> Replicas:
    """Those that the members share. Raises unless all are free to join."""
    scoped = [(member, member.replicas) for member in members if member.replicas is not None]
    for member, replicas in scoped:
        if member.is_owned or member.is_used:
            cause = "already belongs to another set" if member.is_owned else "has already been used"
            raise ValueError(
                f"{member.name} {cause}; give the set a new metric, and update or restore the set "
                "rather than its members."
            )
        if replicas.strategy is not scoped[0][1].strategy:
            raise ValueError(
                f"{member.name} and {scoped[0][0].name} were created in different strategy scopes; "
                "create all of a set's metrics in the same scope."
            )
    return scoped[0][1] if scoped else Replicas.of_scope()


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


def slots_in(metrics: Any) -> list[Slot]:
    """Those of the built-in metrics among `metrics_in`, and of users' subclasses of them."""
    return [member.slot for member in map(member_of, metrics_in(metrics)) if member.slot]


def values_of(members: Sequence[Member]) -> list[Value]:
    """Neighbours in one engine are read at one moment, and in one exchange between workers."""
    values: list[Value] = []
    for engine, group in itertools.groupby(members, lambda m: m.plain_slot and m.plain_slot.engine):
        neighbours: list[Any] = list(group)
        if engine is None:
            values += [member.value() for member in neighbours]
        else:
            values += engine.read([member.slot for member in neighbours])
    return values
