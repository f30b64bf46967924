"""Base classes for step metrics, a user's own included."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

import tensorflow as tf

from tfmetrics.core.arrays import Arrays
from tfmetrics.core.nests import Nest
from tfmetrics.core.series import Series, scalars
from tfmetrics.core.spec import Value
from tfmetrics.core.transitions import Axes, standardised
from tfmetrics.engine import (
    MetricHandle,
    SubclassHandle,
    for_each_step,
    results_as_html,
    write_summaries,
)
from tfmetrics.runtime import tracing
from tfmetrics.runtime.fork import check_tensorflow_runs
from tfmetrics.trajectory import TrajectoryLike


class TFStepMetric(tf.Module):
    """The base class of all metrics. A subclass defines `call`, `result` and `reset`.

    The built-in metrics share the following arguments, beside `name` and `prefix`:

    - `dtype`: The dtype of the result. Sums are kept in float64 whatever it is.
    - `batch_size`: The number of environments, `B`. None takes it from the first trajectory. It
      cannot change afterwards, but each recorder may have its own.
    - `buffer_size`: The size of the window, that is, how many of the most recent episodes the
      result covers. None covers all episodes since `reset()`, and "report" all episodes since the
      `StatsReporter` last reported; both take constant memory. A window may take up to 1 GiB, at 8
      bytes a number.
    - `whole_games`: For TF-Agents' trajectories in which a lost life looks like the end of an
      episode. True counts each game as an episode, and False each life. With None, such
      trajectories raise a `ValueError`.

    A built-in metric also has the attribute `buffer`: the `TFDeque` that holds its window, or None
    if it has no window. Episodes are stored there as float64. The deque is the metric's own state,
    in graphs too, so adding to it or clearing it changes the result. Under a distribution strategy,
    it lists the replicas' windows one after another.

    A result that would be plausible and wrong is absent: it is NaN, its `count()` is 0, logs leave
    it out, and a report says why. An integer `dtype` has no NaN, so there only `count()` tells.

    Bad input raises a `ValueError` and leaves the metric unchanged. Every update is applied when it
    is called, so the next read, summary or checkpoint includes it.

    **Threads.** Eager updates, reads and resets of a built-in metric are atomic, and may come from
    any thread. It is not safe to use a metric while a `tf.function` updates it in another thread,
    nor to read a subclass during an update if its `result` reads several variables. A checkpoint
    saved during updates holds each metric consistently, but two metrics may be some steps apart.

    **Forks.** TensorFlow hangs in a process that was forked after TensorFlow had started. In such a
    process, new built-in metrics work on NumPy arrays, and inherited metrics can be read. Updating
    an inherited metric, or anything else that needs TensorFlow, raises a `RuntimeError`.

    Args:
        name: The name in logs and summaries. It may be any text. Most built-in metrics default to
            the name of their class without the word Metric.
        prefix: The first part of the tags that `tf_summaries` writes.

    Attributes:
        merge_rules: Set this in a subclass to allow merging across actors. It maps the name of each
            attribute that holds a variable to "sum", "max" or "min".
    """

    merge_rules: ClassVar[Mapping[str, str]] = {}

    def __init__(self, name: str, prefix: str = "Metrics") -> None:
        super().__init__(name=tracing.module_name(name))
        if not (prefix is None or isinstance(prefix, str)):
            raise ValueError(
                f"prefix must be a string, but is {prefix!r}. Unlike in TF-Agents' NumPy metrics, "
                "the second argument is the prefix, so pass buffer_size and batch_size by keyword."
            )
        self._metric_name = name
        self._prefix = prefix
        self.__handle__: MetricHandle = SubclassHandle(self, prefix, self._feed, self._series)

    @property
    def name(self) -> str:
        """The name in logs and summaries."""
        return self._metric_name

    def call(self, trajectory: TrajectoryLike) -> TrajectoryLike:
        """Updates the variables. Define this in a subclass, where it runs as a `tf.function`.

        A rollout calls it once for each step. In a `MetricSet`, it may not read the other members.
        A subclass of a built-in metric calls `super().call(trajectory)` for the built-in update.

        Args:
            trajectory: One step, as a `Trajectory` of `[B, ...]` tensors.

        Returns:
            The trajectory.
        """
        raise NotImplementedError(f"{type(self).__name__} must define call().")

    def result(self) -> Nest:
        """Computes the metric's value.

        Returns:
            A tensor or a nest of tensors; each class gives the shape. A built-in metric covers all
            replicas.
        """
        raise NotImplementedError(f"{type(self).__name__} must define result().")

    def reset(self) -> tf.Operation | None:
        """Clears counts and finished episodes. Episodes in progress keep their running totals.

        Returns:
            In a `tf.compat.v1` graph, the op to run. Otherwise None.
        """
        raise NotImplementedError(f"{type(self).__name__} must define reset().")

    def count(self) -> tf.Tensor | None:
        """Counts the episodes that `result()` covers; for a metric of steps or actions, the steps.

        Summaries, logs and reports leave out a metric whose count is 0, except for the two
        counters.

        Returns:
            An int64 scalar, or None in a subclass that does not define this method.
        """
        return None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Updates the metric with one step.

        Args:
            *args: The step: a `Trajectory` of batch shape `[B]`, or `[]` for one environment. The
                `call` of a subclass may take further arguments.
            **kwargs: Further arguments for the `call` of a subclass.

        Returns:
            The trajectory.
        """
        self.__handle__.check_not_owned()
        return self._step(*args, **kwargs)

    def update_rollout(self, rollout: TrajectoryLike, time_major: bool = True) -> TrajectoryLike:
        """Updates the metric with `T` steps at once. Up to rounding, this equals `T` calls.

        Args:
            rollout: A `Trajectory` of batch shape `[T, B]`, or `[T]` for one environment.
            time_major: Pass False for the batch shape `[B, T]`.

        Returns:
            The rollout.
        """
        return self.__handle__.observe(rollout, Axes.of_rollout(time_major))

    def init_variables(self) -> tf.Operation | None:
        """Initialises the variables. Only a `tf.compat.v1` graph needs this.

        Returns:
            In a `tf.compat.v1` graph, the op to run. Otherwise None.
        """
        return tf.compat.v1.variables_initializer(self.variables) if tracing.in_v1_graph() else None

    @tf.autograph.experimental.do_not_convert
    def tf_summaries(
        self,
        train_step: int | tf.Tensor | tf.Variable | None = None,
        step_metrics: Iterable["TFStepMetric"] = (),
    ) -> list[tf.Tensor]:
        """Writes the result with `tf.summary`. A metric that has no episode yet writes nothing.

        Args:
            train_step: The step for the tag `<prefix>/<name>`. None skips that tag.
            step_metrics: Counters to use as the x-axis. Each adds a tag
                `<prefix>_vs_<counter>/<name>`.

        Returns:
            A list with the result of each `tf.summary` call.
        """
        return write_summaries(self.__handle__, train_step, step_metrics)

    def _repr_html_(self) -> str:
        return results_as_html([self])

    def _series(self, xp: Arrays, value: Value) -> list[Series]:
        return scalars(xp, self.name, *value)

    @tf.autograph.experimental.do_not_convert
    def _feed(self, trajectory: TrajectoryLike, axes: Axes) -> TrajectoryLike:
        if axes is Axes.STEP:
            return self._step(trajectory)
        self._check_caller()
        rollout, time_major = standardised(trajectory), axes is Axes.TIME_MAJOR
        operation = tracing.in_order(lambda: self._traced_rollout(rollout, time_major))
        return trajectory if operation is None else tracing.after(operation, trajectory)

    def _step(self, *args: Any, **kwargs: Any) -> Any:
        self._check_caller()
        result = self._traced_call(*map(standardised, args), **kwargs)
        return args[0] if result is None and args else result

    def _check_caller(self) -> None:
        check_tensorflow_runs()
        tracing.refuse_vectorized_map()
        assert self.__handle__.replicas is not None
        self.__handle__.replicas.calling()

    @tf.function
    def _traced_call(self, *args: Any, **kwargs: Any) -> Any:
        result = self.call(*args, **kwargs)
        self._check_variables_merge()
        return result

    @tf.function(autograph=False, reduce_retracing=True)
    def _traced_rollout(self, rollout: TrajectoryLike, time_major: bool) -> None:
        for_each_step(self._traced_call, rollout, Axes.of_rollout(time_major))

    def _check_variables_merge(self) -> None:
        handle = self.__handle__
        if handle.builtin or handle.replicas is None or handle.replicas.count == 1:
            return
        if {variable.aggregation for variable in self.variables} == {tf.VariableAggregation.NONE}:
            raise ValueError(
                f"The variables of {self.name} would show only the first replica's values. Create "
                "them with synchronization=ON_READ and an aggregation such as SUM."
            )


class TFHistogramStepMetric(TFStepMetric):
    """The base class for a metric whose `result()` is a tensor of samples, logged as a histogram.

    See `TFStepMetric` for `name` and `prefix`.
    """

    def _series(self, xp: Arrays, value: Value) -> list[Series]:
        return [Series(self.name, *value, is_histogram=True)]


class TFMultiMetricStepMetric(TFStepMetric):
    """The base class for a metric whose `result()` has several parts, logged as `<name>/<part>`.

    See `TFStepMetric` for `name` and `prefix`.

    Args:
        metric_names: A name for each leaf of the result, or for each element if the result is one
            tensor.
    """

    def __init__(
        self, name: str, prefix: str = "Metrics", metric_names: Sequence[str] = ()
    ) -> None:
        super().__init__(name, prefix)
        self._metric_names: Sequence[str]
        tracing.set_untracked(self, "_metric_names", metric_names)

    @property
    def metric_names(self) -> Sequence[str]:
        """The names of the parts of the result."""
        return self._metric_names

    def _series(self, xp: Arrays, value: Value) -> list[Series]:
        names = [name or f"Metric{index}" for index, name in enumerate(self.metric_names)]
        return scalars(xp, self.name, *value, names)
