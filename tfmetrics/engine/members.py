"""The metrics of a set: joined in one group, and split into seeds."""

import copy
import functools
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from tfmetrics.config import flag_or_none
from tfmetrics.core.accumulators import Count
from tfmetrics.core.nests import Nest
from tfmetrics.core.seeds import SeedsSpec, series_of_seeds
from tfmetrics.core.spec import Spec
from tfmetrics.core.transitions import Axes, covers, for_classes, standardised
from tfmetrics.engine import reads
from tfmetrics.engine.deque import TFDeque
from tfmetrics.engine.group import MetricGroup
from tfmetrics.engine.handles import BuiltinHandle, Metric, MetricHandle, builtins_in, owned_error
from tfmetrics.engine.metric_state import MetricState
from tfmetrics.runtime import tf_private
from tfmetrics.runtime.distribute import Replicas
from tfmetrics.trajectory import TrajectoryLike


class Members:
    """Gives unused metrics one group, which alone may feed them from now on.

    Args:
        owner: the name of the set.
        whole_games: for those that have no such setting of their own.

    Attributes:
        group: has the state of the built-in ones, and calls the others.
    """

    def __init__(self, handles: Sequence[MetricHandle], owner: str, whole_games: bool | None):
        self.handles, self._owner = handles, owner
        replicas, whole_games = _replicas_of(handles), flag_or_none("whole_games", whole_games)
        joining = [handle.fed for handle in handles if handle.fed]
        sizes = {each.name: each.state.batch_size for each in joining if each.state.batch_size}
        if len(set(sizes.values())) > 1:
            raise ValueError(
                f"The metrics differ in batch_size, {sizes}; give them the same or None."
            )
        for handle in handles:
            handle.owner, builtin = owner, handle.builtin
            if (
                builtin
                and builtin.state.spec.signal.whole_games is None
                and whole_games is not None
            ):
                builtin.state.spec = builtin.state.spec.with_whole_games(whole_games)
                if handle.call:
                    builtin.group = MetricGroup([builtin.state], replicas)
        calls = [handle.feed for handle in handles if handle.call]
        self.group = MetricGroup([each.state for each in joining], replicas, calls)
        for each in joining:
            each.group.refusal, each.group = owned_error(each.name), self.group
        self._states = self._plain_states()

    def results(self) -> dict[str, Nest]:
        """By name. A metric that has copies for many seeds has a list of their results."""
        results = reads.results(self.group, self._states)
        known = {state.name: result for state, result in zip(self._states, results, strict=True)}
        if len(known) == len(self.handles):
            return known
        return {h.name: known[h.name] if h.name in known else _result(h) for h in self.handles}

    def reset(self) -> None:
        for handle in (each for own in self.handles for each in [own, *own.companions]):
            if handle is not handle.builtin or handle.builtin.state not in self._states:
                handle.reset()
        self.group.reset(self._states, clears_errors=True)

    def split_into_seeds(self, seeds: int, counts_for: Callable[[BuiltinHandle], Metric]) -> None:
        """From now on, a batch has a block of environments for each of so many seeds.

        Most built-in metrics keep the seeds apart as groups, in one update. A counter stays as it
        is, and `counts_for` makes the metric that counts each seed. Any other gets a copy for each
        further seed.
        """
        group = self.group
        if group.is_used or group.seeds or group.in_variables:
            raise ValueError(
                f"{self._owner} has already been used, and cannot be split into seeds. Give the "
                "Run new metrics, before any step, restore or tf.function uses them."
            )
        states, calls = [], []
        for handle in self.handles:
            if isinstance(handle, BuiltinHandle) and isinstance(handle.state.store, Count):
                states.append(handle.state)
                handle.seed_counts = builtins_in(counts_for(handle))[0]
                handle = handle.seed_counts
            if isinstance(handle, BuiltinHandle) and SeedsSpec.can_hold(handle.state.spec):
                handle.state = _renewed(handle.state, SeedsSpec.of(handle.state.spec, seeds))
                handle.group, handle.series = (
                    group,
                    functools.partial(series_of_seeds, handle.series),
                )
                states.append(handle.state)
            elif handle.takes_steps:
                _make_copies(handle, seeds)
                calls.append(functools.partial(_feed_each, [handle, *handle.copies]))
        group.split(states, calls, seeds)
        self._states = self._plain_states()

    def _plain_states(self) -> list[MetricState]:
        """Those of the metrics that the group reads and resets, all in one go."""
        builtins = (each for each in self.handles if isinstance(each, BuiltinHandle))
        return [each.state for each in builtins if each.group is self.group]


def _replicas_of(handles: Sequence[MetricHandle]) -> Replicas:
    """Those that the metrics share. Raises unless all are free to join."""
    scoped = [(handle, handle.replicas) for handle in handles if handle.replicas is not None]
    for handle, replicas in scoped:
        if handle.owner or (handle.builtin and handle.builtin.group.is_used):
            cause = "already belongs to another set" if handle.owner else "has already been used"
            raise ValueError(
                f"{handle.name} {cause}; give the set a new metric, and update or restore the set "
                "rather than its members."
            )
        if replicas.strategy is not scoped[0][1].strategy:
            raise ValueError(
                f"{handle.name} and {scoped[0][0].name} were created in different strategy scopes; "
                "create all of a set's metrics in the same scope."
            )
    return scoped[0][1] if scoped else Replicas.of_scope()


def _result(handle: MetricHandle) -> Nest:
    results = [each.metric.result() for each in [handle, *handle.copies]]
    return results if handle.copies else results[0]


def _make_copies(handle: MetricHandle, seeds: int) -> None:
    if builtin := handle.fed:
        builtin.state = _renewed(builtin.state, builtin.state.spec)
        builtin.group = MetricGroup([builtin.state], builtin.replicas)
    handle.copies = [copy.deepcopy(handle, _shared_by(handle.metric)) for _ in range(1, seeds)]
    handle.metric.__handle__ = handle  # One of another library has had none so far.


def _renewed(state: MetricState, spec: Spec) -> MetricState:
    return MetricState(state.name, spec, state.replicas, state.batch_size)


def _shared_by(metric: Metric) -> dict[int, tf.Module]:
    """The models that it holds. A copy of one would never learn."""
    modules = filter(tf_private.is_module, vars(metric).values())
    others = (
        each for each in modules if not (isinstance(each, TFDeque) or hasattr(each, "result"))
    )
    return {id(each): each for each in others if getattr(each, "trainable_variables", ())}


def _feed_each(handles: Sequence[MetricHandle], trajectory: TrajectoryLike, axes: Axes) -> None:
    rows = standardised(for_classes(trajectory, ()))
    shape, axis = tuple(rows.step_type.shape), int(axes is Axes.TIME_MAJOR)
    has_axis = axes is Axes.STEP and len(shape) > 1
    size = shape[axis] // len(handles) if len(shape) > axis else 0

    def share(seed: int, leaf: object) -> object:
        if not (size and isinstance(leaf, np.ndarray | tf.Tensor) and covers(shape, leaf)):
            return leaf
        return leaf[
            (*[slice(None)] * axis, seed if has_axis else slice(seed * size, (seed + 1) * size))
        ]

    for seed, handle in enumerate(handles):
        own = tf.nest.map_structure(functools.partial(share, seed), rows)
        handle.fed.group.observe(own, axes) if handle.fed else handle.feed(own, axes)
