"""Print a table of every numeric series in a log."""

import argparse

from tfmetrics_logs.files.strict_json import strict_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a log file or a run's folder")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")


def main(args: argparse.Namespace) -> None:
    from tfmetrics_logs import analysis  # Its libraries are optional.
    from tfmetrics_logs.cli import terminal  # Its libraries are optional.

    with terminal.one_line_warnings():
        summary = analysis.summarize(args.path)
    print(strict_json(summary) if args.json else terminal.summary_table(summary))
