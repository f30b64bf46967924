"""The results of metrics as text, for logs and notebooks."""

import html

import numpy as np

from tfmetrics.core.arrays import HOST
from tfmetrics.core.nests import Nest
from tfmetrics.core.series import Series
from tfmetrics.core.spec import Value
from tfmetrics.engine.handles import MetricHandle, Metrics, handle_of, metrics_in, values_of


def series_shown(handle: MetricHandle, value: Value) -> list[Series]:
    """Those that have anything behind them."""
    series = handle.all_series(HOST, value)
    return [each for each in series if each.count is None or each.count > 0]


def result_texts(metrics: Metrics) -> list[tuple[str, str]]:
    """Each metric's name and result, which is "n/a" if it is empty."""
    handles = [handle_of(metric) for metric in metrics_in(metrics)]
    return [
        (handle.name, _as_text(*value) if series_shown(handle, value) else "n/a")
        for handle, value in zip(handles, values_of(handles), strict=True)
    ]


def results_as_html(metrics: Metrics) -> str:
    """A table of `result_texts`."""
    rows = (
        f"<tr><th>{html.escape(name)}</th><td>{html.escape(text)}</td></tr>"
        for name, text in result_texts(metrics)
    )
    # The classes keep a notebook from reading a pair of dollar signs as mathematics.
    return f'<table class="tex2jax_ignore mathjax_ignore">{"".join(rows)}</table>'


def _as_text(result: Nest, count: Nest = None) -> str:
    if isinstance(count, dict):  # Each group has its own.
        result = {key: item if np.any(count[key]) else "n/a" for key, item in result.items()}
    if isinstance(result, dict):
        return "{" + ", ".join(f"{key}: {_as_text(item)}" for key, item in result.items()) + "}"
    if isinstance(result, list | tuple):
        return "[" + ", ".join(map(_as_text, result)) + "]"
    return " ".join(str(np.asarray(result)[()]).split())
