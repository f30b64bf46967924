"""A paper's tables, read back by a Markdown parser and by a LaTeX parser."""

import re
from xml.etree import ElementTree

import numpy as np
import pytest
from markdown_it import MarkdownIt
from pylatexenc.latex2text import LatexNodes2Text

from tests.analysis.logs import write_run
from tfmetrics_logs.analysis import compare

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ODD_NAMES = ["a_b_ *c* `d` ~~e~~", "[x](y) <b>&amp;", r"50% $1 #2 \input", "a--b TD(λ)"]


def parse_markdown(text):
    """Returns the cells' text, and the bold part of each."""
    html = MarkdownIt().enable(["table", "strikethrough"]).render(text)
    rows = list(ElementTree.fromstring(f"<div>{html}</div>").iter("tr"))
    cells = [["".join(cell.itertext()) for cell in row] for row in rows]
    return cells, [[cell.findtext("strong") for cell in row[1:]] for row in rows[1:]]


@pytest.fixture
def methods(tmp_path):
    scores = {
        "a": {"car": [-150, -130], "pole": [1000, 3000]},
        "b": {"car": [-110, -110], "pole": [400, 600]},
    }
    for name, by_task in scores.items():
        for task, seeds in by_task.items():
            for seed, score in enumerate(seeds):
                write_run(tmp_path / name / task / f"{seed}.csv", [100], [score])
    return {name: tmp_path / name / "{task}/*" for name in scores}


BOUNDS = {"car": (-200, -100), "pole": (0, 1000)}


def test_raw_tasks_then_normalised_aggregates_with_the_best_in_bold(methods):
    table = compare(methods, bounds=BOUNDS, table="markdown")["table"]
    cells, bold = parse_markdown(table)
    assert cells[:3] == [
        ["Task", "a", "b"],
        ["car", "-140.0 ± 14.1", "-110.0 ± 0.0"],
        ["pole", "2,000 ± 1,414", "500 ± 141"],
    ]
    assert [row[0] for row in cells[3:]] == ["IQM", "Mean", "Optimality gap"]
    assert cells[4] == ["Mean", "1.300 [0.750, 1.850]", "0.700 [0.650, 0.750]"]
    assert bold == [
        [None, "-110.0"],
        ["2,000", None],
        ["0.850", None],
        ["1.300", None],
        ["0.200", None],
    ]
    assert "return over 2 tasks at step 100, with n = 2" in table


@pytest.mark.parametrize("options", [{"mode": "min", "target": 0}, {"bounds": (60, 0)}])
def test_the_lowest_is_bold_where_lower_is_better_however_small(options):
    scores = {"a": np.array([50.0]), "b": np.array([0.004]), "c": np.array([0.001])}
    _, bold = parse_markdown(compare(scores, table="markdown", **options)["table"])
    assert bold[0] == [None, None, "0.00100"]
    assert all(row[0] is None and row[2] for row in bold)


def test_values_that_read_the_same_are_both_bold():
    scores = {"a": np.array([0.50001]), "b": np.array([0.5])}
    assert parse_markdown(compare(scores, table="markdown")["table"])[1][0] == ["0.500"] * 2


def test_names_stay_text_in_markdown():
    names = [*ODD_NAMES, "a|b\\|c", "x\ny\x1b[1m"]
    cells, _ = parse_markdown(compare(dict.fromkeys(names, np.ones(1)), table="markdown")["table"])
    assert cells[0][1:] == [*names[:-1], r"x\ny\x1b[1m"]


def test_latex_has_the_cells_of_markdown(methods):
    named = dict(zip([r"a_b 50% $1 #2 & \input", "a--b TD(λ)"], methods.values(), strict=True))
    markdown, latex = (
        compare(named, bounds=BOUNDS, table=t)["table"] for t in ("markdown", "latex")
    )
    rows = [re.split(r"(?<!\\)&", row[:-2]) for row in latex.splitlines() if row.endswith(r"\\")]
    cells = [[LatexNodes2Text().latex_to_text(cell).strip() for cell in row] for row in rows]
    assert cells == parse_markdown(markdown)[0]
    assert latex.isascii()
    assert r"car & $-$140.0 {\scriptsize \ensuremath{\pm} 14.1} & \textbf{$-$110.0}" in latex


def test_a_task_is_no_argument_of_the_latex_row_above(tmp_path):
    write_run(tmp_path / "[easy].csv", [1], [1])
    assert "\n{[}easy] & " in compare({"a": tmp_path / "{task}.csv"}, table="latex")["table"]
