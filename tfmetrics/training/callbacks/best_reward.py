"""The best single reward and the input that gave it, for RL as an optimiser."""

import contextlib
import math
import os
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import tensorflow as tf

from tfmetrics.collect.info import StepInfo
from tfmetrics.config import configurable, instance_of
from tfmetrics.core.transitions import Recorded, for_functions
from tfmetrics.report.arguments import as_floats, as_integers, check_name
from tfmetrics.report.logfile.log_file import LogFile
from tfmetrics.report.logfile.rows import Row
from tfmetrics.report.logfile.text import CsvFormat
from tfmetrics.report.reporter import StatsReporter
from tfmetrics.report.workers import Workers
from tfmetrics.runtime.distribute import Replicas
from tfmetrics.training.callbacks.base import Callback, Stage
from tfmetrics.training.callbacks.objective import Objective
from tfmetrics.training.callbacks.state import RunState
from tfmetrics.trajectory import StepType, Trajectory
from tfmetrics_logs.files.append_file import local_path
from tfmetrics_logs.files.log_format import RESUME_COLUMN, escape_cell, unescape_cell

_COLUMNS = ("caseid", "reward")

SampleInput = list[float | str]


@configurable
class BestRewardCallback(Callback):
    """Keeps the best reward of any single step, and the input that gave it.

    This is for RL as an optimiser. Give it to the driver as an observer. Give it to the
    `CallbackManager` too, to report the best reward and keep it in checkpoints.

    Rewards are compared as the environment gives them, with their components summed. NaN is logged
    but is never best. Rows between two episodes are ignored.

    Args:
        reporter: A `StatsReporter`, which gets the stat `key` after each iteration.
        inputs: What to keep with a reward. Either a key of the environment's info, which only
            `Driver` and `RecordMetrics` pass on, or a function of the `Trajectory` that returns a
            `[B, ...]` array or a nest of them, such as `lambda row: row.action`. The first step
            must have the key. A later one without it has no input.
        mode: "max" or "min". By default `env.mode`, or "max" without `env`.
        env: An environment with the attribute `mode`.
        path: A CSV file for every sample, with the columns `caseid,reward,x1,x2,...`. If it exists,
            it is continued and its samples count towards the best. A resume moves the samples after
            the checkpoint to `earlier/`, and they still count. Each worker needs its own path.
        input_names: Names for the columns `x1`, `x2` and so on.
        key: The name of the stat. Early stopping or `best_key` can follow it, with the same `mode`.

    Attributes:
        best_reward: The best reward so far, or None. After an iteration, the best of all workers.
        best_input: The input that first gave that reward, as a flat list of Python values.
    """

    hook_stage = Stage.RECORD
    takes_recorded_rows = True  # They have the environment's own rewards, and all of its info.

    def __init__(
        self,
        reporter: StatsReporter | None = None,
        inputs: str | Callable[[Trajectory], object] | None = None,
        *,
        mode: str | None = None,
        env: object = None,
        path: str | os.PathLike[str] | None = None,
        input_names: Sequence[str] | None = None,
        key: str = "best_reward",
    ) -> None:
        if not (inputs is None or isinstance(inputs, str) or callable(inputs)):
            raise ValueError(f"inputs must be a key of info or a function, but is {inputs!r}.")
        _check_input_names(input_names)
        self.reporter = reporter and instance_of(StatsReporter, "reporter", reporter)
        self._inputs, self._has_had_key = inputs, False
        mode = mode if mode is not None else "max" if env is None else _mode_of(env)
        self.objective = Objective("key", key, mode)
        self.log = None if path is None else SampleLog(path, input_names, self._update_best)
        self._replicas = Replicas.of_scope()
        self._workers: Workers | None = None  # A mere observer needs none.
        self.best_reward: float | None = None
        self.best_input: SampleInput | None = None

    def __call__(self, trajectory: Trajectory) -> Trajectory:
        """Observes a step or a rollout, outside any `tf.function`.

        Args:
            trajectory: A `Trajectory` of any batch shape.

        Returns:
            The same trajectory.
        """
        info = trajectory.info if isinstance(trajectory, Recorded) else None
        self._observe(for_functions(trajectory), info)
        return trajectory

    def _observe(self, row: Trajectory, info: StepInfo | None) -> None:
        step_type = as_integers(row.step_type, "step_type")
        live = np.flatnonzero(step_type != StepType.LAST)
        if not live.size:
            return
        parts = _per_row(row.reward, step_type.shape, "reward")
        rewards = as_floats(np.concatenate(parts, axis=1), "reward")[live].sum(axis=1)
        inputs, has_inputs = self._read_inputs(row, info, live)
        columns = _per_row(inputs, step_type.shape, "inputs")

        def input_at(index: int) -> SampleInput:
            return _flat(columns, index) if has_inputs is None or has_inputs[index] else []

        if self.log is not None:
            self.log.write(rewards.tolist(), [input_at(index) for index in live.tolist()])
        comparable = np.flatnonzero(~np.isnan(rewards))
        if comparable.size:
            winner = comparable[np.argmax(self.objective.sign * rewards[comparable])]
            self._update_best(float(rewards[winner]), input_at(live[winner]))

    def on_iteration_end(self, state: RunState) -> None:
        self._workers = self._workers or Workers("BestRewardCallback", self._replicas)
        bests = self._workers.gather([self.best_reward, self.best_input])
        self.best_reward = self.best_input = None  # Of equals, every worker takes the chief's.
        for best in bests:
            self._update_best(*best)
        if self.reporter is not None and self.best_reward is not None:
            self.reporter.set_stat(self.objective.key, self.best_reward)

    def __enter__(self) -> "BestRewardCallback":
        if self.log is not None:
            self.log.open()
        return self

    def __exit__(self, *exception: object) -> None:
        if self.log is not None:
            self.log.close()

    def logs_to_rewind(self) -> list[object]:
        return [log for log in (self.reporter, self.log) if log is not None]

    def expected_scores(self, state: RunState) -> dict[str, str | None]:
        return {self.objective.key: self.objective.mode}

    def get_state(self) -> dict[str, Any]:
        return {"mode": self.objective.mode, "reward": self.best_reward, "input": self.best_input}

    def set_state(self, saved: dict[str, Any]) -> None:
        if saved["mode"] != (mode := self.objective.mode):
            raise ValueError(
                f"mode is {mode!r}, but the checkpoint's is {saved['mode']!r}. Keep the mode, or "
                "use another folder for a new run."
            )
        # The file may know of a better one, sampled between the checkpoint and a kill.
        known = self.best_reward, self.best_input
        self.best_reward, self.best_input = saved["reward"], saved["input"]
        if self.log is not None:
            self._update_best(*known)

    def _update_best(self, reward: float | None, values: SampleInput | None) -> None:
        if reward is None or math.isnan(reward):
            return
        sign = self.objective.sign
        if self.best_reward is None or sign * reward > sign * self.best_reward:
            self.best_reward, self.best_input = reward, values

    def _read_inputs(
        self, row: Trajectory, info: StepInfo | None, live: np.ndarray
    ) -> tuple[object, np.ndarray | None]:
        """The inputs and, unless all rows are alike, which rows have them."""
        if not isinstance(self._inputs, str):
            return () if self._inputs is None else self._inputs(row), None
        found = None if info is None else info.get(self._inputs)
        if not self._has_had_key and (found is None or not found[1][live].all()):
            raise ValueError(
                f"inputs is {self._inputs!r}, but a step's info lacks that key. Only Driver and "
                "RecordMetrics pass info on. Elsewhere, give inputs a function of the trajectory."
            )
        self._has_had_key = True
        return found or ((), None)


