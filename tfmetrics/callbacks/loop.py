"""Calls the callbacks of a training loop."""

import contextlib
import math
import time
from collections.abc import Iterable, Sequence
from typing import Any

from absl import logging

from tfmetrics.callbacks.base import Callback
from tfmetrics.callbacks.best_reward import BestRewardCallback
from tfmetrics.callbacks.checkpoints.callback import CheckpointCallback
from tfmetrics.callbacks.guards import EarlyStoppingCallback
from tfmetrics.callbacks.objective import Objective
from tfmetrics.callbacks.order import acts_on_scores, in_order
from tfmetrics.callbacks.scores import Sources
from tfmetrics.callbacks.state import RunState, counts_of
from tfmetrics.callbacks.termination import SIGTERM
from tfmetrics.config import configurable, positive_int
from tfmetrics.report.arguments import as_index
from tfmetrics.report.workers import Workers
from tfmetrics_logs.files.printable import printable


@configurable
class CallbackManager:
    """Runs callbacks around the iterations of your training loop.

        with CallbackManager(callbacks, num_steps=100_000) as loop:
            while loop.begin_iteration():
                steps, episodes = driver.run(num_steps=1000)
                loop.end_iteration(steps, episodes, loss=learn())

    At SIGTERM the current iteration finishes, and the run ends as usual. At the end of the `with`
    block the process then ends, without running `finally` or `atexit` handlers, or else the signal
    handler that you set before the block is called. This needs the main thread. If that iteration
    fails, as when the signal also ends an `AsyncVectorEnv`'s processes, the error is logged and
    nothing more is saved. A second SIGTERM ends the process at once, unless it arrives within 50
    ms: `timeout` and some schedulers signal both a process and its group.

    With several workers, make the manager and the same callbacks in the strategy's scope on each.
    The counts are summed, and the clock and `RunState.scores` are the chief's, so the workers act
    together. A stop request or SIGTERM on any worker stops them all.

    Args:
        callbacks: A list, in any order. They act in this order: `LossCallback`, `TimeCallback` and
            `BestRewardCallback`; evaluations; reports; `ProgressCallback`; early stopping; the
            checkpoint. `NanCallback` and your own act after those listed before them, but always
            before early stopping and the checkpoint.
        num_steps: Stop at this many environment steps, counting those before a resume.
        num_episodes: Stop at this many episodes, counting those before a resume.

    Attributes:
        state: The `RunState` that the hooks get.
    """

    def __init__(
        self,
        callbacks: Iterable[Callback],
        *,
        num_steps: int | None = None,
        num_episodes: int | None = None,
    ) -> None:
        self._callbacks = in_order(callbacks)
        _check_objectives(self._callbacks)
        self._step_limit = _limit("num_steps", num_steps)
        self._episode_limit = _limit("num_episodes", num_episodes)
        self._workers = Workers("CallbackManager")
        self._entered: contextlib.ExitStack | None = None
        self._has_begun = self._in_iteration = False
        self.state = RunState()
        self.state.callbacks, self.state.num_steps = self._callbacks, num_steps

    def __enter__(self) -> "CallbackManager":
        if self._has_begun:
            raise ValueError(
                "This CallbackManager has been used already. Make another for each run."
            )
        self._has_begun = True
        with contextlib.ExitStack() as entered:
            entered.enter_context(SIGTERM.held_back())
            for callback in self._callbacks:
                entered.enter_context(callback)
            # The callback that saves last restores first, so that the others begin from there.
            for callback in sorted(
                self._callbacks, key=lambda c: not isinstance(c, CheckpointCallback)
            ):
                callback.on_run_begin(self.state)
            self.state.previous = counts_of(self.state)
            if self.state.scores:  # From an evaluation before the first iteration.
                self._call_after_work("on_iteration_end", filter(acts_on_scores, self._callbacks))
            self._start_time = time.monotonic() - self.state.seconds
            self._entered = entered.pop_all()
        return self

    def begin_iteration(self) -> bool:
        """Begins an iteration, unless the run is over.

        Returns:
            False if a limit is reached or a stop was requested; `state.stop_reason` says which.
        """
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
        """Ends the iteration, and lets the callbacks act on it.

        Args:
            steps: The number of environment steps that this worker took in the iteration.
            episodes: The number of episodes that this worker finished in the iteration.
            loss: As for `RunState.advance`. `LossCallback` records it, and `NanCallback` checks it.
            reward: Like `loss`.
        """
        self._check_turn("end_iteration", in_iteration=True)
        seconds = time.monotonic() - self._start_time
        own = [as_index(steps, "steps"), as_index(episodes, "episodes"), seconds]
        all_steps, all_episodes, clocks = zip(*self._workers.gather(own), strict=True)
        self.state.advance(sum(all_steps), sum(all_episodes), loss=loss, reward=reward)
        self.state.seconds = clocks[0]
        self._in_iteration = False
        self._call_after_work("on_iteration_end", self._callbacks)

    def __exit__(self, *exception: Any) -> bool | None:
        assert self._entered is not None
        entered, self._entered = self._entered, None
        if exception[0] is not None:  # Half an iteration must not be reported or saved.
            return entered.__exit__(*exception)
        with entered:
            self.state.scores = {}  # They have been acted on.
            self._call_after_work("on_run_end", self._callbacks)
            # No worker ends before all have saved.
            if self._must_stop() and self._workers.is_chief:
                reason = printable(str(self.state.stop_reason))
                logging.info("Stopped at step %d: %s.", self.state.step, reason)
        return None

    def _call_after_work(self, hook: str, callbacks: Iterable[Callback]) -> None:
        for callback in callbacks:
            if _followed_by(callback):
                scores = {key: float(score) for key, score in self.state.scores.items()}
                self.state.scores = self._workers.chiefs(scores)
            getattr(callback, hook)(self.state)

    def _must_stop(self) -> bool:
        own = [self.state.stop_reason, SIGTERM.has_come]
        reasons, signals = zip(*self._workers.gather(own), strict=True)
        self.state.stop_reason = next(filter(None, reasons), None)
        if any(signals):
            SIGTERM.has_come = True
            self.state.request_stop("SIGTERM was received")
        return self.state.stop_reason is not None

    def _check_turn(self, method: str, in_iteration: bool) -> None:
        if self._entered is None:
            raise ValueError(f"Call {method} inside `with CallbackManager(...) as loop:`.")
        if self._in_iteration != in_iteration:
            raise ValueError(
                f"{method} was called out of turn. Call end_iteration once after each "
                "begin_iteration that returns True."
            )


def _followed_by(callback: Callback) -> Objective | None:
    if isinstance(callback, EarlyStoppingCallback | CheckpointCallback):
        return callback.objective
    return None


def _check_objectives(callbacks: Sequence[Callback]) -> None:
    """Raises if a followed key cannot be produced, or is followed in the wrong mode."""
    sources = Sources(callbacks)
    modes = {
        c.objective.key: c.objective.mode for c in callbacks if isinstance(c, BestRewardCallback)
    }
    for callback in callbacks:
        if objective := _followed_by(callback):
            if (mode := modes.get(objective.key, objective.mode)) != objective.mode:
                raise ValueError(
                    f"{objective.key} is a {mode}, so give {type(callback).__name__} "
                    f'mode="{mode}" too, or it would take the worst for the best.'
                )
            objective.check_may_come(sources)


def _limit(argument: str, value: int | None) -> float:
    return math.inf if value is None else positive_int(argument, value)
