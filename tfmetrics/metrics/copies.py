"""Unused metrics like some given ones, for an evaluation."""

import copy
import weakref
from typing import Any

import tensorflow as tf

from tfmetrics.core.arrays import Arrays
from tfmetrics.core.spec import Value
from tfmetrics.metrics.builtin import BuiltinMetric
from tfmetrics.metrics.members import Declared, Member, member_of, members_in
from tfmetrics.metrics.metric_set import MetricSet
from tfmetrics.metrics.series import Series
from tfmetrics.runtime.distribute import Replicas
from tfmetrics.runtime.tf_private import own_attributes

# The last copy of each metric of a user's, and the plain settings that its trace has fixed.
_TWINS: "weakref.WeakKeyDictionary[Member, tuple[Any, Any]]" = weakref.WeakKeyDictionary()


def unused_copies(metrics: Any, num_episodes: int) -> MetricSet:
    """Empty copies of those that take trajectories, with room for every episode of a run.

    They belong to this process alone, whatever strategy the originals have.
    """
    members = [member for member in members_in(metrics) if member.is_fed]

    def copies(_: int) -> MetricSet:
        n = num_episodes
        return MetricSet([_Copy(m, n) if isinstance(m, Declared) else _twin(m, n) for m in members])

    return Replicas(None).each(copies)[0]


class _Copy(BuiltinMetric):
    def __init__(self, original: Declared, num_episodes: int) -> None:
        self._original = original
        spec = original.slot.spec.covering(num_episodes)
        super().__init__(original.name, original.prefix or "", spec)

    def _series(self, xp: Arrays, value: Value) -> list[Series]:
        return self._original.series(xp, value)


def _twin(original: Member, num_episodes: int) -> Any:
    """A deep copy would be traced anew, so the last one is brought up to date if it can be."""
    metric = original.metric
    attributes = own_attributes(metric).items()
    settings = {k: v for k, v in attributes if isinstance(v, int | float | str | None)}
    twin, known = _TWINS.get(original, (None, None))
    if known == settings and _shapes(twin) == _shapes(metric):
        for ours, theirs in zip(twin.variables, metric.variables, strict=True):
            ours.assign(theirs)
    else:
        twin = copy.deepcopy(metric)
    member = member_of(twin)
    member.is_owned = member.is_used = False
    if member.replicas is not None:
        member.replicas = Replicas(None)
    if member.inner is not None:
        member.inner.start(member.inner.slot.spec.covering(num_episodes), None, Replicas(None))
    elif member.replicas is not None:
        _TWINS[original] = twin, settings
    member.reset()
    return twin


def _shapes(metric: tf.Module) -> list[tf.TensorShape]:
    return [variable.shape for variable in metric.variables]
