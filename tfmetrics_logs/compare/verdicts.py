"""Puts the result of `compare` into words, for the terminal, a notebook and captions."""

import math
from collections.abc import Mapping
from typing import Any, cast

from tfmetrics_logs.compare.estimates import AGGREGATES, Aggregate, Interval
from tfmetrics_logs.compare.results import Method, Pair, Result
from tfmetrics_logs.compare.scoring import format_x
from tfmetrics_logs.files.printable import printable
from tfmetrics_logs.read import summary
from tfmetrics_logs.read.listing_text import format_number


class Comparison(dict[str, Any]):
    """What `compare` returns: a dict that a notebook shows as a table."""

    def _repr_html_(self) -> str:
        result = cast(Result, self)
        return summary.html(heading(result), _table(result), [*_verdicts(result), *notes(result)])


def confidence_text(result: Result) -> str:
    """Returns the confidence level as a percentage."""
    return f"{100 * result['confidence']:g}%"


def better_sign(result: Result) -> str:
    """Returns the sign that stands between a better score and a worse one."""
    return ">" if result["mode"] == "max" else "<"


def aggregates(result: Result) -> dict[Aggregate, str]:
    """Returns the title of each aggregate that means something."""
    titles = dict(AGGREGATES)
    if len(result["tasks"]) < 3:  # The median of one or two tasks' means is just the mean.
        del titles["median"]
    if math.isnan(next(iter(result["methods"].values()))["optimality_gap"]["estimate"]):
        del titles["optimality_gap"]
    return titles


def scope_phrase(result: Result) -> str:
    """Returns a phrase such as " over 26 tasks at step 1,000"."""
    tasks = f" over {len(result['tasks'])} tasks" if len(result["tasks"]) > 1 else ""
    if not (ends := result["scored_at"].values()):
        return tasks
    places = dict.fromkeys(format_x(result["x"], end) for end in (min(ends), max(ends)))
    return f"{tasks} at " + ("each run's end" if result["at"] == "end" else " to ".join(places))


def pairs(result: Result) -> list[Pair]:
    """Returns the tested pairs in the order of the ranking, each with its higher method as `a`."""
    rank, found = result["ranking"].index, []
    for pair in result["improvement"]:
        if rank(pair["a"]) > rank(pair["b"]):
            estimate, low, high = 1 - pair["estimate"], 1 - pair["high"], 1 - pair["low"]
            pair = Pair(a=pair["b"], b=pair["a"], estimate=estimate, low=low, high=high)
        found.append(pair)
    return sorted(found, key=lambda pair: (rank(pair["a"]), rank(pair["b"])))


def notes(result: Result) -> list[str]:
    """Returns a sentence for each run that fell short, and one for what was left out."""
    effect = (
        "where its task is scored" if result["at"] == "shortest" else "and keeps its last score"
    )
    lines = [
        f"{run['run']} ends at {format_x(result['x'], run['end'])}, {effect}."
        for run in result["short_runs"]
    ]
    if result["left_out"]:
        lines.append(f"Left out: {', '.join(result['left_out'])}.")
    return lines


def text(result: Result) -> str:
    """Returns the ranking, which method is better, and the notes."""
    below = map(printable, [*_verdicts(result), *notes(result)])
    return "\n".join([printable(heading(result)), summary.text(_table(result)), *below])


def heading(result: Result) -> str:
    """Returns what was compared, and where."""
    gap = f"; gap to {result['target']:g}" if "optimality_gap" in aggregates(result) else ""
    return (
        f"{result['key'] or 'score'}{', normalised,' if result['normalized'] else ''}"
        f"{scope_phrase(result)}; {confidence_text(result)} intervals{gap}"
    )


def digits_for(result: Result, aggregate: Aggregate) -> int:
    """Returns the digits, from 4 to 8, at which the methods that differ in it read differently."""
    values = [method[aggregate]["estimate"] for method in result["methods"].values()]
    return max(range(4, 9), key=lambda digits: len({format_number(v, digits) for v in values}))


def _table(result: Result) -> summary.Rows:
    titles, methods = aggregates(result), result["methods"]
    digits = {aggregate: digits_for(result, aggregate) for aggregate in titles}
    return {
        name: {
            "seeds": methods[name]["seeds"],
            **{titles[a]: in_words(methods[name][a], digits[a]) for a in titles},
        }
        for name in result["ranking"]
    }


def _verdicts(result: Result) -> list[str]:
    return [
        f"P({pair['a']} {better_sign(result)} {pair['b']}) = {in_words(pair)}: "
        + verdict(pair, result["methods"])
        for pair in pairs(result)
    ]


def verdict(pair: Pair, methods: Mapping[str, Method]) -> str:
    """Returns which of a pair is better, if that is clear."""
    if not (methods[pair["a"]]["enough_seeds"] and methods[pair["b"]]["enough_seeds"]):
        return "too few seeds to say"
    if pair["low"] <= 0.5 <= pair["high"]:
        return "no clear difference"
    return f"{pair['a'] if pair['low'] > 0.5 else pair['b']} is better"


def in_words(interval: Interval, digits: int = 4) -> str:
    """Returns "4.5 [3, 6]", or without an interval just the estimate."""
    numbers = interval["estimate"], interval["low"], interval["high"]
    estimate, low, high = (format_number(number, digits) for number in numbers)
    return estimate if math.isnan(interval["low"]) else f"{estimate} [{low}, {high}]"
