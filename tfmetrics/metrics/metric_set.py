"""Many metrics as one observer."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import tensorflow as tf
from absl import logging

from tfmetrics.config import configurable
from tfmetrics.core.rows import Layout
from tfmetrics.metrics.members import Declared, Member, members_in
from tfmetrics.metrics.summaries import can_skip, write_summaries
from tfmetrics.runtime import tracing
from tfmetrics.runtime.distribute import Replicas
from tfmetrics.runtime.engine import Engine
from tfmetrics.runtime.tf_private import Checkpointed, is_trackable


@configurable
class MetricSet(Checkpointed):
    """Updates `metrics` together, and computes their running totals once.

    The set owns its members: each can be read and reset, but only the set can be updated.
    Iterating gives the members, and `metrics[name]` one of them.

    Args:
        metrics: ours, or anything with a `name`, `result()` and `reset()` or `reset_state()`.
        whole_games: for TF-Agents' rows with life loss. Every row counts but one from LAST to
            FIRST, and that row ends the episode.
    """

    def __init__(
        self, metrics: Iterable[Any], name: str = "MetricSet", *, whole_games: bool = False
    ) -> None:
        super().__init__(name=tracing.module_name(name))
        if not isinstance(metrics, Iterable):
            raise ValueError(f"metrics must be a list of metrics, but is {metrics!r}.")
        members = members_in(metrics)
        replicas = _replicas_of(members)
        declared = [member for member in members if isinstance(member, Declared)]
        others = [member for member in members if not isinstance(member, Declared)]
        # A reporter may already have given a member's engine a further slot.
        slots = [slot for member in declared for slot in member.engine.ledger.slots]
        followers = [member.feed for member in others if member.is_fed]
        self._engine = Engine(slots, replicas, _batch_size(declared), followers, bool(whole_games))
        for own in declared:
            own.engine = self._engine
        for member in members:
            member.is_owned = True
            # A subclass keeps its engine, but follows the set's rules.
            if member.inner is not None:
                member.inner.engine.ledger.whole_games = bool(whole_games)

        self._metrics: Mapping[str, Any]
        self._members: Sequence[Member]
        tracing.set_untracked(self, "_metrics", {member.name: member.metric for member in members})
        tracing.set_untracked(self, "_members", members)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._metrics.values())

    def __len__(self) -> int:
        return len(self._metrics)

    def __getitem__(self, name: str) -> Any:
        return self._metrics[name]

    def __add__(self, other: Any) -> NoReturn:
        raise TypeError(
            "A MetricSet is not a list. TF-Agents' Actor needs a plain list of metrics that are in "
            "no set as `metrics`; a set can be one of its `observers`."
        )

    def __call__(self, trajectory: Any) -> Any:
        """Observes one step of `[B]` environments, or an unbatched one, and returns it."""
        return self._engine.observe(trajectory, Layout.STEP)

    def update_rollout(self, rollout: Any, time_major: bool = True) -> Any:
        """Observes a `[T, B]` block of steps, or `[B, T]` if not `time_major`, and returns it."""
        return self._engine.observe(rollout, Layout.of_rollout(time_major))

    def results(self) -> dict[str, Any]:
        """Each member's `result()` by its name, in the members' order."""
        slots = self._slots()
        known = dict(zip((slot.name for slot in slots), self._engine.results(slots), strict=True))
        return {n: known[n] if n in known else m.result() for n, m in self._metrics.items()}

    @tf.autograph.experimental.do_not_convert
    def reset(self) -> tf.Operation | None:
        """Resets every member. In a v1 graph, returns the op to run."""

        def reset_all() -> None:
            for member in self._members:
                if member.is_custom:
                    member.reset()
            self._engine.reset(self._slots())

        return tracing.in_order(reset_all)

    def init_variables(self) -> tf.Operation | None:
        """In a v1 graph, the op that initialises the variables. Otherwise there is no need."""
        if not tracing.in_v1_graph():
            return None
        own = [metric.init_variables() for metric in self if hasattr(metric, "init_variables")]
        return tf.group(own, tf.compat.v1.variables_initializer(self.variables))

    @tf.autograph.experimental.do_not_convert
    def tf_summaries(
        self, train_step: Any = None, step_metrics: Iterable[Any] = ()
    ) -> list[tf.Tensor]:
        """Calls `tf_summaries` on every member, and returns all their writes."""
        is_recording = tf.summary.should_record_summaries()
        if can_skip(is_recording, self._engine.replicas):
            return []
        arguments = train_step, list(step_metrics)
        writes: list[tf.Tensor] = []
        with tf.summary.record_if(is_recording):
            for member in self._members:
                own = member.own_summaries
                writes += (own(*arguments) if own else write_summaries(member, *arguments)) or []
        return writes

    def _slots(self) -> list[Any]:
        return [member.slot for member in self._members if isinstance(member, Declared)]

    def _children_to_save(self, is_export: bool) -> Mapping[str, Any]:
        """By name, so that their order does not matter."""
        children = {}
        for name, metric in self._metrics.items():
            if is_trackable(metric):
                children[name] = metric
            else:  # A metric of Keras 3 is not, but its variables are.
                variables = enumerate(getattr(metric, "variables", ()))
                children.update({f"{name}/{index}": variable for index, variable in variables})
        return children

    def _child_to_restore(self, name: str) -> Any:
        child = self._children_to_save(is_export=False).get(name)
        if child is None and name == "0":
            logging.warning(
                "The members of %s start empty: the checkpoint is of a list of metrics, and a set "
                "goes by names. Restore it into list(the set), in the order that was saved.",
                self.name,
            )
        return child


def _replicas_of(members: Sequence[Member]) -> Replicas:
    """Those that the members share. Raises unless all are free to join."""
    scoped = [(member, member.replicas) for member in members if member.replicas is not None]
    for member, replicas in scoped:
        if member.is_owned or member.is_used:
            cause = "belongs to another set" if member.is_owned else "has been used"
            raise ValueError(
                f"{member.name} already {cause}; give the set a new metric, and update or restore "
                "the set rather than its members."
            )
        if replicas.strategy is not scoped[0][1].strategy:
            raise ValueError(
                f"{member.name} and {scoped[0][0].name} were made in different strategy scopes; "
                "make all of a set's metrics in one."
            )
    return scoped[0][1] if scoped else Replicas.of_scope()


def _batch_size(members: Sequence[Declared]) -> int | None:
    sizes = {m.name: m.batch_size for m in members if m.batch_size is not None}
    if len(set(sizes.values())) > 1:
        raise ValueError(f"The metrics differ in batch_size, {sizes}; give them the same or None.")
    return next(iter(sizes.values()), None)
