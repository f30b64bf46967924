"""Print a table of every numeric series in a log."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a log file or a run's folder")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")


def main(args: argparse.Namespace) -> None:
    from tfmetrics.analysis import summarize, terminal  # Its libraries are optional.

    with terminal.one_line_warnings():
        summary = summarize(args.path)
    print(terminal.strict_json(summary) if args.json else terminal.summary_table(summary))
