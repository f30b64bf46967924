"""The key that early stopping or the best checkpoint follows, and whether higher is better."""

from collections.abc import Collection, Iterable, Sequence

from absl import logging

from tfmetrics.report.arguments import check_name
from tfmetrics.training.callbacks.base import Callback, Stage
from tfmetrics.training.callbacks.state import RunState


class Objective:
    """Reads `key` from `RunState.scores`. Any iteration may be the first to produce it.

    Attributes:
        is_default: whether the program has not asked for the key, so that it need not come.
    """

    def __init__(self, argument: str, key: str, mode: str) -> None:
        check_name(key, argument)
        if not isinstance(mode, str) or mode not in ("max", "min"):
            raise ValueError(f'mode must be "max" or "min", but is {mode!r}.')
        self.key, self.mode = key, mode
        self.sign = 1 if mode == "max" else -1  # More of `sign * score` is always better.
        self._argument = argument
        self.is_default = False
        self._seen: set[str] = set()
        self._evaluated_with: Collection[str] = ()
        self._has_run = self._has_counted = self._is_accounted_for = False

    def expect_among(self, keys: Collection[str], by_evaluation: bool) -> None:
        """Before a run, notes the keys that one callback expects to produce."""
        if _is_among(self.key, keys):
            self._is_accounted_for = True
            self._evaluated_with = keys if by_evaluation else self._evaluated_with

    def fresh_score(self, state: RunState) -> float | None:
        """The key's value, if it is new in this iteration and not biased to short episodes."""
        if not self._has_run and state.previous.iterations:  # It may have come before the resume.
            self._is_accounted_for = True
        self._has_run = self._has_run or state.iterations > state.previous.iterations
        self._seen.update(state.scores)
        if self.key not in state.scores:
            self._warn_once(state)
            return None
        is_fair = state.is_fair.get(self.key, True)
        self._is_accounted_for = True
        self._has_counted = self._has_counted or is_fair
        return float(state.scores[self.key]) if is_fair else None

    def check_seen(self, state: RunState) -> None:
        """At the end of a run, raises if the key never appeared, unless it was not due yet."""
        if self._has_counted or not self._has_run or state.interrupted_by or self.is_default:
            return
        was_evaluated = any(_is_among(key, self._evaluated_with) for key in self._seen)
        if self.key not in self._seen and (was_evaluated or not self._evaluated_with):
            raise ValueError(
                f"{self._argument} is {self.key!r}, which the run never produced. Name an "
                "evaluation result, a reported stat or metric, or a key that your callback sets in "
                f"state.scores. The known keys are: {self._known_keys()}."
            )
        logging.warning(
            "The run ended before %r had a usable value. That takes an evaluation or, for a "
            "training metric, a finished episode in every environment.",
            self.key,
        )

    def describe(self) -> str:
        """The mode and key. A saved value is comparable only if it has the same."""
        return f"{self.mode} {self.key}"

    def _warn_once(self, state: RunState) -> None:
        """So that a typo shows at the first report, and not only at the end."""
        if state.scores and self._has_run and not self._is_accounted_for:
            self._is_accounted_for = True
            logging.warning(
                "%s is %s, which has not come yet. The keys so far are: %s.",
                self._argument,
                f"{self.key!r} by default" if self.is_default else repr(self.key),
                self._known_keys(),
            )

    def _known_keys(self) -> str:
        return ", ".join(map(repr, sorted(self._seen))) or "none"


def _is_among(key: str, keys: Iterable[str]) -> bool:
    """Whether it is one of them or a part of one, as of a metric with several series."""
    return any(f"{key}/".startswith(f"{each}/") for each in keys)


class Decider(Callback):
    """A callback that decides by a score, if it has an `objective`."""

    objective: Objective | None


def objectives_of(callbacks: Iterable[Callback]) -> list[tuple[Decider, Objective]]:
    return [(c, c.objective) for c in callbacks if isinstance(c, Decider) and c.objective]


def check_keys(callbacks: Sequence[Callback], state: RunState) -> None:
    """Tells each objective which keys to expect. Raises at a clash of keys or of modes."""
    evaluated: set[str] = set()
    for source in callbacks:
        modes, is_evaluation = source.expected_scores(state), source.hook_stage is Stage.EVALUATE
        if is_evaluation and (twice := evaluated & modes.keys()):
            raise ValueError(f"Two evaluations give {min(twice)!r}; give one another prefix.")
        evaluated.update(modes if is_evaluation else ())
        for follower, objective in objectives_of(callbacks):
            if (mode := modes.get(objective.key)) not in (None, objective.mode):
                raise ValueError(
                    f"{objective.key} is a {mode}, so give {type(follower).__name__} "
                    f'mode="{mode}" too, or it would take the worst for the best.'
                )
            objective.expect_among(modes, is_evaluation)
