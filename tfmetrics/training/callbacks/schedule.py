"""When a periodic callback acts."""

from tfmetrics.config import configurable, positive_int
from tfmetrics.training.callbacks.base import finite_number
from tfmetrics.training.callbacks.state import RunState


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
