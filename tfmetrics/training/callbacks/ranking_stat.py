"""When to report the stat that ranks checkpoints, so that it ranks the weights that earned it."""

import enum

from tfmetrics.report.reporter import StatsReporter
from tfmetrics.report.workers import Workers


class Pace(enum.IntEnum):
    """In which iterations the stat has been recorded."""

    NEVER = 0
    STEADILY = 1  # In every one since its first.
    AT_TIMES = 2


class RankingStat:
    """Follows the stat `key` from one iteration to the next. All workers make each call together.

    A report's mean is credited to the weights at that report. That is fair for a stat of every
    iteration. Any other needs a report at once, as does a first value, which may be of either kind.

    Attributes:
        is_outdated: whether its unreported values are those of earlier weights.
    """

    def __init__(self, reporter: StatsReporter, key: str, pace: Pace, workers: Workers) -> None:
        self._reporter, self.key, self.pace, self._workers = reporter, key, pace, workers
        self._num_unreported = reporter.get_stats_summaries(key).num
        self.is_outdated = False

    def calls_for_a_report(self) -> bool:
        """Call this once after each iteration."""
        before = self._num_unreported
        now = self._num_unreported = self._reporter.get_stats_summaries(self.key).num
        # Fewer than before follow a report that the program has written itself.
        flags = self._workers.gather([now > 0, now not in (0, before)])
        has_values, is_new = map(any, zip(*flags, strict=True))
        was_steady, self.is_outdated = self.pace is Pace.STEADILY, has_values and not is_new
        if is_new and self.pace is Pace.NEVER:
            self.pace = Pace.STEADILY
        elif was_steady and not is_new:
            self.pace = Pace.AT_TIMES
        return has_values and not (was_steady and is_new)

    def note_report(self) -> None:
        self._num_unreported, self.is_outdated = 0, False
