"""From done flags to step types. Only this file knows what the autoreset modes do to rows."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.collect.arrays import GRAPH, HOST
from tfmetrics.core.arrays import Arrays
from tfmetrics.core.nests import leaves

NEXT_STEP, SAME_STEP, DISABLED, NEVER = _MODES = "next_step", "same_step", "disabled", "never"
_GYMNASIUM_NAMES = {"NextStep": NEXT_STEP, "SameStep": SAME_STEP, "Disabled": DISABLED}

# A wrong mode shows at once, and looking for it takes as long as the rest of an eager step.
_NUM_CHECKS = 1000
_NO_STEP_TYPE = 3  # A graph cannot raise, but the metrics refuse this at their next read.
_MISFITS = {
    NEXT_STEP: (
        "The step after an episode's end has a reward, though it should only reset the "
        'environment. If it is the first step of the next episode, pass autoreset="same_step". If '
        'nothing should count until you reset, pass autoreset="never". If a wrapper adds that '
        "reward, set it to 0."
    ),
    DISABLED: (
        "An environment is done in two steps in a row, with no reset() in between. If its done "
        'flag stays true until you reset it, pass autoreset="never". If those are episodes of one '
        'step, pass autoreset="same_step".'
    ),
}


def autoreset_mode(autoreset: Any) -> str:
    """One of the four modes, from its name or from Gymnasium's `AutoresetMode`."""
    name = str(getattr(autoreset, "value", autoreset))
    name = _GYMNASIUM_NAMES.get(name, name)
    if name not in _MODES:
        raise ValueError(
            f'autoreset must be "{NEXT_STEP}", "{SAME_STEP}", "{DISABLED}" or "{NEVER}", but is '
            f'{autoreset!r}. Use "{NEXT_STEP}" if the step after an episode\'s end only resets, '
            f'"{SAME_STEP}" if the ending step also resets, "{DISABLED}" if you reset at once, or '
            f'"{NEVER}" if nothing should count until you reset.'
        )
    return name


def is_paid(xp: Arrays, reward: Any, rank: int) -> Any:
    """Booleans for the rows, of a batch shape of `rank` axes, that have any reward but 0."""
    parts = [xp.cast(xp.asarray(part), tf.bool) for part in leaves(reward)]
    any_of = np.any if xp is HOST else tf.reduce_any
    return any_of([any_of(part, tuple(range(rank, len(part.shape)))) for part in parts], 0)


class StepTypes:
    """Remembers where each environment is: before an episode, within one, or at its end.

    It moves that from the host into a variable when a graph first needs it.
    """

    def __init__(self, num_envs: int, mode: str) -> None:
        self._mode, self._has_reset_rows = mode, mode in (NEXT_STEP, NEVER)
        self._checks_left = _NUM_CHECKS if mode in _MISFITS else 0
        self._upcoming = self._earlier = np.full(num_envs, HOST.FIRST)
        self._variable: tf.Variable | None = None

    def under_way(self, before_last_rows: bool = False) -> np.ndarray:
        """`[B]` booleans for the environments that are within an episode, in eager code."""
        return (self._earlier if before_last_rows else self._load(HOST)) == HOST.MID

    def yet_to_end(self, xp: Arrays, done: Any, alive: Any) -> Any:
        """`alive` for `[B]` or `[T, B]` rows, less those that follow an end with no reset."""
        playing = self._load(xp) != xp.LAST
        if len(done.shape) > 1:
            ends = xp.cast(done if alive is None else done & alive, tf.int32)
            playing = playing & (xp.cumsum(ends) == ends)
        return playing if alive is None else playing & alive

    def restart(self, xp: Arrays, mask: Any) -> None:
        """The next rows of the environments in the `[B]` `mask` start episodes."""
        self._store(xp.where(~mask, self._load(xp), xp.FIRST))

    def step(self, xp: Arrays, done: Any, alive: Any, present: Any, reward: Any) -> tuple[Any, Any]:
        """`step_type` and `next_step_type` of `[B]` rows. Those not `present` took no step.

        Unless `reward` is None, it refuses rows that do not fit the mode.
        """
        is_on_host = xp is HOST and self._variable is None
        before = self._upcoming if is_on_host else self._load(xp)
        step_type, next_step_type, after = self._advance(xp, before, done, alive)
        if self._checks_left and reward is not None:
            step_type = self._checked(xp, before, step_type, next_step_type, reward)
        after = after if present is None else xp.where(present, after, before)
        if is_on_host:
            self._earlier, self._upcoming = before, after
        else:
            self._store(after)
        return step_type, next_step_type

    def rollout(self, xp: Arrays, done: Any, alive: Any, reward: Any) -> tuple[Any, Any]:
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
            before = shifted(advance(initial, done))
        step_type, next_step_type, after = self._advance(xp, before, done, alive)
        if self._checks_left and reward is not None:
            step_type = self._checked(xp, before, step_type, next_step_type, reward)
        self._store(after[-1])
        return step_type, next_step_type

    def undo(self) -> None:
        """Takes back the last eager step or rollout."""
        self._store(self._earlier)

    def _advance(self, xp: Arrays, before: Any, done: Any, alive: Any) -> tuple[Any, Any, Any]:
        """The rows' two step types, and that of the rows after them.

        It adds and subtracts, since FIRST, MID and LAST are 0, 1 and 2, and selecting is slower.
        """
        ends, step_type = xp.as_integers(done), before
        if self._has_reset_rows:
            # A row from LAST leads to FIRST, unless it is done again: then there was no reset.
            after = next_step_type = ends + xp.as_integers(done | (before != xp.LAST))
        elif self._mode == SAME_STEP:
            after, next_step_type = xp.MID - ends, xp.MID + ends
        else:  # The row after an end starts at FIRST, but it matters whether a reset came between.
            after = next_step_type = xp.MID + ends
            step_type = before % xp.LAST
        if alive is None:
            return step_type, next_step_type, after
        unmoved = before if self._mode == NEVER else before % xp.LAST
        return (
            xp.where(alive, step_type, xp.LAST),
            xp.where(alive, next_step_type, xp.FIRST),
            xp.where(alive, after, unmoved),
        )

    def _checked(
        self, xp: Arrays, before: Any, step_type: Any, next_step_type: Any, reward: Any
    ) -> Any:
        """`step_type`, if the rows that follow an end fit the mode."""
        if xp is HOST and HOST.LAST.tobytes() not in before.tobytes():
            return step_type
        if self._mode == DISABLED:
            misfits = (before == xp.LAST) & (next_step_type == xp.LAST)
        else:
            misfits = (before == xp.LAST) & is_paid(xp, reward, len(before.shape))
        if xp is not HOST:
            return xp.where(~misfits, step_type, _NO_STEP_TYPE)
        if misfits.any():
            raise ValueError(_MISFITS[self._mode])
        self._checks_left -= self._mode == NEXT_STEP and self._variable is None
        return step_type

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
