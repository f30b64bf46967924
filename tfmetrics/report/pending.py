"""The stats, images and videos that wait for the next report."""

import collections
import functools
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from absl import logging

from tfmetrics.report.arguments import NUMBERS, as_floats, check_name
from tfmetrics.report.graph_stats import (
    GraphStats,
    as_real_tensor,
    is_tracing_for_dataset,
    send_to_host,
)
from tfmetrics.report.media import Media, SizeChangedError
from tfmetrics.report.summary import (
    Aggregation,
    StatsSummary,
    as_aggregation,
    padded,
    summarize,
    summarize_seeds,
)
from tfmetrics.runtime.tf_private import in_export
from tfmetrics.runtime.tracing import is_tracing
from tfmetrics_logs.files.labels import leaves

_MOST_BUFFERED = 512


class Entry(NamedTuple):
    """One array or tensor of a stat. With `has_seeds`, its first axis is that of the seeds."""

    key: str
    values: object
    aggregation: Aggregation
    has_seeds: bool = False

    def summary(self) -> StatsSummary:
        of = summarize_seeds if self.has_seeds else summarize
        return of(self.values, self.aggregation, _argument(self.key))


def entries_of(
    key: str, value: object, aggregation: Aggregation, seeds: int = 0
) -> Iterator[Entry]:
    """An entry for each array in `value`. A dict or a named tuple gives `<key>/<its key>`.

    An array or a list of the length `seeds` has a part for each seed.
    """
    check_name(key, "key")
    for path, leaf in leaves(value):
        check_name(own_key := "/".join([key, *path]), "key")
        if isinstance(leaf, list | tuple):
            yield from _of_list(own_key, leaf, aggregation, seeds)
        elif seeds and (shape := getattr(leaf, "shape", None)) and tuple(shape[:1]) == (seeds,):
            yield Entry(own_key, leaf, aggregation, has_seeds=True)
        elif isinstance(leaf, np.ma.MaskedArray):
            yield Entry(own_key, leaf.compressed(), aggregation)
        elif leaf is not None:
            yield Entry(own_key, leaf, aggregation)


def _of_list(
    key: str, parts: Sequence[object], aggregation: Aggregation, seeds: int
) -> Iterator[Entry]:
    if seeds and len(parts) == seeds:
        yield from _of_each_seed(key, parts, aggregation)
    elif parts and set(map(type, parts)).issubset(NUMBERS):
        yield Entry(key, np.array(parts, np.float64), aggregation)
    else:
        for part in parts:
            yield from entries_of(key, part, aggregation, seeds)


def _of_each_seed(key: str, parts: Sequence[object], aggregation: Aggregation) -> Iterator[Entry]:
    """The parts may differ in their keys and sizes, except in a graph."""
    found: dict[str, list[list[object]]] = collections.defaultdict(lambda: [[] for _ in parts])
    for seed, part in enumerate(parts):
        for entry in entries_of(key, part, aggregation):
            found[entry.key][seed].append(entry.values)
    for own_key, by_seed in found.items():
        argument = _argument(own_key)
        if is_tracing():
            rows = [
                [tf.cast(as_real_tensor(v, argument), tf.float64) for v in vs] for vs in by_seed
            ]
            yield Entry(own_key, tf.stack(rows), aggregation, has_seeds=True)
            continue
        flat = [
            np.concatenate([[], *(as_floats(v, argument).ravel() for v in vs)]) for vs in by_seed
        ]
        yield Entry(own_key, padded(flat), aggregation, has_seeds=True)


def _argument(key: str) -> str:
    """What an error calls the values."""
    return f"For key {key!r}, value"


