"""Reads logs, summarises and plots them, and compares runs. docs/analysis.md is the manual."""

from tfmetrics_logs.analysis import compare, list_runs, load, plot, report, summarize, to_frame

__all__ = ["compare", "list_runs", "load", "plot", "report", "summarize", "to_frame"]
