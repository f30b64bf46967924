"""Plot the series of one or more runs."""

import argparse

from tfmetrics_logs.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="+", metavar="PATH", help="log files or runs' folders, which are overlaid")
    add("--out", required=True, metavar="FILE", help="a .png, .svg or .pdf file")
    add("--keys", nargs="+", action="extend", metavar="KEY", help="the series (default: all)")
    add("--group", type=int, metavar="N", help="rows in a group (default: enough for 50 groups)")
    add("--separate", action="store_true", help="write a file for each key, beside FILE")
    options.add_shared(parser)


def main(args: argparse.Namespace) -> None:
    from tfmetrics_logs.analysis import plot  # Its libraries are optional.

    print(*plot(args.paths, args.out, **options.keywords(plot, args)), sep="\n")
