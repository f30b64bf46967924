"""Loads a file, or the logs in a run's folder, as named series."""

import collections
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tfmetrics_logs import formats
from tfmetrics_logs.readers import events
from tfmetrics_logs.readers.table import Table
from tfmetrics_logs.readers.text import NotALogError
from tfmetrics_logs.readers.text_log import read_table
from tfmetrics_logs.series import Categorized, PathLike, Series

_TEXT_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv")
_FLOAT32_ROUNDING = 1e-6

# Series, and the name of the file they come from.
Source = tuple[str, Categorized]


def load(path: PathLike) -> dict[str, Series]:
    """Reads every numeric series of a log file, or of the logs in a run's folder.

    Returns:
        For each key, a series with `values`, float64 `[N]`, and `axes`, a dict that holds a float64
        `[N]` for those of "steps", "episodes" and "time" that the log gives. If there are several
        categories, a key is `<category>/<key>`.

    Raises:
        ValueError: the log is faulty, ambiguous, past a limit or without numbers.
    """
    path = Path(path)
    if path.is_dir():
        sources = list(_folder_sources(path))
    elif events.is_event_file(path):
        sources = [(path.name, formats.event_series(events.read_scalars([path])))]
    else:
        sources = [(path.name, formats.table_series(read_table(path)))]
    if run := name_series(sources):
        return run
    raise ValueError(f"Found no numeric series in {path}.")


def name_series(sources: Sequence[Source]) -> dict[str, Series]:
    """Gives each series the shortest name that keeps it apart, and counts copies once."""
    categories = {category for _, found in sources for category, _ in found if category}
    versions: dict[str, list[tuple[str, Series]]] = collections.defaultdict(list)
    for file_name, found in sources:
        for (category, key), series in found.items():
            known = versions[f"{category}/{key}" if category and len(categories) > 1 else key]
            copy = next((i for i, (_, other) in enumerate(known) if _agree(series, other)), None)
            if copy is None:
                known.append((file_name, series))
            elif len(series.values) > len(known[copy][1].values):
                known[copy] = (file_name, series)
    run: dict[str, Series] = {}
    for key, known in versions.items():
        for file_name, series in known:
            name = key if len(known) == 1 else f"{file_name}/{key}"
            if run.setdefault(name, series) is not series:
                raise ValueError(f"{file_name}: two different series are both named {name!r}.")
    return run


def _agree(a: Series, b: Series) -> bool:
    """Whether both are one series, written twice. A killed run may leave one copy shorter."""
    count = min(len(a.values), len(b.values))
    if "steps" not in a.axes or "steps" not in b.axes:
        return False
    return np.array_equal(a.axes["steps"][:count], b.axes["steps"][:count], True) and np.allclose(
        a.values[:count], b.values[:count], rtol=_FLOAT32_ROUNDING, atol=0, equal_nan=True
    )


def _folder_sources(folder: Path) -> Iterator[Source]:
    monitors, has_reports = [], False
    for table in _tables(folder):
        if table.kind == "monitor":
            monitors.append(table)
        elif found := formats.table_series(table):
            has_reports |= table.kind in ("reports", "progress")
            yield table.path.name, found
    if monitors:
        yield "monitor", formats.monitor_series(monitors)
    if has_reports:  # The event files would only repeat them, in float32.
        return
    for place in [folder, *filter(Path.is_dir, _visible(folder))]:
        if paths := [p for p in _visible(place) if "tfevents" in p.name and p.is_file()]:
            category = "" if place == folder else place.name
            scalars = events.read_scalars(list(filter(events.is_event_file, paths)))
            yield "events", formats.event_series(scalars, category)


def _tables(folder: Path) -> Iterator[Table]:
    # Of two copies the first is kept, and JSON has more digits than SB3's CSV.
    for suffix in _TEXT_SUFFIXES:
        for path in _visible(folder):
            if path.suffix.lower() != suffix or not path.is_file():
                continue
            if suffix == ".json" and not _holds_reports(path):
                continue
            try:
                yield read_table(path)
            except NotALogError as error:
                warnings.warn(f"Skipped {error}", stacklevel=2)


def _holds_reports(path: Path) -> bool:
    """Tells a log from the settings and timings that a run also saves as .json."""
    with path.open("rb") as file:
        head = file.read(1 << 16).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe \r\n")
    first_line = head.partition(b"\n")[0]
    return b'"format_version"' in first_line or b'"time/total_timesteps"' in first_line


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith("."))
