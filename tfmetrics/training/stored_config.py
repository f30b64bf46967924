"""A run's settings, which a resume must not change by accident."""

import ast
import contextlib
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TypeGuard

from tfmetrics.report.reporter import StatsReporter
from tfmetrics.training.callbacks.base import Callback
from tfmetrics.training.callbacks.state import RunState
from tfmetrics_logs.files.labels import leaves
from tfmetrics_logs.files.replace import replacing
from tfmetrics_logs.files.secrets import MASK, masked

# In the text of a function or an object. It differs from one process to the next.
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_ABSENT = object()


class RunConfig:
    """`value` as JSON text, with its secrets masked. Nested keys are called "a.b"."""

    def __init__(self, value: object, may_change: Iterable[str]) -> None:
        plain = masked("config", {} if value is None else value)
        if not (isinstance(plain, dict) or isinstance(value, str)):
            raise ValueError(
                "config must be a dict, a dataclass, an argparse.Namespace or text, so that a "
                f"resume can compare it, but is of the class {type(value).__name__}. Give its "
                "settings as a dict, such as vars(config)."
            )
        self.text = _ADDRESS.sub("", json.dumps(plain))
        is_one = isinstance(may_change, str) or not isinstance(may_change, Iterable)
        free: list[object] = [may_change] if is_one else list(may_change)
        if not all(isinstance(key, str) for key in free):
            raise ValueError(f"may_change must be a list of config's keys, but is {may_change!r}.")
        self._free = tuple(f"{key}." for key in free)

    def check_against(self, saved_text: str) -> list[tuple[float, float]]:
        """Raises unless this is the config of a checkpoint, but for the keys that may change.

        Returns:
            The old and the new value of each number that has changed.
        """
        then = _by_key(masked("config", json.loads(saved_text)))
        now = _by_key(json.loads(self.text))
        hidden = tuple(f"{key}." for key in then if then[key] == MASK)
        pairs = {key: (then.get(key, _ABSENT), now.get(key, _ABSENT)) for key in {**then, **now}}
        pairs = {k: (a, b) for k, (a, b) in pairs.items() if not _is_same(a, b)}
        changed = {
            key: f"{key} was {_shown(then, key)} and is {_shown(now, key)}"
            for key in pairs
            if not f"{key}.".startswith((*self._free, *hidden))
        }
        if changed:
            raise ValueError(
                f"config differs from the saved run's: {'; '.join(changed.values())}. Choose "
                f"another folder for a new run, or give may_change={list(changed)}."
            )
        return [(a, b) for a, b in pairs.values() if _is_number(a) and _is_number(b)]


class StoredConfig(Callback):
    """Puts the config into checkpoints, and once any resume is done, into the logs and `path`."""

    def __init__(self, config: RunConfig, reporter: StatsReporter, path: Path | None) -> None:
        self._config, self._reporter, self._path = config, reporter, path

    def on_run_begin(self, state: RunState) -> None:
        value = json.loads(self._config.text)
        if value != {}:
            self._reporter.add_property("config", value)
        if self._path is not None:
            with replacing(self._path, locked=True) as file:
                file.write(f"{json.dumps(value, indent=2)}\n".encode())

    def get_state(self) -> dict[str, str]:
        return {"text": self._config.text}


def _by_key(config: object) -> dict[str, object]:
    tree = config if isinstance(config, dict) else {"config": config}
    return {".".join(path): value for path, value in leaves(tree)}


def _is_number(value: object) -> TypeGuard[float]:
    return type(value) in (int, float)


def _is_same(then: object, now: object) -> bool:
    """Release 0.2 masked numbers too, and stored a set as its text."""
    if then == now or not isinstance(then, str):
        return then == now
    if isinstance(now, str):
        return bool(re.fullmatch(r"\S+".join(map(re.escape, then.split(MASK))), now))
    with contextlib.suppress(ValueError, SyntaxError, TypeError):
        found = ast.literal_eval(then.removeprefix("frozenset"))
        return isinstance(found, set) and masked("config", found) == now
    return False


def _shown(values: dict[str, object], key: str) -> str:
    return f"{values[key]!r:.200}" if key in values else "absent"
