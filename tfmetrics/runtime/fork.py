"""A forked child inherits TensorFlow without its threads, and would wait for them for ever."""

import os
import weakref
from typing import Protocol

from tfmetrics.runtime import tf_private

_REMEDY = (
    'Start the process with "spawn", or keep the metric in the parent: put RecordMetrics around '
    "an AsyncVectorEnv, not inside its workers."
)


class Inherited(Protocol):
    def after_fork(self) -> None: ...


listeners: "weakref.WeakSet[Inherited]" = weakref.WeakSet()
_lacks_threads = False


def check_tensorflow_runs() -> None:
    if _lacks_threads:
        raise RuntimeError(
            "This metric needs TensorFlow, which hangs in a process forked after it has started. "
            + _REMEDY
        )


def refuse_update() -> None:
    raise RuntimeError(
        "This metric was made before a fork, so the parent process would never see this step. "
        + _REMEDY
    )


def _in_child() -> None:
    global _lacks_threads
    _lacks_threads = tf_private.has_started()
    for listener in listeners:
        listener.after_fork()


if hasattr(os, "register_at_fork"):  # Windows cannot fork.
    os.register_at_fork(after_in_child=_in_child)
