"""A run as it was read: its series, each under a distinct name, its settings and its status."""

import collections
import contextlib
import functools
import json
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import psutil

from tfmetrics_logs.files import printable
from tfmetrics_logs.files.labels import leaves
from tfmetrics_logs.files.log_format import (
    LOST_AFTER_SECONDS,
    STATUS_FILE,
    Status,
    parse_status,
    this_machine,
)
from tfmetrics_logs.files.secrets import masked
from tfmetrics_logs.read import folder, storage, summary
from tfmetrics_logs.read.blocks import Block
from tfmetrics_logs.read.layouts.merged import env_id
from tfmetrics_logs.read.names import find_key
from tfmetrics_logs.read.parsers.events import EventParser
from tfmetrics_logs.read.parsers.growing import LogParser
from tfmetrics_logs.read.series import LoggedSeries
from tfmetrics_logs.read.splitting import constant_numbers
from tfmetrics_logs.read.table import LogTable

_FLOAT32_ROUNDING = 1e-6
_MOST = 0.9  # Of a run's episodes. A live or a killed run has yet to write a few.


class RunFiles:
    """What the runs of one file or folder share.

    Attributes:
        skipped: For each column or file of settings that was skipped with a warning, the reason.
        declared: The keys that its tables name, even if they have no values.
        status: The content of its status.json, or {}.
    """

    def __init__(
        self, name: str, path: Path, logs: Sequence[LogParser], skipped: dict[str, str]
    ) -> None:
        self.name, self._path, tables = name, path.absolute(), [log.table for log in logs]
        self.skipped = skipped | {k: why for table in tables for k, why in table.skipped.items()}
        self.declared = [n for t in tables for n in (*t.metrics, *t.numbers) if n not in t.texts]
        self.status = status_of(str(path))
        self._logged = _logged(logs, path)
        self._has_events = any(isinstance(log, EventParser) for log in logs)

    @functools.cached_property
    def settings(self) -> dict[str, object]:
        """A flat dict, in which logged properties override config.json and the like."""
        path, logged, found = self._path, self._logged, dict[str, object]()
        for name in folder.SETTINGS_FILES:
            if (file := (path if path.is_dir() else path.parent) / name).is_file():
                found |= flatten(self._read_settings(file))
        for file in folder.mlflow_files(path, "params"):
            name = file.relative_to(path / "params").as_posix()
            found[name] = text = file.read_text("utf-8", "replace")
            with contextlib.suppress(ValueError, RecursionError):
                found[name] = json.loads(text)
        if path.is_dir() and not self._has_events and not logged:  # Our CSV holds no properties.
            events = [EventParser(p, LogTable(p.name)) for p in folder.event_files(path)]
            logged = _logged([log for log in events if log.update(final=False)], path)
        for key, by_category in logged.items():
            first, *others = by_category.values()
            if all(other == first for other in others):
                found |= flatten({key: first})
            else:
                found |= flatten({f"{c}/{key}" if c else key: v for c, v in by_category.items()})
        return found

    def _read_settings(self, path: Path) -> dict[str, object]:
        try:
            content = b"".join(LogParser(path, LogTable(path.name)).new_bytes())
            if isinstance(settings := json.loads(content), dict):
                return settings
            raise ValueError(f"found a {type(settings).__name__}")
        except (ValueError, RecursionError) as error:
            fault = f"gives no properties: it is no valid JSON object ({error})."
            self.skipped[path.name] = f"{path.parent.name}/{path.name} {fault}"
            printable.warn(self.skipped[path.name])
            return {}


def _logged(logs: Sequence[LogParser], root: Path) -> dict[str, dict[str, object]]:
    """Returns the properties in the logs at `root`, by key and category."""
    logged: dict[str, dict[str, object]] = collections.defaultdict(dict)
    for log in logs:
        for category, properties in log.table.properties.items():
            for key, value in properties.values.items():
                logged[key][category or folder.category_of(log.path, root)] = value
    if len(games := {env_id(log.table) for log in logs} - {""}) == 1:
        logged["env_id"][""] = games.pop()
    return logged


def flatten(tree: object) -> dict[str, object]:
    """Returns nested settings under keys such as "model/layers"."""
    return {"/".join(path): value for path, value in leaves(tree, keep_empty=True)}


def status_of(path: str) -> Status:
    """Returns the status of the run in a folder, or {} if it has none that we can read.

    A run that claims to be running is "lost" if its process is gone or has long been silent.
    """
    status = _parsed(path)
    if status.get("state") != "running":
        return status
    is_gone = status["machine"] == this_machine() and not psutil.pid_exists(status["pid"])
    if is_gone or time.time() - status["updated"] > LOST_AFTER_SECONDS:
        if (again := _parsed(path)) != status:  # It has ended properly this very moment.
            return again
        status |= {"state": "lost", "reason": "it died without a word, as when it is killed"}
    return status


def _parsed(path: str) -> Status:
    return parse_status(storage.read_file(storage.join(path, STATUS_FILE)) or b"")


