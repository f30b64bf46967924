"""Detects a restart or a restore from the `EnvironmentSteps` among a reporter's metrics."""

from typing import Any

from tfmetrics.core.accumulators import Count
from tfmetrics.engine import slots_in
from tfmetrics.report.workers import Workers


class StepCounter:
    """Works only if reports are made at the counter's value. All workers call it together."""

    def __init__(self, metrics: Any, workers: Workers) -> None:
        slots = (slot for slot in slots_in(metrics) if isinstance(slot.store, Count))
        self._slot = next((slot for slot in slots if not slot.spec.signal.of_episodes), None)
        self._workers = workers
        self._is_noted = False
        self._count, self._restores = self._read()

    def note_step(self) -> None:
        """To be called after each report and each resume."""
        self._is_noted = True
        self._count, self._restores = self._read()

    def start_of(self, step: int) -> int | None:
        """The step that the count began at or was restored to, unless the reporter knows it."""
        if self._slot is None:
            return None
        was_restored = self._slot.engine.restores != self._restores
        if self._is_noted and not was_restored:
            return None
        with self._slot.engine.holding() as ledger:
            taken = ledger.rows_seen() - ledger.restore.rows_seen
        count = self._slot.local_count()
        start = count - taken if was_restored else max(count - taken, self._count)
        count, start = map(sum, zip(*self._workers.gather([count, start]), strict=True))
        # A report before any step may be a first evaluation, with the restore still ahead.
        is_known = 0 <= start < step or (start == step and self._slot.engine.restores)
        return start if count == step and is_known else None

    def step_after(self, last_step: int | None) -> int:
        """The step now, given the last that the reporter knows of."""
        counts = self._workers.gather([self._count, self._read()[0]])
        then, now = map(sum, zip(*counts, strict=True))
        return max(last_step or 0, now if last_step in (None, then) else 0)

    def _read(self) -> tuple[int, int]:
        """This worker's count, and how often it has been restored."""
        return (self._slot.local_count(), self._slot.engine.restores) if self._slot else (0, 0)
