"""Whether the weights to be saved are finite. `NanCallback` looks at losses instead."""

import enum
import time
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfmetrics.report.workers import Workers
from tfmetrics.training.callbacks.state import RunState
from tfmetrics.training.checkpoints.user_state import UserState
from tfmetrics.training.state import arrays, parts, tracked
from tfmetrics.training.state.tree import name_of

_METRICS = "tfmetrics.TFStepMetric", "tf_agents.TFStepMetric"
_SHARE_OF_TIME = 0.002  # For the checks between saves.
_ITERATIONS_IN_DOUBT = 10


class Health(enum.Enum):
    FINITE = enum.auto()
    # An array has a NaN or an infinity, or a variable has -inf. That may be right.
    PARTLY_FINITE = enum.auto()
    IN_DOUBT = enum.auto()  # Nothing in an array is finite. That must not be saved, but may pass.


class _NotFinite(NamedTuple):
    name: str
    is_variable: bool
    has_diverged: bool


class WeightCheck:
    """Watches the trainable variables and the arrays that are finite now, but not a metric's.

    Nothing marks an array as weights, and other state may rightly hold NaN. But NaN soon spreads
    through a whole layer, and then stays. So only that shows that an array is ruined.
    """

    def __init__(self, user: UserState) -> None:
        self._user, self._next_check = user, 0.0
        self._in_doubt_since: int | None = None
        self._was_finite = {name: _is_finite(each) for name, each in self._find().items()}

    def are_in_doubt(self) -> bool:
        """Whether to `check` them. It looks as seldom as it takes to cost nearly nothing."""
        if self._in_doubt_since is not None or (start := time.monotonic()) < self._next_check:
            return self._in_doubt_since is not None
        is_any_ruined = any(map(_has_diverged, self._not_finite(self._find()).values()))
        self._next_check = start + (time.monotonic() - start) / _SHARE_OF_TIME
        return is_any_ruined

    def check(self, state: RunState, is_last: bool, workers: Workers) -> Health:
        """Raises a FloatingPointError if they are ruined. All workers make this call together."""
        now = self._find()
        own = [
            _NotFinite(name, parts.is_variable(each), _has_diverged(each))
            for name, each in self._not_finite(now).items()
        ]
        # An array that the run has made may be weights or a record of NaN, so it ends no run.
        own += [
            _NotFinite(name, is_variable=False, has_diverged=False)
            for name, each in now.items()
            if name not in self._was_finite and not _is_finite(each) and _has_diverged(each)
        ]
        found = [_NotFinite(*each) for listed in workers.gather(own) for each in listed]
        ruined = [each for each in found if each.has_diverged]
        if not ruined:
            self._in_doubt_since = None
            return Health.PARTLY_FINITE if found else Health.FINITE
        if self._in_doubt_since is None:
            self._in_doubt_since = state.iterations
        has_lasted = state.iterations - self._in_doubt_since >= _ITERATIONS_IN_DOUBT
        if names := [each.name for each in ruined if each.is_variable or has_lasted or is_last]:
            raise FloatingPointError(
                f"The weights {names[0]} are no longer finite at step {state.step}, and were not "
                "saved. A restart resumes from the last checkpoint. If they are no weights, make "
                "the variable with trainable=False, or begin the array with a NaN in it."
            )
        return Health.IN_DOUBT

    def _not_finite(
        self, found: dict[str, tf.Variable | arrays.Array]
    ) -> dict[str, tf.Variable | arrays.Array]:
        return {n: x for n, x in found.items() if self._was_finite.get(n) and not _is_finite(x)}

    def _find(self) -> dict[str, tf.Variable | arrays.Array]:
        walks = self._user.walks(self._user.names, is_baseline=True)
        found = {name_of(path): x for walk in walks.values() for path, x in walk.arrays.items()}
        found = {name: each for name, each in found.items() if not arrays.is_number(each)}
        held = tracked.TrackedObjects(walks)
        names = {id(each): name for name, each in reversed(held.named.items())}
        metrics = [each for each in held.objects if parts.is_of(each, *_METRICS)]
        of_metrics = {id(each) for metric in metrics for each in tracked.beneath(metric)}
        for variable in filter(parts.is_variable, held.objects):
            if id(variable) not in of_metrics:
                unnamed = f"{variable.name} (at {id(variable):#x})"
                found[names.get(id(variable), unnamed)] = variable
        beneath_metrics = tuple(f"{names.get(id(metric))}." for metric in metrics)
        return {name: each for name, each in found.items() if not name.startswith(beneath_metrics)}


def _is_finite(value: tf.Variable | arrays.Array) -> bool:
    if parts.is_variable(value):
        is_weight = tracked.is_of_floats(value) and value.trainable
        return not is_weight or bool(tf.reduce_all(tf.math.is_finite(value)))
    array = arrays.on_host(value)[1]
    if "float" not in array.dtype.name or not array.size:
        return True
    return bool(np.isfinite(array.min()) and np.isfinite(array.max()))  # They copy nothing.


def _has_diverged(value: tf.Variable | arrays.Array) -> bool:
    if parts.is_variable(value):  # -inf may be a mask, or a best score. If not, NaN soon follows.
        return not tf.reduce_all(tf.convert_to_tensor(value) < np.inf)
    array = arrays.on_host(value)[1]
    return bool(np.isnan(array.max())) and not np.isfinite(array).any()
