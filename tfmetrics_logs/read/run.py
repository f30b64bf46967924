"""A run: the blocks of the long table that share their labels, each under a distinct name."""

import collections
import functools
from collections.abc import Iterable, Sequence

import numpy as np

from tfmetrics_logs.files.secrets import masked
from tfmetrics_logs.read import summary
from tfmetrics_logs.read.long_table import Block
from tfmetrics_logs.read.series import Series, find_key
from tfmetrics_logs.read.source import Source
from tfmetrics_logs.read.splitting import steady_columns

_FLOAT32_ROUNDING = 1e-6
_MOST = 0.9  # Of a run's episodes. A live or a killed run has yet to write a few.


class Run(dict[str, Series]):
    """A run's series by key. If it has several `categories`, a key is `<category>/<key>`.

    Attributes:
        labels: Its value in each column that tells the runs of its table apart.
        columns: The `labels`, and its value in every other column of text that it keeps constant.
        name: Its path, and its `labels`, as in "runs.csv[seed=1]".
        steady: The value and the row count of each numeric column that it keeps constant.
        fields: The text that each `{name}` of a glob has matched in its path.
        reached: The step of its last report, if it lists its episodes too, which end before that.
        lacks_episodes: Whether that list ends while the reports go on counting episodes.
        source: What it shares with the other runs of its file or folder.
    """

    def __init__(self, source: Source, blocks: Sequence[Block], fields: dict[str, str]) -> None:
        self.categories = list(dict.fromkeys(block.category for block in blocks if block.category))
        super().__init__(_named(blocks, len(self.categories) > 1))
        parts = {block.part.table: block.part for block in blocks if block.part}.values()
        self.labels = {name: value for part in parts for name, value in part.labels}
        self.columns = {k: v for part in parts for k, v in part.constants.items()} | self.labels
        self.steady = {k: v for part in parts for k, v in steady_columns(part.table).items()}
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


def runs_of(source: Source, blocks: Iterable[Block], fields: dict[str, str]) -> list[Run]:
    """Groups the long table by its labels."""
    groups = collections.defaultdict(list)
    for block in sorted(blocks, key=lambda block: block.rank):
        groups[block.part.labels if block.part else ()].append(block)
    return [Run(source, own, fields) for own in groups.values() or [[]]]


def default_keys(runs: Sequence[Run]) -> list[str]:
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


def _named(blocks: Sequence[Block], has_categories: bool) -> dict[str, Series]:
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
