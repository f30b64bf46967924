"""How far a run has got, which every hook is told, and whether a periodic callback is due."""

import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, SupportsIndex

import numpy as np

from tfmetrics.config import configurable, finite_number, positive_int
from tfmetrics.report.arguments import as_floats, as_index
from tfmetrics_logs.files.labels import leaves

if TYPE_CHECKING:
    from tfmetrics.training.callbacks.base import Callback


class LoopCounts(NamedTuple):
    """How far a run has got. `RunState` explains the fields."""

    step: int = 0
    episodes: int = 0
    iterations: int = 0
    seconds: float = 0.0


class RunState:
    """The progress of a run, which every hook of a `Callback` gets. Counts continue after a resume.

    Attributes:
        step: The environment steps so far.
        episodes: The episodes finished so far.
        iterations: The iterations finished so far.
        seconds: The running time at the end of the last iteration.
        previous: Those four counts before the last iteration, as a named tuple.
        values: The last iteration's losses and rewards by key, as float64 arrays of any shape.
        scores: The values that evaluations and reports have produced since that iteration ended, by
            key. Early stopping and `best_key` look here. A callback may add its own.
        is_fair: For each training metric in `scores`, whether every environment has finished an
            episode since the run began or resumed.
        num_steps: The step at which the run will stop, or None.
        stop_reason: Why the run is stopping, or None.
        interrupted_by: "SIGTERM", "SIGINT" or "error" if one of those is ending the run before it
            is over, and otherwise None.
        callbacks: The manager's callbacks, in the order in which they act.
    """

    def __init__(self) -> None:
        self.values: dict[str, np.ndarray] = {}
        self.scores: dict[str, float] = {}
        self.is_fair: dict[str, bool] = {}
        self.num_steps: int | None = None
        self.stop_reason: str | None = None
        self.interrupted_by: str | None = None
        self.callbacks: Sequence[Callback] = ()
        self.step, self.episodes, self.iterations, self.seconds = self.previous = LoopCounts()
        self._last_tick = time.monotonic()

    def advance(
        self,
        steps: SupportsIndex,
        episodes: SupportsIndex,
        *,
        loss: object = None,
        reward: object = None,
    ) -> None:
        """Counts an iteration. Call this only if you run callbacks without a `CallbackManager`.

        Args:
            steps: The number of environment steps in the iteration.
            episodes: The number of episodes that finished in the iteration.
            loss: A number, an array or an eager tensor. A dict, list or tuple of those gives keys
                such as "loss/critic" and "loss/0".
            reward: Like `loss`.
        """
        steps, episodes = as_index(steps, "steps"), as_index(episodes, "episodes")
        self.values = {} if loss is reward is None else _by_key({"loss": loss, "reward": reward})
        self.scores, self.is_fair = {}, {}
        self.previous = counts_of(self)
        self.step += steps
        self.episodes += episodes
        self.iterations += 1
        now = time.monotonic()
        self.seconds += now - self._last_tick
        self._last_tick = now

    def request_stop(self, reason: str) -> None:
        """Ends the run before its next iteration.

        Args:
            reason: The text for `stop_reason`. If several stops are requested, the first is kept.
        """
        if not isinstance(reason, str) or not reason:
            raise ValueError(f"reason must be a non-empty string, but is {reason!r}.")
        self.stop_reason = self.stop_reason or reason


def counts_of(state: RunState) -> LoopCounts:
    return LoopCounts(state.step, state.episodes, state.iterations, state.seconds)


def move_to(state: RunState, counts: LoopCounts) -> None:
    """Sets the counts, so that no schedule is due."""
    state.step, state.episodes, state.iterations, state.seconds = state.previous = counts


def _by_key(values: Mapping[str, object]) -> dict[str, np.ndarray]:
    found = (("/".join(path), leaf) for path, leaf in leaves(values, into_lists=True))
    return {key: as_floats(leaf, key) for key, leaf in found if leaf is not None}


@configurable
class Schedule:
    """Says when a callback acts. Give exactly one of the arguments.

    A schedule is due after an iteration that reaches or passes a multiple of its period, once
    however many multiples it passes. It holds no state, so callbacks can share it.

    Args:
        steps: The period in environment steps.
        episodes: The period in finished episodes.
        seconds: The period in seconds of running time, summed over restarts.
    """

    def __init__(
        self, *, steps: int | None = None, episodes: int | None = None, seconds: float | None = None
    ) -> None:
        periods = {"steps": steps, "episodes": episodes, "seconds": seconds}
        given = {unit: period for unit, period in periods.items() if period is not None}
        if len(given) != 1:
            raise ValueError(
                f"Give Schedule exactly one of steps, episodes and seconds, not {given}."
            )
        ((self._unit, self._period),) = given.items()
        if seconds is None:
            self._period = positive_int(self._unit, self._period)
        elif finite_number("seconds", seconds) <= 0:
            raise ValueError(f"seconds must be positive, but is {seconds!r}.")

    def is_due(self, state: RunState) -> bool:
        """Checks the schedule, as a callback of your own may in `on_iteration_end`.

        Args:
            state: The run's `RunState`.

        Returns:
            Whether the last iteration reached or passed a multiple of the period.
        """
        count = "step" if self._unit == "steps" else self._unit
        before, now = getattr(state.previous, count), getattr(state, count)
        return bool(now // self._period > before // self._period)

    def __repr__(self) -> str:
        return f"Schedule({self._unit}={self._period})"
