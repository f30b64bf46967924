"""Reports and properties as TensorBoard events.

Events bypass `tf.summary`, so that no recording condition or default writer of the caller can drop
them, and so that a full disk leaves no partial record.
"""

import os
import tempfile
import textwrap
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.histogram.metadata import create_summary_metadata
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.image.metadata import create_summary_metadata as image_metadata
from tensorboard.plugins.scalar.summary_v2 import scalar_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.util.tensor_util import make_tensor_proto

from tfmetrics.config import configurable
from tfmetrics.report.logfile import events
from tfmetrics.report.logfile.log_file import LogFile
from tfmetrics.report.media import Media
from tfmetrics.report.summary import Aggregation, StatsSummary
from tfmetrics.report.writers.base import SPREAD, Report
from tfmetrics_logs.files.append_file import local_path
from tfmetrics_logs.files.labels import PROPERTY_TAG, Properties, leaves
from tfmetrics_logs.files.log_format import CONTINUES, OUR_EVENT_FILES
from tfmetrics_logs.files.replace import naming_errors, replacing
from tfmetrics_logs.files.strict_json import strict_json

# TensorBoard keeps the first hyperparameters that it meets, so they have a file of their own that
# is read first and is replaced as they change.
_HPARAMS_FILE = "events.out.tfevents.0.hparams"
_LONGEST_HPARAM = 200
_SCALAR = scalar_pb("", 0.0)


@configurable
class TensorBoardWriter:
    """Writes scalars, histograms, images, videos and properties for TensorBoard.

    Metrics appear under their prefix, which is `Metrics/` by default, properties under
    `Properties/`, and stats under their keys. Scalars are float32. The scalar `<tag>/non_finite`
    counts a histogram's NaN and infinite values.

    Properties also fill the HParams view, except values of several lines or over 200 characters.
    Nested keys are joined by `/`, and lists become text. A running TensorBoard shows later
    properties there once it is restarted. If a resumed run changes a property, the curve keeps its
    label and the new value appears beside it, as in `learning_rate after step 5000`.

    Args:
        dir: A local folder. Each category is the TensorBoard run `<dir>/<category>`, which is
            locked at its first write.

    Attributes:
        path: The absolute path of the folder.
    """

    def __init__(self, dir: str | os.PathLike[str]) -> None:
        self.path = local_path(dir, "dir")
        self._mutex = threading.Lock()
        self._runs: dict[str, _EventLog] = {}

    def open(self) -> None:
        """Creates the folder and checks that it is writable, before any write."""
        with naming_errors(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=self.path, prefix=".").close()

    def write(self, report: Report) -> None:
        event = Event(wall_time=report.time, step=report.step, summary=Summary())
        for key, summary in report.stats.items():
            for part in _summaries(report.tags.get(key, key), summary):
                event.summary.MergeFrom(part)
        for key, spread in report.spreads().items():
            event.summary.MergeFrom(_scalar(f"{report.tags.get(key, key)}/{SPREAD}", spread))
        for key, media in report.media.items():
            event.summary.MergeFrom(_image(key, media))
        self.__log__(report.category).add(event)

    def write_property(self, category: str, key: str, value: object) -> None:
        if not isinstance(value, str):
            value = strict_json(value, indent=2, ensure_ascii=False)
        # TensorBoard renders text as Markdown, where only an indented block is shown as it is.
        self.__log__(category).add_property(key, textwrap.indent(_encodable(value), "    "))

    def resume(self, category: str, step: int) -> None:
        """Moves later reports to `earlier/`. The reporter calls this when its run is rewound.

        Args:
            category: The category whose reports move.
            step: The step of the last reports that stay, or 0 for a fresh run.
        """
        self.__log__(category).resume("", step)

    def __log__(self, category: str) -> "_EventLog":
        """The log that a restore rewinds. Each category has its own."""
        with self._mutex:
            if category not in self._runs:
                run = self.path / category
                if ".." in run.parts or not run.is_relative_to(self.path):
                    raise ValueError(
                        f"category must name a folder inside {self.path}, got {category!r}."
                    )
                self._runs[category] = _EventLog(run)
            return self._runs[category]

    def close(self) -> None:
        """Releases the event files. A later write opens them again."""
        with self._mutex:
            for run in self._runs.values():
                run.close()


