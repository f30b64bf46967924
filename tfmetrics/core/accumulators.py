"""What a metric remembers. Its state is a few arrays, which change by edits.

The content of a state is what says something about the values. Stacked along a new first axis, the
contents of replicas or of actors are what `merge` reads and what a checkpoint holds. `add` is the
update in a graph; `loops.py` has the one in eager code.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfmetrics.core import rules
from tfmetrics.core.arrays import HOST, Array, Arrays, Operation, Size
from tfmetrics.core.graph_arrays import GraphArrays
from tfmetrics.core.statistics import Samples, Summary, count_by

SUM = Operation.SUM
LANES = 2
KEEPS = "sums", "deviations", "moments"  # What `Moments` may keep. Each includes those before it.

Parts = Sequence[Array]


class StepValues(NamedTuple):
    """What one step has for an accumulator.

    Attributes:
        columns: `[B, ...]` values; for a `Count`, the number to add.
        mask: `[B]` booleans for those that count.
        groups: int64 `[B]`, for an accumulator with groups.
        unknown: the value of an episode whose start was missed, if there may be one.
        fits_lanes: whether the accumulator has a lane for each environment.
    """

    columns: Sequence[tf.Tensor]
    mask: Array = None
    groups: Array = None
    num_envs: Size = None
    unknown: float | None = None
    fits_lanes: bool = False


class Edit(NamedTuple):
    """A part of the state becomes `value`, or gains it if `adds`, or gets it `at` some places.

    Those are int64 `[k]` rows, or `[k, 2]` pairs of a row and a column.
    """

    part: int
    value: Array
    at: Array | None = None
    adds: bool = False

    def in_graph(self, variables: Sequence[tf.Variable]) -> tf.Operation:
        variable = variables[self.part]
        if self.at is None:
            assign = variable.assign_add if self.adds else variable.assign
            return assign(self.value, read_value=False)
        arguments = {"indices": self.at, "updates": self.value}
        if len(self.at.shape) == 1:
            return tf.raw_ops.ResourceScatterUpdate(resource=variable.handle, **arguments)
        return tf.raw_ops.ResourceScatterNdUpdate(ref=variable.handle, **arguments)


def apply(edits: Sequence[Edit], variables: Sequence[tf.Variable]) -> None:
    for edit in edits:
        edit.in_graph(variables)


class CountView(NamedTuple):
    count: Array
    by_value: Array = None


View = Samples | Summary | CountView  # What statistics are computed from.


class Accumulator:
    until_report = False  # Whether each report empties it.

    def describe(self) -> dict[str, Any]:
        """What its content covers, as JSON."""
        return {"covers": "a report" if self.until_report else "everything"}

    def init(self) -> list[np.ndarray]:
        """The state with nothing in it."""
        raise NotImplementedError

    def add(self, xp: GraphArrays, state: Parts, incoming: StepValues) -> None:
        raise NotImplementedError

    def clear(self, xp: Arrays, state: Parts) -> list[Edit]:
        return self.load(xp, state, self.empty())

    def empty(self) -> Parts:
        return self.content(HOST, self.init())

    def content(self, xp: Arrays, state: Parts) -> Parts:
        return state

    def load(self, xp: Arrays, state: Parts, content: Parts) -> list[Edit]:
        """The edits that give the state this content."""
        return [Edit(*part) for part in enumerate(content)]

    def merge(self, xp: Arrays, *stacked: Array) -> View:
        """One view of several contents."""
        raise NotImplementedError

    def view(self, state: Parts) -> View:
        """What `merge` gives for one state on the host."""
        return self.merge(HOST, *(part[None] for part in self.content(HOST, state)))

    def reshard(self, replicas: int, *stacked: np.ndarray) -> list[np.ndarray]:
        """Saved contents, laid out anew for this many replicas."""
        return [
            np.stack([a] + [np.zeros_like(a)] * (replicas - 1))
            for a in self._merge_contents(*stacked)
        ]

    def compact(self, content: Parts) -> Parts:
        """A content on the host in as few numbers as will do, for `appended`. Counts come first."""
        return content

    def appended(self, content: Parts, later: Parts) -> Parts:
        """The content, on the host, once the values of another that was `compact` have come."""
        return self._merge_contents(*map(np.stack, zip(content, later, strict=True)))

    def _merge_contents(self, *stacked: np.ndarray) -> Sequence[np.ndarray]:
        return [part.sum(axis=0, dtype=part.dtype) for part in stacked]


@dataclasses.dataclass(frozen=True)
class Count(Accumulator):
    """An exact count, whose first part users may read and assign.

    In another `dtype` than int64, that part only shows the count. The exact one comes next, and
    then what was shown last, by which an assignment is noticed.
    """

    dtype: tf.DType

    def init(self) -> list[np.ndarray]:
        dtypes = [self.dtype] if self.dtype == tf.int64 else [self.dtype, tf.int64, self.dtype]
        return [np.zeros((), dtype.as_numpy_dtype) for dtype in dtypes]

    def add(self, xp: GraphArrays, state: Parts, incoming: StepValues) -> None:
        if len(state) == 1:
            apply([Edit(0, incoming.columns[0], adds=True)], state)
        else:
            apply(self.load(xp, state, [self.content(xp, state)[0] + incoming.columns[0]]), state)

    def content(self, xp: Arrays, state: Parts) -> Parts:
        if len(state) == 1:
            return state
        shown, exact, last_shown = map(xp.asarray, state)
        return [xp.where(xp.equal(shown, last_shown), exact, xp.cast(shown, tf.int64))]

    def load(self, xp: Arrays, state: Parts, content: Parts) -> list[Edit]:
        if len(state) == 1:
            return [Edit(0, content[0])]
        shown = self.split(xp, content[0])[0]
        return [Edit(0, shown), Edit(1, content[0]), Edit(2, shown)]

    def merge(self, xp: Arrays, *stacked: Array) -> CountView:
        return CountView(xp.reduce(SUM, stacked[0]))

    def view(self, state: Parts) -> CountView:
        return CountView(self.content(HOST, state)[0][()])

    def split(self, xp: Arrays, count: Array) -> tuple[Array, Array]:
        """The nearest number in `dtype`, and the int64 remainder."""
        shown = xp.cast(xp.minimum(count, min(int(self.dtype.max), tf.int64.max)), self.dtype)
        return shown, count - xp.cast(shown, tf.int64)


@dataclasses.dataclass(frozen=True)
class Frequencies(Accumulator):
    """How many values there were, and how many of them were each of 0 to `size - 1`."""

    size: int
    until_report: bool = False

    def init(self) -> list[np.ndarray]:
        return [np.zeros((), np.int64), np.zeros(self.size)]

    def add(self, xp: GraphArrays, state: Parts, incoming: StepValues) -> None:
        counts = self.of(Samples(xp, incoming.columns[0], incoming.mask))
        apply([Edit(part, amount, adds=True) for part, amount in enumerate(counts)], state)

    def merge(self, xp: Arrays, *stacked: Array) -> CountView:
        return CountView(*(xp.reduce(SUM, part) for part in stacked))

    def of(self, samples: Samples) -> CountView:
        xp, values = samples.xp, samples.xp.cast(samples.values, tf.int64)
        values = samples.padded(values, -1)
        counted = (values >= 0) & (values < self.size)
        by_value = count_by(xp, xp.where(counted, values, self.size), self.size + 1)[:-1]
        return CountView(samples.count, xp.cast(by_value, tf.float64))


@dataclasses.dataclass(frozen=True)
class Moments(Accumulator):
    """The `Summary` of every value, each of the given shape, in constant memory.

    Reducing over the batch at every step is slow in a graph. So there, each environment adds to a
    summary of its own, its lane, and a read merges them. The first graph fixes their number.

    Attributes:
        groups: the number of groups kept apart, or 0.
        has_spread: whether it keeps more than the count and the sum.
        needs_extremes: if not, they are NaN once a lane has a value, since they slow a graph down.
        lane_groups: the group of each lane. With groups and without these, it has no lanes.
        seeds: if not 0, the lanes are so many blocks, and each has its share of the groups.
    """

    shape: tuple[int, ...] = ()
    groups: int = 0
    until_report: bool = False
    has_spread: bool = True
    needs_extremes: bool = True
    lane_groups: tuple[int, ...] = ()
    seeds: int = 0

    @property
    def has_lanes(self) -> bool:
        return not self.shape and bool(self.lane_groups) == bool(self.groups)

    def describe(self) -> dict[str, Any]:
        with_spread = "moments" if self.needs_extremes else "deviations"
        return {**super().describe(), "keeps": with_spread if self.has_spread else "sums"}

    def init(self) -> list[np.ndarray]:
        groups = (self.groups,) if self.groups else ()
        lanes = [self.empty_lanes(0 if self.seeds else len(self.lane_groups))] * self.has_lanes
        return [np.zeros(groups, np.int64), np.zeros((4, *groups, *self.shape)), *lanes]

    def empty_lanes(self, count: int) -> np.ndarray:
        """`[fields, count]`."""
        fields = [0, 0, 0, np.inf, -np.inf][
            : (3 + 2 * self.needs_extremes) if self.has_spread else 2
        ]
        return np.repeat(np.array(fields, float)[:, None], count, 1)

    def add(self, xp: GraphArrays, state: Parts, incoming: StepValues) -> None:
        if incoming.mask is None:  # Each seed's number to add, of which only the count is read.
            apply([Edit(0, tf.pad(incoming.columns[0], [[0, 1]]), adds=True)], state)
            return
        values, mask = tf.cast(incoming.columns[0], tf.float64), incoming.mask
        if incoming.unknown is not None:
            mask &= tf.not_equal(values[:, 0] if self.shape else values, incoming.unknown)
        if incoming.fits_lanes:
            self._add_to_lanes(xp, state[LANES], values, mask)
            return

        def add_summary(new: Summary) -> None:
            both = Summary.stored(xp, *map(xp.asarray, state[:LANES])).merged(new)
            apply([Edit(*part) for part in enumerate(both.to_store())], state)

        def add_by_group(rows: tf.Tensor, valid: tf.Tensor) -> None:
            groups = xp.where(valid, tf.gather(incoming.groups, rows), self.groups)
            each = Summary.of_each(xp, tf.gather(values, rows))
            add_summary(each.by_group(groups, self.groups))

        if self.groups:
            xp.with_rows(mask, add_by_group)
        else:
            add_summary(Samples(xp, values, mask).summary())

    def content(self, xp: Arrays, state: Parts) -> Parts:
        return self._summary(xp, state).to_store()

    def load(self, xp: Arrays, state: Parts, content: Parts) -> list[Edit]:
        edits = super().load(xp, state, content)
        if self.has_lanes:
            edits.append(Edit(LANES, xp.zeros_like(state[LANES]) + self.empty_lanes(1)))
        return edits

    def merge(self, xp: Arrays, *stacked: Array) -> Summary:
        return Summary.stored(xp, stacked[0], xp.swap_axes(stacked[1])).pooled()

    def view(self, state: Parts, needs_spread: bool = True) -> Summary:
        if needs_spread:
            return self._summary(HOST, [state[0].copy(), state[1].copy(), *state[LANES:]])
        count, total = state[0], state[1][0]
        if not (self.has_lanes and state[LANES].size):
            return Summary(HOST, count.copy()[()], total.copy())
        lanes = state[LANES][:2]
        if self.groups:
            groups = self._groups_of_lanes(HOST, lanes.shape[1])
            more = [HOST.reduce_by(SUM, each, groups, self.groups) for each in lanes]
        else:
            more = lanes.sum(axis=1)
        return Summary(HOST, count + more[0].astype(np.int64), total + more[1])

    def _summary(self, xp: Arrays, state: Parts) -> Summary:
        reduced = Summary.stored(xp, *map(xp.asarray, state[:LANES]))
        return self._with_lanes(reduced, xp.asarray(state[LANES])) if self.has_lanes else reduced

    def _with_lanes(self, reduced: Summary, fields: Array) -> Summary:
        xp = reduced.xp
        if xp is HOST and not fields.size:
            return reduced
        lanes = Summary(xp, *xp.unstack(fields))
        if self.groups:
            lanes = lanes.by_group(self._groups_of_lanes(xp, xp.size(lanes.count)), self.groups)
        else:
            lanes = lanes.pooled()
        if lanes.deviations is not None and not self.needs_extremes:
            lost = xp.where(lanes.count <= 0, xp.zeros_like(lanes.total), np.nan)
            lanes = lanes._replace(low=lost + np.inf, high=lost - np.inf)
        return reduced.merged(lanes._replace(count=xp.cast(lanes.count, tf.int64)))

    @functools.cached_property
    def _lane_groups(self) -> np.ndarray:
        return np.array(self.lane_groups, np.int64)

    def _groups_of_lanes(self, xp: Arrays, count: Array) -> Array:
        groups = self._lane_groups
        if not self.seeds:
            return groups
        lanes, width = xp.arange(count), (self.groups - 1) // self.seeds
        return xp.take(groups, lanes % len(groups)) + lanes * self.seeds // count * width

    def _add_to_lanes(
        self, xp: GraphArrays, lanes: tf.Variable, values: tf.Tensor, mask: tf.Tensor
    ) -> None:
        count, total = tf.cast(mask, tf.float64), xp.where(mask, values, 0)
        gains = [count, total]
        if self.has_spread:
            so_far = tf.convert_to_tensor(lanes)
            so_far.set_shape([lanes.shape[0], *values.shape])
            old = Summary(xp, *tf.unstack(so_far))
            gains.append(rules.deviations_between(xp, old.count, old.total, count, total))
        if not (self.has_spread and self.needs_extremes):
            lanes.assign_add(tf.stack(gains), read_value=False)
            return
        low = tf.minimum(old.low, xp.where(mask, values, np.inf))
        high = tf.maximum(old.high, xp.where(mask, values, -np.inf))
        sums = [earlier + gain for earlier, gain in zip(old[1:], gains, strict=False)]
        lanes.assign(tf.stack([*sums, low, high]), read_value=False)

    def _merge_contents(self, *stacked: np.ndarray) -> Sequence[np.ndarray]:
        return self.merge(HOST, *stacked).to_store()


class Latest(Moments):
    """The count and the sum of the last step alone."""

    @property
    def has_lanes(self) -> bool:
        return False

    def describe(self) -> dict[str, Any]:
        return {"covers": "the last step"}

    def add(self, xp: GraphArrays, state: Parts, incoming: StepValues) -> None:
        newest = Samples(xp, tf.cast(incoming.columns[0], tf.float64), incoming.mask).summary()
        apply(self.load(xp, state, newest.to_store()), state)

    def appended(self, content: Parts, later: Parts) -> Parts:
        return later
