"""Calls the callbacks of a training loop."""

import contextlib
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

from absl import logging

from tfmetrics.callbacks.base import Callback, Phase
from tfmetrics.callbacks.state import RunState
from tfmetrics.callbacks.workers import Workers
from tfmetrics.config import configurable, positive_int
from tfmetrics.report.arguments import as_index


@configurable
class CallbackManager:
    """Enters `callbacks`, calls their hooks in order, and exits them however the run ends.

        with CallbackManager(callbacks, num_steps=100_000) as loop:
            while loop.begin_iteration():
                steps, episodes = driver.run(num_steps=1000)
                loop.end_iteration(steps, episodes, loss=learn())

    With several workers, make it in the strategy's scope, with the same callbacks on each.

    Args:
        callbacks: in the order in which they act.
        num_steps: the run stops once it has this many steps, counting those before a restart.
        num_episodes: likewise, for episodes.

    Attributes:
        state: the `RunState` that the hooks get.
    """

    def __init__(
        self,
        callbacks: Iterable[Callback],
        *,
        num_steps: int | None = None,
        num_episodes: int | None = None,
    ) -> None:
        self._callbacks = _checked(callbacks)
        self._step_limit = _limit("num_steps", num_steps)
        self._episode_limit = _limit("num_episodes", num_episodes)
        self._workers = Workers("CallbackManager")
        self._entered: contextlib.ExitStack | None = None
        self._has_begun = self._in_iteration = False
        self.state = RunState()
        for callback in self._callbacks:
            callback._meet(self._callbacks)

    def __enter__(self) -> "CallbackManager":
        if self._has_begun:
            raise ValueError("This CallbackManager has had its run; make another for the next.")
        self._has_begun = True
        self.state._move_to(**self.state._counts())  # The clock starts here.
        with contextlib.ExitStack() as entered:
            for callback in self._callbacks:
                entered.enter_context(callback)
            # The callback that saves last restores first, so that the others begin from there.
            for callback in sorted(self._callbacks, key=lambda c: c._phase is not Phase.SAVE):
                callback.on_run_begin(self.state)
            self._entered = entered.pop_all()
        return self

    def begin_iteration(self) -> bool:
        """Begins an iteration, or returns False if a limit is reached or a stop was requested."""
        self._check_turn("begin_iteration", in_iteration=False)
        if self.state.step >= self._step_limit:
            self.state.request_stop(f"num_steps={self._step_limit} is reached")
        if self.state.episodes >= self._episode_limit:
            self.state.request_stop(f"num_episodes={self._episode_limit} is reached")
        if self._must_stop():
            return False
        for callback in self._callbacks:
            callback.on_iteration_begin(self.state)
        self._in_iteration = not self._must_stop()
        return self._in_iteration

    def end_iteration(
        self, steps: Any, episodes: Any, *, loss: Any = None, reward: Any = None
    ) -> None:
        """Ends it, with the arguments of `RunState.advance`. Each worker gives its own counts."""
        self._check_turn("end_iteration", in_iteration=True)
        own = [as_index(steps, "steps"), as_index(episodes, "episodes"), self.state._clock()]
        all_steps, all_episodes, clocks = zip(*self._workers.gather(own), strict=True)
        self.state.advance(sum(all_steps), sum(all_episodes), loss=loss, reward=reward)
        self.state.seconds = clocks[0]
        self._in_iteration = False
        self._call_after_work("on_iteration_end")

    def __exit__(self, *exception: Any) -> bool | None:
        assert self._entered is not None
        entered, self._entered = self._entered, None
        if exception[0] is not None:  # Half an iteration must not be reported or saved.
            return entered.__exit__(*exception)
        with entered:
            self.state.scores = {}  # They have been acted on.
            self._call_after_work("on_run_end")
        if self.state.stop_reason and self._workers.is_chief:
            logging.info("Stopped at step %d: %s.", self.state.step, self.state.stop_reason)
        return None

    def _call_after_work(self, hook: str) -> None:
        for callback in self._callbacks:
            if callback._phase is Phase.DECIDE:
                scores = {key: float(score) for key, score in self.state.scores.items()}
                self.state.scores = self._workers.chiefs(scores)
            getattr(callback, hook)(self.state)

    def _must_stop(self) -> bool:
        reasons = self._workers.gather(self.state.stop_reason)
        self.state.stop_reason = next(filter(None, reasons), None)
        return self.state.stop_reason is not None

    def _check_turn(self, method: str, in_iteration: bool) -> None:
        if self._entered is None:
            raise ValueError(f"Call {method} inside `with CallbackManager(...) as loop:`.")
        if self._in_iteration != in_iteration:
            raise ValueError(
                f"{method} is out of turn: call end_iteration once after each begin_iteration "
                "that returns True."
            )


def _limit(argument: str, value: int | None) -> float:
    return math.inf if value is None else positive_int(argument, value)


def _checked(callbacks: Any) -> Sequence[Callback]:
    listed = list(callbacks) if isinstance(callbacks, Iterable) else None
    if listed is None or not all(isinstance(callback, Callback) for callback in listed):
        raise ValueError(f"callbacks must be a list of tfmetrics.Callback, but is {callbacks!r}.")
    if len(set(map(id, listed))) < len(listed):
        raise ValueError("callbacks holds the same callback twice.")
    for earlier, later in itertools.combinations(listed, 2):
        first, second = type(earlier).__name__, type(later).__name__
        if earlier._phase is Phase.SAVE:
            raise ValueError(f"callbacks must end with {first}, or it would not save {second}.")
        if earlier._phase and later._phase and earlier._phase > later._phase:
            raise ValueError(f"In callbacks, {second} must come before {first}.")
    return listed
