"""Base classes for step metrics, a user's own included."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

import tensorflow as tf

from tfmetrics.core.arrays import Arrays
from tfmetrics.core.fields import standardised
from tfmetrics.core.rows import Layout
from tfmetrics.core.series import Series, scalars
from tfmetrics.core.spec import Value
from tfmetrics.engine import Member, for_each_step, results_as_html, write_summaries
from tfmetrics.runtime import tracing
from tfmetrics.runtime.distribute import Replicas
from tfmetrics.runtime.fork import check_tensorflow_runs


class TFStepMetric(tf.Module):
    """A metric that observes trajectories. Subclasses define `call`, `result` and `reset`.

    Attributes:
        merge_rules: lets `merged_results` combine a subclass. It maps the name of each attribute
            that holds a variable to "sum", "max" or "min".
    """

    merge_rules: ClassVar[Mapping[str, str]] = {}

    def __init__(self, name: str, prefix: str = "Metrics") -> None:
        super().__init__(name=tracing.module_name(name))
        if not (prefix is None or isinstance(prefix, str)):
            raise ValueError(
                f"prefix must be a string, but is {prefix!r}. Unlike in TF-Agents' NumPy metrics, "
                "it comes after the name: give buffer_size and batch_size by keyword."
            )
        self._metric_name = name
        self._prefix = prefix
        self.__member__ = Member(self, prefix, Replicas.of_scope(), self._feed, self._series)

    @property
    def name(self) -> str:
        """The name in logs and summaries. Unlike a module's, it may be any text."""
        return self._metric_name

    def call(self, trajectory: Any) -> Any:
        """Updates the variables from one step, and returns it. This runs in a `tf.function`."""
        raise NotImplementedError(f"{type(self).__name__} must define call().")

    def result(self) -> Any:
        """The value of the metric."""
        raise NotImplementedError(f"{type(self).__name__} must define result().")

    def reset(self) -> Any:
        """Forgets counts and finished episodes."""
        raise NotImplementedError(f"{type(self).__name__} must define reset().")

    def count(self) -> tf.Tensor | None:
        """The number of values behind `result()`, an int64 scalar, or None if it is unknown.

        Summaries, logs and reports leave out a metric whose count is 0.
        """
        return None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Observes one step of `[B]` environments, or an unbatched one, and returns it."""
        self.__member__.check_not_owned()
        result = self._step(*args, **kwargs)
        self.__member__.is_used = True
        return result

    def update_rollout(self, rollout: Any, time_major: bool = True) -> Any:
        """Observes a `[T, B]` block of steps, or `[B, T]` if not `time_major`, and returns it."""
        return self.__member__.observe(rollout, Layout.of_rollout(time_major))

    def init_variables(self) -> tf.Operation | None:
        """In a v1 graph, the op that initialises the variables. Otherwise there is no need."""
        return tf.compat.v1.variables_initializer(self.variables) if tracing.in_v1_graph() else None

    @tf.autograph.experimental.do_not_convert
    def tf_summaries(
        self, train_step: Any = None, step_metrics: Iterable["TFStepMetric"] = ()
    ) -> list[tf.Tensor]:
        """Writes the result with `tf.summary`, unless `count()` is 0, and returns the writes.

        Args:
            train_step: the step for the tag `<prefix>/<name>`, which is left out if it is None.
            step_metrics: each gives the step for a tag `<prefix>_vs_<its name>/<name>`.
        """
        return write_summaries(self.__member__, train_step, step_metrics)

    def _repr_html_(self) -> str:
        return results_as_html([self])

    def _series(self, xp: Arrays, value: Value) -> list[Series]:
        return scalars(xp, self.name, *value)

    @tf.autograph.experimental.do_not_convert
    def _feed(self, trajectory: Any, layout: Layout) -> Any:
        if layout is Layout.STEP:
            return self._step(trajectory)
        self._check_caller()
        rollout, time_major = standardised(trajectory), layout is Layout.TIME_MAJOR
        operation = tracing.in_order(lambda: self._traced_rollout(rollout, time_major))
        return trajectory if operation is None else tracing.after(operation, trajectory)

    def _step(self, *args: Any, **kwargs: Any) -> Any:
        self._check_caller()
        result = self._traced_call(*map(standardised, args), **kwargs)
        return args[0] if result is None and args else result

    def _check_caller(self) -> None:
        check_tensorflow_runs()
        tracing.refuse_vectorized_map()
        assert self.__member__.replicas is not None
        self.__member__.replicas.calling()

    @tf.function
    def _traced_call(self, *args: Any, **kwargs: Any) -> Any:
        result = self.call(*args, **kwargs)
        self._check_variables_merge()
        return result

    @tf.function(autograph=False, reduce_retracing=True)
    def _traced_rollout(self, rollout: Any, time_major: bool) -> None:
        for_each_step(self._traced_call, rollout, Layout.of_rollout(time_major))

    def _check_variables_merge(self) -> None:
        member = self.__member__
        if member.slot or member.replicas is None or member.replicas.count == 1:
            return
        if {variable.aggregation for variable in self.variables} == {tf.VariableAggregation.NONE}:
            raise ValueError(
                f"{self.name} has only variables that read as those of the first replica. Make "
                "them with synchronization=ON_READ and an aggregation such as SUM."
            )


class TFHistogramStepMetric(TFStepMetric):
    """A step metric whose `result()` is samples, summarised as a histogram."""

    def _series(self, xp: Arrays, value: Value) -> list[Series]:
        return [Series(self.name, *value, is_histogram=True)]


class TFMultiMetricStepMetric(TFStepMetric):
    """A step metric whose `result()` is several numbers, each summarised as `<name>/<its name>`.

    `metric_names` names the leaves of the result, or its elements if it is one tensor.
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
