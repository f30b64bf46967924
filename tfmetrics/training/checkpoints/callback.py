"""When a run is saved, and which of its checkpoints are the best."""

import contextlib
import functools
import math
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from absl import logging

from tfmetrics.config import configurable, instance_of, positive_int
from tfmetrics.report.workers import Workers
from tfmetrics.report.writers.console_writer import show
from tfmetrics.training.callbacks.base import Stage
from tfmetrics.training.callbacks.objective import Decider, Objective
from tfmetrics.training.callbacks.state import RunState, Schedule, counts_of
from tfmetrics.training.checkpoints import choice, files, run_checkpoint, run_logs
from tfmetrics.training.checkpoints.files import for_tensorflow
from tfmetrics.training.checkpoints.folder import CheckpointFolder, Rank, Retention
from tfmetrics.training.checkpoints.run_checkpoint import SavedRun
from tfmetrics.training.checkpoints.user_state import UserState
from tfmetrics.training.checkpoints.weights import Health, WeightCheck
from tfmetrics_logs.files.append_file import local_path

FAILING_SECONDS = 600.0  # For how long saves may fail before that ends the run.
URGENT_WAITS_SECONDS = 0.2, 1.0, 3.0  # Between the tries of a save that cannot be put off.
_LONGEST_WAIT_SECONDS = 30.0


class _SavePlan(NamedTuple):
    scores: dict[str, float]
    is_best: bool
    is_finite: bool
    has_all: bool  # Or else it lacks `newest_only`, and is kept only as a best.


