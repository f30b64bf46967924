"""The command line. Each subcommand imports its libraries late, as they are optional."""

import argparse
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn, cast

from tfmetrics_logs.files.append_file import local_path
from tfmetrics_logs.files.printable import printable
from tfmetrics_logs.files.strict_json import strict_json
from tfmetrics_logs.files.urls import is_url, without_credentials

_Flag = tuple[str, dict[str, Any]]  # The arguments of `add_argument`.
_Action = Callable[[argparse.Namespace], None]
_COMMANDS: dict[str, tuple[_Action, Sequence[_Flag]]] = {}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        message = " ".join(map(without_credentials, message.split()))
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command line and returns its exit status."""
    parser = _Parser(prog="tfmetrics", description="Streaming reinforcement-learning metrics.")
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, (function, flags) in _COMMANDS.items():
        subparser = subparsers.add_parser(name, help=function.__doc__, description=function.__doc__)
        for flag, settings in flags:
            subparser.add_argument(flag, **settings)
    args = parser.parse_args(argv)
    try:
        with warnings.catch_warnings():
            if args.command != "run":
                warnings.simplefilter("default", UserWarning)
                warnings.showwarning = _show_warning
            _COMMANDS[args.command][0](args)
    except (ValueError, OSError, ImportError) as error:
        words = str(error).split("  In call to configurable")[0].split()  # The rest is gin's stack.
        print(f"tfmetrics {args.command}: error:", *map(printable, words), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print("warning:", printable(str(message)), file=sys.stderr)


def _command(*flags: _Flag) -> Callable[[_Action], None]:
    """Makes a function the subcommand of its name. Its docstring is the help."""
    return lambda action: _COMMANDS.update({action.__name__.lstrip("_"): (action, flags)})


def _named(args: argparse.Namespace) -> dict[str, list[str]] | list[str]:
    """Returns the paths, by name if any is NAME=PATH."""
    from tfmetrics_logs.read.sweep import is_on_disk

    named: dict[str, list[str]] = {}
    for text in args.paths:
        name, _, path = text.partition("=")
        # Sweeps put "lr=0.1" into their folders' names, and a URL may have a query.
        is_named = name and path and not is_url(name) and (is_url(path) or is_on_disk(path))
        if not is_named or is_on_disk(text):
            name, path = "", text
        named.setdefault(name, []).append(path)
    return named[""] if list(named) == [""] else named


def _keywords(function: Callable[..., object], args: argparse.Namespace) -> dict[str, Any]:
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


def _merge_bounds(given: Sequence[tuple[str, object]]) -> object:
    by_task = dict(given)
    if len(by_task) < len(given) or ("" in by_task and len(by_task) > 1):
        raise ValueError("Give --bounds once for all tasks, or once for each task.")
    return by_task.get("", by_task)


def _flag(name: str, text: str, metavar: str | None = None, **settings: object) -> _Flag:
    text += " (default: %(default)s)" if settings.get("default") not in (None, []) else ""
    return name, {"help": text, **settings, **({"metavar": metavar} if metavar else {})}


def _repeated(name: str, text: str, metavar: str, **settings: object) -> _Flag:
    return _flag(name, f"{text}; may repeat", metavar, action="append", **settings)


def _keys(text: str) -> _Flag:
    return _flag("--keys", text, "KEY", nargs="+", action="extend")


_FIGURES = ("curves", "aggregates", "improvement", "profile", "efficiency")
_PATHS = "a log, a run's folder, a folder of runs, a glob or a URL; {task} in it names the task"
_BOUNDS = "the scores that become 0 and 1, as in --bounds=-200:0, or 'atari' for random and human"
_REPEATS = "steps that repeat are several seeds, values that all count, a restart, or a second leg"
_JSON = _flag("--json", "print JSON instead of a table", action="store_true")
_MODE = _flag("--mode", "whether higher or lower is better", choices=("max", "min"), default="max")
_RUNS = (  # Every command finds its runs by these.
    _flag("paths", _PATHS, "[NAME=]PATH", nargs="+"),
    _flag("--step_key", "the column of steps (default: a well-known name)", "COLUMN"),
    _repeated("--group_by", "a method for each value", "NAME"),
    _repeated("--split_by", "a run for each value", "COLUMN"),
    _flag("--task_by", "a task for each value", "NAME"),
    _flag("--repeats", _REPEATS, choices=("seeds", "pool", "last", "append")),
)
_KEY = _flag("--key", "the series that ranks the runs (default: the return)", "KEY")
_LIST = (
    _KEY,
    _MODE,
    _repeated("--sort", "a column to sort by, from low to high", "COLUMN"),
    _flag("--reverse", "sort from high to low", action="store_true"),
)
_SCORING = (
    _MODE,
    _flag("--last", "score a run over this last share of a budget (default: 0.1)", type=float),
    _flag("--at", "score at this step, at each run's 'end', or the 'shortest' run's", type=_at),
    _repeated("--exclude", "a run or a task to leave out", "NAME"),
    _repeated("--bounds", _BOUNDS, "[TASK=]LOW:HIGH", type=_bounds),
)
_FIGURE = (
    _flag("--x", "the axis (default: steps)", choices=("steps", "episodes", "time")),
    *(_flag(f"--{name}", "for the figure", "TEXT") for name in ("title", "xlabel", "ylabel")),
)


@_command(
    _flag("--env", "a Gymnasium id, or module:id", default="CartPole-v1"),
    _flag("--num_envs", "parallel environments", type=int, default=8),
    _flag("--steps", "steps over all environments", type=int, default=50_000),
    _flag("--seed", "seeds resets and actions", type=int, default=0),
    _flag("--logdir", "a folder for events, logs and the gin config", type=Path),
    _flag("--gin_file", "a gin file; may be repeated", action="append", default=[]),
    _flag("--gin_param", "a gin binding; may be repeated", action="append", default=[]),
    _flag("--policy", "a Keras file or SavedModel (default: random actions)", type=Path),
)
def _run(args: argparse.Namespace) -> None:
    """Step a Gymnasium environment and log its metrics."""
    if args.logdir is not None:
        local_path(args.logdir, "--logdir")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # Its notice ignores the log level.
    from tfmetrics.cli import run  # Only now, since it loads TensorFlow.

    run.main(args)


@_command(*_RUNS, *_LIST, _keys("further series, each a column"), _JSON)
def _ls(args: argparse.Namespace) -> None:
    """List runs: their state, progress, speed and return, and the settings that differ."""
    from tfmetrics_logs.analysis import list_runs
    from tfmetrics_logs.read import listing_text as words

    runs = list_runs(_named(args), **_keywords(list_runs, args))
    if args.json:
        print(strict_json(runs.astype(object).where(runs.notna(), None).to_dict("records")))
        return
    lines = [words.heading(runs), *words.lines(runs, args.keys or ()), *words.remarks(runs)]
    print(*map(printable, lines), sep="\n")


@_command(
    *_RUNS,
    *_LIST,
    _keys("the series of a run (default: all), or further columns of a sweep"),
    _flag("--interval", "seconds between reads", type=float, default=1),
    _flag("--once", "print the view once, as when output is piped", action="store_true"),
)
def _watch(args: argparse.Namespace) -> None:
    """Follow live runs in the terminal, until Ctrl-C."""
    from tfmetrics_logs import analysis  # noqa: F401  # Names the extra, if that is missing.
    from tfmetrics_logs.cli.dashboard import watch

    watch(_named(args), args)


@_command(*_RUNS, _JSON)
def _summary(args: argparse.Namespace) -> None:
    """Print a table of every numeric series in a log."""
    from tfmetrics_logs.analysis import summarize
    from tfmetrics_logs.read.summary import text

    found = summarize(_named(args), **_keywords(summarize, args))
    print((strict_json if args.json else text)(found))


@_command(
    *_RUNS,
    _flag("--out", "a .png, .svg or .pdf file", "FILE", required=True),
    _keys("the series (default: all)"),
    _flag("--group", "rows in a group (default: enough for 50 groups)", "N", type=int),
    _flag("--smooth", "smooth as TensorBoard does, from 0 to under 1", "WEIGHT", type=float),
    _flag("--separate", "write a file for each key, beside FILE", action="store_true"),
    *_FIGURE,
)
def _plot(args: argparse.Namespace) -> None:
    """Plot the series of one or more runs."""
    from tfmetrics_logs.analysis import plot

    files = plot(_named(args), args.out, **_keywords(plot, args))
    print(*cast(list[Path], files), sep="\n")


@_command(
    *_RUNS,
    _repeated("--key", "the series (default: the return)", "KEY"),
    *_SCORING,
    _repeated("--scale", "multiplies a method's steps", "NAME=FACTOR", type=_scale),
    _flag("--all_pairs", "test every pair, not each against the best", action="store_true"),
    _flag("--target", "where the optimality gap is measured from (default: 1)", type=float),
    _flag("--resamples", "bootstrap resamples (default: 10000)", type=int),
    _flag("--confidence", "the level of the intervals (default: 0.95)", type=float),
    _flag("--seed", "seeds the resampling (default: 0)", type=int),
    _flag("--out", "a .png, .svg or .pdf file for the figure"),
    _flag("--figure", "draw this alone, to fit a paper's column", choices=_FIGURES),
    _flag("--plain_legend", "leave the notes out of the legend", action="store_true"),
    _flag("--statistic", "how a curve sums up runs (default: iqm)", choices=("iqm", "mean")),
    _flag("--table", "print each task, then the aggregates", choices=("markdown", "latex")),
    _JSON,
    *_FIGURE,
)
def _compare(args: argparse.Namespace) -> None:
    """Rank methods across seeds and tasks, with bootstrap intervals."""
    from tfmetrics_logs.analysis import compare
    from tfmetrics_logs.compare import results, verdicts

    args.bounds = args.bounds and _merge_bounds(args.bounds)
    args.scale = args.scale and dict(args.scale)
    result = compare(_named(args), **_keywords(compare, args))
    if args.json:
        print(strict_json(result))
    else:
        print(result.get("table") or verdicts.text(cast(results.Result, result)))


@_command(
    *_RUNS,
    _flag("--out", "an .html file", "FILE", required=True),
    _KEY,
    *_SCORING,
    _flag("--videos", "how many of the best runs show a video (default: 3)", "N", type=int),
    _flag("--title", "for the page", "TEXT"),
)
def _report(args: argparse.Namespace) -> None:
    """Write one HTML page with the runs, their ranking, curves and videos."""
    from tfmetrics_logs.analysis import report

    args.bounds = args.bounds and _merge_bounds(args.bounds)
    print(report(_named(args), args.out, **_keywords(report, args)))
