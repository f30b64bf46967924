"""What TensorFlow saves of the user's state."""

import contextlib
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfmetrics.runtime import tf_private
from tfmetrics.training.state import parts
from tfmetrics.training.state.tree import name_of
from tfmetrics.training.state.walk import Walk

# The child of the root for what a module holds and TensorFlow would miss, such as a seed generator.
UNTRACKED = "tfmetrics_loose"

BuiltFor = Mapping[
    str, list[str | None]
]  # By optimiser, the names of the variables that it trains.


class TrackedObjects:
    """The objects that walks have found, arranged for a `tf.train.Checkpoint`.

    Attributes:
        named: those objects by name.
        objects: those, and all that TensorFlow reaches from them.
    """

    def __init__(self, walks: Mapping[str, Walk], has_untracked: bool = True) -> None:
        self._children: dict[str, Any] = {}
        self.named: dict[str, tf.Module] = {}
        reached: dict[int, tf.Module] = {}
        for walk in walks.values():
            own: dict[int, tf.Module] = {}  # For each name, so that it can be restored by itself.
            for path, (value, is_in_module) in walk.tracked.items():
                self.named[name := name_of(path)] = value
                if is_in_module and (id(value) in own or not has_untracked):
                    continue
                *keys, last = (UNTRACKED, name) if is_in_module else map(str, path[1:])
                place = self._children
                for key in keys:
                    place = place.setdefault(key, {})
                place[last] = value
                own.update((id(each), each) for each in beneath(value))
            reached.update(own)
        self.objects = list(reached.values())

    def checkpoint(self, own: Mapping[str, object]) -> tf.train.Checkpoint:
        return tf.train.Checkpoint(**self._children, **own)

    def restore(self, path: str, built: BuiltFor, allow_partial: bool) -> list[str]:
        """Returns the keys that were left over. With `allow_partial`, only those of unbuilt layers.

        `built` is what `optimizers_built` gave at the save.
        """
        unbuilt = [x for x in self.objects if parts.is_of(x, "keras.Layer") and not x.built]
        with self._scope_for_slots():
            status = self.checkpoint({}).restore(path).expect_partial()
        fresh = [each for name, each in self._optimizers() if built.get(name) == []]
        tf_private.check_matched(status, but_for=fresh)  # They may not have stepped by then.
        has_copies = any(parts.is_of(each, "keras.Normalization") for each in self.objects)
        for each in self.objects:
            if isinstance(each, tf.compat.v1.train.Optimizer):
                with self._scope_for_slots():
                    tf_private.make_awaited(each, list(filter(parts.is_variable, self.objects)))
            elif parts.is_of(each, "keras.OptimizerV2"):
                each.iterations  # noqa: B018  It is made, and so restored, when first asked for.
            elif parts.is_of(each, "keras.Normalization"):
                each.finalize_state()  # It computes with copies of its variables.
            elif parts.is_of(each, "keras.Model") and has_copies:
                each.predict_function = None  # Its graph has the old copies.
        return tf_private.unrestored(status, unbuilt if allow_partial else None)

    def rates(self) -> dict[str, tf.Variable]:
        """The variables that hold learning rates, by the names of their optimisers."""
        rates = {name: getattr(each, "learning_rate", None) for name, each in self._optimizers()}
        return {name: rate for name, rate in rates.items() if parts.is_variable(rate)}

    def scalars(self) -> list[tf.Variable]:
        """The variables that hold one float."""
        return [x for x in self.objects if is_of_floats(x) and x.shape == ()]

    def optimizers_built(self) -> BuiltFor:
        variables = {name: each for name, each in self.named.items() if parts.is_variable(each)}
        return {name: tf_private.built_for(each, variables) for name, each in self._optimizers()}

    def build_optimizers(self, saved: BuiltFor) -> None:
        """Builds those that had been built when `optimizers_built` gave `saved`."""
        for name, optimizer in self._optimizers():
            names, is_built = saved.get(name, []), tf_private.built_for(optimizer, {})
            if names and not is_built and self.named.keys() >= set(names):
                tf_private.build(optimizer, [self.named[str(each)] for each in names])

    def _scope_for_slots(self) -> contextlib.AbstractContextManager[object]:
        """Outside their strategy's scope, a v1 optimiser would make its slots on one replica."""
        has_old = any(isinstance(each, tf.compat.v1.train.Optimizer) for each in self.objects)
        if has_old and not tf.distribute.has_strategy():
            for variable in filter(parts.is_variable, self.objects):
                if strategy := tf_private.strategy_of(variable):
                    return strategy.scope()
        return contextlib.nullcontext()

    def _optimizers(self) -> list[tuple[str, tf.Module]]:
        return [(name, each) for name, each in self.named.items() if parts.is_optimizer(each)]


def beneath(trackable: tf.Module) -> list[tf.Module]:
    """It, and all that TensorFlow saves with it."""
    return tf.train.TrackableView(trackable).descendants()


def is_of_floats(value: tf.Module) -> bool:
    """Whether it is a variable of floats."""
    return parts.is_variable(value) and tf.as_dtype(value.dtype).is_floating
