"""Reports as gauges of the timer tree."""

from tfmetrics.config import configurable
from tfmetrics.report.record import Report
from tfmetrics.report.summary import Aggregation
from tfmetrics.report.timers import set_gauge


def gauge_name(*parts: str) -> str:
    """Joins the parts with dots, turning slashes to dots and removing spaces."""
    return ".".join(parts).replace("/", ".").replace(" ", "")


@configurable
class GaugeWriter:
    """Copies each report into the gauges of `get_timer_tree`.

    Each key sets `<category>.<key>.mean` and `.sum`, and also `.max` or `.min` if its aggregation
    is `MAX` or `MIN`. Slashes become dots, and spaces are removed.
    """

    def __init__(self) -> None:
        """Takes no arguments; gin can only register a class that has a constructor."""

    def write(self, report: Report) -> None:
        for key, summary in report.stats.items():
            set_gauge(gauge_name(report.category, key, "mean"), summary.mean)
            set_gauge(gauge_name(report.category, key, "sum"), summary.sum)
            if summary.aggregation in (Aggregation.MAX, Aggregation.MIN):
                extreme = summary.aggregation.name.lower()
                set_gauge(gauge_name(report.category, key, extreme), summary.value)

    def close(self) -> None:
        """Does nothing: the gauges outlive the writer."""
