"""Plot the series of one or more runs."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="+", metavar="PATH", help="log files or runs' folders, which are overlaid")
    add("--out", required=True, metavar="FILE", help="a .png, .svg or .pdf file")
    add("--keys", nargs="+", action="extend", metavar="KEY", help="the series (default: all)")
    add("--x", choices=("steps", "episodes", "time"), help="default: the first that the log has")
    add("--group", type=int, metavar="N", help="rows in a group (default: enough for 50 groups)")
    add("--separate", action="store_true", help="write a file for each key, beside FILE")
    add("--step_key", metavar="KEY", help="the column that gives the steps (default: by its name)")


def main(args: argparse.Namespace) -> None:
    from tfmetrics_logs import analysis  # Its libraries are optional.
    from tfmetrics_logs.cli import terminal  # Its libraries are optional.

    with terminal.one_line_warnings():
        files = analysis.plot(
            args.paths,
            args.out,
            keys=args.keys,
            x=args.x,
            group=args.group,
            separate=args.separate,
            step_key=args.step_key,
        )
    print(*files, sep="\n")
