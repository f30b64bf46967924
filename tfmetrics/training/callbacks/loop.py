"""Calls the callbacks of a training loop."""

import contextlib
import math
import time
from collections.abc import Callable, Iterable, Iterator
from types import TracebackType
from typing import SupportsIndex

from absl import logging

from tfmetrics.config import configurable, positive_int
from tfmetrics.report.arguments import as_index
from tfmetrics.report.workers import Workers
from tfmetrics.report.writers.console_writer import show
from tfmetrics.training.callbacks.base import Callback, Stage
from tfmetrics.training.callbacks.hooks import HookCaller, allows_last_save, in_order
from tfmetrics.training.callbacks.objective import check_keys
from tfmetrics.training.callbacks.state import RunState, counts_of
from tfmetrics.training.callbacks.termination import TERMINATION


@configurable
class CallbackManager:
    """Runs callbacks around the iterations of your training loop.

        with CallbackManager(callbacks, num_steps=100_000) as loop:
            while loop.begin_iteration():
                steps, episodes = driver.run(num_steps=1000)
                loop.end_iteration(steps, episodes, loss=learn())

    An error between two iterations, as in an evaluation or a callback, leaves the `with` block once
    the run is reported and saved. After an error within an iteration, nothing more is saved.

    At SIGTERM or Ctrl-C the current iteration finishes, and the run is reported and saved. It is
    saved even if that iteration fails, as when the signal also ends an `AsyncVectorEnv`'s
    processes. The end of the `with` block then raises `SystemExit(143)` or `KeyboardInterrupt`, or
    calls the signal handler that you set before the block. This needs the main thread. The same
    signal again ends the run unsaved, as soon as the current TensorFlow op returns. One that comes
    within 0.1 s does not count, since `timeout` and some schedulers send two.

    With several workers, make the manager and the same callbacks in the strategy's scope on each.
    The counts are summed, and the clock and `RunState.scores` are the chief's, so the workers act
    together. A stop request, a signal or a callback's error on any worker stops them all.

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
        staged = in_order(callbacks)
        self._callbacks = tuple(callback for _, callback in staged)
        self._step_limit = _limit("num_steps", num_steps)
        self._episode_limit = _limit("num_episodes", num_episodes)
        self._workers = Workers("CallbackManager")
        self._entered: contextlib.ExitStack | None = None
        self._has_begun = self._in_iteration = False
        self.state = RunState()
        self.state.callbacks, self.state.num_steps = self._callbacks, num_steps
        check_keys(self._callbacks, self.state)
        self._hooks = HookCaller(staged, self.state, self._workers)
        # Gives the steps and episodes of an iteration that has failed after a signal.
        self.count_unfinished: Callable[[], tuple[int, int]] = lambda: (0, 0)

    def __enter__(self) -> "CallbackManager":
        if self._has_begun:
            raise ValueError(
                "This CallbackManager has been used already. Make another for each run."
            )
        self._has_begun = True
        with contextlib.ExitStack() as entered:
            entered.enter_context(TERMINATION.deferred())
            for callback in self._callbacks:
                entered.enter_context(callback)
            # The callback that saves last restores first, so that the others begin from there.
            for callback in sorted(self._callbacks, key=lambda c: c.hook_stage is not Stage.SAVE):
                callback.on_run_begin(self.state)
            self.state.previous = counts_of(self.state)
            if self.state.scores:  # From an evaluation before the first iteration.
                self._hooks.call("on_iteration_end", (Stage.REPORT, Stage.DECIDE, Stage.SAVE))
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
        self._hooks.clear_errors()
        self._hooks.sync_stop()
        if self.state.stop_reason is None:
            self._hooks.call("on_iteration_begin")
        self._in_iteration = self.state.stop_reason is None
        return self._in_iteration

    def end_iteration(
        self,
        steps: SupportsIndex,
        episodes: SupportsIndex,
        *,
        loss: object = None,
        reward: object = None,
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
        self._hooks.call("on_iteration_end")

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool | None:
        try:
            if error is None:
                self._end()
            else:
                self._keep_what_is_complete(error)
        except BaseException:
            with self._leave():
                raise
        return self._leave().__exit__(kind, error, traceback)

    def _leave(self) -> contextlib.ExitStack:
        assert self._entered is not None
        entered, self._entered = self._entered, None
        return entered

    def _end(self) -> None:
        try:
            self._hooks.sync_stop()
        except RuntimeError as error:  # Another worker has failed, and is saving now.
            self._keep_what_is_complete(error)
            raise
        self.state.scores = {}  # They have been acted on.
        self._hooks.call("on_run_end")
        self._workers.gather(None)  # No worker ends before all have saved.
        if self.state.stop_reason is not None and self._workers.is_chief:
            show([f"Stopped at step {self.state.step}: {self.state.stop_reason}."])

    def _keep_what_is_complete(self, error: BaseException) -> None:
        if self._in_iteration:
            # Half an iteration is worth saving only if the signal will allow no better.
            if not TERMINATION.is_received_soon() or isinstance(error, FloatingPointError):
                return
            with _logging_errors():
                self.end_iteration(*self.count_unfinished())
        if self._hooks.can_continue and allows_last_save(error):
            with _logging_errors():
                self._hooks.sync_stop(error)
                self.state.scores = {}
                self._hooks.call("on_run_end", (Stage.REPORT, Stage.SAVE))
                self._workers.gather(None)

    def _check_turn(self, method: str, in_iteration: bool) -> None:
        if self._entered is None:
            raise ValueError(f"Call {method} inside `with CallbackManager(...) as loop:`.")
        if self._in_iteration != in_iteration:
            raise ValueError(
                f"{method} was called out of turn. Call end_iteration once after each "
                "begin_iteration that returns True."
            )


@contextlib.contextmanager
def _logging_errors() -> Iterator[None]:
    """So that they do not hide the error that is ending the run."""
    try:
        yield
    except BaseException as error:
        if not allows_last_save(error):
            raise
        logging.exception("This failed too, as the run ended.")


def _limit(argument: str, value: int | None) -> float:
    return math.inf if value is None else positive_int(argument, value)
