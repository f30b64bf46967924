"""The totals of the episodes in progress, for a batch size that may be learnt late."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import tensorflow as tf
from absl import logging

from tfmetrics import graph
from tfmetrics.metrics.episodes import Quantity
from tfmetrics.metrics.replicas import Replicas


class RunningTotals(tf.Module):
    """A float64 `[B, *shape]` variable for each quantity, on each local replica.

    Attributes:
        quantities: those carried, without repeats.
        batch_size: the size that trajectories must have; None until it is given or learnt.
    """

    def __init__(
        self, quantities: Iterable[Quantity], batch_size: int | None, replicas: Replicas
    ) -> None:
        super().__init__()
        needed = (part for quantity in quantities for part in quantity.with_dependencies())
        self.quantities: Sequence[Quantity]
        graph.set_untracked(self, "quantities", tuple(dict.fromkeys(needed)))
        self.batch_size = batch_size
        self._replicas = replicas
        self._variables: list[list[tf.Variable]] = []
        self._allocated_size = 0  # A restore can allocate before a trajectory fixes the size.
        self._last_warning = ""
        if self.quantities and graph.in_v1_graph():
            self.of_replica(0, batch_size or 1)

    def check_batch_size(self, batch_size: int | None) -> None:
        """Raises unless trajectories of this many environments can be tracked."""
        if batch_size is None:
            raise ValueError(
                "The batch size is unknown while tracing; pass batch_size to the metric, or first "
                "update it with a step_type of static shape."
            )
        if batch_size == 0 or self.batch_size not in (None, batch_size):
            raise ValueError(
                f"The trajectory has batch size {batch_size}, but the metric's batch_size is "
                f"{self.batch_size}. Use one metric for each batch of environments, and check "
                "time_major if this is a rollout."
            )

    def of_replica(self, replica: int, batch_size: int) -> dict[Quantity, tf.Variable]:
        """One replica's totals. This fixes the batch size."""
        if self._allocated_size not in (0, batch_size):
            self._warn_of_dropping(f"{self._allocated_size} environments", f"{batch_size}")
        self._allocate(batch_size)
        self.batch_size = batch_size
        return dict(zip(self.quantities, self._variables[replica], strict=True))

    def save(self, quantity: Quantity) -> tuple[tf.Tensor, tf.Tensor]:
        """Every replica's batch size, and a matrix with a row for each of their environments."""
        if not tf.executing_eagerly():  # The graph could not save variables that come later.
            self.check_batch_size(self.batch_size or self._allocated_size or None)
            self.of_replica(0, self.batch_size or self._allocated_size)
        local = []
        for replica in range(len(self._replicas.ids)):
            columns = [
                tf.reshape(self._variables[replica][index], [self._allocated_size, width])
                if self._variables
                else tf.zeros([0, width], tf.float64)
                for index, width in self._columns(quantity)
            ]
            local.append(tf.concat(columns, axis=1))
        size = tf.constant(self._allocated_size, tf.int64)
        (sizes,) = self._replicas.stack([[size]] * len(local))
        if tf.executing_eagerly() and not sizes.numpy().any():
            return sizes, local[0]  # Gathering nothing but empty tensors crashes the process.
        return sizes, self._replicas.concatenate(local)

    def restore(self, quantity: Quantity, sizes: tf.Tensor, matrix: tf.Tensor) -> list[tf.Tensor]:
        """Loads what `save` gave, if it fits these replicas and environments; returns the ops."""
        shares = self._local_shares(sizes.numpy(), matrix) if tf.executing_eagerly() else [matrix]
        assignments = []
        for replica, variables in enumerate(self._variables):
            start = 0
            for index, width in self._columns(quantity):
                variable = variables[index]
                if shares is None:
                    value = tf.zeros_like(variable)
                else:
                    value = tf.reshape(shares[replica][:, start : start + width], variable.shape)
                assignments.append(variable.assign(value))
                start += width
        return assignments

    def _local_shares(self, sizes: np.ndarray, matrix: tf.Tensor) -> list[tf.Tensor] | None:
        """Each local replica's saved rows, or None if the episodes in progress cannot go on."""
        if not sizes.any():
            return None
        if len(sizes) != self._replicas.count:
            self._warn_of_dropping(f"{len(sizes)} replicas", f"{self._replicas.count}")
            return None
        saved_size = int(sizes[self._replicas.ids[0]])
        if self.batch_size not in (None, saved_size):
            self._warn_of_dropping(f"{saved_size} environments", f"{self.batch_size}")
            return None
        if not saved_size:
            return None
        self._allocate(saved_size)
        shares = tf.split(matrix, sizes.tolist())
        return [shares[replica_id] for replica_id in self._replicas.ids]

    def _columns(self, quantity: Quantity) -> list[tuple[int, int]]:
        """The index and the width of each total behind `quantity`."""
        parts = quantity.with_dependencies()
        return [(self.quantities.index(part), math.prod(part.shape)) for part in parts]

    def _allocate(self, batch_size: int) -> None:
        if self._allocated_size != batch_size:
            self._variables = self._replicas.create(
                lambda: [
                    graph.zero_variable([batch_size, *quantity.shape], tf.float64, "totals")
                    for quantity in self.quantities
                ]
            )
            self._allocated_size = batch_size

    def _warn_of_dropping(self, saved: str, present: str) -> None:
        warning = (
            f"The checkpoint was saved with {saved} and there are now {present}, so its episodes "
            "in progress are dropped. Counters and finished episodes are kept."
        )
        if warning != self._last_warning:  # Each member of a set restores by itself.
            logging.warning("%s", warning)
        self._last_warning = warning
