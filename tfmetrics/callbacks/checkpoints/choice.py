"""Which checkpoint a run resumes from."""

import math
import os
from collections.abc import Sequence
from pathlib import Path

from tfmetrics.callbacks.checkpoints import files, snapshot
from tfmetrics_logs.files.append_file import local_path

# The key under which a checkpoint notes the `resume_from` that its run has applied.
APPLIED = "resume_from"


def checked(resume_from: str | os.PathLike[str] | None) -> Path | str | None:
    """None, "best" or an absolute path."""
    if resume_from is None or resume_from == "best":
        return None if resume_from is None else "best"
    return local_path(resume_from, "resume_from")


def among(whole: Sequence[Path], directory: Path, resume_from: Path | str | None) -> Path | None:
    """The checkpoint to resume from. `whole` lists the intact ones, oldest first."""
    if resume_from and whole and snapshot.read(whole[-1]).get(APPLIED) == str(resume_from):
        return whole[-1]  # This is a restart, which must not lose the work since.
    if isinstance(resume_from, Path):
        return _whole_checkpoint_at(resume_from)
    if resume_from is None:
        return whole[-1] if whole else None
    merits = {prefix: _merit_as_saved(prefix) for prefix in whole}
    if ranked := [prefix for prefix in whole if not math.isnan(merits[prefix])]:
        return max(ranked, key=merits.__getitem__)
    raise ValueError(
        f'resume_from is "best", but no checkpoint in {directory} has a value of best_key. '
        "Leave resume_from out to resume from the newest."
    )


def foreseen(directory: Path, resume_from: str | os.PathLike[str] | None) -> Path | None:
    """The checkpoint that a run would resume from. It takes no lock, and changes nothing."""
    whole: list[Path] = []
    for prefix in reversed(files.prefixes_of_run(directory)):
        if (resume_from == "best" or not whole) and files.damage_of(prefix) is None:
            whole.insert(0, prefix)
    return among(whole, directory, checked(resume_from))


def _whole_checkpoint_at(path: Path) -> Path:
    """The checkpoint whose prefix or index is `path`, or the newest in that folder or run."""
    named = [path.with_name(path.name.removesuffix(".index"))]
    found = files.prefixes_in(path) or files.prefixes_in(path / "checkpoints")
    faults = []
    for prefix in reversed(found) if path.is_dir() else named:
        if (damage := files.damage_of(prefix)) is None:
            return prefix
        faults.append(damage)
    raise ValueError(
        f'resume_from must be "best", an intact checkpoint or a folder with one, but is {path} '
        f"({'; '.join(faults) or 'it has none'})."
    )


def _merit_as_saved(prefix: Path) -> float:
    """Its value of `best_key`, signed so that higher is better; NaN if it has none."""
    scores = snapshot.read(prefix)["scores"].items()
    return next((x if about.startswith("max") else -x for about, x in scores), math.nan)
