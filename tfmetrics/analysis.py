"""Reads logs, summarises and plots them, and compares runs. docs/analysis.md is the manual."""

from tfmetrics_logs.analysis import compare, load, plot, summarize, to_frame

__all__ = ["compare", "load", "plot", "summarize", "to_frame"]
