"""Picks the subcommand, and turns its errors into one line."""

import argparse
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import NoReturn

from tfmetrics.cli import compare, plot, summary

# Each has a docstring, `add_arguments(parser)` and `main(args)`.
_SUBCOMMANDS: dict[str, ModuleType] = {"summary": summary, "plot": plot, "compare": compare}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command line and returns its exit status."""
    parser = _Parser(prog="tfmetrics", description="Streaming reinforcement-learning metrics.")
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, module in _SUBCOMMANDS.items():
        module.add_arguments(
            subparsers.add_parser(name, help=module.__doc__, description=module.__doc__)
        )
    args = parser.parse_args(argv)
    try:
        _SUBCOMMANDS[args.command].main(args)
    except (ValueError, OSError, ImportError) as error:
        print(f"tfmetrics {args.command}: error:", *str(error).split(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
