"""Gathers stats over an interval, and closes it into a report for the writers."""

from __future__ import annotations

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
from absl import logging

from tfmetrics.config import configurable
from tfmetrics.engine import handles_in, seeds_of
from tfmetrics.report.actors import Snapshot, check_snapshot
from tfmetrics.report.arguments import NUMBERS, as_index, check_name
from tfmetrics.report.graph_stats import is_tracing, is_tracing_for_dataset, send_to_host
from tfmetrics.report.interval import Entry, Interval, entries_of
from tfmetrics.report.logfile.log_file import LogFile, Position
from tfmetrics.report.media import Media, SizeChangedError, image_of, video_of
from tfmetrics.report.metric_keys import MetricKeys
from tfmetrics.report.metrics_interval import Closed, MetricsInterval
from tfmetrics.report.reading import read_metrics
from tfmetrics.report.record import Report, Writer
from tfmetrics.report.reward_per_step import KEY as REWARD_PER_STEP
from tfmetrics.report.summary import Aggregation, StatsSummary, as_aggregation, as_json, from_json
from tfmetrics.report.workers import Workers
from tfmetrics.report.writer_group import WriterGroup
from tfmetrics.runtime.distribute import is_chief
from tfmetrics.runtime.tf_private import in_export
from tfmetrics_logs.files.secrets import masked


