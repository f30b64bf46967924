"""Many metrics as one observer."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import tensorflow as tf

from tfmetrics import engine
from tfmetrics.config import configurable
from tfmetrics.core.rows import Layout
from tfmetrics.metrics.builtin import SAVED_NAMES
from tfmetrics.runtime import tracing
from tfmetrics.runtime.tf_private import Checkpointed, is_trackable


@configurable
class MetricSet(Checkpointed):
    """Updates `metrics` together, and computes their running totals once.

    The set owns its members: each can be read and reset, but only the set can be updated.
    Iterating gives the members, `metrics[name]` one of them, and `name in metrics` says if
    there is one of that name.

    Args:
        metrics: ours, or anything with a `name`, `result()` and `reset()` or `reset_state()`.
        whole_games: for the members that have none of their own. It is for TF-Agents' rows with
            life loss: True scores games, and False lives.
    """

    def __init__(
        self, metrics: Iterable[Any], name: str = "MetricSet", *, whole_games: bool | None = None
    ) -> None:
        super().__init__(name=tracing.module_name(name))
        if not isinstance(metrics, Iterable):
            raise ValueError(f"metrics must be a list of metrics, but is {metrics!r}.")
        members = engine.members_in(metrics)
        self._engine = engine.join(members, whole_games)
        self._observe: Callable[..., Any] = self._engine.observe
        self._metrics: Mapping[str, Any]
        self._members: Sequence[engine.Member]
        self._slots: Sequence[engine.Slot]
        tracing.set_untracked(self, "_metrics", {member.name: member.metric for member in members})
        tracing.set_untracked(self, "_members", members)
        tracing.set_untracked(self, "_slots", [m.plain_slot for m in members if m.plain_slot])

    def __contains__(self, name_or_metric: object) -> bool:
        if isinstance(name_or_metric, str):
            return name_or_metric in self._metrics
        return any(metric is name_or_metric for metric in self)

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
        return self._observe(trajectory)

    def update_rollout(self, rollout: Any, time_major: bool = True) -> Any:
        """Observes a `[T, B]` block of steps, or `[B, T]` if not `time_major`, and returns it."""
        return self._observe(rollout, Layout.of_rollout(time_major))

    @contextlib.contextmanager
    def updated_through(self, relay: Callable[..., Any]) -> Iterator[None]:
        """For `Run`: inside, an update is `relay(update, trajectory, layout)`."""
        update = self._observe
        tracing.set_untracked(self, "_observe", functools.partial(relay, update))
        try:
            yield
        finally:
            tracing.set_untracked(self, "_observe", update)

    def results(self) -> dict[str, Any]:
        """Each member's `result()` by its name, in the members' order."""
        results = self._engine.results(self._slots)
        known = {slot.name: result for slot, result in zip(self._slots, results, strict=True)}
        return {n: known[n] if n in known else m.result() for n, m in self._metrics.items()}

    @tf.autograph.experimental.do_not_convert
    def reset(self) -> tf.Operation | None:
        """Resets every member. In a v1 graph, returns the op to run."""

        def reset_all() -> None:
            for member in self._members:
                if member.is_custom:
                    member.reset()
            self._engine.reset(self._slots, is_all=True)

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
        return engine.summarise(self._members, self._engine.replicas, train_step, step_metrics)

    def _repr_html_(self) -> str:
        return engine.results_as_html(self)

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
        if child is None and name in ("0", "metrics"):  # TF-Agents' MetricsGroup has the second.
            raise ValueError(
                f"The checkpoint of {self.name} is of a list of metrics, and a set goes by names. "
                "Restore it into list(the_set) in the set's place, in the order that was saved."
            )
        if child is None and name in SAVED_NAMES:
            raise ValueError(
                f"The checkpoint of {self.name} is of a single metric. Restore it into that member."
            )
        for member in self._members:
            if child is not None and member.slot is not None:
                engine.begin_restore_beside(member.slot)
        return child
