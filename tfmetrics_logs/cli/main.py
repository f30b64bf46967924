"""Picks the subcommand, and turns its warnings and errors into one line each."""

import argparse
import sys
import warnings
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any, NoReturn

from tfmetrics_logs.cli import compare, plot, summary, watch
from tfmetrics_logs.files.printable import printable
from tfmetrics_logs.files.urls import without_credentials

# Each has a docstring, `add_arguments(parser)` and `main(args)`.
SUBCOMMANDS = {"summary": summary, "plot": plot, "compare": compare, "watch": watch}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        message = " ".join(map(without_credentials, message.split()))
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def main(words: Sequence[str], subcommands: Mapping[str, ModuleType] = SUBCOMMANDS) -> int:
    """Runs a command line and returns its exit status."""
    parser = _Parser(prog="tfmetrics", description="Streaming reinforcement-learning metrics.")
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, module in subcommands.items():
        module.add_arguments(
            subparsers.add_parser(name, help=module.__doc__, description=module.__doc__)
        )
    args = parser.parse_args(words)
    try:
        with warnings.catch_warnings():
            if args.command in SUBCOMMANDS:
                warnings.simplefilter("default", UserWarning)
                warnings.showwarning = _show_warning
            subcommands[args.command].main(args)
    except (ValueError, OSError, ImportError) as error:
        message = str(error).split("  In call to configurable")[0]  # That is gin's stack trace.
        print(
            f"tfmetrics {args.command}: error:", *map(printable, message.split()), file=sys.stderr
        )
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print("warning:", printable(str(message)), file=sys.stderr)
