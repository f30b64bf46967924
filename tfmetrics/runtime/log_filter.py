"""Spells out control characters in our warnings and errors, which may quote users' text."""

import logging
from pathlib import Path

from absl.logging import get_absl_logger

from tfmetrics_logs.files.printable import printable

_PACKAGES = {Path(__file__).parents[2] / name for name in ("tfmetrics", "tfmetrics_logs")}


def _spell_out(record: logging.LogRecord) -> bool:
    if record.levelno >= logging.WARNING and _PACKAGES.intersection(Path(record.pathname).parents):
        record.msg, record.args = printable(record.getMessage()), ()
    return True


def install() -> None:
    """Leaves the records of all other code as they are."""
    get_absl_logger().addFilter(_spell_out)
