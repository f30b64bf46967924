"""Puts the series of a run's files under one set of names."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfmetrics_logs.read.series import Categorized, Series

_FLOAT32_ROUNDING = 1e-6


class Source(NamedTuple):
    name: str  # Of the file, or of what several files are.
    series: Categorized
    is_extra: bool = False  # Whether it only adds the keys that earlier sources lack.


class _Version(NamedTuple):
    source: str
    category: str
    series: Series


def categories_of(sources: Sequence[Source]) -> list[str]:
    return list(dict.fromkeys(c for source in sources for c, _ in source.series if c))


def name_series(sources: Sequence[Source]) -> dict[str, Series]:
    """Gives each series the shortest name that keeps it apart, and counts copies once."""
    has_categories = len(categories_of(sources)) > 1
    versions: dict[str, list[_Version]] = collections.defaultdict(list)
    for source in sources:
        for (category, key), series in source.series.items():
            known = versions[f"{category}/{key}" if category and has_categories else key]
            new = _Version(source.name, category, series)
            if known and source.is_extra:
                continue
            copy = next((i for i, other in enumerate(known) if _are_copies(new, other)), None)
            if copy is None:
                known.append(new)
            elif len(series.values) > len(known[copy].series.values):
                known[copy] = new
    run = {key: known[0].series for key, known in versions.items() if len(known) == 1}
    ordered = {}
    for key, known in versions.items():
        for source_name, category, series in known:
            name = key if len(known) == 1 else f"{source_name}/{key}"
            # Such as the key "b/c" of the category "a", and the key "c" of "a/b".
            while run.setdefault(name, series) is not series:
                name += f" ({category or source_name})"
            ordered[name] = series
    return ordered


def _are_copies(first: _Version, second: _Version) -> bool:
    """Whether both are one series, written twice. A killed run may leave one copy shorter."""
    a, b = first.series, second.series
    count = min(len(a.values), len(b.values))
    if first.source == second.source or "steps" not in a.axes or "steps" not in b.axes:
        return False
    return np.array_equal(a.axes["steps"][:count], b.axes["steps"][:count], True) and np.allclose(
        a.values[:count], b.values[:count], rtol=_FLOAT32_ROUNDING, atol=0, equal_nan=True
    )
