"""Results and warnings as the subcommands print them."""

import contextlib
import sys
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from tfmetrics_logs.files.printable import printable


@contextlib.contextmanager
def one_line_warnings() -> Iterator[None]:
    """Prints each warning to standard error without Python's file name and source line."""

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        print("warning:", printable(str(message)), file=sys.stderr)

    with warnings.catch_warnings():
        warnings.simplefilter("default", UserWarning)
        warnings.showwarning = show
        yield


def summary_table(summary: Mapping[str, Mapping[str, float]]) -> str:
    """Lays out the result of `summarize`."""
    table = pd.DataFrame(list(summary.values()), index=list(map(printable, summary)))
    return frame_text(table)


def frame_text(table: pd.DataFrame) -> str:
    """Lays out a table in full, however wide."""
    with pd.option_context("display.max_colwidth", None):
        return table.to_string(float_format="{:.6g}".format)
