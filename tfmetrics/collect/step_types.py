"""From done flags to step types. Only this file knows what the autoreset modes do to rows."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.collect.arrays import GRAPH, HOST
from tfmetrics.core.arrays import Arrays

NEXT_STEP, SAME_STEP, DISABLED = "next_step", "same_step", "disabled"
_GYMNASIUM_NAMES = {"NextStep": NEXT_STEP, "SameStep": SAME_STEP, "Disabled": DISABLED}


def autoreset_mode(autoreset: Any) -> str:
    """One of the three modes, from its name or from Gymnasium's `AutoresetMode`."""
    name = str(getattr(autoreset, "value", autoreset))
    name = _GYMNASIUM_NAMES.get(name, name)
    if name not in _GYMNASIUM_NAMES.values():
        raise ValueError(
            f'autoreset must be "{NEXT_STEP}" if the step after an end only resets, "{SAME_STEP}" '
            f'if the ending step does, or "{DISABLED}" if you do, but is {autoreset!r}.'
        )
    return name


class StepTypes:
    """Remembers the step type of each environment's next row, which is FIRST to begin with.

    It moves that from the host into a variable when a graph first needs it.
    """

    def __init__(self, num_envs: int, has_reset_rows: bool) -> None:
        self._has_reset_rows = has_reset_rows
        self._upcoming = self._earlier = np.full(num_envs, HOST.FIRST)
        self._variable: tf.Variable | None = None

    def restart(self, xp: Arrays, mask: Any) -> None:
        """The next rows of the environments in the `[B]` `mask` start episodes."""
        self._store(xp.where(~mask, self._load(xp), xp.FIRST))

    def step(self, xp: Arrays, done: Any, alive: Any, present: Any) -> tuple[Any, Any]:
        """`step_type` and `next_step_type` of `[B]` rows. Those not `present` took no step."""
        is_on_host = xp is HOST and self._variable is None
        before = self._upcoming if is_on_host else self._load(xp)
        step_type, next_step_type, after = self._advance(xp, before, done, alive)
        after = after if present is None else xp.where(present, after, before)
        if is_on_host:
            self._earlier, self._upcoming = before, after
        else:
            self._store(after)
        return step_type, next_step_type

    def rollout(self, xp: Arrays, done: Any, alive: Any) -> tuple[Any, Any]:
        """`step_type` and `next_step_type` of `[T, B]` rows."""
        initial = self._load(xp)

        def shifted(after: Any) -> Any:
            return xp.concat([initial[None], after[:-1]])

        def advance(before: Any, done: Any, alive: Any = None) -> Any:
            return self._advance(xp, before, done, alive)[2]

        if alive is not None:
            before = shifted(xp.scan(advance, initial, (done, alive)))
        elif self._has_reset_rows:  # A row depends on two rows before it, so this needs no loop.
            before = shifted(advance(shifted(xp.as_integers(done) + xp.MID), done))
        else:
            before = shifted(advance(None, done))
        step_type, next_step_type, after = self._advance(xp, before, done, alive)
        self._store(after[-1])
        return step_type, next_step_type

    def undo(self) -> None:
        """Takes back the last eager step or rollout."""
        self._store(self._earlier)

    def _advance(self, xp: Arrays, before: Any, done: Any, alive: Any) -> tuple[Any, Any, Any]:
        """The rows' two step types, and that of the rows after them.

        It adds and subtracts, since FIRST, MID and LAST are 0, 1 and 2, and selecting is slower.
        """
        ends = xp.as_integers(done)
        if self._has_reset_rows:
            # A row from LAST leads to FIRST, unless it is done again: then there was no reset.
            after = next_step_type = ends + xp.as_integers(done | (before != xp.LAST))
        else:
            after, next_step_type = xp.MID - ends, xp.MID + ends
        if alive is None:
            return before, next_step_type, after
        unmoved = xp.where(before != xp.LAST, before, xp.FIRST)
        return (
            xp.where(alive, before, xp.LAST),
            xp.where(alive, next_step_type, xp.FIRST),
            xp.where(alive, after, unmoved),
        )

    def _load(self, xp: Arrays) -> Any:
        if self._variable is None:
            if xp is HOST:
                return self._upcoming
            with tf.init_scope():
                self._variable = tf.Variable(
                    self._upcoming.astype(np.int64),  # A GPU keeps no int32 variable.
                    trainable=False,
                    synchronization=tf.VariableSynchronization.ON_READ,  # One for each replica.
                    aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA,
                )
        if xp is GRAPH:
            return tf.cast(self._variable, tf.int32)
        self._upcoming = self._variable.numpy().astype(np.int8)
        return self._upcoming

    def _store(self, upcoming: Any) -> None:
        self._earlier = self._upcoming
        if self._variable is None:
            self._upcoming = upcoming
        else:
            self._variable.assign(tf.cast(upcoming, tf.int64))
