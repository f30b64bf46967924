"""The page of a sweep, as a browser shows it. The tests marked slow need Chromium on the PATH."""

import json
import shutil
import sys

import av
import fsspec
import numpy as np
import pytest

from tests.analysis.logs import report as report_line
from tests.analysis.logs import write, write_our_run, write_run
from tfmetrics_logs.analysis import compare, report

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:.*too few seeds")

ODD = "</script><img src=x onerror=alert(1)><b>&amp; {{ 7*7 }} %{x}"
LAPTOP, PHONE = {"width": 1280, "height": 800}, {"width": 375, "height": 700}
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-gpu"]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def visit(browser):
    """Opens a file offline. An error, a dialog or a request fails the test."""
    troubles = []

    def visit(path, viewport=LAPTOP):
        page = browser.new_page(viewport=viewport, offline=True, has_touch=viewport is PHONE)
        page.set_default_timeout(120_000)  # The machine may be busy.
        page.on("pageerror", troubles.append)
        page.on("dialog", troubles.append)
        page.on("console", lambda message: message.type == "error" and troubles.append(message))
        page.on("request", lambda r: r.url.startswith(("file:", "data:")) or troubles.append(r))
        page.goto(path.as_uri())
        return page

    yield visit
    for context in browser.contexts:
        context.close()
    assert troubles == []


def chart(page, title):
    """Scrolls to a chart of curves, and waits until it is drawn."""
    caption = page.get_by_text(title, exact=True).or_(page.get_by_text(f"{title}groups of"))
    found = page.locator("#charts figure", has=caption).locator(".chart")
    found.scroll_into_view_if_needed()
    found.locator(".main-svg").first.wait_for()
    return found


def traces(chart, name, axis="y"):
    script = "(chart, name) => chart.data.filter((trace) => trace.name == name && trace.visible)"
    return [[x for x in trace[axis] if x is not None] for trace in chart.evaluate(script, name)]


