"""What every callback is."""

import enum
import json
from typing import Any, TypeVar

from tfmetrics.report.reporter import StatsReporter
from tfmetrics.runtime.tf_private import PythonState
from tfmetrics.training.callbacks.state import RunState
from tfmetrics.training.state.loading import from_json
from tfmetrics.training.state.tree import Entries, Node
from tfmetrics.training.state.walk import to_json

FORMAT_VERSION = 4

_T = TypeVar("_T")


class Stage(enum.IntEnum):
    """When a callback acts. Each stage uses the results of those before it."""

    RECORD = enum.auto()
    EVALUATE = enum.auto()
    REPORT = enum.auto()
    DRAW = enum.auto()
    DECIDE = enum.auto()
    SAVE = enum.auto()


class Callback(PythonState):
    """The base class of callbacks. Override the hooks that you need; by default they do nothing.

    Any hook may call `state.request_stop`. A callback is also a context manager: `__enter__` and
    `__exit__` are called around the whole run, however it ends.

    If a hook raises once the run has begun, the other callbacks still get that hook, and the run is
    reported and saved before the error ends it. After a `FloatingPointError` nothing is saved, so
    raise that if you find the weights ruined.

    A callback works without a `CallbackManager` too, in a single process. Make a `RunState`, enter
    the callback and call its hooks yourself, with `state.advance` before each `on_iteration_end`.
    To save its state, add it to the trackables of a `CheckpointCallback`, or to any
    `tf.train.Checkpoint`, even an asynchronous one.

    Attributes:
        reporter: The `StatsReporter` that the callback records in, or None.
    """

    reporter: StatsReporter | None = None
    hook_stage: Stage | None = None

    def on_run_begin(self, state: RunState) -> None:
        """Called once, after any checkpoint has been restored.

        Args:
            state: The run's `RunState`.
        """

    def on_iteration_begin(self, state: RunState) -> None:
        """Called before each iteration.

        Args:
            state: The run's `RunState`.
        """

    def on_iteration_end(self, state: RunState) -> None:
        """Called after each iteration.

        Args:
            state: The run's `RunState`, whose counts include that iteration.
        """

    def on_run_end(self, state: RunState) -> None:
        """Called once at the end, unless an error or a second signal ended the run.

        Args:
            state: The run's `RunState`.
        """

    def __enter__(self: _T) -> _T:
        return self

    def __exit__(self, *exception: object) -> None:
        """Called however the run ends."""

    def get_state(self) -> dict[str, Any]:
        """Gives the state to save in checkpoints.

        Returns:
            A dict of numbers, text, arrays, and dicts and lists of those.
        """
        return {}

    def set_state(self, saved: dict[str, Any]) -> None:
        """Restores the state from a checkpoint.

        Args:
            saved: What `get_state` returned.
        """

    def logs_to_rewind(self) -> list[object]:
        """Names the logs that a checkpoint covers, and that a resume rewinds.

        Returns:
            A list of `StatsReporter`s and `EpisodeLog`s. By default it has `reporter`, if any.
        """
        return [] if self.reporter is None else [self.reporter]

    def expected_scores(self, state: RunState) -> dict[str, str | None]:
        """Names the keys that the callback will put into `RunState.scores`, if it knows them.

        A run then does not warn that one of them is late, and refuses a `best_key` or early
        stopping that follows one in the wrong direction.

        Args:
            state: The run's `RunState`, before the run begins.

        Returns:
            For each key, "max" or "min" if only that mode makes sense, and otherwise None.
        """
        return {}

    def serialize(self) -> str:
        """Gives `get_state` as text, which is what a `tf.train.Checkpoint` saves.

        Returns:
            JSON, with the version of its format.
        """
        return encode(state_as_json(self))

    def deserialize(self, string_value: str) -> None:
        """Passes a saved state to `set_state`, as a `tf.train.Checkpoint` does at a restore.

        Args:
            string_value: What `serialize` returned, in this release or an earlier one.
        """
        set_state_from_json(self, decode(string_value))


def state_as_json(callback: Callback) -> Entries:
    """A copy of its state in JSON values. Raises a ValueError that names what cannot be saved."""
    return to_json(callback.get_state(), f"{type(callback).__name__}.get_state()")


def set_state_from_json(callback: Callback, saved: Node) -> None:
    """Undoes `state_as_json`."""
    callback.set_state(from_json(saved, callback.get_state(), type(callback).__name__))


def encode(saved: Entries) -> str:
    """JSON values as the text that goes into a checkpoint."""
    return json.dumps({"format_version": FORMAT_VERSION, "state": saved})


def decode(text: str | bytes) -> Entries:
    """Undoes `encode`."""
    content = json.loads(text)
    if content["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"The callbacks' state in this checkpoint has format {content['format_version']}, and "
            f"this release reads up to {FORMAT_VERSION}; upgrade tfmetrics."
        )
    return content["state"]