@configurable
class CheckpointCallback(Decider):
    """Resumes the run if it can, and saves it on a schedule, at a new best value and at the end.

    Besides `trackables`, a checkpoint holds the loop's counts and the state of every callback. For
    the callbacks' reporters and for `logs`, it holds the metrics, the unreported stats and the last
    row of each file. Callbacks are matched by class and settings, or else by order. Adding or
    removing one that has state gives a warning, or a `ValueError` if the match is then in doubt.

    A resume verifies the checksums of every kept checkpoint, and loads the newest intact one. A
    damaged checkpoint moves to `directory/damaged`, with a warning, and a damaged `checkpoint`
    state file is rebuilt. It is a `ValueError` if all checkpoints are damaged or gone, if the
    trackables differ in names, shapes or dtypes, or if `best_key` or `mode` has changed.

    Weights that stop being finite are never saved: the run ends with a `FloatingPointError`. A save
    that the disk refuses is tried again, and is an `OSError` after ten minutes or at the run's end.

    With several workers, make this in the strategy's scope. Only the chief writes to `directory`,
    and every worker must be able to read it.

    Args:
        directory: A local folder for the newest checkpoints. Copies of the best go into its
            subfolder `best`. TensorFlow takes `*`, `?`, `[` and backslashes for wildcards, so a
            path with those is used through a temporary link, as are the paths in `best`. Another
            program needs a link of its own.
        trackables: What to save, as a dict by name: whatever `tf.train.Checkpoint` takes, arrays of
            NumPy, JAX and PyTorch, random generators, objects with `get_state()` and
            `set_state(state)`, environments with normalisers, of which only the statistics are
            saved, and containers, modules and plain objects of those, of numbers and of text. A
            number or text that the run never changes is a setting, and is not saved. Any other
            change that cannot be saved is a `ValueError` that names it, after the first iteration
            or at the save that meets it. Models must be built when the run begins.
        every: The `Schedule` of the saves.
        keep_last: How many of the newest checkpoints to keep.
        keep_every: A number of steps. A checkpoint is saved at each multiple, and kept for good.
        newest_only: Names in `trackables`, such as a replay buffer's, to keep only in the newest
            checkpoint. A new best is then saved without them, and is not resumed from by default.
        best_key: The key of `RunState.scores` that ranks checkpoints, such as "eval/AverageReturn".
            NaN is never best. Of equal values the earlier wins, unless that value is also the one
            from before training: then the later does. If the run never produces the key, that is a
            `ValueError`, raised after the last save. A run that ends before its first evaluation
            only warns.
        mode: "max" if higher is better, or "min".
        keep_best: How many of the best checkpoints to keep.
        resume_from: "best", or the path of a checkpoint or of a folder of checkpoints, which may be
            another run's. By default, the newest in `directory`. A path applies once: with the same
            path, a restart continues from the newest. So does "best", until the run has ended.
        logs: Further objects whose files a resume must rewind: a `StatsReporter` that no callback
            has, a driver's `EpisodeLog`, or a `BestRewardCallback` that is only an observer.

    Attributes:
        best: `(path, value of best_key)` for each best checkpoint, best first, once the run has
            begun.
        has_resumed: Whether the run began from a checkpoint.
        num_saves: How many checkpoints this object has saved.
    """

    hook_stage = Stage.SAVE

    def __init__(
        self,
        directory: str | os.PathLike[str],
        trackables: Mapping[str, object] | UserState,
        every: Schedule,
        *,
        keep_last: int = 3,
        keep_every: int | None = None,
        newest_only: Iterable[str] = (),
        best_key: str | None = None,
        mode: str = "max",
        keep_best: int = 1,
        resume_from: str | os.PathLike[str] | None = None,
        logs: Iterable[run_logs.GivenLog] = (),
    ) -> None:
        self._directory = local_path(directory, "directory")
        if not isinstance(trackables, UserState):  # A Run has made one earlier.
            trackables = UserState(trackables, newest_only)
        self._user = trackables
        self._choice = choice.ResumeChoice(self._directory, resume_from)
        self._given_logs = run_logs.checked(logs)
        self._every = instance_of(Schedule, "every", every)
        self._keep_last = positive_int("keep_last", keep_last)
        period = None if keep_every is None else positive_int("keep_every", keep_every)
        self._keep_every = period and Schedule(steps=period)
        self.objective = None if best_key is None else Objective("best_key", best_key, mode)
        self._keep_best = 0 if best_key is None else positive_int("keep_best", keep_best)
        self._workers = Workers("CheckpointCallback")
        self._folder: CheckpointFolder | None = None
        self._logs: run_logs.RunLogs | None = None
        self._saved: tuple[SavedRun, str] | None = None
        self._resume_from_used: list[str] = []
        self._first_scores: Mapping[str, float] = {}
        self._is_due = self._is_to_keep = self._has_tried = self._has_saved_all = False
        self._retry = SaveRetry(self._workers)
        self.best: list[tuple[str, float]] = []
        self.has_resumed, self.num_saves = False, 0

    def on_run_begin(self, state: RunState) -> None:
        logs = run_logs.RunLogs(self._directory, self._given_logs, state.callbacks, self._workers)
        self._checkpoint = run_checkpoint.RunCheckpoint(self._user, logs.metrics(), state)
        self._weights = WeightCheck(self._user)
        prefix, was_used = self._take_folder()
        if prefix is not None:
            saved = self._checkpoint.restore(prefix)
            self._first_scores = saved.first_scores
            show([f"Resumed from {prefix} at step {state.step}."])
        if self._folder is not None:
            self._folder.tidy()  # Only now, so that a refused resume changes no file.
        if prefix is not None:
            logs.restore(saved, is_of_another_run=not prefix.is_relative_to(self._directory))
        elif was_used:
            logs.clear_samples()
        self._logs, self.has_resumed = logs, prefix is not None
        self._resume_from_used = self._choice.aliases
        self._saved = self._fingerprint(state)
        self._note_best()

    def on_iteration_end(self, state: RunState) -> None:
        self._logs_in_use()
        if not self._has_tried and state.iterations > state.previous.iterations:
            self._has_tried = True
            self._user.try_saving()
        self._is_to_keep |= bool(self._keep_every and self._keep_every.is_due(state))
        self._is_due |= self._is_to_keep or self._every.is_due(state)
        self._save_if_due(state, is_last=False)

    def on_run_end(self, state: RunState) -> None:
        if self._resume_from_used == ["best"] and not state.interrupted_by:
            self._resume_from_used = []  # A later phase may go back to the best again.
        self._is_due |= self._fingerprint(state) != self._saved
        self._save_if_due(state, is_last=True)
        if self.objective is not None and not self.best:
            self.objective.check_seen(state)

    def __exit__(self, *exception: object) -> None:
        if self._folder is not None:
            self._folder.close()
        if self._logs is not None and exception[0] is not None:
            self._logs.skip_last_report()
        self._folder = self._logs = self._saved = None

    def _take_folder(self) -> tuple[Path | None, bool]:
        """The checkpoint that the chief chooses, and whether a run has begun here before."""
        relative, was_used = None, False
        if self._workers.is_chief:
            self._folder = CheckpointFolder(
                self._directory, self._keep_last, self._keep_best, self._retention_of
            )
            chosen = self._choice.prefix(self._folder.take_over())
            relative = chosen and os.path.relpath(chosen, self._directory)
            was_used = self._folder.was_used
        relative, was_used = self._workers.chiefs([relative, was_used])
        return Path(os.path.normpath(self._directory / relative)) if relative else None, was_used

    def _save_if_due(self, state: RunState, is_last: bool) -> None:
        if (plan := self._plan(state, is_last)) is None:
            return
        if not self._retry.succeeds(lambda: self._save(state, plan), plan.is_best, is_last):
            self._is_due = True
            return
        self.num_saves += 1
        self._note_best()
        if plan.has_all:
            self._is_due, self._is_to_keep, self._has_saved_all = False, False, True
            self._saved = self._fingerprint(state)

    def _plan(self, state: RunState, is_last: bool) -> _SavePlan | None:
        """What all workers are to save now, if anything. Raises if the weights have diverged."""
        scores = {}
        if self.objective and (score := self.objective.fresh_score(state)) is not None:
            scores = {self.objective.describe(): score}
            self._first_scores = self._first_scores if state.iterations else scores
        rank = self._rank(SavedRun(counts_of(state), {}, scores, self._first_scores))
        is_best = bool(self._folder and self._folder.would_be_best(rank))
        is_due = self._is_due and (is_last or self._retry.is_time())
        own = [is_due, is_best, self._weights.are_in_doubt()]
        (is_due, *_), (is_best, *_), doubts = zip(*self._workers.gather(own), strict=True)
        if not (is_due or is_best or any(doubts)):
            return None
        health = self._weights.check(state, is_last, self._workers)
        if health is Health.IN_DOUBT or not (is_due or is_best):
            return None
        # A resume must find this process's work, and not that of a branch which it has left.
        has_all = is_due or not (self._user.newest_only and self._has_saved_all)
        return _SavePlan(scores, is_best, health is Health.FINITE, has_all)

    def _save(self, state: RunState, plan: _SavePlan) -> OSError | None:
        """Returns a failure that may pass."""

        def write(prefix: Path) -> None:
            run = self._loop_state(state)._replace(
                scores=plan.scores,
                first_scores=self._first_scores,
                is_kept=self._is_to_keep and plan.has_all,
                is_finite=plan.is_finite,
            )
            self._checkpoint.write(self._logs_in_use().add_to(run), prefix, plan.has_all)

        with contextlib.ExitStack() as afterwards:
            put = write
            # Every worker takes part in `write`, so the chief's folder must not cut it short.
            if not self._workers.is_alone:
                scratch = Path(afterwards.enter_context(tempfile.TemporaryDirectory()), "ckpt")
                write(scratch)
                put = functools.partial(files.copy_files, scratch, with_newest_only=True)
            try:
                if self._folder is not None:
                    self._folder.save(put, is_only_best=not plan.has_all)
            except BlockingIOError:  # Another run has the folder.
                raise
            except OSError as error:
                return error
        return None

    def _logs_in_use(self) -> run_logs.RunLogs:
        if self._logs is None:
            raise ValueError("Call on_run_begin first, so that CheckpointCallback can resume.")
        return self._logs

    def _loop_state(self, state: RunState) -> SavedRun:
        return run_checkpoint.of_loop(state)._replace(resume_from=self._resume_from_used)

    def _fingerprint(self, state: RunState) -> tuple[SavedRun, str]:
        return self._loop_state(state), self._logs_in_use().fingerprint()

    def _note_best(self) -> None:
        best = []
        if self._folder is not None and self.objective is not None:
            sign = self.objective.sign
            best = [(str(p), sign * rank.signed_score) for p, rank in self._folder.best.items()]
        self.best = [(for_tensorflow(Path(p)), score) for p, score in self._workers.chiefs(best)]

    def _rank(self, run: SavedRun) -> Rank:
        if self.objective is None or not (scores := run.scores):
            return Rank(math.nan, 0)
        if self.objective.describe() not in scores:
            raise ValueError(
                f"The checkpoints in {self._directory} are ranked by {', '.join(scores)}, but "
                f"best_key and mode say {self.objective.describe()}. Keep them, or use "
                "another folder for a new run."
            )
        return Rank(self.objective.sign * scores[self.objective.describe()], run.tie_break())

    def _retention_of(self, prefix: Path) -> Retention:
        saved = run_checkpoint.read(prefix)
        return Retention(self._rank(saved), saved.is_kept, saved.is_finite)


