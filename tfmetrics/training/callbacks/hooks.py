"""Orders callbacks, and calls a hook of each so that one's error costs the others nothing."""

import signal
from collections.abc import Container, Iterable, Sequence

from absl import logging

from tfmetrics.report.workers import Workers
from tfmetrics.training.callbacks.base import Callback, Stage
from tfmetrics.training.callbacks.state import RunState
from tfmetrics.training.callbacks.termination import TERMINATION

Staged = tuple[Stage, Callback]


def in_order(callbacks: Iterable[Callback]) -> list[Staged]:
    """Sorts by stage. A callback with none joins the latest measuring stage listed before it."""
    listed = tuple(callbacks) if isinstance(callbacks, Iterable) else None
    if listed is None or not all(isinstance(callback, Callback) for callback in listed):
        raise ValueError(f"callbacks must be a list of tfmetrics.Callback, but is {callbacks!r}.")
    if len(set(map(id, listed))) < len(listed):
        raise ValueError("callbacks holds the same callback twice. List it once.")
    if sum(callback.hook_stage is Stage.SAVE for callback in listed) > 1:
        raise ValueError("callbacks holds two CheckpointCallbacks; give one all the trackables.")
    staged, reached = [], Stage.RECORD
    for callback in listed:
        stage = callback.hook_stage or reached
        staged.append((stage, callback))
        reached = max(reached, stage) if stage < Stage.DECIDE else reached
    return sorted(staged, key=lambda pair: pair[0])


class HookCaller:
    """Calls hooks, and remembers what has failed, until `clear_errors`.

    All workers make each call together.

    Attributes:
        can_continue: False once a hook was left in a way after which no other may be called.
    """

    def __init__(self, staged: Sequence[Staged], state: RunState, workers: Workers) -> None:
        self._state, self._workers = state, workers
        self._measuring = [callback for stage, callback in staged if stage < Stage.DECIDE]
        self._deciding = [callback for stage, callback in staged if stage >= Stage.DECIDE]
        self._errors: list[BaseException] = []
        self.clear_errors()

    def clear_errors(self) -> None:
        """Forgets earlier errors, which the program has caught."""
        self.can_continue = True
        self._failed: set[int] = set()
        self._has_agreed_on_failure = self._has_diverged = False

    def call(self, hook: str, stages: Container[Stage | None] = (None, *Stage)) -> None:
        """Calls the hook of each callback that declares one of `stages`. Raises the first error."""
        self._call_each(hook, [c for c in self._measuring if c.hook_stage in stages])
        self._exchange()
        self._call_each(hook, [c for c in self._deciding if c.hook_stage in stages])
        self._raise_first()

    def sync_stop(self, error: BaseException | None = None) -> None:
        """Shares the reasons to stop, such as an `error` that is on its way out."""
        if not self._has_agreed_on_failure:  # Or else the others will not ask again.
            self._exchange(error)
            self._raise_first()
        self._has_diverged |= isinstance(error, FloatingPointError)

    def _call_each(self, hook: str, callbacks: Sequence[Callback]) -> None:
        for callback in callbacks:
            if id(callback) in self._failed or (
                self._has_diverged and callback.hook_stage is Stage.SAVE
            ):
                continue
            try:
                getattr(callback, hook)(self._state)
            except BaseException as error:
                # After half a report or half a save, the workers' collectives no longer pair up.
                is_collective = callback.hook_stage in (Stage.REPORT, Stage.SAVE)
                if not allows_last_save(error) or (is_collective and not self._workers.is_alone):
                    self.can_continue = False
                    raise
                self._errors.append(error)
                self._failed.add(id(callback))

    def _exchange(self, outgoing: BaseException | None = None) -> None:
        """Shares each worker's reason to stop, signal and errors, and the chief's scores."""
        state, errors = self._state, [*self._errors, *([] if outgoing is None else [outgoing])]
        faults = [[isinstance(error, FloatingPointError), repr(error)] for error in errors]
        scores = {} if self._workers.is_alone else {k: float(v) for k, v in state.scores.items()}
        own = [state.stop_reason, TERMINATION.received, faults, scores]
        reasons, signals, all_faults, all_scores = zip(*self._workers.gather(own), strict=True)
        state.scores = state.scores if self._workers.is_alone else all_scores[0]
        state.stop_reason = next(filter(None, reasons), None)
        for ruins, text in (fault for each in all_faults for fault in each):
            self._has_agreed_on_failure = True
            self._has_diverged |= ruins
            if not (errors or self._errors):
                self._errors.append(RuntimeError(f"Another worker has failed with {text}."))
        state.interrupted_by = "error" if self._has_agreed_on_failure else None
        if number := max(signals):
            TERMINATION.received = max(TERMINATION.received, number)
            state.interrupted_by = signal.Signals(number).name
            state.request_stop(f"{state.interrupted_by} was received")

    def _raise_first(self) -> None:
        errors, self._errors = self._errors, []
        for later in errors[1:]:
            logging.error("Another callback failed too.", exc_info=later)
        if errors:
            raise errors[0]


def allows_last_save(error: BaseException) -> bool:
    """Whether there is time to save before it ends the run, as there is not at a second Ctrl-C.

    At the first, Gymnasium's workers get the signal too, and send their `KeyboardInterrupt` here.
    """
    return isinstance(error, Exception | SystemExit) or bool(TERMINATION.received)
