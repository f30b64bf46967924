"""Counts of steps and of episodes."""

from collections.abc import Mapping
from typing import Any, ClassVar

import tensorflow as tf

from tfmetrics.config import drop_in
from tfmetrics.core.accumulators import Count, Moments, View
from tfmetrics.core.arrays import Arrays
from tfmetrics.core.nests import Nest, is_tensor
from tfmetrics.core.series import Series, scalars
from tfmetrics.core.signals import Counted
from tfmetrics.core.spec import Spec, Value
from tfmetrics.core.statistics import Statistic
from tfmetrics.engine import BuiltinHandle, count_saver
from tfmetrics.metrics.builtin import BuiltinMetric, number_type
from tfmetrics.runtime.tf_private import Saver

_REMAINDER = "remainder"


class _CountSpec(Spec):
    can_mislead = False

    accumulator: Count

    def value(self, xp: Arrays, view: View) -> Value:
        shown = view.count if self.dtype is tf.int64 else self.accumulator.split(xp, view.count)[0]
        return Value(shown, view.count)

    def result(self, value: Value) -> Nest:
        is_known = self.dtype is not tf.int64 and not is_tensor(value.count)
        if is_known and value.count > self.dtype.max:
            raise ValueError(
                f"The count is {value.count}, which a result in {self.dtype.name} cannot hold. "
                "Read count(), or give the counter dtype=tf.int64."
            )
        return value.result


class _Counter(BuiltinMetric):
    _variable_name: ClassVar[str]
    _signal: ClassVar[Counted]

    def __init__(self, name: str, prefix: str, dtype: tf.DType, whole_games: bool | None) -> None:
        self.dtype = dtype = number_type(dtype)
        if dtype.size < 4:
            raise ValueError(f"dtype must be a number type of 32 or 64 bits, but is {dtype!r}.")
        spec = _CountSpec(self._signal, Count(dtype), dtype=dtype)
        super().__init__(name, prefix, spec, whole_games=whole_games)

    def _series(self, xp: Arrays, value: Value) -> list[Series]:
        # A count of 0 is a true result. A subclass may have made the result another number.
        is_plain = self.__handle__ is self._builtin
        return scalars(xp, self.name, value.count if is_plain else value.result, None)

    def _variable(self) -> tf.Variable:
        self._builtin.group.move_to_variables()
        return self._builtin.state.first_variable

    def _make_savers(self) -> dict[str, Saver]:
        names = [self._variable_name, _REMAINDER][: 1 + (self.dtype != tf.int64)]
        return {name: count_saver(self._builtin, name == _REMAINDER) for name in names}

    def _children_to_save(self, is_export: bool) -> Mapping[str, Any]:
        """Without a remainder, a counter's checkpoint is just like TF-Agents'."""
        children = dict(super()._children_to_save(is_export))
        can_look = tf.executing_eagerly() and not self._builtin.replicas.span_workers
        if _REMAINDER in children and not (can_look and any(children[_REMAINDER].save().values())):
            del children[_REMAINDER]
        return children


class SeedCounts(BuiltinMetric):
    """Counts what `counter` does, in a form that can be split into seeds."""

    def __init__(self, counter: BuiltinHandle) -> None:
        accumulator = Moments(has_spread=False)
        spec = Spec(counter.state.spec.signal, accumulator, Statistic("sum"), tf.int64)
        super().__init__(counter.name, "", spec, whole_games=spec.signal.whole_games)

    def _series(self, xp: Arrays, value: Value) -> list[Series]:
        return scalars(xp, self.name, value.count, None)


@drop_in
class EnvironmentSteps(_Counter):
    """The number of steps taken, over all environments. A step that only resets does not count.

    The result is a scalar. See `TFStepMetric` for the other arguments.

    Args:
        dtype: The dtype of the result, of 32 or 64 bits. `count()`, reports and checkpoints are
            exact whatever it is. An eager `result()` raises a `ValueError` once the count is too
            large.
    """

    _variable_name, _signal = "environment_steps", Counted(counts_episodes=False)

    def __init__(
        self,
        name: str = "EnvironmentSteps",
        prefix: str = "Metrics",
        dtype: tf.DType = tf.int64,
        *,
        whole_games: bool | None = None,
    ) -> None:
        super().__init__(name, prefix, dtype, whole_games)

    @property
    def environment_steps(self) -> tf.Variable:
        """The scalar variable that holds the count. You may assign to it."""
        return self._variable()


@drop_in
class NumberOfEpisodes(_Counter):
    """The number of finished episodes, over all environments.

    The result is a scalar. The arguments are those of `EnvironmentSteps`.
    """

    _variable_name, _signal = "number_episodes", Counted(counts_episodes=True)

    def __init__(
        self,
        name: str = "NumberOfEpisodes",
        prefix: str = "Metrics",
        dtype: tf.DType = tf.int64,
        *,
        whole_games: bool | None = None,
    ) -> None:
        super().__init__(name, prefix, dtype, whole_games)

    @property
    def number_episodes(self) -> tf.Variable:
        """The scalar variable that holds the count. You may assign to it."""
        return self._variable()
