"""From done flags to step types, by the rules of the autoreset modes."""

import functools
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfmetrics.core import rules
from tfmetrics.core.arrays import HOST, Array, Arrays
from tfmetrics.core.graph_arrays import GraphArrays
from tfmetrics.core.nests import leaves
from tfmetrics.core.rules import FIRST, LAST, MID, Autoreset
from tfmetrics.runtime import tracing

GRAPH = GraphArrays(static_shapes=True)
NEXT_STEP, SAME_STEP, DISABLED, NEVER = _MODES = "next_step", "same_step", "disabled", "never"
_GYMNASIUM_NAMES = {"NextStep": NEXT_STEP, "SameStep": SAME_STEP, "Disabled": DISABLED}

# How many steps that follow an end are looked at, before the mode is trusted. A flag that stays
# true shows in the first, but most rewards may be 0.
_NUM_CHECKS = {NEXT_STEP: 1000, DISABLED: 1}
# Under "same_step", a batch with no axes for agents may be environments with very short episodes.
_REPEATS_WITHOUT_AGENTS = 3
_MOST_GAMES = 10  # Once all agents have ended together so often, the flags are trusted.
_NO_FLAGS = np.zeros(0, bool)
_NO_STEP_TYPE = 3  # A graph cannot raise, but the metrics refuse this at their next read.
_MISFITS = {
    NEXT_STEP: (
        "The step after an episode's end has a reward, though it should only reset the "
        'environment. If it is the first step of the next episode, pass autoreset="same_step". If '
        'nothing should count until you reset, pass autoreset="never". If a wrapper adds that '
        "reward, set it to 0."
    ),
    SAME_STEP: (
        "A done flag stays true after an episode's end while others play on, so each of those "
        "steps would count as an episode. If that is a dead agent, pass alive, with False for the "
        "steps after its end. If those are episodes of one step, pass alive with True for all."
    ),
    DISABLED: (
        "An environment is done in two steps in a row, with no reset() in between. If its done "
        'flag stays true until you reset it, pass autoreset="never". If those are episodes of one '
        'step, pass autoreset="same_step".'
    ),
}


def arrays_for(value: object) -> Arrays:
    """`GRAPH` where state has to live in variables: while tracing, and in one of many replicas."""
    if not tf.executing_eagerly():
        return GRAPH
    replica = None if type(value) is np.ndarray else tf.distribute.get_replica_context()
    return GRAPH if replica and replica.num_replicas_in_sync > 1 else HOST


def autoreset_mode(autoreset: object) -> str:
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


def has_reward(xp: Arrays, reward: object, rank: int) -> Array:
    """Booleans, of a batch shape of `rank` axes, for where any reward is not 0."""
    parts = [xp.cast(xp.asarray(part), tf.bool) for part in leaves(reward)]
    any_of = np.any if xp is HOST else tf.reduce_any
    return any_of([any_of(part, tuple(range(rank, len(part.shape)))) for part in parts], 0)