@configurable
class StatsReporter:
    """Collects stats, and sends them to writers together with the values of the metrics.

    A stat is any number that you record under a key, such as a loss. Each report covers the values
    recorded since the previous report. Any thread may record, and memory grows only with the number
    of keys. Use the reporter in a `with` block, or call `close`.

    A reporter adds nothing to a step of the metrics, and may be made at any time. With several
    workers, make it in the strategy's scope on each. Once a reset has cut an episode off, reports
    have the running count "DroppedEpisodes".

    Args:
        category: The name of this stream of reports, such as "train".
        writers: A list of `Writer`s. With several workers, only the chief uses them.
        metrics: A `MetricSet` or a list of metrics, to read at each report. Metrics of other
            libraries, such as a Keras `Mean`, need a `name`, a `result()` and a reset method. A
            result that is a dict gives the keys `<name>/<its key>`. A report resets only the
            metrics with `buffer_size="report"`, which can have only one open reporter.
        is_training: Whether the agent is learning. The console shows this.

    Attributes:
        category: As given.
        metrics: As given, or an empty list.
        is_training: As given. You may change it between reports.
        seeds: The number of seeds in a `Run` that has many, or else 0.
    """

    def __init__(
        self,
        category: str,
        writers: Iterable[Writer],
        metrics: Any = None,
        *,
        is_training: bool = True,
    ) -> None:
        check_name(category, "category")
        self.is_training = is_training
        self.category = category
        self.metrics = [] if metrics is None else metrics
        self.seeds, self.reports_at_close = seeds_of(self.metrics), True
        scopes = (handle.replicas for handle in handles_in(self.metrics))
        self._workers = Workers(
            "StatsReporter", next((r for r in scopes if r and r.strategy), None)
        )
        self._metric_keys = MetricKeys(self.metrics, can_read=self._workers.is_alone)
        self._interval = Interval()
        self._media: dict[str, Media] = {}
        self._media_keys: set[str] = set()
        self._reported: dict[str, float] = {}
        self._last_report: Report | None = None
        self._step: int | None = None  # The step of the last report or resume.
        self._has_just_resumed = self._closed = False
        self._stats_lock = threading.Lock()
        self._writing_lock = threading.RLock()  # Separate, since writing waits for disks.
        with contextlib.ExitStack() as resources:
            self._metrics_interval = MetricsInterval(self.metrics, self._workers)
            resources.callback(self._metrics_interval.close)
            self._writers = WriterGroup(category, writers, active=is_chief())
            resources.callback(self._writers.close)
            self._resources = resources.pop_all()

    def add_stat(
        self, key: str, value: Any, aggregation: Aggregation = Aggregation.AVERAGE
    ) -> None:
        """Records values for the next report.

        Inside a `tf.function`, every call of the function records: in loops and branches, under
        `jit_compile=True`, and on each replica. In `Dataset.map` every value counts too, but is
        copied to the host at once, which is slower. Other threads may record and report meanwhile.
        These limits apply inside a `tf.function`:

        - `tf.vectorized_map` and `tf.compat.v1` graphs are refused.
        - A `HISTOGRAM` is compiled again for each shape of its values.
        - A function that `tf.saved_model.save` exports records nothing once it is loaded.
        - Calling the function after `close` is an error. Under XLA or with a GPU that cannot be
          checked, and the values are dropped.

        Args:
            key: One line of text. It must differ from the keys of the metrics, images and videos.
            value: A number, or a NumPy, TensorFlow, JAX or PyTorch array of any shape, whose every
                element counts unless it is masked. A dict or a named tuple gives the keys
                `<key>/<its key>`, and a list counts as its items. None records nothing.
            aggregation: How the values become one. It cannot change for a key until the next
                report, or at all once a `tf.function` records the key.
        """
        if type(value) in NUMBERS and tf.executing_eagerly():
            with self._stats_lock:
                if self._interval.add_number(key, float(value), aggregation):
                    return
        self._add_any(key, value, aggregation)

    def set_stat(self, key: str, value: Any) -> None:
        """Records a value that replaces the previous one: `add_stat` with `MOST_RECENT`.

        A report has the value of the last replica, and with several workers that of the chief.

        Args:
            key: As for `add_stat`.
            value: As for `add_stat`. The last element of an array is kept.
        """
        self.add_stat(key, value, Aggregation.MOST_RECENT)

    def add_image(self, key: str, array: Any) -> None:
        """Records an image for the next report, replacing any unreported image of the same key.

        TensorBoard, W&B, MLflow and the `media/` folder of a `Run` get it as a PNG.

        Args:
            key: One line of text. It must differ from the keys of the stats and metrics.
            array: `[H, W]`, or `[H, W, C]` with 1, 3 or 4 channels. Integers go from 0 to 255, and
                floats from 0 to 1. Other values are clipped, but a key's first image is refused if
                it is far outside that range. A side has at most 8,192 pixels.
        """
        self._encode(key, functools.partial(image_of, array, f"The image {key!r}"))

    def add_video(self, key: str, frames: Any, fps: float = 30) -> None:
        """Records a video for the next report, replacing any unreported video of the same key.

        W&B, MLflow and the `media/` folder of a `Run` get it as H.264 in an MP4 file. TensorBoard
        cannot play that, and gets a GIF of at most 320 pixels a side, sped up to fit in 200 frames.
        Without the `video` extra, there is a warning and no video.

        Args:
            key: As for `add_image`.
            frames: A `[T, H, W, C]` array, or any iterable of images as for `add_image`. Frames are
                encoded one at a time, so a generator of any length takes bounded memory. If they
                change size, there is a warning and no video.
            fps: Frames per second.
        """
        self._encode(key, functools.partial(video_of, frames, fps, f"the video {key!r}"))

    def add_media(self, key: str, media: Media) -> None:
        """Internal: records an image or a video that is already encoded."""
        with self._stats_lock:
            self._check_open()
            self._media[key] = media
            self._media_keys.add(key)

    @property
    def has_media_to_report(self) -> bool:
        """Internal: whether an image or a video calls for a report now.

        Never with several workers, since they must all report together.
        """
        return bool(self._media) and self._workers.is_alone

    def show_reward_per_step(self, is_shown: bool) -> None:
        """Internal: whether reports have "RewardPerStep" until an episode has finished."""
        self._metrics_interval.show_reward_per_step(is_shown)

    def stat_keys(self) -> list[str]:
        """Internal: the keys that may have had values since the last report."""
        with self._stats_lock:
            return self._interval.keys()

    def record_environment_stats(
        self, stats: Mapping[str, Iterable[tuple[Any, Aggregation]]], worker_id: int
    ) -> None:
        """Records the stats that an environment sent. If any is invalid, none is recorded.

        Args:
            stats: `{key: [(value, aggregation), ...]}`, as a `StatsSideChannel` gives them.
            worker_id: The index of the environment's process. `MOST_RECENT` values count only from
                worker 0, since the processes have no common order.
        """
        is_first_worker = as_index(worker_id, "worker_id") == 0
        try:
            triples = [(key, value, how) for key, pairs in stats.items() for value, how in pairs]
        except (AttributeError, TypeError, ValueError) as error:
            raise ValueError(
                f"stats must be {{key: [(value, aggregation), ...]}}, got {stats!r}."
            ) from error
        entries = [
            entry for k, v, how in triples for entry in entries_of(k, v, as_aggregation(how))
        ]
        if not is_first_worker:
            entries = [e for e in entries if e.aggregation is not Aggregation.MOST_RECENT]
        self._record(entries)

    def get_stats_summaries(self, key: str) -> StatsSummary:
        """Summarises the values of a stat since the last report.

        Args:
            key: The stat's key.

        Returns:
            A `StatsSummary`, whose `num` is 0 if there are no values.
        """
        with self._stats_lock:
            return self._interval.get(key) or StatsSummary()

    def latest_value(self, key: str) -> float | None:
        """Looks up the newest value of a stat or a metric.

        Args:
            key: The key of a stat or a metric. For any key that is not a stat's, the metrics are
                read, so every worker must make the call.

        Returns:
            The stat's value since the last report, or else its last reported value, or else the
            metric's current value, or else None.
        """
        with self._stats_lock:
            if summary := self._interval.get(key):
                return summary.value
            if key in self._reported:
                return self._reported[key]
        readings = read_metrics(self.metrics)
        return next((reading.summary().value for reading in readings if reading.key == key), None)

    def add_property(self, key: str, value: Any) -> None:
        """Writes a fact about the run, such as its hyperparameters, to the writers at once.

        Text that is named like a secret, such as `api_key`, `hf_token` or `password`, is written as
        `***`. That holds at any depth of a dict, in a header's pair, and inside text such as a gin
        config or a command line. So are a URL's password or token, and a webhook. Numbers are not
        masked, nor are names such as `max_tokens` and `best_key`.

        Args:
            key: One line of text.
            value: Text, a number, or dicts and lists of those. A dataclass or an
                `argparse.Namespace` gives its fields, except those with `repr=False`.
        """
        check_name(key, "key")
        with self._writing():
            self._writers.call("write_property", self.category, key, masked(key, value))

    def write_stats(self, step: Any) -> Report:
        """Sends a report to the writers, and clears the stats.

        A stat or metric with no values is left out. NaN and infinity are written as they are. Call
        this outside any `tf.function`. With several workers, every worker must call it, and the
        report covers them all.

        If a writer raises, the others still get the report; then the first error is raised and any
        others are logged. An `OSError`, such as a full disk, gives only a warning, and that writer
        gets the report again before the next one, at a checkpoint and at `close`. It is raised if
        it has lasted ten minutes, or at `close`.

        Args:
            step: An integer scalar, not below the step of the last report.

        Returns:
            The `Report` that was written.
        """
        if is_tracing():
            raise ValueError("write_stats must be called outside any tf.function.")
        step = as_index(step, "step")
        with self._writing():
            if (start := self._metrics_interval.start_of(step)) is not None:
                self.resume(start)
            if self._step is not None and step < self._step:
                raise ValueError(
                    f"step is {step}, but {self.category!r} has reached {self._step}, and steps "
                    "cannot decrease in a log. If you have restored a checkpoint, call "
                    "resume(step) first. For another kind of step, use a reporter of another "
                    "category."
                )
            with self._metrics_interval.closing() as closed:
                stats = self._take_stats()
            last = self._last_report
            if last and last.step == step and self._writers.is_behind and not stats:
                self._writers.write()  # The caller is trying again.
                return last
            return self._write(step, stats, closed)

    def drain(self) -> Snapshot:
        """Moves an actor's stats and metrics into a snapshot, for the learner's `merge`.

        Afterwards the metrics are empty and the counters are 0. Episodes in progress continue, and
        are in a later snapshot. Properties and episode logs are not included. The actor may have
        replicas, but cannot span several workers.

        A metric of your own must declare `merge_rules`, which maps the name of each attribute that
        holds a variable to "sum", "max" or "min". This method calls its `reset()`.

        Returns:
            A small dict of JSON values.
        """

        def take_stats() -> dict[str, StatsSummary]:
            with self._stats_lock:
                return self._interval.replace({})

        with self._writing():
            return self._metrics_interval.drain(take_stats)

    def merge(self, snapshot: Snapshot) -> None:
        """Adds an actor's snapshot, as if its steps and stats had just been recorded here.

        Counters, and metrics with `buffer_size=None` or "report", combine exactly. Windows take the
        episodes in order of arrival. Stats combine by their aggregation. `MOST_RECENT` keeps the
        last value to arrive, as does a bandit metric of the newest step.

        The actor's metrics must have the same names, classes and settings as this reporter's, and
        its stats the same aggregations. Otherwise this raises and adds nothing. Batch sizes may
        differ, and Keras metrics may be on the learner alone.

        The learner may also take steps itself, merge in another thread, have replicas and be
        drained in its turn. If it spans several workers, each merges the snapshots that reach it,
        and only built-in metrics can be merged.

        Early stopping and `best_key` ignore a merged metric until the first report whose actors,
        which are those heard since the report before, have finished an episode in every
        environment.

        Args:
            snapshot: What `drain` returned. Merging it twice counts it twice.
        """
        check_snapshot(snapshot)
        stats = [(key, from_json(fields)) for key, fields in snapshot["stats"].items()]
        for key, _ in stats:
            self._check_stat_key(key)
        with self._writing(), self._metrics_interval.merging(snapshot), self._stats_lock:
            self._interval.merge(stats)

    @property
    def last_step(self) -> int | None:
        """The step of the last report or resume, or None before the first."""
        return self._step

    def resume(self, step: Any) -> None:
        """Rewinds the logs to `step`, after you have restored a checkpoint of your own.

        Reports after that step move to the folder `earlier/`. `CheckpointCallback` and `Run` do
        this for you.

        Args:
            step: The restored step. With 0, the run starts afresh: the reports of earlier processes
                move, and this reporter's own stay.
        """
        step = as_index(step, "step")
        with self._writing():
            if not (self._has_just_resumed and step == self._step):
                self._writers.write()
                self._writers.call("resume", self.category, step)
                self._note_step(step, is_resume=True)

    def logs(self) -> list[LogFile]:
        """Internal: the log files of the writers, which a restore rewinds."""
        return [] if self._closed else self._writers.logs()

    def progress(self) -> dict[str, Any]:
        """Internal: the last step, and all workers' unreported stats, as JSON."""
        with self._writing_lock:
            self._writers.write()
            with self._stats_lock:
                own = self._interval.summaries()
            stats = {key: as_json(summary) for key, summary in self._of_all_workers(own).items()}
            return {"step": self._step, "stats": stats, "dropped": self._metrics_interval.dropped()}

    def go_back(
        self, progress: Mapping[str, Any], positions: Mapping[Path, Position], run_step: int
    ) -> None:
        """Internal: rewinds to a checkpoint's `progress` and log `positions`, at `run_step`."""
        with self._writing():
            was_reported = self._writers.go_back(positions, progress["step"] or 0, run_step)
            left = {} if was_reported or self._workers.index else progress
            stats = left.get("stats", {})
            self._metrics_interval.restore_dropped(progress.get("dropped", 0))
            with self._stats_lock:
                self._interval.replace({key: from_json(fields) for key, fields in stats.items()})
            self._note_step(progress["step"], is_resume=True)

    def close(self) -> None:
        """Reports any stats recorded since the last report, and closes the writers.

        That report is at the step of the last one or, if reports have been at the count of an
        `EnvironmentSteps`, at its current count. There is no such report if an error ends the
        `with` block. With several workers, every worker must call this.
        """
        with self._writing_lock:
            with self._stats_lock:
                if self._closed:
                    return
                self._closed = True
                self._interval.close()
            with self._resources:
                stats = self._take_stats() if self.reports_at_close else {}
                if stats or (self.reports_at_close and self._workers.chiefs(bool(self._media))):
                    step = self._metrics_interval.step_after(self._step)
                    if (start := self._metrics_interval.start_of(step)) is not None:
                        self._writers.call("resume", self.category, start)
                    self._write(step, stats, Closed([]))

    def __enter__(self) -> StatsReporter:
        return self

    def __exit__(self, *exception: object) -> None:
        self.reports_at_close &= exception[0] is None
        self.close()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        with self._writing_lock:
            self._check_open()
            yield

    def _check_open(self) -> None:
        if self._closed:
            raise ValueError(
                f"The reporter {self.category!r} is closed. Use it inside its `with` block."
            )

    def _encode(self, key: str, encode: Callable[[bool], Media]) -> None:
        check_name(key, "key")
        if is_tracing():
            raise ValueError(
                f"An image or a video cannot be recorded inside a tf.function. Return {key!r} from "
                "the function, and record it outside."
            )
        self._metric_keys.refuse(key)
        if key in self.stat_keys() or key in self._reported:
            raise ValueError(f"{key!r} is the key of a stat. Give the image or video another key.")
        try:
            self.add_media(key, encode(key not in self._media_keys))
        except (ImportError, OSError, SizeChangedError) as error:
            logging.warning("%r is left out of this report. %s", key, error)

    def _check_stat_key(self, key: str) -> None:
        self._metric_keys.refuse(key)
        if key == REWARD_PER_STEP:  # The program's own wins.
            self.show_reward_per_step(False)
        if key in self._media_keys:  # TensorBoard and W&B would keep only one of the two.
            raise ValueError(f"{key!r} is the key of an image or video. Give the stat another key.")

    @tf.autograph.experimental.do_not_convert
    def _add_any(self, key: str, value: Any, aggregation: Aggregation) -> None:
        self._record(list(entries_of(key, value, as_aggregation(aggregation), self.seeds)))

    @tf.autograph.experimental.do_not_convert
    def _record(self, entries: list[Entry]) -> None:
        for entry in entries:
            self._check_stat_key(entry.key)
        if is_tracing() and in_export():  # The loaded function will have no reporter.
            return
        if is_tracing_for_dataset():
            for key, values, aggregation, _ in entries:
                record = functools.partial(self.add_stat, key, aggregation=aggregation)
                send_to_host(values, f"For key {key!r}, value", record)
            return
        with self._stats_lock:
            self._check_open()
            self._interval.record(entries)

    def _take_stats(self) -> dict[str, StatsSummary]:
        with self._stats_lock:
            stats = self._interval.replace({})
            self._reported.update({key: summary.value for key, summary in stats.items()})
        stats = self._of_all_workers(stats)
        self._reported.update({key: summary.value for key, summary in stats.items()})
        return stats

    def _of_all_workers(self, own: dict[str, StatsSummary]) -> dict[str, StatsSummary]:
        """The chief's values count as the most recent."""
        if self._workers.is_alone:
            return own
        merged: dict[str, StatsSummary] = {}
        for stats in self._workers.gather({key: as_json(each) for key, each in own.items()}):
            for key, fields in stats.items():
                merged[key] = from_json(fields).merge(merged.get(key, StatsSummary()))
        return merged

    def _write(self, step: int, stats: dict[str, StatsSummary], closed: Closed) -> Report:
        readings = closed.readings
        for reading in readings:
            if reading.key in stats:  # A metric of one number has turned into several.
                stats[f"{reading.key} (stat)"] = stats[reading.key]
            stats[reading.key] = reading.summary()
        tags = {reading.key: reading.tag for reading in readings}
        is_fair = {each.key: closed.is_fair or not each.favours_short for each in readings}
        with self._stats_lock:
            media, self._media = self._media, {}
        report = Report(
            *(self.category, step, time.time(), stats, self.is_training),
            *(closed.returns, tags, is_fair, media, closed.absent),
            frozenset(reading.key for reading in readings if reading.of_episodes),
        )
        self._last_report = report
        self._note_step(step, is_resume=False)
        self._writers.write(report)
        return report

    def _note_step(self, step: int | None, is_resume: bool) -> None:
        self._step, self._has_just_resumed = step, is_resume
        self._metrics_interval.note_step()
