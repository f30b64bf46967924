"""The `tfmetrics` command. It is outside both packages, so that only `run` loads TensorFlow."""

import sys
from collections.abc import Sequence

from tfmetrics_command import run
from tfmetrics_logs.cli import main as cli


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command line and returns its exit status."""
    words = sys.argv[1:] if argv is None else argv
    return cli.main(words, {"run": run, **cli.SUBCOMMANDS})
