"""Whether a run's weights are still finite."""

import time
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfmetrics.callbacks.checkpoints import arrays, parts, tracked
from tfmetrics.callbacks.checkpoints.user_state import UserState
from tfmetrics.callbacks.checkpoints.walk import name_of

_METRICS = "tfmetrics.TFStepMetric", "tf_agents.TFStepMetric"
_SHARE_OF_TIME = 0.005  # For the checks between saves.


class Health(NamedTuple):
    """`ruined` names weights that are beyond use, if there are any."""

    ruined: str | None = None
    is_finite: bool = True


class Weights:
    """Watches the trainable variables and the arrays that are finite now, but not a metric's.

    Nothing marks an array as weights, and other state may rightly hold a NaN here and there. So an
    array is ruined only once NaN has spread through all of it, as it soon does through a layer.
    """

    def __init__(self, state: UserState) -> None:
        self._state, self._next_check = state, 0.0
        found = {name: each for name, each in self._find().items() if not np.isscalar(each)}
        self._watched = {name for name, each in found.items() if _is_finite(each)}

    def check(self) -> Health:
        found = {name: each for name, each in self._find().items() if name in self._watched}
        spoilt = [name for name, each in found.items() if not _is_finite(each)]
        return Health(next((name for name in spoilt if _is_ruined(found[name])), None), not spoilt)

    def check_at_times(self) -> Health:
        """Like `check`, but as seldom as it takes to cost nearly nothing."""
        if (start := time.monotonic()) < self._next_check:
            return Health()
        health = self.check()
        self._next_check = start + (time.monotonic() - start) / _SHARE_OF_TIME
        return health

    def _find(self) -> dict[str, Any]:
        walks = self._state.walks(self._state.names, is_baseline=True)
        found = {
            name_of(path): each for walk in walks.values() for path, each in walk.arrays.items()
        }
        held = tracked.Tracked(walks)
        names = {id(each): name for name, each in reversed(held.named.items())}
        metrics = [each for each in held.objects if parts.is_of(each, *_METRICS)]
        of_metrics = {id(each) for metric in metrics for each in tracked.beneath(metric)}
        for variable in filter(parts.is_variable, held.objects):
            if id(variable) not in of_metrics:
                found[names.get(id(variable)) or f"{variable.name} (at {id(variable):#x})"] = (
                    variable
                )
        beneath_metrics = tuple(f"{names.get(id(metric))}." for metric in metrics)
        return {name: each for name, each in found.items() if not name.startswith(beneath_metrics)}


def _is_finite(value: Any) -> bool:
    if parts.is_variable(value):
        is_weight = value.trainable and tracked.is_of_floats(value)
        return not is_weight or bool(tf.reduce_all(tf.math.is_finite(value)))
    array = arrays.on_host(value)[1]
    if "float" not in array.dtype.name or not array.size:
        return True
    return bool(np.isfinite(array.min()) and np.isfinite(array.max()))  # They copy nothing.


def _is_ruined(value: Any) -> bool:
    if parts.is_variable(value):
        return True
    array = arrays.on_host(value)[1]
    return bool(np.isnan(array.max())) and not np.isfinite(array).any()
