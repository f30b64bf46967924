"""The values of Keras' `fit`, for a reporter."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfmetrics.config import flag_or_none
from tfmetrics.engine import slots_in
from tfmetrics.report.arguments import as_floats
from tfmetrics.report.reporter import StatsReporter


class KerasCallback(tf.keras.callbacks.Callback):
    """Records each epoch's values of `model.fit` as stats, under Keras' names such as "val_loss".

    A value of several numbers, such as a score for each class, gives the keys `<name>/<index>`.

    Args:
        reporter: it is left open.
        write: whether to write a report after each epoch, at the number of epochs so far. By
            default it does, unless the reporter has metrics of an environment: then the training
            loop writes the reports, and each has the mean of the epochs since the last.
    """

    def __init__(self, reporter: StatsReporter, *, write: bool | None = None) -> None:
        super().__init__()
        if not isinstance(reporter, StatsReporter):
            raise ValueError(f"reporter must be a tfmetrics.StatsReporter, but is {reporter!r}.")
        write = flag_or_none("write", write)
        self.reporter = reporter
        self._writes = not slots_in(reporter.metrics) if write is None else write

    def on_epoch_end(self, epoch: int, logs: Mapping[str, Any] | None = None) -> None:
        """Keras calls this."""
        for key, value in (logs or {}).items():
            self.reporter.add_stat(key, _by_element(key, value))
        if self._writes:  # Each call of `fit` counts its epochs anew.
            self.reporter.write_stats(max(epoch, self.reporter.last_step or 0) + 1)


def _by_element(key: str, value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _by_element(key, part) for name, part in value.items()}
    numbers = as_floats(value, f"Keras' value {key!r}").ravel()
    return numbers if numbers.size == 1 else dict(enumerate(numbers))
