"""Reports as gauges of the timer tree."""

from tfmetrics.config import configurable
from tfmetrics.report.record import Report
from tfmetrics.report.timers import set_gauge


def gauge_name(*parts: str) -> str:
    """Joins the parts with dots, turning slashes to dots and removing spaces."""
    return ".".join(parts).replace("/", ".").replace(" ", "")


@configurable
class GaugeWriter:
    """Sets the gauges `<category>.<key>.mean` and `<category>.<key>.sum`."""

    def __init__(self) -> None:
        """Takes no arguments; gin can only register a class that has a constructor."""

    def write(self, report: Report) -> None:
        for key, summary in report.stats.items():
            set_gauge(gauge_name(report.category, key, "mean"), summary.mean)
            set_gauge(gauge_name(report.category, key, "sum"), summary.sum)

    def close(self) -> None:
        """Gauges outlive the writer."""
