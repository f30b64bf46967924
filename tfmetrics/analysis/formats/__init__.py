"""What the columns of each kind of log mean: which are series, and where they lie on the axes."""

from tfmetrics.analysis.formats.foreign import foreign_series
from tfmetrics.analysis.formats.monitor import monitor_series
from tfmetrics.analysis.formats.ours import episode_series, report_series
from tfmetrics.analysis.formats.scalars import event_series
from tfmetrics.analysis.readers.table import Table
from tfmetrics.analysis.series import Categorized

__all__ = ["event_series", "monitor_series", "table_series"]


def table_series(table: Table) -> Categorized:
    """Returns the series of one CSV or JSONL file."""
    if table.kind == "reports":
        return report_series(table)
    if table.kind == "monitor":
        return monitor_series([table])
    return episode_series(table) if table.kind == "episodes" else foreign_series(table)
