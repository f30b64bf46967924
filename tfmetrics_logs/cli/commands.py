"""The subcommands and their flags. Each imports its libraries late, as they are optional."""

import argparse
import glob
import re
from collections.abc import Callable, Sequence
from typing import Any

from tfmetrics_logs.files.strict_json import strict_json

_Flag = tuple[str, dict[str, Any]]  # The arguments of `add_argument`.


class Command:
    """A subcommand, whose help is the docstring of `main`."""

    def __init__(self, main: Callable[[argparse.Namespace], None], *flags: _Flag) -> None:
        self.main, self.__doc__, self._flags = main, main.__doc__, flags

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        for name, settings in self._flags:
            parser.add_argument(name, **settings)
        parser.set_defaults(usage_error=parser.error)


def _summary(args: argparse.Namespace) -> None:
    """Print a table of every numeric series in a log."""
    from tfmetrics_logs.analysis import summarize
    from tfmetrics_logs.read.summary import text

    print((strict_json if args.json else text)(summarize(args.path)))


def _plot(args: argparse.Namespace) -> None:
    """Plot the series of one or more runs."""
    from tfmetrics_logs.analysis import plot

    print(*plot(args.paths, args.out, **_keywords(plot, args)), sep="\n")


def _compare(args: argparse.Namespace) -> None:
    """Compare methods across seeds and tasks, with bootstrap intervals."""
    from tfmetrics_logs.analysis import compare
    from tfmetrics_logs.compare import verdicts

    methods: dict[str, list[str]] = {}
    for text in args.methods:
        name, _, pattern = ("", "", "") if re.match("[^=]*://", text) else text.partition("=")
        wildcards = text.replace("{task}", "*")  # Sweeps put "lr=0.1" into their folders' names.
        if args.group_by and (not pattern or glob.glob(wildcards, recursive=True)):
            name, pattern = "", text
        elif not name or not pattern:
            args.usage_error(f"expected NAME=GLOB, got {text!r}. Name it, or give --group_by")
        methods.setdefault(name, []).append(pattern)
    args.bounds = args.bounds and _merge_bounds(args.bounds)
    args.scale = args.scale and dict(args.scale)
    result = compare(methods, **_keywords(compare, args))
    print(strict_json(result) if args.json else result.get("table") or verdicts.text(result))


def _watch(args: argparse.Namespace) -> None:
    """Follow live logs in the terminal, until Ctrl-C."""
    from tfmetrics_logs import analysis  # noqa: F401  # Names the extra, if that is missing.
    from tfmetrics_logs.cli.dashboard import watch

    watch(args.paths, args.keys or (), args.step_key, args.interval, args.once)


def _keywords(function: Callable[..., Any], args: argparse.Namespace) -> dict[str, Any]:
    """Leaves out the flags that were not given, so that the function's defaults apply."""
    names = function.__kwdefaults__ or {}
    return {name: value for name in names if (value := getattr(args, name)) is not None}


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


def _flag(name: str, text: str, metavar: str | None = None, **settings: Any) -> _Flag:
    return name, {"help": text, **settings, **({"metavar": metavar} if metavar else {})}


def _repeated(name: str, text: str, metavar: str, **settings: Any) -> _Flag:
    return _flag(name, f"{text}; may repeat", metavar, action="append", **settings)


_FIGURES = ("curves", "aggregates", "improvement", "profile", "efficiency")
_GLOBS = "each match is a run, and {task} names its task; NAME may repeat; --group_by needs none"
_BOUNDS = "the scores that become 0 and 1, as in --bounds=-200:0, or 'atari' for random and human"
_REPEATS = "steps that repeat are several seeds, one run whose values all count, or a restart"
_JSON = _flag("--json", "print JSON instead of a table", action="store_true")
_KEYS = _flag("--keys", "the series (default: all)", "KEY", nargs="+", action="extend")
_STEP_KEY = _flag("--step_key", "the column of steps (default: a well-known name)", "COLUMN")
_SHARED = (
    _flag("--x", "the axis (default: steps)", choices=("steps", "episodes", "time")),
    _STEP_KEY,
    _repeated("--group_by", "a method for each value", "NAME"),
    _repeated("--split_by", "a run for each value", "COLUMN"),
    _flag("--task_by", "a task for each value", "NAME"),
    _flag("--repeats", _REPEATS, choices=("seeds", "pool", "last")),
    *(_flag(f"--{name}", "for the figure", "TEXT") for name in ("title", "xlabel", "ylabel")),
)
SUBCOMMANDS = {
    "summary": Command(_summary, _flag("path", "a log file or a run's folder", "PATH"), _JSON),
    "plot": Command(
        _plot,
        _flag("paths", "log files or runs' folders, which are overlaid", "PATH", nargs="+"),
        _flag("--out", "a .png, .svg or .pdf file", "FILE", required=True),
        _KEYS,
        _flag("--group", "rows in a group (default: enough for 50 groups)", "N", type=int),
        _flag("--separate", "write a file for each key, beside FILE", action="store_true"),
        *_SHARED,
    ),
    "compare": Command(
        _compare,
        _flag("methods", _GLOBS, "NAME=GLOB", nargs="+"),
        _repeated("--key", "the series (default: the return)", "KEY"),
        _flag("--mode", "whether higher or lower is better (default: max)", choices=("max", "min")),
        _flag("--last", "score a run over this last share of a budget (default: 0.1)", type=float),
        _flag("--at", "score at this step, at each run's 'end', or the 'shortest' run's", type=_at),
        _repeated("--scale", "multiplies a method's steps", "NAME=FACTOR", type=_scale),
        _repeated("--exclude", "a run or a task to leave out", "NAME"),
        _repeated("--bounds", _BOUNDS, "[TASK=]LOW:HIGH", type=_bounds),
        _flag("--target", "where the optimality gap is measured from (default: 1)", type=float),
        _flag("--resamples", "bootstrap resamples (default: 10000)", type=int),
        _flag("--confidence", "the level of the intervals (default: 0.95)", type=float),
        _flag("--seed", "seeds the resampling (default: 0)", type=int),
        _flag("--out", "a .png, .svg or .pdf file for the figure"),
        _flag("--figure", "draw this alone, to fit a paper's column", choices=_FIGURES),
        _flag("--statistic", "how a curve sums up runs (default: iqm)", choices=("iqm", "mean")),
        _flag("--table", "print each task, then the aggregates", choices=("markdown", "latex")),
        _JSON,
        *_SHARED,
    ),
    "watch": Command(
        _watch,
        _flag("paths", "log files or runs' folders, present or future", "RUN", nargs="+"),
        _KEYS,
        _STEP_KEY,
        _flag("--interval", "seconds between reads (default: 1)", type=float, default=1.0),
        _flag("--once", "print the view once, as when output is piped", action="store_true"),
    ),
}
