"""Which score to follow, and which way is up."""

from absl import logging

from tfmetrics.callbacks.state import RunState
from tfmetrics.report.arguments import check_name


class Objective:
    """Picks the score `key` out of a run's state, and notices if it never comes."""

    def __init__(self, argument: str, key: str, mode: str) -> None:
        check_name(key, argument)
        if not isinstance(mode, str) or mode not in ("max", "min"):
            raise ValueError(f'mode must be "max" or "min", but is {mode!r}.')
        self.key, self.mode = key, mode
        self.sign = 1 if mode == "max" else -1  # More of `sign * score` is always better.
        self._seen: set[str] = set()
        self._has_warned = False

    def fresh_score(self, state: RunState) -> float | None:
        """The score, if it was measured in this iteration."""
        self._seen.update(state.scores)
        if self.key in state.scores:
            return float(state.scores[self.key])
        # The keys of a group, such as "eval/", come together. A typo need not wait for the end.
        group, slash, _ = self.key.rpartition("/")
        if slash and any(key.rpartition("/")[0] == group for key in state.scores):
            self.warn_if_unseen()
        return None

    def warn_if_unseen(self) -> None:
        if self.key not in self._seen and not self._has_warned:
            self._has_warned = True
            others = ", ".join(sorted(self._seen)) or "none"
            logging.warning("No score %r has come to act on. Those that did: %s.", self.key, others)

    def describe(self) -> str:
        """What a saved score must have been about, to be compared with new ones."""
        return f"{self.mode} {self.key}"
