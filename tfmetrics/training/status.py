"""A run's status.json: how far it has got, why it ended, and what program it was."""

import contextlib
import importlib.metadata
import os
import platform
import subprocess
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import Any

import numpy as np

from tfmetrics.report.timers import get_timer_tree
from tfmetrics.report.writers.base import Report
from tfmetrics.training.callbacks.state import RunState
from tfmetrics.training.remote.working_copy import WorkingCopy
from tfmetrics_logs.files.log_format import STATUS_FILE, STATUS_VERSION, parse_status, this_machine
from tfmetrics_logs.files.replace import replacing
from tfmetrics_logs.files.secrets import masked, masked_text
from tfmetrics_logs.files.strict_json import strict_json

_SECONDS_BETWEEN_WRITES, _SECONDS_BETWEEN_UPLOADS = 5, 30
_GIT_SECONDS = 5
_PACKAGES = ("tensorflow", "keras", "tf_keras", "tf_agents", "gymnasium", "numpy")


class StatusFile:
    """Knows the state of a run, and keeps its file up to date. It is also a writer of reports.

    A thread rewrites the file, so that silence means a dead process and not a long iteration.

    Args:
        folder: The run's local folder, or None on a worker that is not the chief.
        working_copy: What uploads that folder, if the run is in a store.
        num_steps: The run's budget.
        will_resume: Whether there is a checkpoint to resume from.

    Attributes:
        state: "running", "finished", "stopped", "preempted" or "failed".
    """

    def __init__(
        self,
        folder: Path | None,
        working_copy: WorkingCopy | None,
        num_steps: int | None,
        will_resume: bool,
    ) -> None:
        self.state = "running"
        self._path = folder and folder / STATUS_FILE
        self._working_copy = working_copy
        self._num_steps, self._will_resume = num_steps, will_resume
        self._loop = RunState()
        self._ending: dict[str, object] = {"reason": None, "error": None}
        self._returns: dict[str, dict[str, float]] | None = {}
        self._program: dict[str, object] = {}  # Empty until the file is this process's.
        self._resumes: list[dict[str, object]] = []
        self._measures_beneath: dict[str, list[str]] = {}
        self._writing, self._is_over = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._keep_writing, daemon=True)

    def enter(self) -> None:
        """A new run shows at once. An earlier run's status stays until its resume is accepted."""
        if not self._will_resume:
            self._start_writing()

    def begin(self, loop: RunState) -> None:
        """Follows a loop that has just begun."""
        self._loop = loop
        if self._will_resume:
            self._continue_earlier(loop.step)
        self._start_writing()

    def end(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        """The `__exit__` of the loop, and of the `with` block, whose error has the last word."""
        if self._is_over.is_set() and error is None:
            return
        self.state, reason = self._outcome(error)
        text = "".join(traceback.format_exception(error)) if isinstance(error, Exception) else None
        self._ending = {"reason": masked_text(reason), "error": text and masked_text(text)}
        self._is_over.set()
        if self._thread.is_alive():
            self._thread.join()  # Its last upload must not come after the run's own.
        self._save()

    def write(self, report: Report) -> None:
        """Keeps the latest and the best of each mean return, so that `ls` need read no log."""
        if self._returns is None:
            return
        for key, summary in report.stats.items():
            if key.rpartition("/")[2] == "AverageReturn":
                best = np.fmax(summary.value, self._returns.get(key, {}).get("best", np.nan))
                # A new dict, since the thread may be reading the old one.
                self._returns = self._returns | {key: {"latest": summary.value, "best": best}}

    def note_wrappers(self, use: str, names: list[str]) -> None:
        """Adds to the wrappers that "train", or an evaluation, measures beneath."""
        merged = dict.fromkeys([*self._measures_beneath.get(use, ()), *names])
        self._measures_beneath = self._measures_beneath | {use: list(merged)}

    def close(self) -> None:
        """No file stays open."""

    def _outcome(self, error: BaseException | None) -> tuple[str, str]:
        loop = self._loop
        is_exit = isinstance(error, SystemExit) and error.code in (0, None)
        if error is None and self._num_steps and loop.step >= self._num_steps:
            return "finished", f"num_steps={self._num_steps} is reached"
        if loop.interrupted_by == "SIGTERM":
            return "preempted", "SIGTERM was received"
        if loop.interrupted_by == "SIGINT" or isinstance(error, KeyboardInterrupt):
            return "stopped", "Ctrl-C was pressed"
        if error is not None and not is_exit:
            return "failed", f"{type(error).__name__}: {error}".removesuffix(": ")
        is_short = loop.stop_reason or loop.step < (self._num_steps or 0)
        reason = loop.stop_reason or "the program left the loop"
        return "stopped" if is_short else "finished", reason

    def _continue_earlier(self, step: int) -> None:
        earlier: dict[str, Any] = {}
        with contextlib.suppress(OSError):
            earlier = dict(parse_status(self._path.read_bytes() if self._path else b""))
        self._resumes = [each for each in earlier.get("resumes", ()) if each["step"] <= step]
        if step < (self._num_steps or np.inf):  # Running a finished run again is no resume.
            after = "lost" if earlier.get("state") == "running" else earlier.get("state")
            facts = {"after": after, "reason": earlier.get("reason"), "git": earlier.get("git")}
            self._resumes.append({"step": step, "time": time.time(), **facts})
        # Once the logs have gone back, only they can tell the best return.
        if earlier.get("step") != step or earlier.get("returns") is None:
            self._returns = None
        else:
            returns = earlier["returns"].items()
            self._returns = {key: {n: float(x) for n, x in own.items()} for key, own in returns}

    def _start_writing(self) -> None:
        if self._path and not self._program:
            self._program = _program()
            self._thread.start()
        self._save()

    def _keep_writing(self) -> None:
        uploaded = time.monotonic()
        while not self._is_over.wait(_SECONDS_BETWEEN_WRITES):
            self._save()
            if self._working_copy and time.monotonic() - uploaded >= _SECONDS_BETWEEN_UPLOADS:
                uploaded = time.monotonic()
                with contextlib.suppress(OSError):  # The run's own uploads warn of an outage.
                    self._working_copy.write_text(STATUS_FILE, self._text())

    def _save(self) -> None:
        if self._path is None or not self._program:
            return
        # A full disk is for the logs to report, and the next write catches up.
        with (
            self._writing,
            contextlib.suppress(OSError),
            replacing(self._path, locked=True) as file,
        ):
            file.write(self._text().encode())

    def _text(self) -> str:
        fields = {
            "format_version": STATUS_VERSION,
            "state": self.state,
            **self._ending,
            "step": self._loop.step,
            "num_steps": self._num_steps,
            "seconds": self._loop.seconds,
            "updated": time.time(),
            "returns": self._returns,
            "resumes": self._resumes,
            "measures_beneath": self._measures_beneath,
            **self._program,
            "timers": get_timer_tree(),
        }
        return strict_json(fields, indent=2) + "\n"


def _program() -> dict[str, object]:
    versions = {"python": platform.python_version()}
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):  # It may be a bare copy.
        versions["tfmetrics"] = importlib.metadata.version("tfmetrics")
    for name in _PACKAGES:
        if version := getattr(sys.modules.get(name), "__version__", None):
            versions[name] = version
    return {
        "started": time.time(),
        "machine": this_machine(),
        "pid": os.getpid(),
        "command": masked("command", sys.orig_argv),
        "git": _git(),
        "versions": versions,
    }


def _git() -> dict[str, object] | None:
    """The commit of the repository that holds the program, and whether a tracked file differs."""
    command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "-uno"]
    try:
        # The script's folder, or the current one for `python -m` and in a notebook.
        output = subprocess.check_output(
            command, cwd=sys.path[0] or None, stderr=subprocess.DEVNULL, timeout=_GIT_SECONDS
        )
    except (OSError, subprocess.SubprocessError):
        return None
    lines = output.decode(errors="replace").splitlines()
    return {"commit": lines[0].split()[-1], "dirty": any(line[0] != "#" for line in lines)}
