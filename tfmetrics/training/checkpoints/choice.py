"""Which checkpoint a run resumes from."""

import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from tfmetrics.training.checkpoints import files, run_checkpoint
from tfmetrics_logs.files.append_file import local_path

IsIntact = Callable[[Path], bool]


def is_intact(prefix: Path) -> bool:
    return files.damage_of(prefix) is None


class ResumeChoice:
    """What `resume_from` means for the checkpoints in `directory`.

    Attributes:
        aliases: its spellings. One of them still matches after the folders have been moved.
    """

    def __init__(self, directory: Path, resume_from: str | os.PathLike[str] | None) -> None:
        self._directory, self._path, self.aliases = directory, None, list[str]()
        if resume_from == "best":
            self.aliases = ["best"]
        elif resume_from is not None:
            self._path = local_path(resume_from, "resume_from")
            relative = os.path.relpath(self._path, directory)
            self.aliases = [str(self._path), f"/{Path(resume_from)}", f"{relative} from here"]

    def prefix(self, intact: Sequence[Path] | None = None) -> Path | None:
        """The checkpoint to resume from. It takes no lock, and changes nothing.

        Args:
            intact: the intact ones in the directory, oldest first, if they are known.
        """
        found = files.prefixes_of_run(self._directory) if intact is None else intact

        def is_usable(prefix: Path) -> bool:
            return prefix in (intact or ()) or is_intact(prefix)

        last = newest(found, is_usable)
        if not self.aliases or (last and self._is_applied(last)):
            return last  # A restart must not lose the work since `resume_from` applied.
        if self._path is not None:
            return _intact_checkpoint_at(self._path)
        if prefix := best(found, is_usable):
            return prefix
        raise ValueError(
            f'resume_from is "best", but no checkpoint in {self._directory} has a value of '
            "best_key. Leave resume_from out to resume from the newest."
        )

    def _is_applied(self, prefix: Path) -> bool:
        applied = run_checkpoint.read(prefix).resume_from or ()
        if isinstance(applied, str):  # Format 3 has only the absolute path.
            return applied == self.aliases[0] or applied.endswith(tuple(self.aliases[1:2]))
        return not set(applied).isdisjoint(self.aliases)


def newest(found: Sequence[Path], is_usable: IsIntact = is_intact) -> Path | None:
    """The last intact one. If `newest_only` was given, the last that still has that part."""
    last = next(filter(is_usable, reversed(found)), None)
    if last is None or not run_checkpoint.read(last).newest_only:
        return last
    return next(
        (p for p in reversed(found) if is_usable(files.newest_only_part(p)) and is_usable(p)), last
    )


def best(found: Sequence[Path], is_usable: IsIntact = is_intact) -> Path | None:
    """The first of those that rank best by `best_key`, if any has a value."""
    runs = {prefix: run_checkpoint.read(prefix) for prefix in filter(is_usable, found)}
    ranks = {
        prefix: (score if about.startswith("max") else -score, saved.tie_break())
        for prefix, saved in runs.items()
        for about, score in saved.scores.items()
        if not math.isnan(score)
    }
    return max(ranks, key=ranks.__getitem__, default=None)


def _intact_checkpoint_at(path: Path) -> Path:
    """The checkpoint whose prefix or index is `path`, or the newest in that folder or run."""
    found = [path.with_name(path.name.removesuffix(".index"))]
    if path.is_dir():
        found = files.prefixes_in(path) or files.prefixes_in(path / "checkpoints")
    if prefix := newest(found):
        return prefix
    raise ValueError(
        f'resume_from must be "best", an intact checkpoint or a folder with one, but is {path} '
        f"({'; '.join(str(files.damage_of(each)) for each in found) or 'it has none'})."
    )
