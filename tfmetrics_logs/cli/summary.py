"""Print a table of every numeric series in a log."""

import argparse

from tfmetrics_logs.files.strict_json import strict_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a log file or a run's folder")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")


def main(args: argparse.Namespace) -> None:
    from tfmetrics_logs.analysis import summarize  # Its libraries are optional.
    from tfmetrics_logs.read import summary

    found = summarize(args.path)
    print(strict_json(found) if args.json else summary.text(summary.frame(found)))
