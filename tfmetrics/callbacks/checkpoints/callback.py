"""When a run is saved, and which of its checkpoints are the best."""

import functools
import math
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from absl import logging

from tfmetrics.callbacks.base import Callback, instance_of
from tfmetrics.callbacks.checkpoints import snapshot
from tfmetrics.callbacks.checkpoints.folder import CheckpointFolder
from tfmetrics.callbacks.checkpoints.literal_path import for_tensorflow
from tfmetrics.callbacks.objective import Objective
from tfmetrics.callbacks.schedule import Schedule
from tfmetrics.callbacks.state import RunState
from tfmetrics.callbacks.workers import Workers
from tfmetrics.config import configurable, positive_int
from tfmetrics.report.lineage import Lineage
from tfmetrics_logs.append_file import local_path


@configurable
class CheckpointCallback(Callback):
    """Resumes from `directory`, and saves on a schedule, at a best score and at the end.

    A checkpoint holds `trackables`, the loop's counts and the state of the manager's callbacks,
    and where the run's logs stood, so that they go back with it.
    With several workers, make this in the strategy's scope, with a `directory` that all can read.

    Args:
        directory: where the last checkpoints go. Copies of the best go into its subfolder `best`.
        trackables: by name, as for `tf.train.Checkpoint`: models, optimizers, the metrics. Their
            variables must exist when the run begins.
        every: when to save.
        keep_last: how many of the last to keep.
        best_key: the score that ranks checkpoints, such as "eval/AverageReturn".
        mode: "max" or "min".
        keep_best: how many of the best to keep.

    Attributes:
        best: `(path, score)` of the best checkpoints, best first, once the run has begun.
    """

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
    ) -> None:
        self._directory = local_path(directory, "directory")
        self._snapshot = snapshot.Snapshot(trackables)
        self._every = instance_of(Schedule, "every", every)
        self._keep_last = positive_int("keep_last", keep_last)
        self.objective = None if best_key is None else Objective("best_key", best_key, mode)
        self._keep_best = 0 if best_key is None else positive_int("keep_best", keep_best)
        self._workers = Workers("CheckpointCallback")
        self._folder: CheckpointFolder | None = None
        self._lineage: Lineage | None = None
        self._saved: dict[str, Any] | None = None
        self.best: list[tuple[str, float]] = []

    def on_run_begin(self, state: RunState) -> None:
        newest = None
        if self._workers.is_chief:
            self._folder = CheckpointFolder(
                self._directory, self._keep_last, self._keep_best, self._merit_of
            )
            newest = self._folder.newest_whole()
        relative = self._workers.chiefs(newest and str(newest.relative_to(self._directory)))
        logs = None
        if relative is not None:
            by_worker = self._snapshot.restore(self._directory / relative, state).get("logs", {})
            logs = by_worker.get(str(self._workers.index), {})
            logging.info("Resumed from %s at step %d.", self._directory / relative, state.step)
        if self._folder is not None:
            self._folder.tidy()
        is_retry = self._workers.chiefs(self._folder is not None and self._folder.was_used)
        self._lineage = Lineage(self._directory, lambda: state.step, logs, is_retry)
        self._note_saved(state)

    def on_iteration_begin(self, state: RunState) -> None:
        if self._lineage is not None:
            self._lineage.compare_steps()

    def on_iteration_end(self, state: RunState) -> None:
        self._save_if(self._every.is_due(state), state)

    def on_run_end(self, state: RunState) -> None:
        has_logged = self._lineage is not None and self._lineage.has_rows_after_its_save()
        self._save_if(has_logged or snapshot.of_loop(state) != self._saved, state)
        if self.objective is not None and self._workers.is_chief and not self.best:
            self.objective.warn_if_unseen()

    def __exit__(self, *exception: object) -> None:
        if self._folder is not None:
            self._folder.close()
        if self._lineage is not None:
            self._lineage.close()
        self._folder = self._lineage = self._saved = None

    def _save_if(self, is_due: bool, state: RunState) -> None:
        if self._lineage is None:
            raise ValueError("Call on_run_begin first, so that CheckpointCallback can resume.")
        self._lineage.catch_up()
        self._lineage.compare_steps()
        scores = {}
        if self.objective and (score := self.objective.fresh_score(state)) is not None:
            scores = {self.objective.describe(): score}
        is_best = self._folder is not None and self._folder.would_be_best(self._merit(scores))
        if not self._workers.chiefs(is_due or is_best):
            return
        logs = dict(enumerate(self._workers.gather(self._lineage.save())))
        run = {**snapshot.of_loop(state), "scores": scores, "logs": logs}
        if self._folder is not None:
            self._folder.save(functools.partial(self._snapshot.write, run))
        else:  # The chief's save gathers from this worker's, which nobody needs afterwards.
            with tempfile.TemporaryDirectory() as scratch:
                self._snapshot.write(run, Path(scratch, "ckpt"))
        self._note_saved(state)

    def _note_saved(self, state: RunState) -> None:
        self._saved = snapshot.of_loop(state)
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
                f"best_key and mode say {self.objective.describe()}. Choose another directory."
            )
        return self.objective.sign * scores[self.objective.describe()]

    def _merit_of(self, prefix: Path) -> float:
        return self._merit(snapshot.read(prefix)["scores"])