class SaveRetry:
    """Goes by the chief's outcome and clock, so that all workers try together."""

    def __init__(self, workers: Workers) -> None:
        self._workers, self._failing_since, self._next_try = workers, math.inf, 0.0

    def is_time(self) -> bool:
        return time.monotonic() >= self._next_try

    def succeeds(self, save: Callable[[], OSError | None], is_best: bool, is_last: bool) -> bool:
        """Calls `save`, which returns its failure. Raises that if it has lasted, or `is_last`."""
        # The best weights, like the last, will be gone by the next iteration.
        is_urgent = is_last or (is_best and self._failing_since == math.inf)
        for seconds in (0, *URGENT_WAITS_SECONDS) if is_urgent else (0,):
            time.sleep(seconds)
            fault, now = save(), time.monotonic()
            own = [fault and str(fault), max(0.0, now - self._failing_since)]
            cause, lasted = self._workers.chiefs(own)
            if cause is None:
                self._failing_since, self._next_try = math.inf, 0.0
                return True
        if is_last or lasted >= FAILING_SECONDS:
            raise fault or OSError(cause)
        if self._failing_since == math.inf:
            logging.warning("%s Training continues, and the save will be tried again.", cause)
            self._failing_since = now
        self._next_try = now + min(lasted, _LONGEST_WAIT_SECONDS)
        return False
