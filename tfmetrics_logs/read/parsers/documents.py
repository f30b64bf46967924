"""Files that are parsed in one piece. A function for each shape turns it into rows of JSON."""

import io
import itertools
import json
import re
import types
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfmetrics_logs.files.labels import KeyPath
from tfmetrics_logs.read.names import AXIS_COLUMNS, RETURN_KEYS, find_key
from tfmetrics_logs.read.parsers import growing
from tfmetrics_logs.read.parsers.json_parser import JsonParser

NPZ_START, NPY_START = b"PK\3\4", b"\x93NUMPY"
_DOWNLOAD_COLUMNS = ("Wall time", "Step", "Value")  # As in the CSV that TensorBoard offers.
# The names that Stable-Baselines3 gives the same means in its other logs.
_EVALUATION_KEYS = {
    "results": "eval/mean_reward",
    "ep_lengths": "eval/mean_ep_length",
    "successes": "eval/success_rate",
}
_NO_TASK = re.compile(r"loss|reward|return|score|value|length|success|accuracy|seed", re.I)
_SEED = re.compile(r"(seed|run)?[-_ ]?\d+", re.I)
_LEVELS = ("suite", "task", "method")
# A damaged array can claim any size.
_FAULTS = (ValueError, TypeError, KeyError, RecursionError, MemoryError, zipfile.BadZipFile)
_Row = Mapping[str, object]


class DocumentParser(growing.LogParser):
    """Such a file, whose line numbers count rows."""

    def update(self, final: bool) -> bool:
        self.can_grow = False
        if not (data := b"".join(self.new_bytes())):
            return False
        try:
            JsonParser(self.table).add(enumerate(_rows(data, self.path), 1))
        except _FAULTS as error:
            if final:
                raise growing.not_a_log(self.table.name, error) from None
        return True


def mlflow_key(path: Path) -> str | None:
    """Returns the metric that a file holds, if it is in a run of MLflow's file store."""
    for folder in path.absolute().parents:
        if folder.name == "metrics" and folder.with_name("meta.yaml").is_file():
            return path.absolute().relative_to(folder).as_posix()
    return None


def _rows(data: bytes, path: Path) -> list[_Row]:
    if key := mlflow_key(path):
        time, y, x = np.loadtxt(io.BytesIO(data), usecols=range(3), ndmin=2).T.tolist()
        return [{"metric": key, "time": time, "value": y, "step": x}]
    if data.startswith(NPZ_START):
        return _evaluations(data)
    if data.startswith(NPY_START):
        return _array(np.lib.format.read_array(io.BytesIO(data)))
    content = json.loads(data)
    if isinstance(content, dict):
        return (
            _sacred(content) or _final_scores(content) or _nested_runs(content) or _columns(content)
        )
    if not any(isinstance(item, dict | list) for item in content):
        return [{"value": content}]
    return [
        dict(zip(_DOWNLOAD_COLUMNS, row, strict=True))
        if isinstance(row, list) and len(row) == 3
        else row
        for row in content
    ]


def _sacred(content: dict[str, Any]) -> list[_Row]:
    """PyMARL's info.json has the steps of `key` in `key_T`, and metrics.json has them within."""
    if all(isinstance(v, dict) and {"steps", "values"} <= v.keys() for v in content.values()):
        curves = {key: (curve["steps"], curve["values"]) for key, curve in content.items()}
    elif steps := {key[:-2]: x for key, x in content.items() if key.endswith("_T")}:
        curves = {k: (steps.get(k), y) for k, y in content.items() if not k.endswith("_T")}
    else:
        return []
    return [
        # A NumPy scalar is saved as an object.
        {"metric": key, "step": x, "value": [v["value"] if isinstance(v, dict) else v for v in y]}
        for key, (x, y) in curves.items()
        if isinstance(y, list)
    ]


def _final_scores(content: dict[str, Any]) -> list[_Row]:
    """`{task: [a score for each seed]}`, unless the names are those of a run's columns."""
    columns = itertools.chain(RETURN_KEYS, *AXIS_COLUMNS.values())
    if any(map(_NO_TASK.search, content)) or any(find_key(name, content) for name in columns):
        return []
    if not all(
        isinstance(v, list) and not any(isinstance(s, dict) for s in v) for v in content.values()
    ):
        return []
    return [{"task": t, "seed": list(range(len(s))), "score": s} for t, s in content.items()]


def _nested_runs(content: _Row) -> list[_Row]:
    """Runs under a key for the task, the method and the seed, of which any may be left out.

    A single name besides the seed is taken for the method's.
    """
    rows: list[_Row] = []
    for path, record in _records(content, ()):
        seeds = [name for name in path if _SEED.fullmatch(name)][-1:]
        names = [name for name in path if name not in seeds]
        is_run = (path and _has_steps(record)) or (seeds and not seeds[0].isdigit())
        if not is_run or len(names) > len(_LEVELS):
            return []
        labels = dict(zip(_LEVELS[len(_LEVELS) - len(names) :], names, strict=True))
        rows.append({**labels, **({"seed": seeds[0]} if seeds else {}), **record})
    return rows


def _records(node: object, path: KeyPath) -> Iterator[tuple[KeyPath, _Row]]:
    """Yields the innermost objects, each after the keys that lead to it."""
    if not isinstance(node, dict):
        yield path, {"score": node}
        return
    are_seeds = all(map(_SEED.fullmatch, node))
    if not are_seeds and (points := [v for v in node.values() if _has_steps(v, int | float)]):
        # marl-eval has an object for each step, with a value for each episode.
        for point in points:
            lists = {key: value for key, value in point.items() if isinstance(value, list)}
            yield (
                path,
                point | {key: float(np.mean(value)) for key, value in lists.items() if value},
            )
    elif are_seeds or all(isinstance(child, dict) for child in node.values()):
        for name, child in node.items():
            yield from _records(child, (*path, name))
    else:
        yield path, node


def _has_steps(record: object, kind: type | types.UnionType = object) -> bool:
    if not isinstance(record, dict):
        return False
    keys = (find_key(name, record) for name in AXIS_COLUMNS["steps"])
    return any(isinstance(record[key], kind) for key in keys if key)


def _columns(content: _Row) -> list[_Row]:
    if not any(isinstance(value, list) for value in content.values()):
        raise ValueError("it is one JSON object with no list of results")
    return [content]


def _array(array: np.ndarray) -> list[_Row]:
    if array.ndim > 2:
        raise ValueError(f"it is an array of shape {array.shape}")
    if array.dtype.names:
        return [{name: array[name].tolist() for name in array.dtype.names}]
    if array.ndim < 2:
        return [{"value": array.ravel().tolist()}]
    return [{f"column {i}": column.tolist() for i, column in enumerate(array.T, 1)}]


def _evaluations(data: bytes) -> list[_Row]:
    with np.load(io.BytesIO(data)) as arrays:
        if "timesteps" not in arrays:
            raise ValueError("it is an archive other than evaluations.npz. Save a workbook as CSV")
        if sum(member.file_size for member in arrays.zip.infolist()) > growing.MAX_RECORD_BYTES:
            raise ValueError(f"it unpacks past the limit of {growing.MAX_RECORD_BYTES:,} bytes")
        means = {
            key: [float(np.mean(episodes)) for episodes in arrays[name]]
            for name, key in _EVALUATION_KEYS.items()
            if name in arrays
        }
        return [{"timesteps": arrays["timesteps"].tolist(), **means}]
