"""The figures for a paper: what they draw, and that their text fits."""

import itertools

import numpy as np
import pytest

from tests.analysis.logs import write_run
from tfmetrics_logs.analysis import compare, plot

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:.*too few seeds")

GAMES = ["MontezumaRevenge", "ChopperCommand", *(f"Game{index}" for index in range(24))]


def write_methods(folder, tasks):
    rng = np.random.default_rng(0)
    for name, task, seed in itertools.product("ab", tasks, range(2)):
        path = folder / name / f"{task}NoFrameskip-v4" / f"{seed}.csv"
        write_run(path, [0, 50_000, 100_000], rng.normal(2e4, 3e3, 3))
    return {f"method {name}": folder / name / "{task}/*" for name in "ab"}


@pytest.fixture
def draw(tmp_path, figures):
    def draw(name, tasks=("Pong", "Hero"), **options):
        out = tmp_path / "a.pdf"
        methods = write_methods(tmp_path, tasks)
        result = compare(methods, bounds=(0, 3e4), resamples=100, out=out, figure=name, **options)
        assert figures[0].get_figwidth() == 3.25
        assert b"/Type3" not in out.read_bytes()
        return result, figures[0].axes

    return draw


def test_26_tasks_fit_a_column_with_no_text_cut_or_covered(draw, figures):
    result, panels = draw("curves", GAMES)
    titles = [panel.get_title().replace("\n", "") for panel in panels]
    assert titles == [task.removesuffix("NoFrameskip-v4") for task in result["tasks"]]
    for panel, curves in zip(panels, result["curves"].values(), strict=True):
        assert panel.lines[1].get_ydata().tolist() == curves["method b"]["estimate"]
    page = figures[0]
    page.draw_without_rendering()
    boxes = [panel.get_tightbbox() for panel in panels] + [page.legends[0].get_window_extent()]
    assert page.get_figheight() < 7
    assert [box for box in boxes if not all(page.bbox.contains(*c) for c in box.corners())] == []
    titles = [panel.title.get_window_extent() for panel in panels]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(titles, 2))


@pytest.mark.parametrize(
    ("name", "part", "x", "mode", "style"),
    [
        ("efficiency", "efficiency", "steps", "max", "default"),
        ("profile", "profiles", "thresholds", "max", "steps-post"),
        ("profile", "profiles", "thresholds", "min", "steps-pre"),
    ],
)
def test_a_line_and_a_band_for_each_method(draw, name, part, x, mode, style):
    result, (panel,) = draw(name, mode=mode, target=0.5)
    for curve, line, band in zip(
        result[part].values(), panel.lines, panel.collections, strict=True
    ):
        assert line.get_xydata().T.tolist() == [curve[x], curve["estimate"]]
        assert line.get_drawstyle() == style
        assert set(band.get_paths()[0].vertices[:, 1]) == {*curve["low"], *curve["high"]}


def test_the_aggregates_figure_draws_each_interval(draw):
    result, panels = draw("aggregates", GAMES[:3])
    for name, panel in zip(["iqm", "mean", "median", "optimality_gap"], panels, strict=True):
        second = result["methods"][result["ranking"][1]]
        low, estimate, high = map(second[name].get, ["low", "estimate", "high"])
        assert [line.get_xdata().tolist() for line in panel.lines[2:]] == [[low, high], [estimate]]


@pytest.mark.parametrize("figure", [None, "aggregates"])
@pytest.mark.parametrize("tasks", [1, 2, 3])
def test_a_median_is_shown_only_where_it_can_differ_from_the_mean(tmp_path, figure, tasks):
    scores, out = np.array([[10.0, 20, 90], [20, 30, 100], [90, 40, 110]]), tmp_path / "a.svg"
    result = compare({"a": scores[:, :tasks]}, resamples=100, table="latex", figure=figure, out=out)
    for shown in (result["table"], result._repr_html_(), out.read_text()):
        assert ("Mean" in shown, "Median" in shown) == (True, tasks == 3)
    assert result["methods"]["a"]["median"]["estimate"] == [40, 35, 40][tasks - 1]


