"""Many metrics as one observer."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NoReturn

import tensorflow as tf

from tfmetrics import engine
from tfmetrics.config import configurable
from tfmetrics.core.nests import Nest
from tfmetrics.core.transitions import Axes
from tfmetrics.engine import Metric
from tfmetrics.metrics.builtin import SAVED_NAMES
from tfmetrics.metrics.counters import SeedCounts
from tfmetrics.runtime import tracing
from tfmetrics.runtime.tf_private import Checkpointed, is_trackable
from tfmetrics.trajectory import TrajectoryLike


@configurable
class MetricSet(Checkpointed):
    """Several metrics that are updated together, which is faster than updating each by itself.

    `metrics[name]` gives a member, `name in metrics` tests for one, and iterating gives them all. A
    member can be read and reset by itself, but only the set can be updated. If the set rejects a
    step, no built-in member counts it. If the `call` of one of your own classes raises, those of
    your classes that come before it have counted the step already.

    A checkpoint of a set stores its members by name, with their windows and episodes in progress.
    The set that you restore into may differ from the set that was saved:

    - With another `buffer_size`, a metric keeps the most recent episodes that fit.
    - With another number of environments or replicas, counters and finished episodes are kept, as
      far as the windows hold them. Episodes in progress are dropped, with a warning.
    - A member that the checkpoint lacks keeps what it has. It leaves out the episodes in progress,
      unless another member has saved the totals that it needs. An episode that is left out takes up
      a place in the window until newer episodes push it out.
    - Another quantity, `gamma`, reward spec or action shape raises a `ValueError`. So does a change
      of `buffer_size` to or from None or "report", and a checkpoint of a list or of one metric.

    A checkpoint of a set matches nothing in a plain list of metrics, and TensorFlow reports that
    only if you call `assert_existing_objects_matched()`.

    Args:
        metrics: Unused metrics with distinct names. Any object with a `name`, `result()`, and
            `reset()` or `reset_state()` will do. A metric of TF-Agents is called with each step. A
            Keras metric is only read and reset, so you update it yourself.
        name: The name of the `tf.Module`.
        whole_games: The setting for the built-in members, and subclasses of them, that have none of
            their own. See `TFStepMetric`.
    """

    def __init__(
        self, metrics: Iterable[Metric], name: str = "MetricSet", *, whole_games: bool | None = None
    ) -> None:
        super().__init__(name=tracing.module_name(name))
        if not isinstance(metrics, Iterable):
            raise ValueError(f"metrics must be a list of metrics, but is {metrics!r}.")
        handles = engine.handles_in(metrics)
        self.__members__ = engine.Members(handles, name, whole_games)
        self.__group__ = self.__members__.group
        self._metrics: Mapping[str, Metric]
        tracing.set_untracked(self, "_metrics", {handle.name: handle.metric for handle in handles})

    def __contains__(self, name_or_metric: object) -> bool:
        if isinstance(name_or_metric, str):
            return name_or_metric in self._metrics
        return any(metric is name_or_metric for metric in self)

    def __iter__(self) -> Iterator[Metric]:
        return iter(self._metrics.values())

    def __len__(self) -> int:
        return len(self._metrics)

    def __getitem__(self, name: str) -> Metric:
        return self._metrics[name]

    def __add__(self, other: object) -> NoReturn:
        raise TypeError(
            "A MetricSet is not a list, and cannot be added to one. For TF-Agents' Actor, pass the "
            "set among `observers`, or pass a plain list of metrics that are in no set as "
            "`metrics`."
        )

    def __call__(self, trajectory: TrajectoryLike) -> TrajectoryLike:
        """Updates every member with one step.

        Args:
            trajectory: A `Trajectory` of batch shape `[B]`, or `[]` for one environment.

        Returns:
            The trajectory.
        """
        return self.__group__.observe(trajectory)

    def update_rollout(self, rollout: TrajectoryLike, time_major: bool = True) -> TrajectoryLike:
        """Updates every member with `T` steps at once.

        Args:
            rollout: A `Trajectory` of batch shape `[T, B]`, or `[T]` for one environment.
            time_major: Pass False for the batch shape `[B, T]`.

        Returns:
            The rollout.
        """
        return self.__group__.observe(rollout, Axes.of_rollout(time_major))

    def results(self) -> dict[str, Nest]:
        """Reads every member. No other thread's update falls between two built-in members' reads.

        Returns:
            A dict from each member's name to its `result()`, in the members' order.
        """
        return self.__members__.results()

    @tf.autograph.experimental.do_not_convert
    def reset(self) -> tf.Operation | None:
        """Resets every member.

        Returns:
            In a `tf.compat.v1` graph, the op to run. Otherwise None.
        """
        return tracing.in_order(self.__members__.reset)

    def init_variables(self) -> tf.Operation | None:
        """Initialises the variables. Only a `tf.compat.v1` graph needs this.

        Returns:
            In a `tf.compat.v1` graph, the op to run. Otherwise None.
        """
        if not tracing.in_v1_graph():
            return None
        own = [metric.init_variables() for metric in self if hasattr(metric, "init_variables")]
        return tf.group(own, tf.compat.v1.variables_initializer(self.variables))

    @tf.autograph.experimental.do_not_convert
    def tf_summaries(
        self,
        train_step: int | tf.Tensor | tf.Variable | None = None,
        step_metrics: Iterable[Metric] = (),
    ) -> list[tf.Tensor]:
        """Writes every member's result with `tf.summary`, as `TFStepMetric.tf_summaries` does.

        Args:
            train_step: The step for the tags `<prefix>/<name>`. None skips those tags.
            step_metrics: Counters to use as the x-axis. Each adds tags
                `<prefix>_vs_<counter>/<name>`.

        Returns:
            A list with the result of each `tf.summary` call.
        """
        return engine.summarise(
            self.__members__.handles, self.__group__.replicas, train_step, step_metrics
        )

    def _repr_html_(self) -> str:
        return engine.results_as_html(self)

    def _children_to_save(self, is_export: bool) -> Mapping[str, object]:
        """By name, so that their order does not matter."""
        children = {}
        for name, metric in engine.with_companions(self.__members__.handles).items():
            if is_trackable(metric):
                children[name] = metric
            else:  # A metric of Keras 3 is not, but its variables are.
                variables = enumerate(getattr(metric, "variables", ()))
                children.update({f"{name}/{index}": variable for index, variable in variables})
        return children

    def _child_to_restore(self, name: str) -> object:
        child = self._children_to_save(is_export=False).get(name)
        if child is None and name in ("0", "metrics"):  # TF-Agents' MetricsGroup has the second.
            raise ValueError(
                f"The checkpoint for {self.name} was saved by a list of metrics, but a set "
                "restores by name. Restore into list(the_set) instead, with the metrics in the "
                "order that was saved."
            )
        if child is None and name in SAVED_NAMES:
            raise ValueError(
                f"The checkpoint for {self.name} was saved by a single metric. Restore it into "
                "that member of the set."
            )
        for group in () if child is None else engine.groups_in(self):
            engine.begin_restore_beside(group)
        return child


def split_into_seeds(metrics: MetricSet, seeds: int) -> None:
    """From now on, a batch has a block of environments for each of so many seeds."""
    metrics.__members__.split_into_seeds(seeds, SeedCounts)
