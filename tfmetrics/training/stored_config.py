"""A run's settings, which a resume must not change by accident."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tfmetrics.callbacks.base import Callback
from tfmetrics.callbacks.state import RunState
from tfmetrics.report.reporter import StatsReporter
from tfmetrics.report.secrets import masked
from tfmetrics_logs.files.replace import replacing

# In the text of a function or an object. It differs from one process to the next.
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_ABSENT = object()


class Config:
    """`value` as JSON text, with its secrets masked. Nested keys are called "a.b"."""

    def __init__(self, value: Any, may_change: Iterable[str]) -> None:
        plain = masked("config", {} if value is None else value)
        if not (isinstance(plain, dict) or isinstance(value, str)):
            raise ValueError(
                "config must be a dict, a dataclass, an argparse.Namespace or text, so that a "
                f"resume can compare it, but is of the class {type(value).__name__}. Give its "
                "settings as a dict, such as vars(config)."
            )
        self.text = _ADDRESS.sub("", json.dumps(plain))
        is_one = isinstance(may_change, str) or not isinstance(may_change, Iterable)
        free: list[Any] = [may_change] if is_one else list(may_change)
        if not all(isinstance(key, str) for key in free):
            raise ValueError(f"may_change must be a list of config's keys, but is {may_change!r}.")
        self._free = tuple(f"{key}." for key in free)

    def check_against(self, saved_text: str) -> None:
        """Raises unless this is the config of a checkpoint, but for the keys that may change."""
        then, now = (dict(_leaves("", json.loads(text))) for text in (saved_text, self.text))
        changed = {
            key: f"{key} was {_shown(then, key)} and is {_shown(now, key)}"
            for key in {**then, **now}
            if then.get(key, _ABSENT) != now.get(key, _ABSENT)
            and not f"{key}.".startswith(self._free)
        }
        if changed:
            raise ValueError(
                f"config differs from the saved run's: {'; '.join(changed.values())}. Choose "
                f"another folder for a new run, or give may_change={list(changed)}. A setting that "
                "the checkpoint holds, such as an optimiser's learning rate, must then be assigned "
                "inside the loop."
            )


class StoredConfig(Callback):
    """Puts the config into checkpoints, and once any resume is done, into the logs and `path`."""

    def __init__(self, config: Config, reporter: StatsReporter, path: Path | None) -> None:
        self._config, self._reporter, self._path = config, reporter, path

    def on_run_begin(self, state: RunState) -> None:
        value = json.loads(self._config.text)
        if value != {}:
            self._reporter.add_property("config", value)
        if self._path is not None:
            with replacing(self._path, locked=True) as file:
                file.write(f"{json.dumps(value, indent=2)}\n".encode())

    def get_state(self) -> dict[str, Any]:
        return {"text": self._config.text}


def _leaves(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    if not isinstance(value, dict):
        yield key or "config", value
        return
    for name, part in value.items():
        yield from _leaves(f"{key}.{name}" if key else name, part)


def _shown(leaves: dict[str, Any], key: str) -> str:
    return f"{leaves[key]!r:.200}" if key in leaves else "absent"
