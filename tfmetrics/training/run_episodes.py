"""A run's episodes.csv, which gets the episodes of whatever updates its metrics."""

from collections.abc import Callable
from typing import Any

from absl import logging

from tfmetrics.collect.episode_feed import EpisodeFeed
from tfmetrics.metrics.metric_set import MetricSet
from tfmetrics.report.writers.episode_log import EpisodeLog


class RunEpisodes(EpisodeFeed):
    """Feeds `log` from the start or, if the run is to resume, from `begin`. Marks any gap in it.

    Args:
        wanted: True for all episodes, False for none, and None for all but those under XLA.
    """

    def __init__(
        self, log: EpisodeLog, metrics: MetricSet, wanted: bool | None, will_resume: bool
    ) -> None:
        super().__init__(
            log, metrics, metrics.__group__, metrics, writes_a_second=2, under_xla=bool(wanted)
        )
        self._group.list_episodes(None if wanted is False else self.episodes)
        self._is_muted = will_resume  # A resume discards any steps before the loop.
        self._has_begun = self._has_gap = False
        self._unlisted = self._count_unlisted()

    def begin(self) -> None:
        """To be called when the loop begins, after any restore."""
        if self._is_muted:
            self._group.take_episodes(self.episodes)
            self._is_muted, self.episodes.has_overflowed = False, False
            self._unlisted = self._count_unlisted()
        self.catch_up()

    def catch_up(self) -> None:
        """Takes in the episodes that graphs have ended. To be called between iterations."""
        with self._group.holding():
            self._update(lambda: None)

    def close(self) -> None:
        """Writes the rest. A graph may go on listing episodes, which nobody takes."""
        try:
            self.flush()
        finally:
            self._is_muted = True
            self._group.list_episodes(None)

    def flush(self) -> int:
        with self._group.holding():
            if self._is_muted or not self._has_begun:
                return 0
            step, listed = super().flush(), self.episodes
            # A graph that lists them all may be in the middle of a step, in another thread.
            can_miss = listed.is_bypassed or not listed.is_in_graphs
            has_gap = listed.has_overflowed or (
                can_miss and self._count_unlisted() > self._unlisted
            )
            if has_gap and not self._has_gap:
                self._log.__episodes__.mark_gap()
                self._has_gap = True
                if listed.has_overflowed:
                    logging.warning(
                        "%s lacks episodes, since one iteration has ended too many. The reports "
                        "cover them all. Make iterations shorter, or pass episodes=False.",
                        self._log.path,
                    )
            return step

    def _count_unlisted(self) -> int:
        return self._group.counts()[1] - self.episodes.num_added

    def _update(self, update: Callable[[], Any]) -> Any:
        if self.episodes.is_in_graphs:  # Now, while it is known how many eager steps came before.
            self._group.gather_episodes(self.episodes)
        self._has_begun = True
        return update() if self._is_muted else super()._update(update)