class PendingStats:
    """Holds a summary, an image or a video for each key. Any thread may use it.

    Args:
        refuse_key: raises for a key that belongs to a metric.
    """

    def __init__(self, category: str, refuse_key: Callable[[str], None]) -> None:
        self.media: dict[str, Media] = {}
        self.is_closed = False
        self._category, self._refuse_key = category, refuse_key
        self._summaries: dict[str, StatsSummary] = {}
        # Numbers that are summarised together later, for the keys that only the host records.
        self._buffers: dict[str, tuple[Aggregation, list[float]]] = {}
        self._in_graphs = GraphStats()
        self._reported: dict[str, float] = {}
        self._media_keys: set[str] = set()
        self._lock = threading.RLock()

    def add_number(self, key: str, number: float, aggregation: Aggregation) -> bool:
        """Quickly adds to a key that has values of that aggregation. Returns whether it had."""
        with self._lock:
            try:
                how, numbers = self._buffers[key]
            except (KeyError, TypeError):
                return False
            if how is not aggregation:
                return False
            numbers.append(number)
            if len(numbers) == _MOST_BUFFERED:
                self._summarize_buffer(key)
            return True

    @tf.autograph.experimental.do_not_convert
    def add(self, key: str, value: object, aggregation: Aggregation, seeds: int = 0) -> None:
        self.record(list(entries_of(key, value, as_aggregation(aggregation), seeds)))

    @tf.autograph.experimental.do_not_convert
    def record(self, entries: Sequence[Entry]) -> None:
        """Records all of them or none: now, or at each call of the function being traced."""
        if not is_tracing():
            self.merge((entry.key, entry.summary()) for entry in entries)
            return
        for entry in entries:
            self.check_stat_key(entry.key)
        if in_export():  # The loaded function will have no reporter.
            return
        if is_tracing_for_dataset():
            for key, values, aggregation, _ in entries:
                add = functools.partial(self.add, key, aggregation=aggregation)
                send_to_host(values, _argument(key), add)
            return
        with self._lock:
            self.check_open()
            self._record_in_graph(entries)

    def merge(self, summaries: Iterable[tuple[str, StatsSummary]]) -> None:
        """Adds all of them or none, each under its key."""
        listed, merged = list(summaries), dict[str, StatsSummary]()
        for key, _ in listed:
            self.check_stat_key(key)
        with self._lock:
            self.check_open()
            for key, summary in listed:
                if summary.num:
                    earlier = merged.get(key) or self.get(key)
                    self._check_aggregation(key, summary.aggregation, earlier)
                    merged[key] = earlier.merge(summary) if earlier else summary
            self._summaries.update(merged)
            for key, summary in merged.items():
                if key not in self._in_graphs.aggregations:
                    self._buffers[key] = summary.aggregation, []

    def encode_media(self, key: str, encode: Callable[[bool], Media]) -> None:
        """Adds what `encode` gives. That is told whether the key is new."""
        check_name(key, "key")
        if is_tracing():
            raise ValueError(
                f"An image or a video cannot be recorded inside a tf.function. Return {key!r} from "
                "the function, and record it outside."
            )
        self._refuse_key(key)
        if key in self.keys() or key in self._reported:
            raise ValueError(f"{key!r} is the key of a stat. Give the image or video another key.")
        try:
            self.add_media(key, encode(key not in self._media_keys))
        except (ImportError, OSError, SizeChangedError) as error:
            logging.warning("%r is left out of this report. %s", key, error)

    def add_media(self, key: str, media: Media) -> None:
        with self._lock:
            self.check_open()
            self.media[key] = media
            self._media_keys.add(key)

    def get(self, key: str) -> StatsSummary | None:
        """The summary of a key's values, or None if it has none."""
        with self._lock:
            if key in self._buffers:
                self._summarize_buffer(key)
            elif key in self._in_graphs.aggregations:
                self._take_from_graphs()
            return self._summaries.get(key)

    def latest_value(self, key: str) -> float | None:
        with self._lock:
            return summary.value if (summary := self.get(key)) else self._reported.get(key)

    def keys(self) -> list[str]:
        """The keys that have values, and the keys that a graph records."""
        with self._lock:
            return list({**self._summaries, **self._in_graphs.aggregations})

    def summaries(self) -> dict[str, StatsSummary]:
        with self._lock:
            for key in self._buffers:
                self._summarize_buffer(key)
            self._take_from_graphs()
            return dict(self._summaries)

    def replace(self, summaries: Mapping[str, StatsSummary]) -> dict[str, StatsSummary]:
        """Returns and forgets every summary, and holds `summaries` in their place."""
        with self._lock:
            taken = self.summaries()
            self._summaries, self._buffers = dict(summaries), {}
            return taken

    def take(self) -> dict[str, StatsSummary]:
        """Gives up the summaries for a report. `latest_value` keeps their values."""
        with self._lock:
            self.note_reported(taken := self.replace({}))
            return taken

    def note_reported(self, summaries: Mapping[str, StatsSummary]) -> None:
        self._reported.update({key: summary.value for key, summary in summaries.items()})

    def take_media(self) -> dict[str, Media]:
        with self._lock:
            media, self.media = self.media, {}
            return media

    def close(self) -> None:
        """Refuses further values, also those of graphs."""
        with self._lock:
            self.is_closed = True
            self._summaries, self._buffers = self.summaries(), {}
            self._in_graphs.close()

    def check_open(self) -> None:
        if self.is_closed:
            raise ValueError(
                f"The reporter {self._category!r} is closed. Use it inside its `with` block."
            )

    def check_stat_key(self, key: str) -> None:
        self._refuse_key(key)
        if key in self._media_keys:  # TensorBoard and W&B would keep only one of the two.
            raise ValueError(f"{key!r} is the key of an image or video. Give the stat another key.")

    def _summarize_buffer(self, key: str) -> None:
        aggregation, numbers = self._buffers[key]
        if numbers:
            later = summarize(np.array(numbers), aggregation, key)
            self._summaries[key] = self._summaries[key].merge(later)
            numbers.clear()

    def _take_from_graphs(self) -> None:
        for key, later in self._in_graphs.take():
            earlier = self._summaries.get(key)
            self._summaries[key] = earlier.merge(later) if earlier else later

    def _record_in_graph(self, entries: Sequence[Entry]) -> None:
        tensors = [as_real_tensor(e.values, _argument(e.key)) for e in entries]
        for key, _, aggregation, _ in entries:
            self._check_aggregation(key, aggregation, self._summaries.get(key))
        for (key, _, aggregation, has_seeds), tensor in zip(entries, tensors, strict=True):
            if key in self._buffers:
                self._summarize_buffer(key)
                del self._buffers[key]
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
