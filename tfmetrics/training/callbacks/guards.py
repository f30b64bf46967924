"""Callbacks that end a run."""

import math
import re
from typing import Any

import numpy as np

from tfmetrics.config import configurable, finite_number, instance_of, positive_int
from tfmetrics.report.reporter import StatsReporter
from tfmetrics.training.callbacks.base import Callback, Stage
from tfmetrics.training.callbacks.objective import Decider, Objective
from tfmetrics.training.callbacks.state import RunState

_LOSS = re.compile(r"((?<![a-zA-Z])loss|Loss|LOSS)(es|ES)?(?![a-z])")


@configurable
class NanCallback(Callback):
    """Raises `FloatingPointError` at a NaN or infinite loss or reward, naming the key and step.

    It checks the `loss` and `reward` of `end_iteration`, and the values that earlier callbacks have
    put into `RunState.scores`. It raises instead of requesting a stop, so that the diverged weights
    are not saved. A `Run` has none unless you add it.

    Args:
        reporter: A `StatsReporter`, to also check its stats with the word "loss" in their keys.
    """

    def __init__(self, reporter: StatsReporter | None = None) -> None:
        self._reporter = reporter and instance_of(StatsReporter, "reporter", reporter)

    def on_iteration_end(self, state: RunState) -> None:
        measured: list[tuple[str, np.ndarray | float]] = [
            *state.values.items(),
            *state.scores.items(),
        ]
        if self._reporter is not None:
            losses = filter(_LOSS.search, self._reporter.stat_keys())
            summaries = {key: self._reporter.get_stats_summaries(key) for key in losses}
            measured += [(key, each.value) for key, each in summaries.items() if each.num]
        for key, values in measured:
            finite = np.isfinite(values)
            if not finite.all():
                culprit = np.asarray(values)[~finite][0]
                raise FloatingPointError(f"{key} is {culprit} at step {state.step}.")


@configurable
class EarlyStoppingCallback(Decider):
    """Stops the run when a value reaches a target or stops improving.

    Give `target`, `patience` or both. A run that has stopped stays stopped when it is resumed,
    until you raise `patience` or change `target`.

    Args:
        key: A key of `RunState.scores`, such as "eval/AverageReturn". If it has not come by the
            end, that is a `ValueError`, raised after the last save. It cannot change at a resume,
            and nor can `mode`.
        mode: "max" if higher is better, or "min".
        target: Stop at a value this good or better.
        patience: Stop after this many values in a row without an improvement. NaN is no
            improvement.
        min_delta: An improvement must beat the previous improvement by more than this.
    """

    hook_stage = Stage.DECIDE
    objective: Objective

    def __init__(
        self,
        key: str,
        *,
        mode: str = "max",
        target: float | None = None,
        patience: int | None = None,
        min_delta: float = 0.0,
    ) -> None:
        if target is None and patience is None:
            raise ValueError("Give EarlyStoppingCallback a target, a patience or both.")
        self.objective = Objective("key", key, mode)
        self._target = None if target is None else finite_number("target", target)
        self._min_delta = finite_number("min_delta", min_delta)
        if self._min_delta < 0:
            raise ValueError(f"min_delta must be 0 or more, but is {min_delta!r}.")
        self._patience = math.inf if patience is None else positive_int("patience", patience)
        self._latest: float | None = None
        self._to_beat: float | None = None
        self._misses = 0

    def on_run_begin(self, state: RunState) -> None:
        self._stop_if_done(state)  # A run that has stopped stays stopped after a restart.

    def on_iteration_end(self, state: RunState) -> None:
        score = self.objective.fresh_score(state)
        if score is None:
            return
        self._latest = score
        if self._improves(score):
            self._to_beat, self._misses = score, 0
        else:
            self._misses += 1
        self._stop_if_done(state)

    def on_run_end(self, state: RunState) -> None:
        self.objective.fresh_score(state)  # The last report may be the first with the key.
        if self._latest is None:
            self.objective.check_seen(state)

    def get_state(self) -> dict[str, Any]:
        return {
            "objective": self.objective.describe(),
            "latest": self._latest,
            "to_beat": self._to_beat,
            "misses": self._misses,
        }

    def set_state(self, saved: dict[str, Any]) -> None:
        if saved["objective"] != self.objective.describe():
            raise ValueError(
                f"The checkpoint's early stopping follows {saved['objective']}, but key and mode "
                f"say {self.objective.describe()}. Keep them, or use another folder for a new run."
            )
        self._latest, self._to_beat = saved["latest"], saved["to_beat"]
        self._misses = saved["misses"]

    def _improves(self, score: float) -> bool:
        if self._to_beat is None:
            return not math.isnan(score)
        return self.objective.sign * (score - self._to_beat) > self._min_delta

    def _stop_if_done(self, state: RunState) -> None:
        key, sign, score = self.objective.key, self.objective.sign, self._latest
        if score is not None and self._target is not None and sign * score >= sign * self._target:
            state.request_stop(f"{key} is {score:g}, and the target was {self._target:g}")
        if self._misses >= self._patience:
            state.request_stop(f"the last {self._misses} values of {key} were no improvement")
