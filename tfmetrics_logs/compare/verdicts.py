"""Puts the result of `compare` into words, for the terminal and for captions."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from tfmetrics_logs.cli.terminal import frame_text
from tfmetrics_logs.compare.estimates import AGGREGATES
from tfmetrics_logs.compare.seeds import place
from tfmetrics_logs.files.printable import printable

Result = Mapping[str, Any]


def level(result: Result) -> str:
    """Returns the confidence level as a percentage."""
    return f"{100 * result['confidence']:g}%"


def beats(result: Result) -> str:
    """Returns the sign that stands between a better score and a worse one."""
    return ">" if result["mode"] == "max" else "<"


def scored_at(result: Result, task: str) -> str:
    """Returns where a task is scored, such as "step 1,000"."""
    return place(result["x"], result["scored_at"][task])


def scope(result: Result) -> str:
    """Returns a phrase such as " over 26 tasks at step 1,000", which is empty for arrays."""
    if not (ends := result["scored_at"]):
        return ""
    places = dict.fromkeys(scored_at(result, end(ends, key=ends.get)) for end in (min, max))
    tasks = f" over {len(ends)} tasks" if len(ends) > 1 else ""
    return f"{tasks} at {' to '.join(places)}"


def text(result: Result) -> str:
    """Returns the aggregates, which method is better, and the tasks that were cut short."""
    methods = result["methods"]
    heading = (
        f"{result['key']}{', normalised,' if result['normalized'] else ''}{scope(result)}; "
        f"{level(result)} intervals; gap to {result['target']:g}"
    )
    rows = [
        {"seeds": m["seeds"], **{title: _interval(m[name]) for name, title in AGGREGATES.items()}}
        for m in methods.values()
    ]
    table = frame_text(pd.DataFrame(rows, index=list(map(printable, methods))))
    verdicts = [
        f"P({pair['a']} {beats(result)} {pair['b']}) = {_interval(pair)}: {_verdict(pair, methods)}"
        for pair in result["improvement"]
    ]
    cuts = [
        f"{task or 'The task'} is scored at {scored_at(result, task)}, where {run} ends"
        for task, run in result["cut_short"].items()
    ]
    return "\n".join([printable(heading), table, *map(printable, verdicts + cuts)])


def _verdict(pair: Result, methods: Result) -> str:
    if not (methods[pair["a"]]["enough_seeds"] and methods[pair["b"]]["enough_seeds"]):
        return "too few seeds to say"
    if pair["low"] <= 0.5 <= pair["high"]:
        return "no clear difference"
    return f"{pair['a'] if pair['low'] > 0.5 else pair['b']} is better"


def _interval(interval: Mapping[str, float]) -> str:
    return "{estimate:.4g} [{low:.4g}, {high:.4g}]".format_map(interval)