@pytest.mark.parametrize("figure", ["plot", None, "curves", "efficiency"])
def test_steps_are_written_short_with_no_factor_in_the_corner(tmp_path, figures, figure):
    log, out = write_run(tmp_path / "a.csv", [0, 1e6, 2e6], [0, 1, 2]), tmp_path / "a.png"
    if figure == "plot":
        plot(log, out)
    else:
        compare({"a": log}, figure=figure, out=out)
    axis = figures[0].axes[0].xaxis
    assert {"0", "500k", "1.5M"} <= {text.get_text() for text in axis.get_ticklabels()}
    assert axis.get_offset_text().get_text() == ""


def test_the_improvement_figure_puts_the_better_method_first(draw):
    result, (panel,) = draw("improvement", mode="min", target=0)
    assert panel.get_yticklabels()[0].get_text() == "method b < method a"
    assert panel.lines[1].get_xdata() == 1 - result["improvement"][0]["estimate"]


def test_a_few_huge_scores_do_not_squeeze_a_profile(tmp_path, figures):
    scores = np.append(np.linspace(0, 1, 49), 500)
    compare({"a": scores}, resamples=100, figure="profile", out=tmp_path / "a.png")
    assert figures[0].axes[0].get_xlim() == pytest.approx((0, 1), abs=0.05)


def legend(figure):
    return [text.get_text() for text in figure.legends[0].texts]


def test_a_figure_says_what_it_shows(tmp_path, figures):
    for seed, last in enumerate([1, 2, 3, 94]):
        write_run(tmp_path / f"a{seed}.csv", [0, 50, 100], [0, 0, last])
    methods = {"a": tmp_path / "a*", "b": write_run(tmp_path / "b.csv", [0, 50], [0, 5])}
    texts = {"title": "Walk", "xlabel": "Frames", "ylabel": "Return"}
    compare(methods, at=50, statistic="mean", figure="curves", out=tmp_path / "c.png", **texts)
    assert legend(figures[0]) == [
        *("a (4 seeds, too few)", "b (1 seed, too few)", "95% bootstrap interval"),
        *("1 seed: error unknown", "where runs are scored"),
    ]
    many, single, dotted = figures[0].axes[0].lines
    assert (many.get_ydata()[-1], dotted.get_xdata()[0]) == (25, 50)
    assert (many.get_marker(), single.get_marker()) == ("None", "o")
    found = figures[0].legends[0].get_title(), *figures[0].texts
    assert [text.get_text() for text in found] == list(texts.values())


@pytest.mark.filterwarnings("ignore:.*too few seeds")
@pytest.mark.parametrize(("mode", "sign"), [("max", 1), ("min", -1)])
def test_a_profile_shows_where_the_best_method_drops(tmp_path, figures, mode, sign):
    scores = {name: np.array([sign * score]) for name, score in {"a": 1, "b": 2, "c": 9}.items()}
    compare(scores, mode=mode, figure="profile", out=tmp_path / "a.svg")
    low, high = figures[0].axes[0].get_xlim()
    assert low <= sign * 9 <= high


@pytest.mark.parametrize("all_pairs", [False, True])
def test_the_labels_of_six_settings_stay_apart_and_on_the_page(tmp_path, figures, all_pairs):
    names = [f"learning_rate={r} batch_size={b}" for r in (0.0003, 0.001, 0.01) for b in (64, 256)]
    scores = {name: np.arange(10.0) + index for index, name in enumerate(names)}
    result = compare(scores, resamples=100, all_pairs=all_pairs, out=tmp_path / "a.png")
    assert (result["ranking"], len(result["improvement"])) == (names[::-1], 15 if all_pairs else 5)
    (page,) = figures
    page.draw_without_rendering()
    labels = [label for panel in page.axes for label in panel.get_yticklabels()]
    assert not any("..." in label.get_text() for label in labels)
    boxes = [label.get_window_extent() for label in labels]
    assert min(box.x0 for box in boxes) >= 0
    boxes += [panel.get_window_extent() for panel in page.axes]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


def test_a_plain_legend_has_only_the_names(draw, figures):
    draw("curves", plain_legend=True)
    assert legend(figures[0]) == ["method a", "method b"]
