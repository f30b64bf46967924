"""The stats recorded since the last report, by the host and by graphs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfmetrics.report.arguments import check_name
from tfmetrics.report.graph_stats import GraphStat, as_graph_floats, is_tracing
from tfmetrics.report.summary import Aggregation, StatsSummary, summarize


class Entry(NamedTuple):
    key: str
    values: Any
    aggregation: Aggregation


def entries_of(key: str, value: Any, aggregation: Aggregation) -> Iterator[Entry]:
    """One entry, or for a dict one for each of its leaves, under `<key>/<its key>`."""
    check_name(key, "key")
    if isinstance(value, Mapping):
        for name, part in value.items():
            yield from entries_of(f"{key}/{name}", part, aggregation)
    else:
        yield Entry(key, value, aggregation)


class Interval:
    """Holds a summary for each key. The caller keeps threads apart."""

    def __init__(self) -> None:
        self._summaries: dict[str, StatsSummary] = {}
        self._in_graphs: dict[str, GraphStat] = {}

    def record(self, entries: Sequence[Entry]) -> None:
        """Records all of them or none: now, or at each call of the function being traced."""
        if is_tracing():
            self._record_in_graph(entries)
            return
        self.merge((key, summarize(v, how, f"For key {key!r}, value")) for key, v, how in entries)

    def merge(self, summaries: Iterable[tuple[str, StatsSummary]]) -> None:
        """Adds all of them or none, each under its key."""
        merged: dict[str, StatsSummary] = {}
        for key, summary in summaries:
            if summary.num:
                earlier = merged.get(key) or self.get(key)
                self._check_aggregation(key, summary.aggregation, earlier)
                merged[key] = earlier.merge(summary) if earlier else summary
        self._summaries.update(merged)

    def get(self, key: str) -> StatsSummary | None:
        """The summary of a key's values, or None if it has none."""
        if key in self._in_graphs:
            with tf.init_scope():
                taken = self._in_graphs[key].take()
            if taken.num:
                self._summaries[key] = self._summaries.get(key, StatsSummary()).merge(taken)
        return self._summaries.get(key)

    def keys(self) -> list[str]:
        """The keys that have values, and the keys that a graph records."""
        return list({**self._summaries, **self._in_graphs})

    def summaries(self) -> dict[str, StatsSummary]:
        for key in self._in_graphs:
            self.get(key)
        return dict(self._summaries)

    def replace(self, summaries: Mapping[str, StatsSummary]) -> dict[str, StatsSummary]:
        """Returns and forgets every summary, and holds `summaries` in their place."""
        taken, self._summaries = self.summaries(), dict(summaries)
        return taken

    def close(self) -> None:
        """Makes the graphs refuse further values."""
        for stat in self._in_graphs.values():
            stat.close()

    @tf.autograph.experimental.do_not_convert
    def _record_in_graph(self, entries: Sequence[Entry]) -> None:
        tensors = [as_graph_floats(e.values, f"For key {e.key!r}, value") for e in entries]
        for key, _, aggregation in entries:
            if aggregation is Aggregation.HISTOGRAM:
                raise ValueError(
                    f"For key {key!r}, a HISTOGRAM cannot be recorded inside a tf.function. Return "
                    "the values, and record them outside it."
                )
            self._check_aggregation(key, aggregation, self._summaries.get(key))
            self._in_graphs.setdefault(key, GraphStat(key, aggregation))
        for entry, tensor in zip(entries, tensors, strict=True):
            self._in_graphs[entry.key].add(tensor)

    def _check_aggregation(
        self, key: str, aggregation: Aggregation, earlier: StatsSummary | None
    ) -> None:
        holder = self._in_graphs.get(key) or earlier
        if holder and holder.aggregation is not aggregation:
            others = (
                "a tf.function records it as" if holder is not earlier else "earlier values have"
            )
            raise ValueError(
                f"For key {key!r}, aggregation is {aggregation.name}, but {others} "
                f"{holder.aggregation.name}. Use another key for each aggregation."
            )
