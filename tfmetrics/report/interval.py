"""The stats recorded since the last report, by the host and by graphs."""

import collections
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfmetrics.report.arguments import NUMBERS, as_floats, check_name
from tfmetrics.report.graph_stats import GraphStats, as_real_tensor, is_tracing
from tfmetrics.report.summary import Aggregation, StatsSummary, summarize, summarize_seeds

_MAX_WAITING = 512


class Entry(NamedTuple):
    key: str
    values: Any
    aggregation: Aggregation
    has_seeds: bool = False

    def summary(self) -> StatsSummary:
        of = summarize_seeds if self.has_seeds else summarize
        return of(self.values, self.aggregation, f"For key {self.key!r}, value")


def entries_of(key: str, value: Any, aggregation: Aggregation, seeds: int = 0) -> Iterator[Entry]:
    """An entry for each array in `value`. A dict or a named tuple gives `<key>/<its key>`.

    An array or a list of the length `seeds` has a part for each seed.
    """
    check_name(key, "key")
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        value = dict(zip(value._fields, value, strict=True))
    if isinstance(value, Mapping):
        for name, part in value.items():
            yield from entries_of(f"{key}/{name}", part, aggregation, seeds)
    elif seeds and isinstance(value, list | tuple) and len(value) == seeds:
        yield from _of_each_seed(key, value, aggregation)
    elif seeds and (shape := getattr(value, "shape", None)) and tuple(shape[:1]) == (seeds,):
        yield Entry(key, value, aggregation, has_seeds=True)
    elif isinstance(value, list | tuple):
        if not NUMBERS.issuperset(map(type, value)):
            for part in value:
                yield from entries_of(key, part, aggregation, seeds)
        elif value:
            yield Entry(key, np.array(value, np.float64), aggregation)
    elif isinstance(value, np.ma.MaskedArray):
        yield Entry(key, value.compressed(), aggregation)
    elif value is not None:
        yield Entry(key, value, aggregation)


def _of_each_seed(key: str, parts: Sequence[Any], aggregation: Aggregation) -> Iterator[Entry]:
    """The parts may differ in their keys and sizes, except in a graph."""
    found: dict[str, list[list[Any]]] = collections.defaultdict(lambda: [[] for _ in parts])
    for seed, part in enumerate(parts):
        for entry in entries_of(key, part, aggregation):
            found[entry.key][seed].append(entry.values)
    for own_key, by_seed in found.items():
        argument = f"For key {own_key!r}, value"
        if is_tracing():
            rows = [
                [tf.cast(as_real_tensor(v, argument), tf.float64) for v in vs] for vs in by_seed
            ]
            yield Entry(own_key, tf.stack(rows), aggregation, has_seeds=True)
            continue
        flat = [
            np.concatenate([[], *(as_floats(v, argument).ravel() for v in vs)]) for vs in by_seed
        ]
        padded = np.ma.masked_all((len(flat), max(map(len, flat))))
        for seed, row in enumerate(flat):
            padded[seed, : len(row)] = row
        yield Entry(own_key, padded, aggregation, has_seeds=True)


class Interval:
    """Holds a summary for each key. The caller keeps threads apart."""

    def __init__(self) -> None:
        self._summaries: dict[str, StatsSummary] = {}
        # Numbers that wait to be summarised together, for the keys that only the host records.
        self._waiting: dict[str, tuple[Aggregation, list[float]]] = {}
        self._in_graphs = GraphStats()

    def add_number(self, key: str, number: float, aggregation: Aggregation) -> bool:
        """Quickly adds to a key that has values of that aggregation. Returns whether it had."""
        try:
            how, numbers = self._waiting[key]
        except (KeyError, TypeError):
            return False
        if how is not aggregation:
            return False
        numbers.append(number)
        if len(numbers) == _MAX_WAITING:
            self._summarize_waiting(key)
        return True

    def record(self, entries: Sequence[Entry]) -> None:
        """Records all of them or none: now, or at each call of the function being traced."""
        if is_tracing():
            self._record_in_graph(entries)
            return
        self.merge((entry.key, entry.summary()) for entry in entries)

    def merge(self, summaries: Iterable[tuple[str, StatsSummary]]) -> None:
        """Adds all of them or none, each under its key."""
        merged: dict[str, StatsSummary] = {}
        for key, summary in summaries:
            if summary.num:
                earlier = merged.get(key) or self.get(key)
                self._check_aggregation(key, summary.aggregation, earlier)
                merged[key] = earlier.merge(summary) if earlier else summary
        self._summaries.update(merged)
        for key, summary in merged.items():
            if key not in self._in_graphs.aggregations:
                self._waiting[key] = summary.aggregation, []

    def get(self, key: str) -> StatsSummary | None:
        """The summary of a key's values, or None if it has none."""
        if key in self._waiting:
            self._summarize_waiting(key)
        elif key in self._in_graphs.aggregations:
            self._take_from_graphs()
        return self._summaries.get(key)

    def keys(self) -> list[str]:
        """The keys that have values, and the keys that a graph records."""
        return list({**self._summaries, **self._in_graphs.aggregations})

    def summaries(self) -> dict[str, StatsSummary]:
        for key in self._waiting:
            self._summarize_waiting(key)
        self._take_from_graphs()
        return dict(self._summaries)

    def replace(self, summaries: Mapping[str, StatsSummary]) -> dict[str, StatsSummary]:
        """Returns and forgets every summary, and holds `summaries` in their place."""
        taken = self.summaries()
        self._summaries, self._waiting = dict(summaries), {}
        return taken

    def close(self) -> None:
        """Makes `add_number` and the graphs refuse further values."""
        self._summaries, self._waiting = self.summaries(), {}
        self._in_graphs.close()

    def _summarize_waiting(self, key: str) -> None:
        aggregation, numbers = self._waiting[key]
        if numbers:
            later = summarize(np.array(numbers), aggregation, key)
            self._summaries[key] = self._summaries[key].merge(later)
            numbers.clear()

    def _take_from_graphs(self) -> None:
        for key, later in self._in_graphs.take():
            earlier = self._summaries.get(key)
            self._summaries[key] = earlier.merge(later) if earlier else later

    def _record_in_graph(self, entries: Sequence[Entry]) -> None:
        tensors = [as_real_tensor(e.values, f"For key {e.key!r}, value") for e in entries]
        for key, _, aggregation, _ in entries:
            self._check_aggregation(key, aggregation, self._summaries.get(key))
        for (key, _, aggregation, has_seeds), tensor in zip(entries, tensors, strict=True):
            if key in self._waiting:
                self._summarize_waiting(key)
                del self._waiting[key]
            self._in_graphs.add(key, tensor, aggregation, has_seeds)

    def _check_aggregation(
        self, key: str, aggregation: Aggregation, earlier: StatsSummary | None
    ) -> None:
        in_graph = self._in_graphs.aggregations.get(key)
        held = earlier.aggregation if earlier else in_graph
        if held is not None and held is not aggregation:
            others = "earlier values have" if in_graph is None else "a tf.function records it as"
            raise ValueError(
                f"For key {key!r}, aggregation is {aggregation.name}, but {others} {held.name}. "
                "Use another key for each aggregation."
            )
