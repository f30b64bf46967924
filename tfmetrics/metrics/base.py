"""Base classes for step metrics, a user's own included."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

import tensorflow as tf

from tfmetrics import graph
from tfmetrics.metrics.engine import Engine
from tfmetrics.metrics.fields import ALL_FIELDS, Fields
from tfmetrics.metrics.replicas import Replicas
from tfmetrics.metrics.rows import Layout
from tfmetrics.metrics.totals import RunningTotals
from tfmetrics.metrics.update import Update


@dataclasses.dataclass
class Usage:
    """Plain attributes, since setting one on a `tf.Module` costs more than a staged step."""

    replicas: Replicas
    is_used: bool = False
    is_owned: bool = False
    looping_engine: Engine | None = None


class TFStepMetric(tf.Module):
    """A metric that observes trajectories. Subclasses define `call`, `result` and `reset`.

    Attributes:
        merge_rules: lets `merged_results` combine a subclass. It maps the name of each attribute
            that holds a variable to "sum", "max" or "min".
    """

    merge_rules: ClassVar[Mapping[str, str]] = {}

    def __init__(self, name: str, prefix: str = "Metrics") -> None:
        super().__init__(name=graph.module_name(name))
        self._metric_name = name
        self._prefix = prefix
        self._usage = Usage(Replicas.of_scope())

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
        self._check_not_owned()
        self._usage.replicas.calling()
        result = self._traced_call(*map(_as_tensors, args), **kwargs)
        self._usage.is_used = True
        return args[0] if result is None and args else result

    def update_rollout(self, rollout: Any, time_major: bool = True) -> Any:
        """Observes a `[T, B]` block of steps, or `[B, T]` if not `time_major`, and returns it."""
        usage = self._usage
        if usage.looping_engine is None:
            update = Update((), [self._traced_call], RunningTotals((), None, usage.replicas))
            usage.looping_engine = Engine(update, usage.replicas)
        return self._observe(usage.looping_engine, rollout, Layout.of_rollout(time_major))

    def init_variables(self) -> tf.Operation | None:
        """In a v1 graph, the op that initialises the variables. Otherwise there is no need."""
        if not graph.in_v1_graph():
            return None
        return tf.compat.v1.variables_initializer(self.variables)

    def tf_summaries(
        self, train_step: Any = None, step_metrics: Iterable["TFStepMetric"] = ()
    ) -> list[tf.Tensor]:
        """Writes the result with `tf.summary`, unless `count()` is 0, and returns the writes.

        Args:
            train_step: the step for the tag `<prefix>/<name>`, which is left out if it is None.
            step_metrics: each gives the step for a tag `<prefix>_vs_<its name>/<name>`.
        """
        steps = {} if train_step is None else {self._prefix: train_step}
        for other in step_metrics:
            if other.name != self.name:
                scope = "_".join(filter(None, [self._prefix, "vs", other.name]))
                steps[scope] = tf.cast(other.result(), tf.int64)
        write = tf.summary.histogram if self._is_histogram else tf.summary.scalar
        series = self._series(self.result())
        with tf.summary.record_if(tf.summary.should_record_summaries() & self._has_result()):
            return [
                write(join_tag(scope, key), values, step=step)
                for scope, step in steps.items()
                for key, values in series
            ]

    _is_histogram: ClassVar[bool] = False
    _counts_from_zero: ClassVar[bool] = False  # Whether a count of 0 is a true result.

    def _series(self, result: Any) -> list[tuple[str, tf.Tensor]]:
        """`result` as named scalars, or as the named samples of histograms."""
        return self._named_scalars(result, ())

    def _named_scalars(self, result: Any, names: Sequence[str]) -> list[tuple[str, tf.Tensor]]:
        leaves = [tf.convert_to_tensor(leaf) for leaf in tf.nest.flatten(result)]
        scalars = [tf.unstack(tf.reshape(leaf, [-1])) for leaf in leaves]
        flat = [scalar for of_leaf in scalars for scalar in of_leaf]
        if len(flat) == 1 and not names:
            return [(self.name, flat[0])]
        if len(names) == len(leaves):
            names = [
                f"{name}{index}" if leaf.shape.rank else name
                for name, leaf, of_leaf in zip(names, leaves, scalars, strict=True)
                for index in range(len(of_leaf))
            ]
        elif len(names) != len(flat):
            stem = names[0] if len(names) == 1 else "Metric"
            names = [f"{stem}{index}" for index in range(len(flat))]
        return [(f"{self.name}/{name}", scalar) for name, scalar in zip(names, flat, strict=True)]

    def _has_result(self) -> tf.Tensor:
        # A subclass written for TF-Agents may well have a variable called `count`.
        count = self.count() if callable(self.count) and not self._counts_from_zero else None
        return tf.constant(True) if count is None else tf.convert_to_tensor(count) > 0

    @tf.function
    def _traced_call(self, *args: Any, **kwargs: Any) -> Any:
        result = self.call(*args, **kwargs)
        if self._usage.replicas.count > 1:
            self._check_variables_merge()
        return result

    def _check_variables_merge(self) -> None:
        aggregations = {variable.aggregation for variable in self.variables}
        if aggregations == {tf.VariableAggregation.NONE}:
            raise ValueError(
                f"{self.name} has only variables that read as those of the first replica. Make "
                "them with synchronization=ON_READ and an aggregation such as SUM."
            )

    def _observe(self, engine: Engine, trajectory: Any, layout: Layout) -> Any:
        self._check_not_owned()
        result = engine.observe(trajectory, layout)
        self._usage.is_used = True
        return result

    def _check_not_owned(self) -> None:
        if self._usage.is_owned:
            raise ValueError(
                f"{self.name} belongs to a MetricSet, so this step would count twice; "
                "update the set instead."
            )


class TFHistogramStepMetric(TFStepMetric):
    """A step metric whose `result()` is samples, summarised as a histogram."""

    _is_histogram = True

    def _series(self, result: Any) -> list[tuple[str, tf.Tensor]]:
        return [(self.name, result)]


class TFMultiMetricStepMetric(TFStepMetric):
    """A step metric whose `result()` is several numbers, each summarised as `<name>/<its name>`.

    `metric_names` names the leaves of the result, or its elements if it is one tensor.
    """

    def __init__(
        self, name: str, prefix: str = "Metrics", metric_names: Sequence[str] = ()
    ) -> None:
        super().__init__(name, prefix)
        self._metric_names: Sequence[str]
        graph.set_untracked(self, "_metric_names", metric_names)

    @property
    def metric_names(self) -> Sequence[str]:
        """The names of the parts of the result."""
        return self._metric_names

    def _series(self, result: Any) -> list[tuple[str, tf.Tensor]]:
        names = [name or f"Metric{index}" for index, name in enumerate(self.metric_names)]
        return self._named_scalars(result, names)


def join_tag(scope: str | None, name: str) -> str:
    """`scope/name`, or just the name without a scope."""
    return f"{scope}/{name}" if scope else name


def _as_tensors(argument: Any) -> Any:
    """Makes anything with a trajectory's fields a trajectory that causes no retracing."""
    if not all(hasattr(argument, name) for name in ALL_FIELDS):
        return argument
    fields = Fields(argument, ALL_FIELDS)
    trajectory = fields.rebuild(fields.leaves)
    is_trajectory = isinstance(argument, tuple) and hasattr(argument, "is_boundary")
    return argument._replace(**trajectory._asdict()) if is_trajectory else trajectory
