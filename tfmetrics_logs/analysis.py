"""Loads, plots and compares logs. The same as `tfmetrics.analysis`, but without TensorFlow."""

try:
    import rich  # noqa: F401  # For `watch`. The imports below need the rest of the extra.

    from tfmetrics_logs.compare.api import compare
    from tfmetrics_logs.plot.api import plot
    from tfmetrics_logs.read.loading import load, summarize, to_frame
except ModuleNotFoundError as error:
    remedy = "Install tfmetrics with its [analysis] extra."
    raise ImportError(f"Analysis needs {error.name}. {remedy}") from error

__all__ = ["compare", "load", "plot", "summarize", "to_frame"]
