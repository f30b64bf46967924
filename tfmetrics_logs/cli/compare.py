"""Compare methods across seeds and tasks, with bootstrap intervals."""

import argparse
import glob
import re
from collections.abc import Sequence
from typing import Any

from tfmetrics_logs.cli import options
from tfmetrics_logs.files.strict_json import strict_json

_FIGURES = ("curves", "aggregates", "improvement", "profile", "efficiency")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    def add(name: str, text: str, **settings: Any) -> None:
        parser.add_argument(f"--{name}", help=text, **settings)

    def add_repeated(name: str, metavar: str, text: str, **settings: Any) -> None:
        add(name, f"{text}; may repeat", action="append", metavar=metavar, **settings)

    parser.add_argument(
        "methods",
        nargs="+",
        metavar="NAME=GLOB",
        help="each match is a run; {task} is a wildcard that names its task; a name may repeat, "
        "and with --group_by it may be left out",
    )
    add_repeated("key", "KEY", "the series (default: the return)")
    add("mode", "whether higher or lower is better (default: max)", choices=("max", "min"))
    add("last", "score a run over this last share of its budget (default: 0.1)", type=float)
    add("at", "score at this step, at each run's 'end', or where the 'shortest' ends", type=_at)
    add_repeated("scale", "NAME=FACTOR", "multiplies a method's steps", type=_scale)
    add_repeated("exclude", "NAME", "a run or a task to leave out")
    add_repeated(
        "bounds",
        "[TASK=]LOW:HIGH",
        "the scores that become 0 and 1, as in --bounds=-200:0, or 'atari' for each game's random "
        "and human score",
        type=_bounds,
    )
    add("target", "the score from which the optimality gap is measured (default: 1)", type=float)
    add("resamples", "bootstrap resamples (default: 10000)", type=int)
    add("confidence", "the level of the intervals (default: 0.95)", type=float)
    add("seed", "seeds the resampling (default: 0)", type=int)
    add("out", "a .png, .svg or .pdf file for the figure")
    add("figure", "draw this alone, to fit a paper's column", choices=_FIGURES)
    add("statistic", "how a curve sums up its runs (default: iqm)", choices=("iqm", "mean"))
    add("table", "print a row for each task, then the aggregates", choices=("markdown", "latex"))
    add("json", "print JSON instead of a table", action="store_true")
    options.add_shared(parser)
    parser.set_defaults(usage_error=parser.error)


def main(args: argparse.Namespace) -> None:
    from tfmetrics_logs.analysis import compare  # Its libraries are optional.
    from tfmetrics_logs.compare import verdicts

    methods: dict[str, list[str]] = {}
    for text in args.methods:
        name, _, pattern = ("", "", "") if re.match("[^=]*://", text) else text.partition("=")
        # Sweeps put "lr=0.1" into their folders' names.
        if args.group_by and (
            not pattern or glob.glob(text.replace("{task}", "*"), recursive=True)
        ):
            name, pattern = "", text
        elif not name or not pattern:
            args.usage_error(f"expected NAME=GLOB, got {text!r}")
        methods.setdefault(name, []).append(pattern)
    args.bounds = args.bounds and _merge_bounds(args.bounds)
    args.scale = args.scale and dict(args.scale)
    result = compare(methods, **options.keywords(compare, args))
    print(strict_json(result) if args.json else result.get("table") or verdicts.text(result))


def _at(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _scale(text: str) -> tuple[str, float | str]:
    name, _, factor = text.rpartition("=")
    return name, _at(factor)


def _bounds(text: str) -> tuple[str, tuple[float, float] | str]:
    if text == "atari":
        return "", text
    task, _, pair = text.rpartition("=")
    try:
        low, high = map(float, pair.split(":"))
    except ValueError:
        message = f"expected [TASK=]LOW:HIGH or atari, got {text!r}"
        raise argparse.ArgumentTypeError(message) from None
    return task, (low, high)


def _merge_bounds(given: Sequence[tuple[str, Any]]) -> Any:
    by_task = dict(given)
    if len(by_task) < len(given) or ("" in by_task and len(by_task) > 1):
        raise ValueError("Give --bounds once for all tasks, or once for each task.")
    return by_task.get("", by_task)
