"""The data of a page's charts: each curve thinned so that the file stays small, and spikes stay."""

import base64
import collections
import math
from collections.abc import Mapping, Sequence

import numpy as np

from tfmetrics_logs.compare.results import Result
from tfmetrics_logs.files.strict_json import to_json_value
from tfmetrics_logs.plot import curves, figure
from tfmetrics_logs.read.names import is_return
from tfmetrics_logs.read.run import LoggedRun, default_keys
from tfmetrics_logs.read.series import AXES, LoggedSeries
from tfmetrics_logs.read.settings import RunGroup

# A group of rows takes up to 27 bytes, and Plotly itself 5 MB.
_GROUPS_ON_A_PAGE, _GROUPS_IN_A_CURVE = 340_000, 500
_Packed = dict[str, object]


class Charts:
    """Collects the curves of the runs at `num_paths` paths, each of which gets an equal share."""

    def __init__(self, num_paths: int, repeats: str | None) -> None:
        self._share, self._repeats = _GROUPS_ON_A_PAGE / max(num_paths, 1), repeats
        self._curves: dict[int, list[tuple[str, str | None, _Packed]]] = {}  # By a run's id.

    def add(self, run: LoggedRun, num_runs_at_its_path: int) -> None:
        keys = default_keys([run])
        lines = [(key, each) for key in keys for each in curves.as_lines(run[key], self._repeats)]
        room = min(self._share / num_runs_at_its_path / max(len(lines), 1), _GROUPS_IN_A_CURVE)
        self._curves[id(run)] = own = []
        for key, series in lines:
            axis = next((axis for axis in AXES if axis in series.axes), None)
            own.append((key, axis, _thinned(series, axis, room, f"{key!r} in {run.name}")))

    def as_data(
        self,
        grouped_runs: Sequence[tuple[LoggedRun, RunGroup]],
        names: Mapping[str, str],
        result: Result | None,
    ) -> dict[str, object]:
        """Returns what page.js draws. `names` has each run's short name."""
        ranked = list(result["ranking"]) if result else []
        titles = dict.fromkeys([*ranked, *(run_group.title for _, run_group in grouped_runs)])
        methods = {title: number for number, title in enumerate(titles)}
        charts = collections.defaultdict(list)
        for number, (run, run_group) in enumerate(grouped_runs):
            for key, axis, packed in self._curves[id(run)]:
                charts[" · ".join([key, *run_group.task.values()]), axis, is_return(key)].append(
                    {"run": number, **packed}
                )
        runs = [
            {"name": names[run.name], "method": methods[run_group.title], "resumes": run.resumes}
            for run, run_group in grouped_runs
        ]
        in_order = sorted(charts, key=lambda chart: not chart[2])  # The returns come first.
        return {
            "methods": list(map(str, methods)),
            "runs": runs,
            "bands": _bands(result, methods) if result else [],
            "charts": [
                {"title": c[0], "x": figure.X_LABELS[c[1]], "curves": charts[c]} for c in in_order
            ],
        }


def _thinned(series: LoggedSeries, axis: str | None, room: float, what: str) -> _Packed:
    size = math.ceil(len(series.values) / max(room, 1))
    groups = curves.group_rows(*curves.points(series, axis, what), size)
    columns = {"x": groups["x"], "y": groups["mean"], "faults": groups["x"][~groups["all_finite"]]}
    columns |= {"low": groups["min"], "high": groups["max"]} if size > 1 else {}
    return {"size": size, **{name: _packed(c.to_numpy()) for name, c in columns.items() if len(c)}}


def _packed(values: np.ndarray) -> str:
    """Returns the width of a float in bytes, then base64. It is 4, unless that would show."""
    finite = values[np.isfinite(values)]
    with np.errstate(over="ignore", invalid="ignore"):
        error = np.abs(finite.astype(np.float32) - finite).max(initial=0)
        width = 8 if error and (np.isinf(error) or error > 1e-4 * np.ptp(finite) > 0) else 4
        return f"{width}{base64.b64encode(values.astype(f'<f{width}').tobytes()).decode()}"


def _bands(result: Result, methods: Mapping[str, int]) -> list[dict[str, object]]:
    """Returns the curves of `compare`, a chart for each task."""
    return [
        {
            "title": " · ".join(filter(None, [f"IQM of {', '.join(result['keys'][task])}", task])),
            "x": figure.X_LABELS[result["x"]],
            "bands": [to_json_value({"method": methods[n], **band}) for n, band in own.items()],
        }
        for task, own in result["curves"].items()
    ]
