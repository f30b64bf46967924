"""Reads a sweep once, and writes its page."""

import base64
import datetime
import functools
import os
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import cast

import jinja2
import pandas as pd
from plotly.offline import get_plotlyjs
from tqdm import tqdm

from tfmetrics_logs.compare import scoring, verdicts
from tfmetrics_logs.compare.api import compare
from tfmetrics_logs.compare.bounds import Bounds
from tfmetrics_logs.compare.results import Result
from tfmetrics_logs.compare.selection import keep_candidates
from tfmetrics_logs.files import printable
from tfmetrics_logs.files.append_file import local_path
from tfmetrics_logs.files.arguments import PathLike, listed
from tfmetrics_logs.files.log_format import Status
from tfmetrics_logs.files.replace import replacing
from tfmetrics_logs.files.urls import without_credentials
from tfmetrics_logs.page.charts import Charts
from tfmetrics_logs.read import listing_text, loading, settings, storage, sweep
from tfmetrics_logs.read.listing import TITLES, Lister, Row
from tfmetrics_logs.read.loading import load_runs
from tfmetrics_logs.read.run import status_of
from tfmetrics_logs.read.table import ReadOptions

_VIDEO = re.compile(r"(.*)/(\d+)\.mp4")


def report(
    paths: sweep.NamedPaths,
    out: PathLike,
    *,
    key: str | None = None,
    mode: str = "max",
    last: float = 0.1,
    at: float | str | None = None,
    bounds: Bounds | None = None,
    exclude: str | Sequence[str] | None = None,
    videos: int = 3,
    title: str | None = None,
    step_key: str | None = None,
    group_by: str | Sequence[str] | None = None,
    split_by: str | Sequence[str] | None = None,
    task_by: str | None = None,
    repeats: str | None = None,
) -> Path:
    """Writes one HTML file that opens offline: the runs, their ranking, curves and videos.

    The numbers are those of `list_runs` and `compare`. If `compare` refuses the runs, its reason
    takes the place of the ranking, with a warning.

    Args:
        paths: Logs, runs' folders, folders of runs, globs or URLs, or a dict of those by name.
        out: An .html file, which is replaced atomically.
        key: The series that ranks the runs. By default, the return.
        mode: As for `compare`.
        last: As for `compare`.
        at: As for `compare`.
        bounds: As for `compare`.
        exclude: Runs and tasks to leave out of the ranking, as for `compare`.
        videos: The number of runs, the best first, whose newest video is shown.
        title: The page's title.
        step_key: As for `load`.
        group_by: As for `compare`.
        split_by: As for `compare`.
        task_by: As for `compare`.
        repeats: As for `compare`.

    Returns:
        The path of the file.
    """
    if local_path(out, "out").suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"out must end in .html, got {str(out)!r}.")
    if not isinstance(videos, int) or videos < 0:
        raise ValueError(f"videos must be an integer, at least 0, got {videos!r}.")
    # What is wrong with the arguments is an error, where what is wrong with the runs is a note.
    scoring.check_options(last, at)
    options = ReadOptions.of(step_key, split_by, group_by, task_by, repeats)
    found = _Sweep(paths, options, key, mode, Path(out))
    found.lister.check_keys(runs := found.lister.frame(found.rows))
    # A run that crashed at its start has a row, but may have no settings.
    drawn = {name: list(filter(None, own)) for name, own in found.named.items() if any(own)}
    placed = list(settings.group_runs(drawn, options, listed(key))) if drawn else []
    # The runs stand in for their paths, so that nothing is read twice.
    methods = cast(sweep.NamedPaths, {name: own for name, own in found.named.items() if own})
    rank = functools.partial(
        compare,
        methods,
        key=key,
        mode=mode,
        last=last,
        at=at,
        bounds=bounds,
        exclude=exclude,
        step_key=step_key,
        group_by=group_by,
        split_by=split_by,
        task_by=task_by,
        repeats=repeats,
    )
    result, notes = _ranking(rank)
    names = listing_text.run_names(runs)
    short = {str(row["run"]): name for row, name in zip(found.rows, names, strict=True)}
    best = runs.dropna(subset="best").sort_values("best", ascending=mode == "min", kind="stable")
    page = _template().generate(
        title=title or "Runs",
        written=datetime.datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z"),
        heading=listing_text.heading(runs),
        titles=TITLES,
        table=listing_text.cells(runs),
        runs=runs.to_dict("records"),
        statuses=found.statuses,
        commits=list(dict.fromkeys(git["commit"] for s in found.statuses if (git := s.get("git")))),
        result=result,
        notes=notes,
        verdicts=verdicts,
        one_line=listing_text.one_line,
        charts=found.charts.as_data(placed, short, result),
        videos=list(_videos(best[:videos], found.paths, names)),
        plotly=get_plotlyjs(),
    )
    with replacing(Path(out).expanduser()) as file:
        file.writelines(part.encode(errors="backslashreplace") for part in page)
    return Path(out)


class _Sweep:
    """Reads each run, and keeps only its row, its thinned curves and what `compare` needs."""

    def __init__(
        self, given: sweep.NamedPaths, options: ReadOptions, key: str | None, mode: str, out: Path
    ) -> None:
        self.lister = Lister(options, key, mode)
        # The page may lie among the runs.
        matches = [
            m for m in sweep.each_path(given) if os.path.abspath(m[1]) != str(out.absolute())
        ]
        self.charts = Charts(len(matches), options.repeats)
        self.named: loading.Named = {}
        self.rows: list[Row] = []
        self.paths: list[str] = []  # With `statuses`, one for each row.
        self.statuses: list[Status] = []
        for name, path, fields in tqdm(
            matches, "Reading runs", unit="run", leave=False, disable=None
        ):
            try:
                runs = load_runs(path, options, fields)
                rows = [self.lister.row_of(name, run, run.source.status) for run in runs]
            except (ValueError, OSError) as error:
                if len(matches) == 1:
                    raise
                printable.warn(f"{without_credentials(path)} has no curves and no rank. {error}")
                runs, rows = [], [self.lister.row_of_fault(name, path, fields, error)]
            self.rows += rows
            self.paths += [path] * len(rows)
            self.statuses += [status_of(path)] * len(rows)
            for run in runs:
                self.charts.add(run, len(runs))
                keep_candidates(run, listed(key))
            self.named.setdefault(name, []).extend(runs)


def _ranking(
    rank: Callable[[], object],
) -> tuple[Result | None, list[str]]:
    """Returns the result of `compare` and its remarks, or None and why it refuses."""
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            result = cast(Result, rank())
    except ValueError as error:
        printable.warn(f"The page has no ranking. {error}", stacklevel=3)
        return None, [str(error)]
    remarks = [str(warning.message) for warning in caught if warning.category is UserWarning]
    return result, [*verdicts.notes(result), *remarks]


def _videos(
    best: pd.DataFrame, paths: Sequence[str], names: pd.Series
) -> Iterator[dict[str, object]]:
    for row in best.index:
        media = storage.join(paths[row], "media")
        found = filter(None, map(_VIDEO.fullmatch, storage.files_below(media)))
        newest = max(found, key=lambda match: int(match[2]), default=None)
        if newest and (content := storage.read_file(storage.join(media, newest[0]))):
            data = base64.b64encode(content).decode()
            yield {"run": names[row], "key": newest[1], "step": int(newest[2]), "data": data}


def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader(__package__, ".")
    environment = jinja2.Environment(
        loader=loader,
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html")
