"""Picks the subcommand, and turns its warnings and errors into one line each."""

import argparse
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from tfmetrics_logs.cli.commands import SUBCOMMANDS
from tfmetrics_logs.files.printable import printable
from tfmetrics_logs.files.urls import without_credentials


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        message = " ".join(map(without_credentials, message.split()))
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command line and returns its exit status."""
    parser = _Parser(prog="tfmetrics", description="Streaming reinforcement-learning metrics.")
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, (function, flags) in SUBCOMMANDS.items():
        subparser = subparsers.add_parser(name, help=function.__doc__, description=function.__doc__)
        for flag, settings in flags:
            subparser.add_argument(flag, **settings)
    args = parser.parse_args(argv)
    try:
        with warnings.catch_warnings():
            if args.command != "run":
                warnings.simplefilter("default", UserWarning)
                warnings.showwarning = _show_warning
            SUBCOMMANDS[args.command][0](args)
    except (ValueError, OSError, ImportError) as error:
        words = str(error).split("  In call to configurable")[0].split()  # The rest is gin's stack.
        print(f"tfmetrics {args.command}: error:", *map(printable, words), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print("warning:", printable(str(message)), file=sys.stderr)
