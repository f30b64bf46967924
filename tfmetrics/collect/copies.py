"""Unused metrics like some given ones, for an evaluation."""

import copy
import io
import pickle
import types
import weakref
from typing import Any

import tensorflow as tf

from tfmetrics.core.arrays import Arrays
from tfmetrics.core.series import Series
from tfmetrics.core.spec import Spec, Value
from tfmetrics.engine import Member, Slot, member_of, members_in, slot_alone
from tfmetrics.metrics.builtin import BuiltinMetric
from tfmetrics.metrics.metric_set import MetricSet
from tfmetrics.runtime.distribute import Replicas
from tfmetrics.runtime.tf_private import Saver, own_attributes

# The last copy of each metric of a user's, and what must be the same for it to serve again.
_TWINS: "weakref.WeakKeyDictionary[Member, tuple[Any, Any]]" = weakref.WeakKeyDictionary()


def unused_copies(metrics: Any, num_episodes: int, batch_size: int) -> MetricSet:
    """Empty copies of those that take trajectories, with room for every episode of a run.

    They belong to this process alone, whatever strategy the originals have. They have no
    `whole_games`, since a recorder gives whole games as plain episodes.
    """
    members = [member for member in members_in(metrics) if member.is_fed]

    def copy_of(member: Member) -> Any:
        if member.plain_slot is not None:
            return _Copy(member, member.plain_slot.spec.covering(num_episodes))
        return _twin(member, num_episodes, batch_size)

    def copies(_: int) -> MetricSet:
        return MetricSet([copy_of(member) for member in members])

    return Replicas(None).each(copies)[0]


def check_windows(metrics: Any, num_episodes: int) -> None:
    """Raises if a metric of another library has a window that cannot hold so many episodes."""
    for member in members_in(metrics):
        held = vars(member.metric).values() if member.is_fed and member.is_foreign else ()
        size = min((size for each in held for size in _capacities(each)), default=num_episodes)
        if size < num_episodes:
            raise ValueError(
                f"{member.name} is from another library, and its window holds only {size:.0f} of "
                f"the {num_episodes} episodes. It would keep the last to finish, which are the "
                "long ones. Use the class from tfmetrics, or give it a buffer_size of "
                f"{num_episodes} or more."
            )


def _capacities(window: Any) -> list[float]:
    """That of a `collections.deque`, or of one of TF-Agents' deques, which do not publish it."""
    sizes = (getattr(window, name, None) for name in ("maxlen", "_maxlen", "_max_len"))
    return [float(size) for size in sizes if size is not None]


class _Copy(BuiltinMetric):
    def __init__(self, original: Member, spec: Spec) -> None:
        self._original = original
        super().__init__(original.name, original.prefix or "", spec)

    def _series(self, xp: Arrays, value: Value) -> list[Series]:
        return self._original.series(xp, value)


def _twin(original: Member, num_episodes: int, batch_size: int) -> Any:
    """A deep copy would be traced anew, so the last one is brought up to date if it can be."""
    survey = None if original.is_foreign else _Survey(original.metric)
    if survey is None or survey.rest is None:
        twin = _new_twin(original.metric, num_episodes)
    else:
        # The trace of a built-in metric within it has fixed the sizes of the run too.
        key = survey.rest, (num_episodes, batch_size) if survey.built_in else None
        twin, known = _TWINS.get(original, (None, None))
        if key != known or not _Survey(twin).catch_up_with(survey):
            twin = _new_twin(original.metric, num_episodes)
        _TWINS[original] = twin, key
    member = member_of(twin)
    member.is_owned = member.is_used = False
    member.reset()
    return twin


def _new_twin(metric: Any, num_episodes: int) -> Any:
    original, alone, replacements = member_of(metric), Replicas(None), dict[int, Any]()
    if original.slot is not None:
        spec = original.slot.spec.covering(num_episodes).under(None)
        replacements[id(original.slot)] = slot = slot_alone(original.name, spec, alone)
        slot.stays_apart = True  # Each evaluation has a set of its own.
    member = member_of(copy.deepcopy(metric, replacements))
    member.replicas = member.replicas and alone
    return member.metric


class _Survey(pickle.Pickler):
    """All that a user's metric holds, however deeply.

    Attributes:
        variables, built_in: its own variables, and the built-in metrics within it.
        rest: bytes that change with anything else; None if that cannot be told.
    """

    def __init__(self, metric: tf.Module) -> None:
        file = io.BytesIO()
        super().__init__(file)
        self.variables: list[tf.Variable] = []
        self.built_in: list[Slot] = []
        self._own = member_of(metric).slot
        try:
            self.dump(own_attributes(metric))
            self.rest: bytes | None = file.getvalue()
        except Exception:  # An object may refuse pickling in any way, and yet be copied.
            self.rest = None

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, tf.Variable):
            self.variables.append(value)
            return "variable"
        if isinstance(value, Member) and value.slot is not None:
            self.built_in.append(value.slot)
        if isinstance(value, Member | Slot | Saver):
            return "ours"
        return id(value) if isinstance(value, type | types.FunctionType) else None

    def catch_up_with(self, original: "_Survey") -> bool:
        """Takes on the original's state, if that fits, and says so."""
        if [v.shape for v in self.variables] != [v.shape for v in original.variables]:
            return False
        for ours, theirs in zip(self.variables, original.variables, strict=True):
            ours.assign(theirs)
        for twin, slot in zip(self.built_in, original.built_in, strict=True):
            if twin is self._own:  # One that a metric merely holds may be there only to be read.
                twin.reset()
            elif twin.spec.keep == slot.spec.keep:
                twin.copy_from(slot)
            else:
                return False
        return True