def _per_row(nest: object, batch_shape: tuple[int, ...], argument: str) -> list[np.ndarray]:
    """The leaves, each as `[rows, components]`."""
    leaves = [np.asarray(leaf) for leaf in tf.nest.flatten(nest)]
    for leaf in leaves:
        if leaf.shape[: len(batch_shape)] != batch_shape:
            raise ValueError(
                f"{argument} must start with the batch shape {batch_shape}, but has {leaf.shape}."
            )
    return [leaf.reshape(math.prod(batch_shape), -1) for leaf in leaves]


def _flat(columns: Sequence[np.ndarray], index: int) -> SampleInput:
    # A vector environment keeps lists and texts of its `info` as objects.
    cells = tf.nest.flatten([column[index].tolist() for column in columns])
    values = [value for cell in cells for value in np.ravel(cell).tolist()]
    return [value if isinstance(value, int | float) else str(value) for value in values]


def _check_input_names(names: Sequence[str] | None) -> None:
    if names is None:
        return
    if isinstance(names, str) or len({"caseid", "reward", *names}) != len(names) + 2:
        raise ValueError(
            'input_names must be a list of distinct names other than "caseid" and "reward", but '
            f"is {names!r}."
        )
    for name in names:
        check_name(name, "Each of input_names")


def _mode_of(env: Any) -> str:
    try:
        if isinstance(env, gym.Env):
            return env.get_wrapper_attr("mode")
        inner = env.unwrapped
        modes = set(inner.get_attr("mode")) if hasattr(inner, "get_attr") else {inner.mode}
    except AttributeError:
        raise ValueError('env has no attribute mode; give mode="max" or "min".') from None
    if len(modes) > 1:
        raise ValueError(f"The environments of env differ in mode: {sorted(modes)}. Give a mode.")
    return modes.pop()


