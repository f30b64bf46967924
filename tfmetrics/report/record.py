"""What a reporter sends to its writers."""

import dataclasses
from collections.abc import Mapping
from typing import Protocol, runtime_checkable

from tfmetrics.report.media import Media
from tfmetrics.report.summary import StatsSummary

SPREAD = "std_over_seeds"


@dataclasses.dataclass(frozen=True)
class Report:
    """The values that one call of `StatsReporter.write_stats` sends to the writers.

    Attributes:
        category: The reporter's category, such as "train".
        step: The step of the report.
        time: The time of the report, in Unix seconds.
        stats: A `StatsSummary` for each stat and metric that has a value, by key. The number to
            write is `stats[key].value`.
        is_training: Whether the agent was learning.
        returns: A `StatsSummary` of the episodes that the reporter's `AverageReturnMetric` covers.
            None if there is no such metric, or it is absent. Once a graph has updated one that has
            no window, the minimum and maximum are NaN.
        tags: The TensorBoard tag of each metric, by key. The tag of a stat is its key.
        is_fair: For each metric, by key, whether every environment has finished an episode since
            the run began or resumed. Until then short episodes dominate.
        media: The images and videos, by key. Each has the `path` of a temporary PNG or MP4 file.
        absent: By name, why a metric is left out although it may have values.
        of_episodes: The keys of the metrics that change only when an episode ends.
    """

    category: str
    step: int
    time: float
    stats: Mapping[str, StatsSummary]
    is_training: bool = True
    returns: StatsSummary | None = None
    tags: Mapping[str, str] = dataclasses.field(default_factory=dict)
    is_fair: Mapping[str, bool] = dataclasses.field(default_factory=dict)
    media: Mapping[str, Media] = dataclasses.field(default_factory=dict)
    absent: Mapping[str, str] = dataclasses.field(default_factory=dict)
    of_episodes: frozenset[str] = frozenset()

    def spreads(self) -> dict[str, float]:
        """By key, the population standard deviation over seeds of each value that has `seeds`."""
        seeds = {key: summary.seeds for key, summary in self.stats.items()}
        return {key: StatsSummary.of(each).std for key, each in seeds.items() if each is not None}


@runtime_checkable
class Writer(Protocol):
    """The protocol of a writer: any object with `write` and `close`.

    The reporter also calls these methods, if the writer has them:

    - `open()`, when the reporter is made, so that a bad path fails early.
    - `write_property(category, key, value)`, from `add_property`, with a JSON value.
    - `resume(category, step)`, when the run is rewound to `step`, so that later reports no longer
      apply. Step 0 means a fresh run.
    """

    def write(self, report: Report) -> None:
        """Writes one report.

        Args:
            report: The report. After an `OSError`, it is sent again later.
        """

    def close(self) -> None:
        """Releases what the writer holds. Each reporter that uses the writer calls this."""
