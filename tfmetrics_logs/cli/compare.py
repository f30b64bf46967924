"""Compare methods across seeds and tasks, with bootstrap intervals."""

import argparse
import glob
from collections.abc import Sequence
from typing import Any

from tfmetrics_logs.files.strict_json import strict_json

_FIGURES = ("curves", "aggregates", "improvement", "profile", "efficiency")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    # A flag that is not given is left out of the call, so that the defaults stand in one place.
    def add(name: str, text: str, **options: Any) -> None:
        parser.add_argument(f"--{name}", help=text, **options)

    parser.add_argument(
        "methods",
        nargs="+",
        metavar="NAME=GLOB",
        help="each match is a run; {task} is a wildcard that names its task; a name may repeat, "
        "and with --group_by it may be left out",
    )
    add(
        "key",
        "the series; repeat it if methods name it differently (default: the return)",
        action="append",
    )
    add("mode", "whether higher or lower is better (default: max)", choices=("max", "min"))
    add(
        "x",
        "the axis of curves and of the budget (default: steps)",
        choices=("steps", "episodes", "time"),
    )
    add("step_key", "the column that gives the steps, in the logs that have it", metavar="COLUMN")
    add("group_by", "a method for each value; may be repeated", action="append", metavar="PROPERTY")
    add("split_by", "a run for each value; may be repeated", action="append", metavar="COLUMN")
    add("task_by", "the property or column that names the task", metavar="NAME")
    add("last", "score a run over this last share of the common steps (default: 0.1)", type=float)
    add(
        "bounds",
        "the scores that become 0 and 1; give it once, or once for each task. A negative LOW needs "
        "the form --bounds=-200:0. 'atari' stands for each game's random and human score",
        action="append",
        type=_bounds,
        metavar="[TASK=]LOW:HIGH",
    )
    add("target", "the score from which the optimality gap is measured (default: 1)", type=float)
    add("resamples", "bootstrap resamples (default: 10000)", type=int)
    add("confidence", "the level of the intervals (default: 0.95)", type=float)
    add("seed", "seeds the resampling (default: 0)", type=int)
    add("out", "a .png, .svg or .pdf file for the figure")
    add(
        "figure",
        "draw this alone, to fit a paper's column (default: an overview)",
        choices=_FIGURES,
    )
    add("table", "print a row for each task, then the aggregates", choices=("markdown", "latex"))
    add("json", "print JSON instead of a table", action="store_true")
    parser.set_defaults(usage_error=parser.error)


def main(args: argparse.Namespace) -> None:
    from tfmetrics_logs import analysis  # Its libraries are optional.
    from tfmetrics_logs.cli import terminal  # Its libraries are optional.
    from tfmetrics_logs.compare import verdicts

    methods: dict[str, list[str]] = {}
    for text in args.methods:
        name, _, pattern = text.partition("=")
        # Sweeps put "lr=0.1" into their folders' names.
        if args.group_by and (
            not pattern or glob.glob(text.replace("{task}", "*"), recursive=True)
        ):
            name, pattern = "", text
        elif not name or not pattern:
            args.usage_error(f"expected NAME=GLOB, got {text!r}")
        methods.setdefault(name, []).append(pattern)
    keywords = analysis.compare.__kwdefaults__ or {}
    options = {name: value for name in keywords if (value := getattr(args, name)) is not None}
    if args.bounds:
        options["bounds"] = _merge_bounds(args.bounds)
    with terminal.one_line_warnings():
        result = analysis.compare(methods, **options)
    print(strict_json(result) if args.json else result.get("table") or verdicts.text(result))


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