class _EventLog(LogFile):
    """Our events in the folder `path`, and hyperparameters in line with their properties.

    The files that other programs write there are left alone. TensorBoard reads any file with
    "tfevents" in its name, so those in `earlier/` have another.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path, events.EventFormat(), name=path / "events.pb")
        self._labels: Properties | None = None

    def add(self, event: Event) -> None:
        self.append([events.event_row(events.framed(event))])

    def add_property(self, key: str, block: str) -> None:
        with self.mutex:
            step = self.last_step()
            labels = self._labels or self._read_labels()
            # A tag keeps the kind of its first value, so the bare key would hide a stat.
            summary = text_pb(PROPERTY_TAG + key, block)
            summary.value[0].metadata.display_name = CONTINUES if self.continues_a_run else ""
            self.add(Event(wall_time=time.time(), summary=summary))
            labels.add_summary(summary.value[0], step)
            self._write_hparams(labels)

    def locate(self) -> Path:
        return max(self.path.glob(OUR_EVENT_FILES), default=events.new_event_file(self.path))

    def after_moving(self) -> None:
        """A TensorBoard that is running reads a file again only if it has a new name."""
        self.file = self.file.rename(events.new_event_file(self.path))
        self._write_hparams(self._read_labels())

    def _read_labels(self) -> Properties:
        labels, step = Properties(), None
        for row in self.format.forwards(self.file):
            if row.step is None:
                labels.add_summary(events.event_of(row.content).summary.value[0], step)
            else:
                step = row.step
        return labels

    def _write_hparams(self, labels: Properties) -> None:
        self._labels, path = labels, self.path / _HPARAMS_FILE
        hparams = dict(_hparams(labels.values))
        if not hparams:
            path.unlink(missing_ok=True)
            return
        event = Event(wall_time=time.time(), summary=hparams_pb(hparams))
        with replacing(path, locked=True) as file:
            file.write(events.file_header() + events.framed(event))


def _hparams(properties: object) -> Iterator[tuple[str, float | str]]:
    """The leaves that fit into a cell of the HParams table."""
    for path, value in leaves(properties):
        name = _encodable("/".join(path))
        if isinstance(value, float) or (isinstance(value, int) and abs(value) <= 2**53):
            yield name, value
            continue
        text = value if isinstance(value, str) else strict_json(value, ensure_ascii=False)
        if len(text) <= _LONGEST_HPARAM and "\n" not in text:
            yield name, _encodable(text)


def _encodable(text: str) -> str:
    """Spells out the surrogates that stand for the bytes of a path or argument outside UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def _summaries(tag: str, summary: StatsSummary) -> Iterator[Summary]:
    if summary.aggregation is not Aggregation.HISTOGRAM:
        yield _scalar(tag, summary.value)
        return
    buckets = summary.buckets
    if len(buckets):
        metadata = create_summary_metadata(display_name=None, description=None)
        tensor = make_tensor_proto(buckets)
        yield Summary(value=[Summary.Value(tag=tag, metadata=metadata, tensor=tensor)])
    if non_finite := summary.num - buckets[:, 2].sum():
        yield _scalar(f"{tag}/non_finite", non_finite)


def _image(tag: str, media: Media) -> Summary:
    """TensorBoard has no player for videos, but shows a GIF among its images."""
    metadata = image_metadata(display_name=None, description=None)
    # The first two strings are for the width and the height, which it does not read.
    tensor = make_tensor_proto([b"", b"", media.preview])
    return Summary(value=[Summary.Value(tag=tag, metadata=metadata, tensor=tensor)])


def _scalar(tag: str, value: float) -> Summary:
    summary = Summary()
    summary.CopyFrom(_SCALAR)  # Ten times as quick as making one.
    summary.value[0].tag = tag
    # TensorBoard's scalars are float32, where the largest values show as infinity.
    with np.errstate(over="ignore"):
        summary.value[0].tensor.float_val[0] = np.float32(value)
    return summary