class LoggedRun(dict[str, LoggedSeries]):
    """A run's series by key. If it has several `categories`, a key is `<category>/<key>`.

    Attributes:
        labels: Its value in each column that tells the runs of its table apart.
        columns: The `labels`, and its value in every other column of text that it keeps constant.
        name: Its path, and its `labels`, as in "runs.csv[seed=1]".
        constant_numbers: The value and the row count of each numeric column that it keeps constant.
        fields: The text that each `{name}` of a glob has matched in its path.
        reached: The step of its last report, if it lists its episodes too, which end before that.
        lacks_episodes: Whether that list ends while the reports go on counting episodes.
        source: What it shares with the other runs of its file or folder.
    """

    def __init__(self, source: RunFiles, blocks: Sequence[Block], fields: dict[str, str]) -> None:
        self.categories = list(dict.fromkeys(block.category for block in blocks if block.category))
        super().__init__(_named(blocks, len(self.categories) > 1))
        parts = {block.part.table: block.part for block in blocks if block.part}.values()
        self.labels = {name: value for part in parts for name, value in part.labels}
        self.columns = {k: v for part in parts for k, v in part.constants.items()} | self.labels
        self.constant_numbers = {k: v for p in parts for k, v in constant_numbers(p.table).items()}
        self.name, self.source = source.name + in_brackets(self.labels), source
        self.fields = fields
        self.reached, self.lacks_episodes = _reach(blocks)

    @functools.cached_property
    def properties(self) -> dict[str, object]:
        """Its settings, flat: `{"lr": 0.001, "model/layers": [64, 64]}`. Read on first use."""
        return self.source.settings | self.columns

    @functools.cached_property
    def settings(self) -> dict[str, object]:
        """All that may tell it from other runs: its `properties`, without secrets, and `fields`."""
        shown = {k: masked(k, v) for k, v in self.properties.items() if isinstance(v, str | list)}
        return self.properties | shown | self.columns | self.fields

    @property
    def state(self) -> str:
        """That of its status. Another tool's log counts as finished."""
        return self.source.status.get("state", "finished")

    @property
    def resumes(self) -> list[int]:
        """The steps at which it was resumed, if it is a `Run` that has kept a status."""
        return [resume["step"] for resume in self.source.status.get("resumes", ())]

    def keys_meant(self, *keys: str) -> list[str]:
        """Returns the keys that any of `keys` may mean, with or without a category, each once."""
        spellings = []
        for key in keys:
            spellings += [key, *(f"{category}/{key}" for category in self.categories)]
            if len(self.categories) == 1:  # Keys have no category until there are two.
                spellings.append(key.removeprefix(f"{self.categories[0]}/"))
        return list(dict.fromkeys(name for each in spellings if (name := find_key(each, self))))

    def _repr_html_(self) -> str:
        rows = {key: summary.statistics(series.values) for key, series in self.items()}
        return summary.html(self.name, rows)


def runs_of(source: RunFiles, blocks: Iterable[Block], fields: dict[str, str]) -> list[LoggedRun]:
    """Groups blocks by their labels."""
    groups = collections.defaultdict(list)
    for block in sorted(blocks, key=lambda block: block.rank):
        groups[block.part.labels if block.part else ()].append(block)
    return [LoggedRun(source, own, fields) for own in groups.values() or [[]]]


def default_keys(runs: Sequence[LoggedRun]) -> list[str]:
    """Returns all keys but the columns that give an axis or a label, unless there are no others."""
    is_axis = {k: s.is_axis or k in run.columns for run in runs for k, s in run.items()}
    return [key for key in is_axis if not is_axis[key]] or list(is_axis)


def in_brackets(labels: dict[str, object]) -> str:
    """Returns "[agent=dqn, seed=1]", or "" without labels."""
    return f"[{', '.join(f'{name}={value}' for name, value in labels.items())}]" if labels else ""


def _reach(blocks: Sequence[Block]) -> tuple[float, bool]:
    """Returns the `reached` and the `lacks_episodes` of a run."""
    episodes = [b.series for b in blocks if b.source.startswith("episodes") and b.key == "return"]
    reports = [block for block in blocks if block.part and block.part.table.kind == "reports"]
    if not (episodes and reports and "steps" in episodes[0].axes):
        return 0, False
    ends: dict[str, float] = collections.defaultdict(float)  # Categories may count different steps.
    for block in reports:
        ends[block.category] = max(ends[block.category], block.series.axes["steps"][-1])
    reached, listed = min(ends.values()), episodes[0]
    counted = max((b.series.values[-1] for b in reports if b.key == "NumberOfEpisodes"), default=0)
    # Older logs mark no gap, as after an eager warm-up when a graph then took the steps.
    if listed.axes["steps"][-1] < _MOST * reached and len(listed.values) + 1 < _MOST * counted:
        return 0, True
    return reached, False


def _named(blocks: Sequence[Block], has_categories: bool) -> dict[str, LoggedSeries]:
    """Gives each series the shortest name that keeps it apart, and counts copies once."""
    versions: dict[str, list[Block]] = collections.defaultdict(list)
    for new in blocks:
        prefix = f"{new.category}/" if new.category and has_categories else ""
        known = versions[prefix + new.key]
        copy = next((i for i, other in enumerate(known) if _are_copies(new, other)), None)
        if copy is None:
            known.append(new)
        elif len(new.series.values) > len(known[copy].series.values):
            known[copy] = known[copy]._replace(series=new.series)
    plain = {k: v[0].series for k, v in versions.items() if len(v) == 1 or v[0].rank < v[1].rank}
    taken, ordered = dict(plain), {}
    for key, known in versions.items():
        for block in known:
            name = key if plain.get(key) is block.series else f"{block.source}/{key}"
            # Such as the key "b/c" of the category "a", and the key "c" of "a/b".
            while taken.setdefault(name, block.series) is not block.series:
                name += f" ({block.category or block.source})"
            ordered[name] = block.series
    return ordered


def _are_copies(first: Block, second: Block) -> bool:
    """Whether both are one series, written twice. A killed run may leave one copy shorter."""
    a, b = first.series, second.series
    count = min(len(a.values), len(b.values))
    if first.source == second.source or "steps" not in a.axes or "steps" not in b.axes:
        return False
    alike = np.allclose(a.values[:count], b.values[:count], _FLOAT32_ROUNDING, 0, equal_nan=True)
    return alike and np.array_equal(a.axes["steps"][:count], b.axes["steps"][:count], True)