def write_video(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("h264", 10, width=32, height=16)
        for _ in range(3):
            frame = av.VideoFrame.from_ndarray(np.zeros((16, 32, 3), np.uint8), "rgb24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


@pytest.fixture
def runs(tmp_path):
    for lr, seed in np.ndindex(2, 3):
        config = {"lr": lr, "seed": seed}
        write_our_run(tmp_path / f"runs/{lr}-{seed}", [0, 1, 10 * lr + seed], config)
    ending = {"state": "failed", "reason": "KeyError: 'x'", "error": "Traceback, and so on"}
    write_our_run(tmp_path / "runs/0-3", [2], {"lr": 0, "seed": 3}, **ending)
    return tmp_path / "runs"


@pytest.mark.slow
@pytest.mark.parametrize("viewport", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_the_table_the_ranking_and_a_video(runs, tmp_path, visit, viewport):
    for name in ("1-2/media/eval/video/90", "1-2/media/eval/video/200", "0-0/media/eval/video/5"):
        write_video(runs / f"{name}.mp4")
    page = visit(report(runs, tmp_path / "a.html"), viewport)
    result = compare(runs)
    assert (
        page.locator(".ranking .method").all_inner_texts() == result["ranking"] == ["lr=1", "lr=0"]
    )
    iqms = (result["methods"][name]["iqm"] for name in result["ranking"])
    expected = ["{estimate:.4g} [{low:.4g}, {high:.4g}]".format(**iqm) for iqm in iqms]
    assert page.locator(".ranking .score").all_inner_texts() == expected
    for _ in range(2):
        page.get_by_role("button", name="best").click()
    assert page.locator(".runs td:first-child").all_inner_texts()[:3] == ["1-2", "1-1", "1-0"]
    page.get_by_text("0-3 failed: KeyError: 'x'").click()
    assert page.get_by_text("Traceback, and so on").is_visible()
    assert page.locator("#videos figcaption").all_inner_texts() == ["1-2 · eval/video at step 200"]
    page.wait_for_function("() => document.querySelector('video').videoWidth == 32")
    chart(page, "AverageReturn")
    assert page.evaluate("document.documentElement.scrollWidth") <= viewport["width"]


@pytest.mark.slow
def test_curves_zoom_and_switch_by_setting(runs, tmp_path, visit):
    page = visit(report(runs, tmp_path / "a.html"))
    curves = chart(page, "AverageReturn")
    assert traces(curves, "means") == [[0, 1, 0, 0, 1, 1, 0, 1, 2], [0, 1, 10, 0, 1, 11, 0, 1, 12]]
    box = curves.locator(".nsewdrag").first.bounding_box()
    page.mouse.move(box["x"] + box["width"] * 0.6, box["y"] + 20)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 0.9, box["y"] + 120, steps=5)
    page.mouse.up()
    page.wait_for_function(
        "(chart) => chart.layout.xaxis.range[0] > 200", arg=curves.element_handle()
    )
    page.get_by_label("lr=1").uncheck()
    assert traces(curves, "means") == [[0, 1, 0, 0, 1, 1, 0, 1, 2]]
    assert curves.evaluate("(chart) => chart.layout.xaxis.range[0]") > 200


@pytest.mark.slow
def test_spikes_and_nans_outlast_thinning(tmp_path, visit):
    loss = np.ones(100_000)
    loss[[31_415, 50_001, 77_777]] = 1e300, -9, np.nan
    rows = "".join(f"{step},1,{value}\n" for step, value in enumerate(loss))
    log = write(tmp_path / "a.csv", f"step,return,loss\n{rows}")
    curves = chart(visit(report(log, tmp_path / "a.html")), "loss")
    (extremes,), ((fault,),) = traces(curves, "extremes"), traces(curves, "faults", "x")
    assert (max(extremes), min(extremes), len(extremes)) == (1e300, -9, 1000)
    assert fault == pytest.approx(77_777, abs=200)


@pytest.mark.slow
def test_users_text_stays_text(tmp_path, visit):
    name = ODD.replace("/", "")
    for folder, config in {name: {ODD: ODD}, "plain": {ODD: "plain"}}.items():
        ending = {"state": "failed", "reason": ODD, "error": ODD, "command": [ODD]}
        write_our_run(tmp_path / "runs" / folder, [1], config, **ending)
        with (tmp_path / "runs" / folder / "metrics.jsonl").open("a") as log:
            log.write(report_line(200, **{ODD: len(folder)}))
    page = visit(report(tmp_path / "runs", tmp_path / "a.html", title=ODD))
    assert page.title() == page.locator("h1").inner_text() == ODD
    assert page.locator("#switches label").all_inner_texts() == [f"{ODD}={ODD}", "plain"]
    assert page.locator(".runs td:first-child").all_inner_texts() == [name, "plain"]
    assert page.locator(".runs th").last.inner_text() == ODD
    curves = chart(page, ODD)
    curves.evaluate("(chart) => Plotly.Fx.hover(chart, [{curveNumber: 1, pointNumber: 0}])")
    assert curves.locator(".hovertext .line").first.text_content() == name
    assert page.locator("img").count() == 0


def test_many_long_runs_make_a_small_page(tmp_path):
    rng, keys = np.random.default_rng(0), ["return", *(f"key{index}" for index in range(9))]
    rows = np.column_stack([np.arange(1000), rng.random((1000, len(keys))).round(3)])
    rows[::3, 2:] = np.nan
    np.savetxt(tmp_path / "log.csv", rows, "%g", ",", header=",".join(["step", *keys]), comments="")
    for seed in range(100):
        shutil.copy(tmp_path / "log.csv", tmp_path / f"seed{seed}.csv")
    assert report(tmp_path / "seed*", tmp_path / "a.html").stat().st_size < 15e6


def test_what_cannot_be_ranked_or_read_is_said_and_the_rest_is_shown(tmp_path):
    write_run(tmp_path / "runs/a/log.csv", [1, 2], [1, "nan"])
    write(tmp_path / "runs/b/log.csv", "step,return\n1,2\n3,4,5\n")
    with pytest.warns(UserWarning, match="has no") as caught:
        text = report(tmp_path / "runs", tmp_path / "a.html").read_text("utf-8")
    assert [str(warning.message).count("line 3") for warning in caught] == [1, 0]
    assert "is NaN or infinite at step 2" in text
    assert "<b>unreadable</b>" in text
    data = json.loads(text.split('type="application/json">')[1].split("</script>")[0])
    assert [chart["title"] for chart in data["charts"]] == ["return"]


def test_a_page_from_a_store_has_its_video_and_no_secret(tmp_path):
    for index in range(2):
        write_run(tmp_path / f"runs/{index}/log.csv", [1], [index])
        write(tmp_path / f"runs/{index}/config.json", json.dumps({"api_key": f"hunter{index}"}))
    write(tmp_path / "runs/1/media/video/1.mp4", b"film")
    fsspec.filesystem("memory").put(str(tmp_path / "runs"), "me:hunter9@page", recursive=True)
    text = report("memory://me:hunter9@page", tmp_path / "a.html").read_text("utf-8")
    assert "hunter" not in text
    assert "data:video/mp4;base64,ZmlsbQ==" in text


def test_a_run_that_crashed_before_its_loop_is_listed_and_left_out(runs, tmp_path):
    write_our_run(runs / "early", [], {}, state="failed", reason="ImportError")
    (runs / "early/config.json").unlink()
    text = report(runs, tmp_path / "a.html", group_by="lr").read_text("utf-8")
    assert "early (failed with no score)" in text
    with pytest.warns(UserWarning, match="no ranking"):
        assert "ImportError" in report(runs / "early", tmp_path / "a.html").read_text("utf-8")


def test_a_terminal_shows_progress(runs, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    report(runs, tmp_path / "a.html")
    assert "0/7" in capsys.readouterr().err


@pytest.mark.parametrize(
    "options",
    [
        {"out": "a.png"},
        {"videos": -1},
        {"mode": "most"},
        {"key": "typo"},
        {"last": 2},
        {"at": "best"},
    ],
)
def test_bad_arguments_are_named(runs, tmp_path, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        report(**{"paths": runs, "out": tmp_path / "a.html", **options})
    assert not (tmp_path / "a.html").exists()
