"""Picks the subcommand, and turns its errors into one line."""

import argparse
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import NoReturn

from tfmetrics_logs.cli import compare, plot, run, summary, watch

# Each has a docstring, `add_arguments(parser)` and `main(args)`.
_SUBCOMMANDS: dict[str, ModuleType] = {
    "run": run,
    "summary": summary,
    "plot": plot,
    "compare": compare,
    "watch": watch,
}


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
    words = list(sys.argv[1:] if argv is None else argv)
    if not words or (words[0].startswith("--") and words[0] != "--help"):
        words.insert(0, "run")
    args = parser.parse_args(words)
    try:
        _SUBCOMMANDS[args.command].main(args)
    except (ValueError, OSError, ImportError) as error:
        message = str(error).split("  In call to configurable")[0]  # That is gin's stack trace.
        print(f"tfmetrics {args.command}: error:", *message.split(), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
