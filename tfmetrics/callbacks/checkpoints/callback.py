"""When a run is saved, and which of its checkpoints are the best."""

import functools
import math
import os
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tfmetrics.callbacks.base import Callback, Stage, instance_of
from tfmetrics.callbacks.checkpoints import choice, run_logs, snapshot
from tfmetrics.callbacks.checkpoints.folder import CheckpointFolder
from tfmetrics.callbacks.checkpoints.literal_path import for_tensorflow
from tfmetrics.callbacks.objective import Objective
from tfmetrics.callbacks.schedule import Schedule
from tfmetrics.callbacks.state import RunState
from tfmetrics.config import configurable, positive_int
from tfmetrics.report.workers import Workers
from tfmetrics.report.writers.console_writer import show
from tfmetrics_logs.files.append_file import local_path


@configurable
class CheckpointCallback(Callback):
    """Resumes the run if it can, and saves it on a schedule, at a new best value and at the end.

    Besides `trackables`, a checkpoint holds the loop's counts and the state of every callback. For
    the callbacks' reporters and for `logs`, it holds the metrics, the unreported stats and the last
    row of each file. Callbacks are matched by class and order; adding or removing one that has
    state gives a warning.

    A resume verifies the checksums of every kept checkpoint, and loads the newest intact one. A
    damaged checkpoint moves to `directory/damaged`, with a warning, and a damaged `checkpoint`
    state file is rebuilt. It is a `ValueError` if all checkpoints are damaged or gone, if the
    trackables differ in names, shapes or dtypes, or if `best_key` or `mode` has changed.

    With several workers, make this in the strategy's scope. Only the chief writes to `directory`,
    and every worker must be able to read it.

    Args:
        directory: A local folder for the newest checkpoints. Copies of the best go into its
            subfolder `best`. TensorFlow takes `*`, `?`, `[` and backslashes for wildcards, so a
            path with those is used through a temporary link, as are the paths in `best`. Another
            program needs a link of its own.
        trackables: What to save, as a dict by name. It may hold whatever `tf.train.Checkpoint`
            takes, NumPy and JAX arrays, NumPy `Generator`s, objects with `get_state()` and
            `set_state(state)`, and environments with Gymnasium's or Stable-Baselines3's
            normalisers, of which only the statistics are saved. These may be inside dicts, lists,
            tuples, dataclasses and `tf.Module`s. Numbers and text must be in a nested dict or list
            that the restore can update. A number in a `tf.Module` is saved once the run has changed
            it; until then it counts as a setting. All variables must exist when the run begins.
        every: The `Schedule` of the saves.
        keep_last: How many of the newest checkpoints to keep.
        best_key: The key of `RunState.scores` that ranks checkpoints, such as "eval/AverageReturn".
            NaN is never best, and the earlier of equal values wins. If the run never produces the
            key, that is a `ValueError`, raised after the last save. A run that ends before its
            first evaluation only warns.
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
        trackables: Mapping[str, Any],
        every: Schedule,
        *,
        keep_last: int = 3,
        best_key: str | None = None,
        mode: str = "max",
        keep_best: int = 1,
        resume_from: str | os.PathLike[str] | None = None,
        logs: Iterable[run_logs.Handed] = (),
    ) -> None:
        self._directory = local_path(directory, "directory")
        self._reported_metrics: dict[str, Any] = {}
        self._snapshot = snapshot.Snapshot(trackables, self._reported_metrics)
        self._resume_from = choice.checked(resume_from)
        self._handed = run_logs.checked(logs)
        self._every = instance_of(Schedule, "every", every)
        self._keep_last = positive_int("keep_last", keep_last)
        self.objective = None if best_key is None else Objective("best_key", best_key, mode)
        self._keep_best = 0 if best_key is None else positive_int("keep_best", keep_best)
        self._workers = Workers("CheckpointCallback")
        self._folder: CheckpointFolder | None = None
        self._logs: run_logs.RunLogs | None = None
        self._saved: tuple[dict[str, Any], str] | None = None
        self._applied: str | None = None
        self.best: list[tuple[str, float]] = []
        self.has_resumed, self.num_saves = False, 0

    def followed_objective(self) -> Objective | None:
        return self.objective

    def on_run_begin(self, state: RunState) -> None:
        logs = run_logs.RunLogs(self._directory, self._handed, state.callbacks, self._workers)
        self._reported_metrics.update(logs.metrics())
        relative = None
        if self._workers.is_chief:
            self._folder = CheckpointFolder(
                self._directory, self._keep_last, self._keep_best, self._merit_of
            )
            chosen = choice.among(self._folder.whole_ones(), self._directory, self._resume_from)
            relative = chosen and os.path.relpath(chosen, self._directory)
        was_used = self._folder is not None and self._folder.was_used
        relative, was_used = self._workers.chiefs([relative, was_used])
        if relative is not None:
            prefix = Path(os.path.normpath(self._directory / relative))
            saved = self._snapshot.restore(prefix, state)
            show([f"Resumed from {prefix} at step {state.step}."])
        if self._folder is not None:
            self._folder.tidy()
        if relative is not None:
            if "positions" in saved and not prefix.is_relative_to(self._directory):
                logs.clear_for_another_run()
            logs.restore(saved, state.step)
        elif was_used:
            logs.start_over()
        self._logs, self.has_resumed = logs, relative is not None
        self._applied = None if self._resume_from is None else str(self._resume_from)
        self._note_saved(state)

    def on_iteration_end(self, state: RunState) -> None:
        self._save_if(self._every.is_due(state), state)

    def on_run_end(self, state: RunState) -> None:
        if self._applied == "best" and not state.interrupted_by:
            self._applied = None  # A later phase may go back to the best again.
        self._save_if(self._now(state) != self._saved, state)
        if self.objective is not None and not self.best:
            self.objective.check_seen(state)

    def __exit__(self, *exception: object) -> None:
        if self._folder is not None:
            self._folder.close()
        if self._logs is not None and exception[0] is not None:
            self._logs.abandon()
        self._folder = self._logs = self._saved = None

    def _save_if(self, is_due: bool, state: RunState) -> None:
        logs, scores = self._begun(), {}
        if self.objective and (score := self.objective.fresh_score(state)) is not None:
            scores = {self.objective.describe(): score}
        is_best = self._folder is not None and self._folder.would_be_best(self._merit(scores))
        if not self._workers.chiefs(is_due or is_best):
            return
        run = {**self._loop_state(state), "scores": scores, **logs.save()}
        if self._folder is not None:
            self._folder.save(functools.partial(self._snapshot.write, run))
        else:  # Every worker must take part in a save, but only the chief's files are kept.
            with tempfile.TemporaryDirectory() as scratch:
                self._snapshot.write(run, Path(scratch, "ckpt"))
        self.num_saves += 1
        self._note_saved(state)

    def _begun(self) -> run_logs.RunLogs:
        if self._logs is None:
            raise ValueError("Call on_run_begin first, so that CheckpointCallback can resume.")
        return self._logs

    def _loop_state(self, state: RunState) -> dict[str, Any]:
        return {**snapshot.of_loop(state), choice.APPLIED: self._applied}

    def _now(self, state: RunState) -> tuple[dict[str, Any], str]:
        return self._loop_state(state), self._begun().fingerprint()

    def _note_saved(self, state: RunState) -> None:
        self._saved = self._now(state)
        best = []
        if self._folder is not None and self.objective is not None:
            best = [(str(p), self.objective.sign * m) for p, m in self._folder.best.items()]
        self.best = [(for_tensorflow(Path(p)), score) for p, score in self._workers.chiefs(best)]

    def _merit(self, scores: Mapping[str, float]) -> float:
        if self.objective is None or not scores:
            return math.nan
        if self.objective.describe() not in scores:
            raise ValueError(
                f"The checkpoints in {self._directory} are ranked by {', '.join(scores)}, but "
                f"best_key and mode say {self.objective.describe()}. Keep them, or use "
                "another folder for a new run."
            )
        return self.objective.sign * scores[self.objective.describe()]

    def _merit_of(self, prefix: Path) -> float:
        return self._merit(snapshot.read(prefix)["scores"])
