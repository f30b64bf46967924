"""Compare methods across seeds and tasks, with bootstrap intervals."""

import argparse
from typing import Any

from tfmetrics_logs.strict_json import strict_json

# Left out of the call unless given, so that the defaults stand in one place.
_OPTIONS = {
    "key": (str, "the series to compare (default: the episode return)"),
    "last": (float, "score a run over this last share of the common steps (default: 0.1)"),
    "target": (float, "the score from which the optimality gap is measured (default: 1)"),
    "resamples": (int, "bootstrap resamples (default: 10000)"),
    "confidence": (float, "the level of the intervals (default: 0.95)"),
    "seed": (int, "seeds the resampling (default: 0)"),
    "out": (str, "a .png, .svg or .pdf file for the figure"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "methods",
        nargs="+",
        type=_method,
        metavar="NAME=GLOB",
        help="each match is a run; {task} is a wildcard that names its task; a name may repeat",
    )
    for name, (kind, text) in _OPTIONS.items():
        parser.add_argument(f"--{name}", type=kind, help=text)
    parser.add_argument(
        "--bounds",
        action="append",
        type=_bounds,
        metavar="[TASK=]LOW:HIGH",
        help="the scores that become 0 and 1; give it once, or once for each task. "
        "A negative LOW needs the form --bounds=-200:0",
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")


def main(args: argparse.Namespace) -> None:
    from tfmetrics_logs import analysis, terminal  # Its libraries are optional.

    methods: dict[str, list[str]] = {}
    for name, pattern in args.methods:
        methods.setdefault(name, []).append(pattern)
    options: dict[str, Any] = {k: v for k in _OPTIONS if (v := getattr(args, k)) is not None}
    if args.bounds:
        by_task = dict(args.bounds)
        if len(by_task) < len(args.bounds) or ("" in by_task and len(by_task) > 1):
            raise ValueError("Give --bounds once for all tasks, or once for each task.")
        options["bounds"] = by_task.get("", by_task)
    with terminal.one_line_warnings():
        result = analysis.compare(methods, **options)
    print(strict_json(result) if args.json else terminal.comparison_table(result))


def _method(text: str) -> tuple[str, str]:
    name, _, pattern = text.partition("=")
    if not name or not pattern:
        raise argparse.ArgumentTypeError(f"expected NAME=GLOB, got {text!r}")
    return name, pattern


def _bounds(text: str) -> tuple[str, tuple[float, float]]:
    task, _, pair = text.rpartition("=")
    try:
        low, high = map(float, pair.split(":"))
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected [TASK=]LOW:HIGH, got {text!r}") from None
    return task, (low, high)
