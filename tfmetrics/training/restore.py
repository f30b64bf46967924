"""Loading a run's checkpoint into another program."""

import contextlib
import functools
import numbers
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from tfmetrics.collect.envs.normalisers import freeze_with
from tfmetrics.training.checkpoints import choice, files, run_checkpoint, user_state
from tfmetrics.training.environments import Statistics, TrainingEnvironments
from tfmetrics.training.remote.store import Store
from tfmetrics.training.state.loading import from_json
from tfmetrics_logs.files.append_file import local_path
from tfmetrics_logs.files.urls import is_url, without_credentials


def restore(
    folder: str | os.PathLike[str],
    save: Mapping[str, object],
    which: str | int = "newest",
    env: object = None,
) -> int:
    """Loads a part of a run's checkpoint, as for evaluating or serving it. It changes no file.

        step = tfm.restore("runs/ppo", {"agent": agent}, which="best", env=env)

    A name or a step that the run lacks is a `ValueError`, which lists those that it has.

    Args:
        folder: The path or URL of a `Run`'s folder, or of a `CheckpointCallback`'s. It may also
            be the path of one checkpoint.
        save: What to load, as a dict by some of the names that the run saved. Each object may hold
            less than the saved one did, but no further variables or arrays. Build Keras models
            first.
        which: "newest", "best", or the step of a checkpoint that was kept.
        env: An environment, whose normalisers get the statistics of the one that the run recorded,
            and are frozen. It may be a vector of another size, and needs no normaliser of rewards.

    Returns:
        The checkpoint's step.
    """
    is_step = isinstance(which, numbers.Integral) and not isinstance(which, bool)
    if not is_step and which not in ("newest", "best"):
        raise ValueError(f'which must be "newest", "best" or a step, but is {which!r}.')
    user_state.check_names(save)
    shown = without_credentials(folder)
    with tempfile.TemporaryDirectory(prefix="tfmetrics-") as scratch:
        if is_url(folder):
            root, is_usable = _fetching(str(folder), Path(scratch))
        else:
            root, is_usable = local_path(folder, "folder"), choice.is_intact
        found = files.prefixes_of_run(root / "checkpoints") or files.prefixes_of_run(root) or [root]
        prefix = _chosen(found, is_usable, which, shown)
        saved = run_checkpoint.read(prefix)
        step, newest_only = saved.counts.step, saved.newest_only
        wanted = [name for name in save if name in newest_only]
        if wanted and not is_usable(files.newest_only_part(prefix)):
            raise ValueError(
                f"The checkpoint of {shown} at step {step} no longer has {wanted}, which the "
                "run keeps only in its newest. Leave that out, or load the newest."
            )
        names = [*user_state.names_in(prefix), *newest_only]
        if unknown := [name for name in save if name not in names]:
            raise ValueError(f"{shown} has not saved {unknown}. Its names are {names}.")
        if env is not None:
            freeze_with(env, _statistics(prefix, saved))
        state = user_state.UserState(save, wanted)
        state.mark_start()
        state.read(prefix, exclude=newest_only, allow_partial=True)
        if wanted:
            state.read(files.newest_only_part(prefix), only=newest_only, allow_partial=True)
    return step


def _chosen(
    found: Sequence[Path], is_usable: choice.IsIntact, which: str | int, shown: str
) -> Path:
    is_usable = functools.cache(is_usable)
    if not any(map(is_usable, reversed(found))):
        raise ValueError(
            f"{shown} has no intact checkpoint. Give the folder of a run that has saved."
        )
    copies = [prefix for prefix in found if prefix.parent.name == "best"]
    if which == "best":
        prefix = choice.best(copies, is_usable) or choice.best(found, is_usable)
    elif which == "newest":
        prefix = choice.newest(found, is_usable)
    else:
        prefix = next((p for p in reversed(found) if is_usable(p) and _step_of(p) == which), None)
    if prefix is None:
        steps = sorted({_step_of(each) for each in found if is_usable(each)})
        what = "with a value of best_key" if which == "best" else f"at step {which}"
        raise ValueError(f"{shown} has no checkpoint {what}. It has those at the steps {steps}.")
    return prefix


def _step_of(prefix: Path) -> int:
    return run_checkpoint.read(prefix).counts.step


def _fetching(url: str, folder: Path) -> tuple[Path, choice.IsIntact]:
    """Fetches the indices. The function fetches the rest of each checkpoint that it checks."""
    store = Store(url)
    waiting = {name for name in store.names() if Path(name).name.startswith("ckpt-")}

    def fetch(names: list[str]) -> None:
        for name in names:
            with contextlib.suppress(FileNotFoundError):  # A live run has just pruned it.
                store.download(name, folder / name)
            waiting.remove(name)

    def is_usable(prefix: Path) -> bool:
        start = f"{prefix.relative_to(folder).as_posix()}.data-"
        fetch([name for name in waiting if name.startswith(start)])
        return choice.is_intact(prefix)

    fetch([name for name in waiting if name.endswith(".index")])
    return folder, is_usable


def _statistics(prefix: Path, saved: run_checkpoint.SavedRun) -> Statistics:
    """Those of the first environment with normalisers that the run recorded, or else saved."""
    recorded = from_json(saved.state_of(TrainingEnvironments) or {}, None, "normalisers")
    return next(iter(recorded.values()), None) or user_state.statistics_in(prefix)
