"""A few numbers for each series, and tables as a terminal or a notebook shows them."""

import math
from collections.abc import Mapping, Sequence
from html import escape

import numpy as np
import pandas as pd

from tfmetrics_logs.files.printable import printable

Rows = Mapping[str, Mapping[str, object]]  # By the name of a row and of a column.


def statistics(values: np.ndarray) -> dict[str, float]:
    """Returns a row of `summarize`, for float64 `[N]` values."""
    is_finite = np.isfinite(values)
    finite, others = values if is_finite.all() else values[is_finite], values[~is_finite]
    nan = int(np.isnan(others).sum())
    last = {"last": float(values[-1]), "nan": nan, "inf": len(others) - nan}
    if not len(finite):
        return {"count": 0} | dict.fromkeys(("mean", "std", "min", "max"), np.nan) | last
    low, high = float(finite.min()), float(finite.max())
    # Dividing by a power of two is exact, and keeps sums and squares from overflowing.
    unit = math.ldexp(0.5, math.frexp(max(-low, high))[1])
    scaled = finite / unit
    mean, std = float(scaled.mean()) * unit, float(scaled.std()) * unit
    return {"count": len(finite), "mean": mean, "std": std, "min": low, "max": high} | last


def text(rows: Rows) -> str:
    """Lays out a table in full, however wide."""
    with pd.option_context("display.max_colwidth", None):
        return _frame(rows).to_string(float_format="{:.6g}".format)


def html(heading: str, rows: Rows, notes: Sequence[str] = ()) -> str:
    """Lays out a table for a notebook, where no name is taken for markup or for mathematics."""
    above, *below = (f"<p>{escape(printable(line))}</p>" for line in (heading, *notes))
    body = _frame(rows).to_html(float_format="{:.6g}".format)
    return f'<div class="tex2jax_ignore mathjax_ignore">{above}{body}{"".join(below)}</div>'


def _frame(rows: Rows) -> pd.DataFrame:
    return pd.DataFrame(list(rows.values()), index=[printable(str(name)) for name in rows])
