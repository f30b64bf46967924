"""Predicts from a run's callbacks which keys `RunState.scores` will have."""

import difflib
import re
from collections.abc import Sequence

from tfmetrics.callbacks.base import Callback
from tfmetrics.callbacks.evaluation import EvaluationCallback
from tfmetrics.callbacks.reporting import ReportCallback
from tfmetrics.engine import members_in

_ALIKE = 0.9  # AverageReturns is this much like AverageReturn, and MeanReturn is not.


class Sources:
    """The keys that callbacks produce. Raises a ValueError if two evaluations share one.

    Attributes:
        metrics: the key of each metric that is evaluated or reported.
    """

    def __init__(self, callbacks: Sequence[Callback]) -> None:
        evaluations = [c for c in callbacks if isinstance(c, EvaluationCallback)]
        reporters = [c.reporter for c in callbacks if isinstance(c, ReportCallback)]
        self._evaluated = tuple(f"{evaluation.prefix}/" for evaluation in evaluations)
        self._reported = tuple(f"{r.category}/" if reporters[1:] else "" for r in reporters)
        self._has_users_hooks = any(map(_has_users_hooks, callbacks))
        self.metrics = [f"{e.prefix}/{m.name}" for e in evaluations for m in members_in(e.metrics)]
        if twice := [key for key in self.metrics if self.metrics.count(key) > 1]:
            raise ValueError(f"Two evaluations give {twice[0]!r}; give one another prefix.")
        self._by_other_name = {}  # As TensorBoard and the trackers show them.
        for reporter, prefix in zip(reporters, self._reported, strict=True):
            for member in members_in(reporter.metrics):
                self.metrics.append(key := prefix + member.name)
                for scope in (member.prefix, reporter.category):
                    self._by_other_name[f"{scope}/{member.name}"] = key

    def is_of_metric(self, key: str) -> bool:
        """Whether the key is that of a metric, or of a part of a metric."""
        return any(f"{key}/".startswith(f"{metric}/") for metric in self.metrics)

    def evaluation_of(self, key: str) -> str | None:
        """The prefix, with its slash, of the evaluation under which the key lies."""
        return next(filter(key.startswith, self._evaluated), None)

    def may_give(self, key: str) -> bool:
        """Whether a key that is no metric's could be a stat, or be set by a user's callback."""
        is_stat = key.startswith(self._reported) and not self.evaluation_of(key)
        return is_stat or self._has_users_hooks

    def meant_by(self, key: str) -> str | None:
        """The metric's key that `key` misspells, if any."""
        return self._by_other_name.get(key) or slip_for(key, self.metrics)


def slip_for(key: str, known: Sequence[str]) -> str | None:
    """A known key that differs only by case, punctuation, letter order, or one letter in ten."""
    return next((each for each in known if _is_slip(key, each)), None)


def _is_slip(key: str, known: str) -> bool:
    (group, _, name), (known_group, _, known_name) = key.rpartition("/"), known.rpartition("/")
    if group.lower() != known_group.lower() or re.findall(r"\d", key) != re.findall(r"\d", known):
        return False
    ours, theirs = (re.sub(r"[\W_]", "", each.lower()) for each in (name, known_name))
    if len(ours) == len(theirs):  # Another letter makes another name, as in player_a and player_b.
        return sorted(ours) == sorted(theirs)
    return difflib.SequenceMatcher(None, ours, theirs).ratio() >= _ALIKE


def _has_users_hooks(callback: Callback) -> bool:
    hooks = callback.on_iteration_end, callback.on_run_end
    return not all(getattr(hook, "__module__", "").startswith("tfmetrics.") for hook in hooks)
