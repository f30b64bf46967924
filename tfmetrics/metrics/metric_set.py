"""Many metrics as one observer."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfmetrics import graph
from tfmetrics.config import configurable
from tfmetrics.metrics.base import TFStepMetric
from tfmetrics.metrics.builtin import BuiltinMetric, is_stock, results_of
from tfmetrics.metrics.engine import Engine
from tfmetrics.metrics.replicas import Replicas
from tfmetrics.metrics.rows import Layout
from tfmetrics.metrics.totals import RunningTotals
from tfmetrics.metrics.update import Update


@configurable
class MetricSet(tf.Module):
    """Updates `metrics` in one compiled call that computes their running totals once.

    The set owns its members: each can be read and reset, but only the set can be updated.
    Iterating gives the members, and `metrics[name]` one of them.
    """

    def __init__(self, metrics: Iterable[TFStepMetric], name: str = "MetricSet") -> None:
        super().__init__(name=graph.module_name(name))
        if not isinstance(metrics, Iterable):
            raise ValueError(f"metrics must be a list of metrics, but is {metrics!r}.")
        members = list(metrics)
        _check_members(members)
        replicas = members[0]._usage.replicas if members else Replicas.of_scope()
        stock = [m for m in members if is_stock(m)]
        # A reporter may already have given a member's engine a companion.
        sharing = [shared for member in stock for shared in member._engine.update.members]
        quantities = [member._quantity for member in sharing if member._quantity is not None]
        totals = RunningTotals(quantities, _batch_size(stock), replicas)
        calls = [member._traced_call for member in members if member not in stock]
        self._engine = Engine(Update(sharing, calls, totals), replicas)
        if any(member._engine.is_exposed for member in stock):
            self._engine.expose()
        for shared in sharing:
            shared._join(self._engine)
        for member in members:
            member._usage.is_owned = True
            self._track_trackable(member, member.name)  # So that their order does not matter.

        self._members: Mapping[str, TFStepMetric]
        self._stock: Sequence[BuiltinMetric]
        graph.set_untracked(self, "_members", {member.name: member for member in members})
        graph.set_untracked(self, "_stock", stock)

    def __iter__(self) -> Iterator[TFStepMetric]:
        return iter(self._members.values())

    def __len__(self) -> int:
        return len(self._members)

    def __getitem__(self, name: str) -> TFStepMetric:
        return self._members[name]

    def __call__(self, trajectory: Any) -> Any:
        """Observes one step of `[B]` environments, or an unbatched one, and returns it."""
        return self._engine.observe(trajectory, Layout.STEP)

    def update_rollout(self, rollout: Any, time_major: bool = True) -> Any:
        """Observes a `[T, B]` block of steps, or `[B, T]` if not `time_major`, and returns it."""
        return self._engine.observe(rollout, Layout.of_rollout(time_major))

    @tf.autograph.experimental.do_not_convert
    def results(self) -> dict[str, Any]:
        """Each member's `result()` by its name, in the members' order."""
        stock = self._stock
        for member in stock:
            member._read_by_caller()
        results = self._engine.read("results", lambda: results_of(stock, self._engine.replicas))
        known = dict(zip(stock, results, strict=True))
        return {m.name: known[m] if m in known else m.result() for m in self}

    @tf.autograph.experimental.do_not_convert
    def reset(self) -> tf.Operation | None:
        """Resets every member. In a v1 graph, returns the op to run."""

        def reset_others() -> None:
            for member in self:
                if member not in self._stock:
                    member.reset()

        if not graph.in_v1_graph():
            reset_others()
            return self._engine.reset(self._stock)
        # A function's call runs every op in it, whatever a user's `reset` returns.
        others = graph.Functions().run_for_effect("reset", reset_others)
        return tf.group(others, self._engine.reset(self._stock))

    def init_variables(self) -> tf.Operation | None:
        """In a v1 graph, the op that initialises the variables. Otherwise there is no need."""
        return tf.group([m.init_variables() for m in self]) if graph.in_v1_graph() else None

    def tf_summaries(
        self, train_step: Any = None, step_metrics: Iterable[TFStepMetric] = ()
    ) -> list[tf.Tensor]:
        """Calls `tf_summaries` on every member, and returns all their writes."""
        step_metrics = list(step_metrics)
        return [write for member in self for write in member.tf_summaries(train_step, step_metrics)]

    @property
    def variables(self) -> Sequence[tf.Variable]:
        """The variables. Asking for them ends the staging of eager steps."""
        self._engine.expose()
        return super().variables


def members_of(metrics: Any) -> list[Any]:
    """The metrics in a set, in a list of metrics and sets, or the one given."""
    is_observer = callable(metrics) and not isinstance(metrics, MetricSet)
    if is_observer or not isinstance(metrics, Iterable) or isinstance(metrics, str):
        return [metrics]
    return [member for item in metrics for member in members_of(item)]


def check_names(metrics: Sequence[TFStepMetric]) -> None:
    """Raises if two of the metrics have one name."""
    names = [metric.name for metric in metrics]
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"Two of the metrics are called {name!r}; give one another name.")


def _check_members(members: Sequence[TFStepMetric]) -> None:
    for member in members:
        if not isinstance(member, TFStepMetric):
            raise ValueError(
                f"metrics must all be instances of tfmetrics.TFStepMetric, but one is {member!r}."
            )
        if member._usage.is_owned or member._usage.is_used:
            cause = "belongs to another set" if member._usage.is_owned else "has been used"
            raise ValueError(
                f"{member.name} already {cause}; give the set a new metric, and update or restore "
                "the set rather than its members."
            )
        if member._usage.replicas.strategy is not members[0]._usage.replicas.strategy:
            raise ValueError(
                f"{member.name} and {members[0].name} were made in different strategy scopes; "
                "make all of a set's metrics in one."
            )
    check_names(members)


def _batch_size(members: Sequence[BuiltinMetric]) -> int | None:
    sizes = {m.name: m._batch_size for m in members if m._batch_size is not None}
    if len(set(sizes.values())) > 1:
        raise ValueError(f"The metrics differ in batch_size, {sizes}; give them the same or None.")
    return next(iter(sizes.values()), None)