class StepTypes:
    """Remembers where each environment is: before an episode, within one, or at its end.

    That state moves from the host into a variable when a graph first needs it. Early steps are
    checked against the autoreset mode, since a wrong mode would give wrong returns.

    Args:
        num_agents: how many neighbours in the batch are the agents of one game, if that is known.
    """

    def __init__(self, num_envs: int, mode: str, num_agents: int | None) -> None:
        self.num_envs, self._name, self._mode = num_envs, mode, int(Autoreset[mode.upper()])
        may_stick = mode == SAME_STEP and num_envs > 1
        self._stuck_flags = _StuckFlagCheck(num_envs, num_agents) if may_stick else None
        self._checks_left = _NUM_CHECKS.get(mode, 0)
        self._at = self._earlier = np.full(num_envs, FIRST, np.int32)
        self._variable: tf.Variable | None = None
        self._num_checked: tf.Variable | None = None
        self._advance: Callable[..., bool] | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_advance": None}

    def under_way(self, before_last_steps: bool = False) -> np.ndarray:
        """`[B]` booleans for who is within an episode, or was so before the last eager call."""
        return (self._earlier if before_last_steps else self._load(HOST)) == MID

    @property
    def current(self) -> np.ndarray:
        """Int32 `[B]`: the step type at which each environment is, in eager code."""
        return self._load(HOST).copy()

    @current.setter
    def current(self, at: np.ndarray) -> None:
        self._store(at.astype(np.int32))

    @property
    def variables(self) -> list[tf.Variable]:
        return [each for each in (self._variable, self._num_checked) if each is not None]

    def trust_mode(self) -> None:
        """Ends the checks that the steps fit the mode."""
        self._checks_left, self._stuck_flags = 0, None

    def restart(self, xp: Arrays, mask: Array) -> None:
        """The next steps of the environments in the `[B]` `mask` start episodes."""
        self._store(xp.where(~mask, self._load(xp), np.int32(FIRST)))
        if self._stuck_flags and xp is HOST:
            self._stuck_flags.restart(mask)

    def step(
        self, terminated: np.ndarray, truncated: np.ndarray, reward: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """`advance` for one eager step of contiguous `[B]` booleans, all of which are alive."""
        if self._stuck_flags and self._stuck_flags.is_over_after(terminated | truncated):
            self._stuck_flags = None
        at = self._at if self._variable is None else self._load(HOST)
        types = np.empty((3, len(at)), np.int32)
        advance = self._advance or self._compile()
        follows_end = advance(self._mode, at, terminated, truncated, _NO_FLAGS, types)
        if follows_end and self._checks_left:
            self._check(at, types[1], reward)
        self._earlier, self._at = at, types[2]
        if self._variable is not None:
            self._variable.assign(self._at.astype(np.int64))
        return types[0], types[1]

    def advance(
        self, xp: Arrays, done: Array, alive: Array | None, present: Array | None, reward: object
    ) -> tuple[Array, Array]:
        """The `step_type` and `next_step_type` of steps with these `[B]` or `[T, B]` flags.

        An environment that is not `alive` gives a boundary. One that is not `present` took no step
        at all, and stays where it is.
        """
        work = functools.partial(self._advanced, xp, done, alive, present, reward)
        return tracing.apart(work, done, lambda: (tf.zeros_like(done, tf.int32),) * 2)

    def _advanced(
        self, xp: Arrays, done: Array, alive: Array | None, present: Array | None, reward: object
    ) -> tuple[Array, Array]:
        check = self._stuck_flags if xp is HOST else None
        if check and (alive is not None or check.is_over_after(done)):
            self._stuck_flags = None
        if alive is None and self._name == NEVER:
            alive = done | ~done
        start = self._load(xp)
        types = self._on_host if xp is HOST else self._in_graph
        at, before, after, then = types(start, done, alive)
        if self._checks_left and xp is not HOST:
            before = xp.where(~self._misfits_in_graph(at, after, reward), before, _NO_STEP_TYPE)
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

    def _on_host(self, start: Array, done: Array, alive: Array | None) -> tuple[Array, ...]:
        """Where each step begins, its two step types, and where it leaves the environment."""
        flags, types = done.ravel(), np.empty((3, done.size), np.int32)
        alive = _NO_FLAGS if alive is None else alive.ravel()
        (self._advance or self._compile())(self._mode, start, flags, flags, alive, types)
        if done.ndim == 1:
            return start, types[0], types[1], types[2]
        before, after, then = types.reshape(3, *done.shape)
        return np.concatenate([start[None], then[:-1]]), before, after, then

    def _in_graph(self, start: Array, done: Array, alive: Array | None) -> tuple[Array, ...]:
        def types(at: tf.Tensor, done: tf.Tensor, alive: tf.Tensor = None) -> tuple[tf.Tensor, ...]:
            if alive is None:
                return rules.step_types(GRAPH, self._mode, at, done)
            return rules.step_types_if(GRAPH, self._mode, at, done, alive)

        def shifted(then: tf.Tensor) -> tf.Tensor:
            return tf.concat([start[None], then[:-1]], 0)

        at = start
        if len(done.shape) > 1 and alive is None:
            # A step depends only on whether the one before has ended, so this needs no loop.
            at = shifted(types(shifted(GRAPH.as_step_type(done) + MID), done)[2])
        elif len(done.shape) > 1:
            at = shifted(tf.scan(lambda at, flags: types(at, *flags)[2], (done, alive), start))
        return at, *types(at, done, alive)

    def _misfits(self, xp: Arrays, at: Array, after: Array, reward: object) -> Array:
        """Booleans for the steps that follow an end, and contradict the autoreset mode."""
        is_rewarded = self._name != DISABLED and has_reward(xp, reward, len(at.shape))
        return rules.misfits(self._mode, at, after, is_rewarded)

    def _check(self, at: np.ndarray, after: np.ndarray, reward: object) -> None:
        if self._misfits(HOST, at, after, reward).any():
            raise ValueError(_MISFITS[self._name])
        self._checks_left -= 1

    def _misfits_in_graph(self, at: tf.Tensor, after: tf.Tensor, reward: object) -> tf.Tensor:
        if self._num_checked is None:
            self._num_checked = _per_replica(np.int64(0))
        follows = tf.cast(tf.reduce_any(rules.is_boundary(at), -1), tf.int64)
        earlier = tf.cumsum(follows, exclusive=True)[:, None] if follows.shape.rank else 0
        is_doubted = self._num_checked + earlier < self._checks_left
        self._num_checked.assign_add(tf.reduce_sum(follows))
        return self._misfits(GRAPH, at, after, reward) & is_doubted

    def _load(self, xp: Arrays) -> Array:
        if self._variable is None:
            if xp is HOST:
                return self._at
            self._variable = _per_replica(self._at.astype(np.int64))  # A GPU has no int32 one.
        if xp is not HOST:
            return tf.cast(self._variable, tf.int32)
        self._at = self._variable.numpy().astype(np.int32)
        return self._at

    def _store(self, at: Array) -> None:
        self._earlier = self._at
        if self._variable is None:
            self._at = at
        else:
            self._variable.assign(tf.cast(at, tf.int64))


class _StuckFlagCheck:
    """Raises if a dead agent's done flag stays true, which would count as episodes of one step."""

    def __init__(self, num_envs: int, num_agents: int | None) -> None:
        self._are_agents, self._game_size = num_agents is not None, num_agents or num_envs
        self._has_ended = self._has_lasted = np.zeros(num_envs, bool)
        self._repeats = self._games = 0

    def restart(self, mask: np.ndarray) -> None:
        self._has_ended = self._has_ended & ~mask

    def is_over_after(self, done: np.ndarray) -> bool:
        """Checks `[B]` or `[T, B]` booleans, and says whether the flags can now be trusted."""
        if not (done.any() or self._has_ended.any()):
            self._has_lasted = np.ones_like(self._has_lasted)
            return False
        return any(map(self._step, np.atleast_2d(done)))

    def _step(self, done: np.ndarray) -> bool:
        if (self._has_ended & ~done).any():
            return True
        self._repeats += bool((self._has_ended & (self._has_lasted | self._are_agents)).any())
        if self._repeats >= (1 if self._are_agents else _REPEATS_WITHOUT_AGENTS):
            raise ValueError(_MISFITS[SAME_STEP])
        games = done.reshape(-1, self._game_size)
        is_over = games.all(axis=1, keepdims=True)
        self._has_ended, self._has_lasted = (games & ~is_over).ravel(), self._has_lasted | ~done
        if is_over.any():
            self._games, self._repeats, self._has_lasted = self._games + 1, 0, ~done
        return self._games >= _MOST_GAMES


def _per_replica(value: np.ndarray | np.generic) -> tf.Variable:
    return tracing.late_variable(
        value,
        tf.distribute.get_strategy(),
        synchronization=tf.VariableSynchronization.ON_READ,
        aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA,
    )
