"""Lays out the result of `compare` as a paper's table, in Markdown or LaTeX."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from pylatexenc.latexencode import unicode_to_latex

from tfmetrics_logs.compare.estimates import SIGNS
from tfmetrics_logs.compare.results import Result
from tfmetrics_logs.compare.scoring import format_x
from tfmetrics_logs.compare.verdicts import aggregates, confidence_text, notes, scope_phrase
from tfmetrics_logs.files.printable import printable


class _Cell(NamedTuple):
    text: str
    aside: str = ""  # Our own words and numbers, such as an interval. Never bold.
    is_best: bool = False


_Row = list[_Cell]


def markdown(result: Result) -> str:
    """Returns a pipe table, and its caption below it."""

    def escape(text: str) -> str:
        return re.sub(r"[\\`*_<>|&~$!\[\]]", r"\\\g<0>", printable(text))

    def cell(cell: _Cell) -> str:
        return f"{f'**{cell.text}**' if cell.is_best else escape(cell.text)} {cell.aside}".strip()

    header, *body = (
        f"| {' | '.join(map(cell, row))} |"
        for row in [_header(result), *_task_rows(result), *_aggregate_rows(result)]
    )
    rule = "|---|" + "--:|" * len(result["methods"])
    return "\n".join([header, rule, *body, "", escape(_caption(result))])


def latex(result: Result) -> str:
    """Returns a `tabular` that needs the package booktabs, and its caption as a comment."""

    def escape(text: str) -> str:
        text = unicode_to_latex(printable(text), unknown_char_warning=False)
        # A bracket or a star would be an argument of the `\\` above, and two hyphens a dash.
        text = re.sub(r"^[\[*]|-(?=-)", r"{\g<0>}", text).replace("|", r"\textbar{}")
        return re.sub(r"(?<![^ \[])-(?=\d)", "$-$", text)

    def cell(cell: _Cell) -> str:
        text = rf"\textbf{{{escape(cell.text)}}}" if cell.is_best else escape(cell.text)
        return rf"{text} {{\scriptsize {escape(cell.aside)}}}" if cell.aside else text

    def lines(rule: str, *rows: _Row) -> list[str]:
        return [rule, *(" & ".join(map(cell, row)) + r" \\" for row in rows)]

    return "\n".join(
        [
            r"% Needs \usepackage{booktabs}.",
            f"% {escape(_caption(result))}",
            rf"\begin{{tabular}}{{l{'r' * len(result['methods'])}}}",
            *lines(r"\toprule", _header(result)),
            *lines(r"\midrule", *_task_rows(result)),
            *lines(r"\midrule", *_aggregate_rows(result)),
            r"\bottomrule",
            r"\end{tabular}",
        ]
    )


FORMATS: dict[str, Callable[[Result], str]] = {"markdown": markdown, "latex": latex}


def _header(result: Result) -> _Row:
    return list(map(_Cell, ["Task", *result["methods"]]))


def _task_rows(result: Result) -> Iterator[_Row]:
    methods = result["methods"].values()
    for task, (low, high) in result["bounds"].items():
        found = [method["by_task"][task] for method in methods]
        sign = SIGNS[result["mode"]] if low < high else -1
        show, cells = _numbers([of_task["mean"] for of_task in found], sign)
        is_cut = result["at"] == "shortest" and task in result["cut_short"]
        cut = f"(at {format_x(result['x'], result['scored_at'][task])})" if is_cut else ""
        row = [_Cell(task or result["key"] or "", cut)]
        for cell, of_task, method in zip(cells, found, methods, strict=True):
            spread = f"± {show(of_task['std'])}" if of_task["seeds"] > 1 else ""
            count = f"(n={of_task['seeds']})" if of_task["seeds"] != method["seeds"] else ""
            row.append(cell._replace(aside=f"{spread} {count}".strip()))
        yield row


def _aggregate_rows(result: Result) -> Iterator[_Row]:
    for name, title in aggregates(result).items():
        found = [method[name] for method in result["methods"].values()]
        sign = -1 if name == "optimality_gap" else SIGNS[result["mode"]]
        show, cells = _numbers([interval["estimate"] for interval in found], sign)
        row = [_Cell(title)]
        for cell, interval in zip(cells, found, strict=True):
            ends = f"[{show(interval['low'])}, {show(interval['high'])}]"
            row.append(cell if math.isnan(interval["low"]) else cell._replace(aside=ends))
        yield row


def _numbers(values: Sequence[float], sign: int) -> tuple[Callable[[float], str], _Row]:
    """Returns a format that gives the best value three or four digits, and a cell for each."""
    best = max(values, key=lambda value: sign * value)
    power = math.floor(math.log10(abs(best) or max(map(abs, values)) or 1))
    decimals = 2 - power if power < 0 else max(3 - power, 0)

    def show(value: float) -> str:
        rounded = round(value, decimals) or 0  # Never "-0.00".
        return f"{rounded:,.{decimals}f}" if -5 < power < 9 else f"{value:.2e}"

    # A value that reads the same as the best is as good.
    return show, [_Cell(show(v), is_best=show(v) == show(best) and len(values) > 1) for v in values]


def _caption(result: Result) -> str:
    counts = {method["seeds"] for method in result["methods"].values()}
    seeds = " to ".join(map(str, sorted({min(counts), max(counts)})))
    has_gap = "optimality_gap" in aggregates(result)
    gap = f", and the gap is to {result['target']:g}" if has_gap else ""
    return (
        f"Mean ± standard deviation of {result['key'] or 'the score'}{scope_phrase(result)}, with "
        f"n = {seeds}. Aggregates{' of normalised scores' if result['normalized'] else ''} have "
        f"{confidence_text(result)} bootstrap intervals{gap}. "
        f"The best of each row is bold{'' if result['mode'] == 'max' else '; lower is better'}."
    ) + "".join(f" {note}" for note in notes(result))