class SampleLog(LogFile):
    """Appends rows of `caseid,reward,<inputs>`, numbered on from the file's last row.

    Args:
        names: the input columns. By default, those of the file, or else x1, x2 and so on.
        recall: is told the reward and the input of each row that the file already has, or
            has moved to `earlier/`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        names: Sequence[str] | None,
        recall: Callable[[float, SampleInput], None],
    ) -> None:
        self._csv = _SampleFormat([*_COLUMNS, *map(escape_cell, names or ())], names is None)
        super().__init__(local_path(path, "path"), self._csv, can_wait=True)
        self._recall, self._has_names = recall, names is not None

    def write(self, rewards: Sequence[float], inputs: Sequence[SampleInput]) -> None:
        """Writes one or more samples, all of them or none."""
        last, columns = self.last_step(), self._csv.columns(self.path)
        if self.is_empty and len(columns) == len(_COLUMNS) and not self._has_names:
            columns = [*columns, *(f"x{i + 1}" for i in range(len(inputs[0])))]
        rows = []
        for case, (reward, values) in enumerate(zip(rewards, inputs, strict=True), (last or 0) + 1):
            cells = [case, reward, *(escape_cell(x) if isinstance(x, str) else x for x in values)]
            if not values and last:  # A later step may have no input.
                cells += [""] * (len(columns) - len(cells))
            if len(cells) != len(columns):
                raise ValueError(
                    f"inputs gave {cells[2:]}, but {self.path} has the input columns "
                    f"{columns[2:]}. Give one input for each column, or choose another path."
                )
            rows.append(Row("", case, (columns, cells)))
        self.append(rows)

    def after_opening(self) -> None:
        for path in [*(branch.path for branch in self.archive.branches()), self.path]:
            for row in self._csv.forwards(path):
                cells = zip(*row.content, strict=False)
                _, reward, *inputs = (_parse(cell) for name, cell in cells if name != RESUME_COLUMN)
                if not isinstance(reward, str):
                    self._recall(float(reward), [] if set(inputs) == {""} else inputs)


class _SampleFormat(CsvFormat):
    def check_cells(self, cells: list[str], header: list[str]) -> None:
        super().check_cells(cells, header)
        if cells[0] or not dict(zip(header, cells, strict=False)).get(RESUME_COLUMN):
            try:
                int(cells[0]), float(cells[1])
            except ValueError:
                raise ValueError("does not start with two numbers") from None


def _parse(cell: str) -> float | str:
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return number(cell)
    return {"True": True, "False": False}.get(cell, unescape_cell(cell))
