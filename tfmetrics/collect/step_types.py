"""From done flags to step types, by the rules of the autoreset modes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.core import rules
from tfmetrics.core.arrays import HOST, Arrays
from tfmetrics.core.graph_arrays import GraphArrays
from tfmetrics.core.nests import leaves
from tfmetrics.core.rules import FIRST, LAST, MID, Autoreset

GRAPH = GraphArrays(static_shapes=True)
NEXT_STEP, SAME_STEP, DISABLED, NEVER = _MODES = "next_step", "same_step", "disabled", "never"
_GYMNASIUM_NAMES = {"NextStep": NEXT_STEP, "SameStep": SAME_STEP, "Disabled": DISABLED}

# How many steps that follow an end are looked at, before the mode is trusted. A flag that stays
# true shows in the first, but most rewards may be 0.
_NUM_CHECKS = {NEXT_STEP: 1000, DISABLED: 1}
_NO_FLAGS = np.zeros(0, bool)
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


def arrays_for(value: Any) -> Arrays:
    """`GRAPH` where state has to live in variables: while tracing, and in one of many replicas."""
    if not tf.executing_eagerly():
        return GRAPH
    replica = None if type(value) is np.ndarray else tf.distribute.get_replica_context()
    return GRAPH if replica and replica.num_replicas_in_sync > 1 else HOST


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
        self._name, self._mode = mode, int(Autoreset[mode.upper()])
        self._checks_left = _NUM_CHECKS.get(mode, 0)
        self._at = self._earlier = np.full(num_envs, FIRST, np.int32)
        self._variable: tf.Variable | None = None
        self._num_checked: tf.Variable | None = None
        self._advance: Callable[..., bool] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_advance": None}

    def under_way(self, before_last_rows: bool = False) -> np.ndarray:
        """`[B]` booleans for the environments that are within an episode, in eager code."""
        return (self._earlier if before_last_rows else self._load(HOST)) == MID

    @property
    def places(self) -> np.ndarray:
        """Int32 `[B]`: the step type at which each environment is, in eager code."""
        return self._load(HOST).copy()

    @places.setter
    def places(self, at: np.ndarray) -> None:
        self._store(at.astype(np.int32))

    @property
    def variables(self) -> list[tf.Variable]:
        return [each for each in (self._variable, self._num_checked) if each is not None]

    def restart(self, xp: Arrays, mask: Any) -> None:
        """The next rows of the environments in the `[B]` `mask` start episodes."""
        self._store(xp.where(~mask, self._load(xp), np.int32(FIRST)))

    def step(self, terminated: np.ndarray, truncated: np.ndarray, reward: Any) -> tuple[Any, Any]:
        """`advance` for one eager step of contiguous `[B]` booleans, all of which are alive."""
        at = self._at if self._variable is None else self._load(HOST)
        types = np.empty((3, len(at)), np.int32)
        advance = self._advance or self._compile()
        follows_end = advance(self._mode, at, terminated, truncated, _NO_FLAGS, types)
        if follows_end and self._checks_left and reward is not None:
            self._check(at, types[1], reward)
        self._earlier, self._at = at, types[2]
        if self._variable is not None:
            self._variable.assign(self._at.astype(np.int64))
        return types[0], types[1]

    def advance(
        self, xp: Arrays, done: Any, alive: Any, present: Any, reward: Any
    ) -> tuple[Any, Any]:
        """The two step types of `[B]` or `[T, B]` flags. Those not `present` took no step.

        Unless `reward` is None, it refuses rows that do not fit the mode.
        """
        if alive is None and self._name == NEVER:
            alive = done | ~done
        start = self._load(xp)
        at, before, after, then = (self._on_host if xp is HOST else self._in_graph)(
            xp, start, done, alive
        )
        if self._checks_left and reward is not None and xp is not HOST:
            before = xp.where(~self._misfits_in_graph(xp, at, after, reward), before, _NO_STEP_TYPE)
        elif self._checks_left and LAST in at:
            self._check(at, after, reward)
        then = then[-1] if len(done.shape) > 1 else then
        self._store(then if present is None else xp.where(present, then, start))
        return before, after

    def undo(self) -> None:
        """Takes back the last eager step or rollout."""
        self._store(self._earlier)

    def _compile(self) -> Callable[..., bool]:
        from tfmetrics.core import compiled

        self._advance = compiled.advance()
        return self._advance

    def _on_host(self, xp: Arrays, start: np.ndarray, done: Any, alive: Any) -> tuple[Any, ...]:
        flags, types = done.ravel(), np.empty((3, done.size), np.int32)
        alive = _NO_FLAGS if alive is None else alive.ravel()
        (self._advance or self._compile())(self._mode, start, flags, flags, alive, types)
        if done.ndim == 1:
            return start, types[0], types[1], types[2]
        before, after, then = types.reshape(3, *done.shape)
        return np.concatenate([start[None], then[:-1]]), before, after, then

    def _in_graph(self, xp: Arrays, start: tf.Tensor, done: Any, alive: Any) -> tuple[Any, ...]:
        def types(at: tf.Tensor, done: tf.Tensor, alive: Any = None) -> tuple[Any, ...]:
            if alive is None:
                return rules.step_types(xp, self._mode, at, done)
            return rules.step_types_if(xp, self._mode, at, done, alive)

        def shifted(then: tf.Tensor) -> tf.Tensor:
            return tf.concat([start[None], then[:-1]], 0)

        at = start
        if len(done.shape) > 1 and alive is None:
            # A step depends only on whether the one before has ended, so this needs no loop.
            at = shifted(types(shifted(xp.as_step_type(done) + MID), done)[2])
        elif len(done.shape) > 1:
            at = shifted(tf.scan(lambda at, flags: types(at, *flags)[2], (done, alive), start))
        return at, *types(at, done, alive)

    def _misfits(self, xp: Arrays, at: Any, after: Any, reward: Any) -> Any:
        is_rewarded = self._name != DISABLED and is_paid(xp, reward, len(at.shape))
        return rules.misfits(self._mode, at, after, is_rewarded)

    def _check(self, at: np.ndarray, after: np.ndarray, reward: Any) -> None:
        if reward is not None and self._misfits(HOST, at, after, reward).any():
            raise ValueError(_MISFITS[self._name])
        self._checks_left -= 1

    def _misfits_in_graph(self, xp: Arrays, at: tf.Tensor, after: tf.Tensor, reward: Any) -> Any:
        if self._num_checked is None:
            self._num_checked = _per_replica(np.int64(0))
        follows = tf.cast(tf.reduce_any(rules.is_boundary(at), -1), tf.int64)
        earlier = tf.cumsum(follows, exclusive=True)[:, None] if follows.shape.rank else 0
        is_doubted = self._num_checked + earlier < self._checks_left
        self._num_checked.assign_add(tf.reduce_sum(follows))
        return self._misfits(xp, at, after, reward) & is_doubted

    def _load(self, xp: Arrays) -> Any:
        if self._variable is None:
            if xp is HOST:
                return self._at
            self._variable = _per_replica(self._at.astype(np.int64))  # A GPU has no int32 one.
        if xp is not HOST:
            return tf.cast(self._variable, tf.int32)
        self._at = self._variable.numpy().astype(np.int32)
        return self._at

    def _store(self, at: Any) -> None:
        self._earlier = self._at
        if self._variable is None:
            self._at = at
        else:
            self._variable.assign(tf.cast(at, tf.int64))


def _per_replica(value: Any) -> tf.Variable:
    with tf.init_scope():
        return tf.Variable(
            value,
            trainable=False,
            synchronization=tf.VariableSynchronization.ON_READ,
            aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA,
        )
