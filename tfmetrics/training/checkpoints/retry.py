"""When a save that has failed is tried again."""

import math
import time
from collections.abc import Callable

from absl import logging

from tfmetrics.report.workers import Workers

FAILING_SECONDS = 600.0  # For how long saves may fail before that ends the run.
URGENT_WAITS_SECONDS = 0.2, 1.0, 3.0  # Between the tries of a save that cannot be put off.
_LONGEST_WAIT_SECONDS = 30.0


class Retry:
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
