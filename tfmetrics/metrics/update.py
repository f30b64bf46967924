"""The graph of one update: every member's share of a step or a rollout."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import tensorflow as tf

from tfmetrics.metrics import episodes, rollouts
from tfmetrics.metrics.fields import ALL_FIELDS, STEP_TYPES
from tfmetrics.metrics.rows import Layout, Rows, check_fields
from tfmetrics.metrics.totals import RunningTotals
from tfmetrics.trajectory import Trajectory

if TYPE_CHECKING:
    from tfmetrics.metrics.builtin import BuiltinMetric


class Update:
    """Traces the update of built-in metrics, which share `totals`, and of users' `calls`.

    Attributes:
        runs_user_code: whether it may read any field, or anything outside the trajectory.
        is_calling_users: whether `calls` are being traced right now.
        fields: the names of the fields to pass in.
    """

    def __init__(
        self,
        members: Sequence["BuiltinMetric"],
        calls: Sequence[Callable[[Trajectory], object]],
        totals: RunningTotals,
    ) -> None:
        self.members = members
        self.calls = calls
        self.totals = totals
        self.is_calling_users = False
        self.runs_user_code = bool(calls) or any(member._fields is None for member in members)
        declared = (name for member in members for name in member._fields or ())
        self._required = tuple(dict.fromkeys([*STEP_TYPES, *declared]))
        self.fields = ALL_FIELDS if self.runs_user_code else self._required

    def check(self, trajectory: Trajectory, layout: Layout) -> None:
        """Checks the shapes of the fields, whether arrays or tensors, against each other."""
        check_fields(trajectory, self._required)
        shape = tf.TensorShape(trajectory.step_type.shape)
        windowed = [member.name for member in self.members if member._keeps_order]
        if windowed and layout is Layout.STEP and (shape.rank or 0) > 1:
            raise ValueError(
                f"{windowed[0]} got a step_type of shape {shape} as one step, which has the shape "
                "[B] or []. Pass a [T, B] or [B, T] block to update_rollout."
            )

    def __call__(
        self, trajectory: Trajectory, layout: Layout, replica: int, most_steps: int | None
    ) -> None:
        """`most_steps` is a bound on a rollout's length, for a trace that leaves that open."""
        # All that can fail comes first, so that a refused trajectory fixes no size or dtype.
        self.check(trajectory, layout)
        rows = Rows(trajectory, layout, self.totals.batch_size)
        if self.totals.quantities:
            self.totals.check_batch_size(rows.batch_size)
        flat = rows.flat() if self.members else trajectory
        amounts = {q: q.per_step(flat) if q.per_step else None for q in self.totals.quantities}
        for member in self.members:
            member._check_rows(flat)
        if self.calls:
            self.is_calling_users = True
            try:
                rows.for_each_step(lambda step: [call(step) for call in self.calls])
            finally:
                self.is_calling_users = False
        if not self.members:
            return

        def record(progress: episodes.Progress) -> None:
            for member in self.members:
                member._record_progress(member._stores[replica], progress)

        for member in self.members:
            member._record_rows(member._stores[replica], flat)
        if not self.totals.quantities:
            record(episodes.advance_step({}, flat, {}))
            return
        assert rows.batch_size is not None
        carried = self.totals.of_replica(replica, rows.batch_size)
        if rows.num_steps is None:
            record(episodes.advance_step(carried, flat, amounts))
        else:
            most_steps = rows.num_steps if isinstance(rows.num_steps, int) else most_steps
            limits = {m._buffer_size for m in self.members if m._quantity is not None}
            rollouts.advance_rollout(
                carried, flat, amounts, rows.batch_size, most_steps, limits, record
            )
