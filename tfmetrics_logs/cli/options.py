"""The flags that `plot` and `compare` share, and how flags become keyword arguments."""

import argparse
from collections.abc import Callable
from typing import Any


def add_shared(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--x", choices=("steps", "episodes", "time"), help="the axis (default: steps)")
    add("--step_key", metavar="COLUMN", help="the column of steps (default: a well-known name)")
    add("--group_by", action="append", metavar="NAME", help="a method for each value; may repeat")
    add("--split_by", action="append", metavar="COLUMN", help="a run for each value; may repeat")
    add("--task_by", metavar="NAME", help="a task for each value")
    add(
        "--repeats",
        choices=("seeds", "pool", "last"),
        help="steps that repeat are several seeds, one run whose values all count, or a restart",
    )
    for name in ("title", "xlabel", "ylabel"):
        add(f"--{name}", metavar="TEXT", help="for the figure")


def keywords(function: Callable[..., Any], args: argparse.Namespace) -> dict[str, Any]:
    """Leaves out the flags that were not given, so that the function's defaults apply."""
    names = function.__kwdefaults__ or {}
    return {name: value for name in names if (value := getattr(args, name)) is not None}
