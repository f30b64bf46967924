"""Loads, plots and compares logs. The same as `tfmetrics.analysis`, but without TensorFlow."""

try:
    import rich  # noqa: F401  # For `watch`. The imports below need the rest of the extra.

    from tfmetrics_logs.compare.api import compare
    from tfmetrics_logs.page.api import report
    from tfmetrics_logs.plot.api import plot
    from tfmetrics_logs.read.api import summarize, to_frame
    from tfmetrics_logs.read.listing import list_runs
    from tfmetrics_logs.read.loading import load
except ModuleNotFoundError as error:
    remedy = "Install tfmetrics with its [analysis] extra."
    raise ImportError(f"Analysis needs {error.name}. {remedy}") from error

__all__ = ["compare", "list_runs", "load", "plot", "report", "summarize", "to_frame"]
