"""The reporter that users hold."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping

import numpy.typing as npt
import tensorflow as tf

from tfmetrics.config import configurable
from tfmetrics.engine import seeds_of
from tfmetrics.report.actors import ActorSnapshot, check_snapshot
from tfmetrics.report.arguments import NUMBERS, as_index, check_name
from tfmetrics.report.media import image_of, video_of
from tfmetrics.report.pending import entries_of
from tfmetrics.report.pipeline import ReportPipeline
from tfmetrics.report.reading import read_metrics
from tfmetrics.report.summary import Aggregation, StatsSummary, as_aggregation
from tfmetrics.report.writers.base import Report, Writer
from tfmetrics.runtime.tracing import is_tracing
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
        metrics: object = None,
        *,
        is_training: bool = True,
    ) -> None:
        check_name(category, "category")
        self.is_training = is_training
        self.category = category
        self.metrics = [] if metrics is None else metrics
        self.seeds = seeds_of(self.metrics)
        self.__pipeline__ = ReportPipeline(category, writers, self.metrics)
        self._pending = self.__pipeline__.pending

    def add_stat(
        self, key: str, value: object, aggregation: Aggregation = Aggregation.AVERAGE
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
        if not (
            isinstance(value, NUMBERS)
            and tf.executing_eagerly()
            and self._pending.add_number(key, float(value), aggregation)
        ):
            self._pending.add(key, value, aggregation, self.seeds)

    def set_stat(self, key: str, value: object) -> None:
        """Records a value that replaces the previous one: `add_stat` with `MOST_RECENT`.

        A report has the value of the last replica, and with several workers that of the chief.

        Args:
            key: As for `add_stat`.
            value: As for `add_stat`. The last element of an array is kept.
        """
        self.add_stat(key, value, Aggregation.MOST_RECENT)

    def add_image(self, key: str, array: npt.ArrayLike) -> None:
        """Records an image for the next report, replacing any unreported image of the same key.

        TensorBoard, W&B, MLflow and the `media/` folder of a `Run` get it as a PNG.

        Args:
            key: One line of text. It must differ from the keys of the stats and metrics.
            array: `[H, W]`, or `[H, W, C]` with 1, 3 or 4 channels. Integers go from 0 to 255, and
                floats from 0 to 1. Other values are clipped, but a key's first image is refused if
                it is far outside that range. A side has at most 8,192 pixels.
        """
        self._pending.encode_media(key, functools.partial(image_of, array, f"The image {key!r}"))

    def add_video(self, key: str, frames: Iterable[npt.ArrayLike], fps: float = 30) -> None:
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
        self._pending.encode_media(
            key, functools.partial(video_of, frames, fps, f"the video {key!r}")
        )

    def record_environment_stats(
        self, stats: Mapping[str, Iterable[tuple[object, Aggregation]]], worker_id: int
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
        self._pending.record(entries)

    def get_stats_summaries(self, key: str) -> StatsSummary:
        """Summarises the values of a stat since the last report.

        Args:
            key: The stat's key.

        Returns:
            A `StatsSummary`, whose `num` is 0 if there are no values.
        """
        return self._pending.get(key) or StatsSummary()

    def stat_keys(self) -> list[str]:
        """Lists the stats that may have had values since the last report.

        Returns:
            The keys that have values, and those that a `tf.function` records.
        """
        return self._pending.keys()

    def latest_value(self, key: str) -> float | None:
        """Looks up the newest value of a stat or a metric.

        Args:
            key: The key of a stat or a metric. For any key that is not a stat's, the metrics are
                read, so every worker must make the call.

        Returns:
            The stat's value since the last report, or else its last reported value, or else the
            metric's current value, or else None.
        """
        if (value := self._pending.latest_value(key)) is not None:
            return value
        readings = read_metrics(self.metrics)
        return next((reading.summary().value for reading in readings if reading.key == key), None)

    def add_property(self, key: str, value: object) -> None:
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
        self.__pipeline__.write_property(key, masked(key, value))

    def write_stats(self, step: npt.ArrayLike) -> Report:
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
        return self.__pipeline__.write(as_index(step, "step"), self.is_training)

    def drain(self) -> ActorSnapshot:
        """Moves an actor's stats and metrics into a snapshot, for the learner's `merge`.

        Afterwards the metrics are empty and the counters are 0. Episodes in progress continue, and
        are in a later snapshot. Properties and episode logs are not included. The actor may have
        replicas, but cannot span several workers.

        A metric of your own must declare `merge_rules`, which maps the name of each attribute that
        holds a variable to "sum", "max" or "min". This method calls its `reset()`.

        Returns:
            A small dict of JSON values.
        """
        return self.__pipeline__.drain()

    def merge(self, snapshot: ActorSnapshot) -> None:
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
        self.__pipeline__.merge(snapshot)

    @property
    def last_step(self) -> int | None:
        """The step of the last report or resume, or None before the first."""
        return self.__pipeline__.step

    def resume(self, step: npt.ArrayLike) -> None:
        """Rewinds the logs to `step`, after you have restored a checkpoint of your own.

        Reports after that step move to the folder `earlier/`. `CheckpointCallback` and `Run` do
        this for you.

        Args:
            step: The restored step. With 0, the run starts afresh: the reports of earlier processes
                move, and this reporter's own stay.
        """
        self.__pipeline__.resume(as_index(step, "step"))

    def close(self) -> None:
        """Reports any stats recorded since the last report, and closes the writers.

        That report is at the step of the last one or, if reports have been at the count of an
        `EnvironmentSteps`, at its current count. There is no such report if an error ends the
        `with` block. With several workers, every worker must call this.
        """
        self.__pipeline__.close(self.is_training)

    def __enter__(self) -> StatsReporter:
        return self

    def __exit__(self, *exception: object) -> None:
        self.__pipeline__.reports_at_close &= exception[0] is None
        self.close()
