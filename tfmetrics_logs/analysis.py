"""Loads, plots and compares logs. The same as `tfmetrics.analysis`, but without TensorFlow."""

try:
    import google_crc32c  # noqa: F401
    import matplotlib  # noqa: F401
    import pandas  # noqa: F401
    import pyarrow  # noqa: F401
    import pylatexenc  # noqa: F401
    import rich  # noqa: F401
    import scipy  # noqa: F401
except ModuleNotFoundError as error:
    raise ImportError(
        f"Analysis needs {error.name}. Install tfmetrics with its [analysis] extra."
    ) from error

from tfmetrics_logs.compare.api import compare
from tfmetrics_logs.plot.api import plot
from tfmetrics_logs.read.loading import load, summarize, to_frame

__all__ = ["compare", "load", "plot", "summarize", "to_frame"]
