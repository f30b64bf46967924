"""What the columns of each kind of log mean: which are series, and where they lie on the axes."""

from tfmetrics_logs.formats.foreign import foreign_series
from tfmetrics_logs.formats.monitor import monitor_series
from tfmetrics_logs.formats.ours import episode_series, report_series
from tfmetrics_logs.formats.scalars import event_series
from tfmetrics_logs.readers.table import Table
from tfmetrics_logs.series import Categorized

__all__ = ["event_series", "monitor_series", "table_series"]


def table_series(table: Table) -> Categorized:
    """Returns the series of one CSV or JSONL file."""
    if table.kind == "reports":
        return report_series(table)
    if table.kind == "monitor":
        return monitor_series([table])
    return episode_series(table) if table.kind == "episodes" else foreign_series(table)
