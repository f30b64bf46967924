"""The key that early stopping or the best checkpoint follows, and whether higher is better."""

from collections.abc import Iterable

from absl import logging

from tfmetrics.callbacks.scores import Sources, slip_for
from tfmetrics.callbacks.state import RunState
from tfmetrics.callbacks.termination import SIGTERM
from tfmetrics.report.arguments import check_name


class Objective:
    """Reads `key` from `RunState.scores`, and raises once it is clear that nothing produces it."""

    def __init__(self, argument: str, key: str, mode: str) -> None:
        check_name(key, argument)
        if not isinstance(mode, str) or mode not in ("max", "min"):
            raise ValueError(f'mode must be "max" or "min", but is {mode!r}.')
        self.key, self.mode = key, mode
        self.sign = 1 if mode == "max" else -1  # More of `sign * score` is always better.
        self._argument = argument
        self._seen: set[str] = set()
        self._sources = Sources(())
        self._has_run = self._has_counted = False

    def check_may_come(self, sources: Sources) -> None:
        """Before a run, raises if nothing can produce the key, or it misspells a metric's."""
        self._sources = sources
        if sources.is_of_metric(self.key):
            return
        self._refuse_slip(sources.meant_by(self.key))
        if not sources.may_give(self.key):
            raise self._refusal("no callback produces", sources.metrics)

    def fresh_score(self, state: RunState) -> float | None:
        """The key's value, if it is new in this iteration and not biased to short episodes."""
        self._has_run = self._has_run or state.iterations > state.previous.iterations
        news = sorted(state.scores.keys() - self._seen)
        self._seen.update(news)
        if news and not (self.key in self._seen or self._sources.is_of_metric(self.key)):
            self._refuse_slip(slip_for(self.key, news))
            if self._sources.evaluation_of(self.key) and not self._awaits_evaluation():
                raise self._refusal("the evaluation did not produce", self._seen)
        if self.key not in state.scores:
            return None
        if (is_fair := state.is_fair.get(self.key, True)) is None:
            raise ValueError(
                f"{self._argument} is {self.key!r}, which is used only once every environment has "
                "finished an episode. That cannot be tracked, because a tf.function that updates "
                "the metric was traced first. Make the StatsReporter before that function's first "
                "call."
            )
        self._has_counted = self._has_counted or is_fair
        return float(state.scores[self.key]) if is_fair else None

    def check_seen(self) -> None:
        """At the end of a run, raises if the key never appeared, unless it was not due yet."""
        if self._has_counted or not self._has_run or SIGTERM.has_come:
            return
        if not (self.key in self._seen or self._awaits_evaluation()):
            raise self._refusal("the run never produced", self._seen)
        logging.warning(
            "The run ended before %r had a usable value. That takes an evaluation or, for a "
            "training metric, a finished episode in every environment.",
            self.key,
        )

    def describe(self) -> str:
        """The mode and key. A saved value is comparable only if it has the same."""
        return f"{self.mode} {self.key}"

    def _awaits_evaluation(self) -> bool:
        prefix = self._sources.evaluation_of(self.key)
        return prefix is not None and not any(key.startswith(prefix) for key in self._seen)

    def _refuse_slip(self, meant: str | None) -> None:
        if meant is not None:
            raise ValueError(
                f"{self._argument} is {self.key!r}, but the key is called {meant!r}. If you mean "
                "a different value, give it a less similar name."
            )

    def _refusal(self, cause: str, keys: Iterable[str]) -> ValueError:
        return ValueError(
            f"{self._argument} is {self.key!r}, which {cause}. Name an evaluation result, a "
            "reported stat or metric, or a key that your callback sets in state.scores. The known "
            "keys are: "
            f"{', '.join(map(repr, sorted(keys))) or 'none'}."
        )
