"""Follow live logs in the terminal, until Ctrl-C."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "paths",
        nargs="+",
        metavar="RUN",
        help="log files or runs' folders, present or future",
    )
    add("--keys", nargs="+", action="extend", metavar="KEY", help="the series (default: all)")
    add("--step_key", metavar="COLUMN", help="the column that gives the steps")
    add("--interval", type=float, default=1.0, help="seconds between reads (default: %(default)s)")
    add("--once", action="store_true", help="print the view once, as when output is piped")


def main(args: argparse.Namespace) -> None:
    from tfmetrics_logs import analysis  # noqa: F401  # Its libraries are optional.
    from tfmetrics_logs.cli import watching  # Its libraries are optional.

    watching.watch(args.paths, args.keys or (), args.step_key, args.interval, args.once)
