"""What a reporter hands to its writers."""

import dataclasses
from collections.abc import Mapping
from typing import Protocol, runtime_checkable

from tfmetrics.report.media import Media
from tfmetrics.report.summary import StatsSummary


@dataclasses.dataclass(frozen=True)
class Report:
    """One closed interval.

    Attributes:
        category: The reporter's category, such as "train".
        step: The step at which the interval closed.
        time: When it closed, in Unix seconds.
        stats: The stats and metrics that have a value, by key. `stats[key].value` is written.
        is_training: Whether the agent was learning.
        returns: The returns of all episodes that finished in the interval; None if the
            reporter's metrics track no returns.
        tags: The TensorBoard tag of each metric, by key. Other stats go by their keys.
        is_fair: By the key of each metric, whether every environment has finished an episode since
            the start or the restore; None if that is unknown.
        media: The images and videos, by key.
    """

    category: str
    step: int
    time: float
    stats: Mapping[str, StatsSummary]
    is_training: bool = True
    returns: StatsSummary | None = None
    tags: Mapping[str, str] = dataclasses.field(default_factory=dict)
    is_fair: Mapping[str, bool | None] = dataclasses.field(default_factory=dict)
    media: Mapping[str, Media] = dataclasses.field(default_factory=dict)


@runtime_checkable
class Writer(Protocol):
    """Formats reports.

    A writer may also have `open()`, to fail early, `write_property(category, key, value)`, and
    `resume(category, step)`, which voids the reports after `step`; 0 is a fresh start.
    """

    def write(self, report: Report) -> None: ...

    def close(self) -> None: ...
