"""The values of Keras' `fit`, for a reporter."""

from collections.abc import Mapping

import tensorflow as tf

from tfmetrics.config import flag_or_none, instance_of
from tfmetrics.engine import builtins_in
from tfmetrics.report.arguments import as_floats
from tfmetrics.report.reporter import StatsReporter
from tfmetrics_logs.files.labels import leaves


class KerasCallback(tf.keras.callbacks.Callback):
    """A Keras callback that records each epoch's values as stats, under names such as "val_loss".

    A value with several elements, such as one for each class, gives the keys `<name>/<index>`. With
    a training step of your own, give the reporter `model.metrics` instead of using this.

    Args:
        reporter: The `StatsReporter` to record in. It is left open.
        write: True writes a report after each epoch, at the number of epochs so far, counting
            earlier calls of `fit` and `initial_epoch`. False leaves the reports to your training
            loop, and each has the mean of the epochs since the last. The default is False if the
            reporter has a built-in metric, such as `EnvironmentSteps`, and True otherwise.
    """

    def __init__(self, reporter: StatsReporter, *, write: bool | None = None) -> None:
        super().__init__()
        self.reporter = instance_of(StatsReporter, "reporter", reporter)
        write = flag_or_none("write", write)
        self._writes = not builtins_in(reporter.metrics) if write is None else write

    def on_epoch_end(self, epoch: int, logs: Mapping[str, object] | None = None) -> None:
        for path, value in leaves(logs or {}):
            key = "/".join(path)
            numbers = as_floats(value, f"Keras' value {key!r}").ravel()
            self.reporter.add_stat(key, numbers if numbers.size == 1 else dict(enumerate(numbers)))
        if self._writes:  # Each call of `fit` counts its epochs anew.
            self.reporter.write_stats(max(epoch, self.reporter.last_step or 0) + 1)
