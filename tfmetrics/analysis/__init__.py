"""Reads logs, summarises and plots them, and compares runs. docs/analysis.md is the manual."""

try:
    import matplotlib  # noqa: F401
    import pandas  # noqa: F401
    import scipy  # noqa: F401
except ModuleNotFoundError as error:
    raise ImportError(
        f'Analysis needs {error.name}: run `pip install ".[analysis]"` in a clone of tfmetrics.'
    ) from error

from tfmetrics.analysis.comparison import compare
from tfmetrics.analysis.loading import load
from tfmetrics.analysis.plotting import plot
from tfmetrics.analysis.summary import summarize

__all__ = ["compare", "load", "plot", "summarize"]
