"""Results and warnings as the subcommands print them."""

import contextlib
import sys
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from tfmetrics_logs.comparison_figure import TITLES, level


@contextlib.contextmanager
def one_line_warnings() -> Iterator[None]:
    """Prints each warning to standard error without Python's file name and source line."""

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        print("warning:", _printable(str(message)), file=sys.stderr)

    with warnings.catch_warnings():
        warnings.simplefilter("default", UserWarning)
        warnings.showwarning = show
        yield


def summary_table(summary: Mapping[str, Mapping[str, float]]) -> str:
    """Lays out the result of `summarize`."""
    table = pd.DataFrame(list(summary.values()), index=list(map(_printable, summary)))
    return _to_string(table)


def comparison_table(result: Mapping[str, Any]) -> str:
    """Lays out the result of `compare`."""
    methods, ends = result["methods"], result["scored_at"]
    rows = [
        {"seeds": method["seeds"], **{title: _interval(method[k]) for k, title in TITLES.items()}}
        for method in methods.values()
    ]
    where = f"over {len(ends)} tasks" if len(ends) > 1 else f"at step {max(ends.values()):,.0f}"
    lines = [
        f"{_printable(result['key'])}{', normalised,' if result['normalized'] else ''} {where}; "
        f"{level(result)} intervals; gap to {result['target']:g}",
        _to_string(pd.DataFrame(rows, index=list(methods))),
    ]
    for pair in result["improvement"]:
        verdict = _verdict(pair, methods)
        lines.append(f"P({pair['a']} > {pair['b']}) = {_interval(pair)}: {verdict}")
    return "\n".join(lines)


def _verdict(pair: Mapping[str, Any], methods: Mapping[str, Any]) -> str:
    if not (methods[pair["a"]]["enough_seeds"] and methods[pair["b"]]["enough_seeds"]):
        return "too few seeds to say"
    if pair["low"] <= 0.5 <= pair["high"]:
        return "no clear difference"
    return f"{pair['a'] if pair['low'] > 0.5 else pair['b']} is better"


def _to_string(table: pd.DataFrame) -> str:
    with pd.option_context("display.max_colwidth", None):
        return table.to_string(float_format="{:.6g}".format)


def _interval(interval: Mapping[str, float]) -> str:
    return "{estimate:.4g} [{low:.4g}, {high:.4g}]".format_map(interval)


def _printable(text: str) -> str:
    """Spells out control characters, so that a key cannot drive the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
