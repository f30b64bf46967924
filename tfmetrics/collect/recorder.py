"""Trajectories from plain rewards and done flags."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.collect.agent_rows import AgentAxes, AgentRows
from tfmetrics.collect.checks import check_env_ids, checked
from tfmetrics.collect.dead_agents import DeadAgents
from tfmetrics.collect.episode_feed import EpisodeWriter
from tfmetrics.collect.info import FINAL_INFO, NEXT_OBSERVATION, InfoColumns, StepInfo
from tfmetrics.collect.observers import Observers
from tfmetrics.collect.step_types import NEVER, SAME_STEP, StepTypes, arrays_for, autoreset_mode
from tfmetrics.config import configurable, within_memory_limit
from tfmetrics.core.arrays import HOST, Arrays
from tfmetrics.core.nests import is_foreign_array, map_arrays, on_host
from tfmetrics.engine import handle_of, seeds_of, with_companions
from tfmetrics.runtime.tf_private import Exported, is_trackable
from tfmetrics.trajectory import StepType, Trajectory

FLAGS = {flag: np.array([flag]) for flag in (False, True)}
_ARRAY, _BOOL, _new_tuple = np.ndarray, np.dtype(bool), tuple.__new__
_contiguous, _is_eager = np.ascontiguousarray, tf.executing_eagerly


@configurable
class Recorder(Exported):
    """Updates metrics from the rewards and done flags of `B` environments.

    Arrays may be of NumPy, TensorFlow, JAX or PyTorch. Flags are booleans, or 0 and 1. The first
    step starts an episode in each environment, so create the recorder when they are reset. If a
    checkpoint is restored into the metrics, the episodes in progress are left out, though their
    steps count. If any episode was under way at the save, that goes for every environment's current
    one, since the environments may have been restored too. Call `reset` after the
    restore if they start afresh. If they are restored, put the recorder beside them in a `Run`'s
    `save`, and the episodes go on. That does not hold under a distribution strategy.

    Each recorder has its own episodes in progress. So several may feed the same built-in metrics,
    with different numbers of environments, in turn or together.

    Every method also works in a `tf.function`, under XLA and in `strategy.run`. There, the values
    of flags are not checked, there is no `episode_log`, and `info` must be a dict of tensors
    without `final_info`.

    Your own observers get a full `Trajectory`. Its rewards are float64 for a function, and float32,
    as in TF-Agents, for a metric class. Built-in metrics always get the exact rewards. Under
    `RecordMetrics` and `Driver`, all fields are copies, so an environment may reuse its arrays.
    `policy_info` is a dict with:

    - "is_success": `[B]` booleans, false where the info lacks the key.
    - "next_observation": the observation after the step. If the environment has already reset
      itself, this is still the episode's final observation.
    - Each numeric info key, from the first step that has it: `[B, ...]`, with zeros where it is
      missing. A nested key is spelt "a/b".
    - "_" followed by that key: `[B]` booleans for the environments that have set it.

    A plain function can look up any of these, but iterating over its `policy_info` gives only
    "is_success". That keeps the structure of the trajectory fixed, to fit a replay buffer's spec.

    Args:
        observers: A metric, a `MetricSet`, a function of a `Trajectory`, or a list of those.
        autoreset: What happens after an episode ends, as a string or Gymnasium's `AutoresetMode`.
            With "next_step", the next step only resets the environment; it is not counted, and must
            have no reward. With "same_step", the next step is the first of a new episode.
            "disabled" is the same, except that you reset the environment, and two ends in a row
            need a `reset` between them. With "never", nothing counts until you call `reset`.
        num_envs: `B`. It defaults to the size of the first step, but `env_ids` needs it.
        episode_log: An `EpisodeLog`, which gets a row for each finished episode. The step numbers
            follow an `EnvironmentSteps` among the observers. To resume, restore that counter and
            pass `logs=[log]` to `CheckpointCallback`. Rows are written at once, up to 20 times a
            second. Beyond that they wait for a later step, a checkpoint that has the log, the end
            of `Driver.run`, `close()` on the log or the wrapper, or the end of the program.
    """

    def __init__(
        self,
        observers: Any,
        autoreset: str,
        num_envs: int | None = None,
        episode_log: EpisodeWriter | None = None,
    ) -> None:
        self._mode = autoreset_mode(autoreset)
        if not isinstance(observers, Observers):
            observers = Observers(observers, episode_log)
            for group, stream in observers.streams:  # An adapter sees its environments reset.
                group.streams.on_unknown_starts(stream, self._doubt_starts)
        self._observers = observers
        self.checks_autoreset = observers.reads.measures  # Adapters that know the mode turn it off.
        self._columns = self._new_columns()
        self._shape: tuple[int] | None = None
        self._is_single = self._has_stepped = False
        self._plain_shape: tuple[int] | None = None  # That of steps which need no checks.
        self._agents: AgentAxes | None = None
        self._dead: DeadAgents | None = None  # Until the flags are trusted.
        self._first_info: Any = None  # That of a reset, until the shape of the rows is settled.
        self._restored_places: np.ndarray | None = None  # Likewise, a scalar for all or `[B]`.
        if num_envs is not None:
            self._fit((within_memory_limit("num_envs", num_envs, 8),))

    @tf.autograph.experimental.do_not_convert
    def reset(self, mask: Any = None, info: Any = None, env_ids: Any = None) -> None:
        """Records that you have reset environments. Their unfinished episodes are dropped.

        Reports count them as "DroppedEpisodes". If resets act as a time limit, only the short
        episodes would be left, so then the metrics of episodes are absent. Mark the last step as
        `truncated` instead.

        Args:
            mask: `[B]` or `[B, agents]` flags for the environments that were reset. None means all.
                In a graph, None before the first step needs `num_envs`.
            info: The info of the reset. It may name the episode's group for a `GroupedMetric`. In a
                graph, a step of the episode must name the group.
            env_ids: See `step`.
        """
        xp = arrays_for(mask)
        if mask is None and env_ids is None and xp is HOST and not self._has_stepped:
            self._first_info, self._restored_places = info, None
        if mask is None and env_ids is not None:
            mask = xp.asarray(env_ids) >= 0
        elif mask is None:
            if self._shape is None and xp is not HOST:  # It would hold no reset, now or later.
                raise ValueError(
                    "In a graph, reset() does not know the number of environments before the first "
                    "step. Pass it a mask, or create the Recorder with num_envs."
                )
            if self._shape is None:
                return
            num_envs = self._shape[0] // (self._agents.count if self._agents else 1)
            mask = True if self._is_single else np.ones(num_envs, bool)
        mask = xp.flags(mask, "mask")
        if len(mask.shape) > 1 or self._agents:
            rows = self._by_agent(xp, mask.shape, 1, env_ids)
            mask, info, env_ids = rows.exactly(mask), rows.info(info), rows.env_ids(env_ids)
        mask, info, present = self._as_full_batch(xp, mask, mask.shape, info, env_ids)
        mask = mask if present is None else mask & present
        self._types.restart(xp, mask)
        if xp is HOST:
            self._observers.restart(mask)
            if self._dead is not None:
                self._dead.restart(mask)
            if self._columns is not None:
                self._columns.restart(mask, info)

    def open_episodes(self) -> dict[str, Any]:
        """Internal: the episodes in progress, for a checkpoint that has the environments too."""
        if any(group.replicas.strategy for group, _ in self._observers.streams):
            return {}
        places = self._restored_places if self._shape is None else self._types.places
        return {"places": places, **self._observers.open_episodes()}

    def go_on_with(self, saved: dict[str, Any]) -> None:
        """Internal: undoes `open_episodes`."""
        if saved:
            self._observers.go_on_with(saved)
            self._move_to(np.array(StepType.FIRST) if saved["places"] is None else saved["places"])

    @contextlib.contextmanager
    def muted(self) -> Iterator[None]:
        """Internal: hides steps from the observers, which then drop unfinished episodes."""
        self._observers.is_muted, self._observers.num_missed = True, 0
        try:
            yield
        finally:
            self._observers.is_muted = False
            self._observers.leave_out(self._types.under_way())

    def step(
        self,
        reward: Any,
        terminated: Any,
        truncated: Any = None,
        info: Any = None,
        alive: Any = None,
        env_ids: Any = None,
        *,
        observation: Any = (),
        action: Any = (),
        next_observation: Any = (),
    ) -> Trajectory:
        """Records one step of each environment. A single environment may omit the axis `B`.

        Args:
            reward: `[B, ...]` numbers, or a dict of such arrays.
            terminated: `[B]` or `[B, 1]` flags. With the shape `[B, agents]`, each agent has
                episodes of its own, and other arguments of shape `[B, ...]` apply to all agents of
                an environment. If a dead agent's flag stays true, pass `alive`.
            truncated: Flags of the same shape as `terminated`.
            info: A dict of `[B, ...]` arrays, as from a Gymnasium vector environment, or a list of
                `B` dicts. The last step of an episode is read from `final_info`, if there is one.
            alive: `[B]` flags. False marks a step that does not count, such as padding or a dead
                agent.
            env_ids: `[n]` distinct integers, if only these environments have stepped. The other
                arguments then have `n` in place of `B`. The other environments appear as
                boundaries, so give a `ChosenActionHistogram` `skip_boundaries=True`.
            observation: A nest of `[B, ...]` arrays, for observers that read it. It is not copied.
            action: Like `observation`.
            next_observation: Like `observation`, but from after the step.

        Returns:
            The `Trajectory` of batch shape `[B]`. Fields that no observer reads may be empty.
        """
        cut = terminated if truncated is None else truncated
        if self._plain_shape and alive is env_ids is None and _is_eager():
            if (
                self._is_single
                and type(terminated) is type(cut) is bool
                and isinstance(reward, float)
            ):
                reward, terminated, cut = np.array([reward]), FLAGS[terminated], FLAGS[cut]
            if (
                type(reward) is type(terminated) is type(cut) is _ARRAY
                and reward.shape == terminated.shape == cut.shape == self._plain_shape
                and terminated.dtype is cut.dtype is _BOOL
                and reward.dtype.kind == "f"
            ):
                if self._dead is not None:
                    self._watch(terminated | cut, None)
                types, paid = self._types, reward if self.checks_autoreset else None
                before, after = types.step(_contiguous(terminated), _contiguous(cut), paid)
                row = _new_tuple(Trajectory, (before, (), (), (), after, reward, ()))
                observers = self._observers
                if (
                    observers.shortcut
                    and observers.unseen is None
                    and not observers.is_muted
                    and observers.shortcut(before, after, _contiguous(reward))
                ):
                    return row
                return observers.show(row, None, False, types)
        extras = observation, action, next_observation
        return self._record(False, reward, terminated, truncated, info, alive, env_ids, extras)

    @tf.autograph.experimental.do_not_convert
    def rollout(
        self,
        reward: Any,
        terminated: Any,
        truncated: Any = None,
        info: Any = None,
        alive: Any = None,
        *,
        observation: Any = (),
        action: Any = (),
        next_observation: Any = (),
    ) -> Trajectory:
        """Records `T` steps of each environment. Episodes continue from one call to the next.

        Args:
            reward: `[T, B, ...]` numbers, or a dict of such arrays.
            terminated: `[T, B]`, `[T, B, 1]` or `[T, B, agents]` flags, true where that step ended
                an episode.
            truncated: Flags of the same shape as `terminated`.
            info: A dict of `[T, B, ...]` arrays, or `T` lists of `B` dicts.
            alive: `[T, B]` flags. False marks a step that does not count.
            observation: A nest of `[T, B, ...]` arrays, for observers that read it. It is not
                copied.
            action: Like `observation`.
            next_observation: Like `observation`, but from after each step.

        Returns:
            The `Trajectory` of batch shape `[T, B]`. Fields that no observer reads may be empty.
        """
        extras = observation, action, next_observation
        return self._record(True, reward, terminated, truncated, info, alive, None, extras)

    def _record(self, is_rollout: bool, *arguments: Any) -> Trajectory:
        """AutoGraph converts this much, so that it reaches the users' observers."""
        step, info = self._rows_of(is_rollout, *arguments)
        return self._observers.show(step, info, is_rollout, self._types)

    @tf.autograph.experimental.do_not_convert
    def _rows_of(
        self,
        is_rollout: bool,
        reward: Any,
        terminated: Any,
        truncated: Any,
        info: Any,
        alive: Any,
        env_ids: Any,
        extras: Any,
    ) -> tuple[Trajectory, StepInfo | None]:
        xp, present = arrays_for(reward), None
        terminated = xp.flags(terminated, "terminated")
        if len(terminated.shape) > 1 + is_rollout:
            rows = self._by_agent(xp, terminated.shape, 1 + is_rollout, env_ids)
            reward, terminated, truncated, alive = rows.numbers(
                reward, terminated, truncated, alive
            )
            info, extras, env_ids = rows.info(info), rows.nest(extras), rows.env_ids(env_ids)
        reward, done, alive = checked(xp, reward, terminated, truncated, alive)
        if is_rollout:
            if len(done.shape) != 2 or done.shape[0] == 0:
                raise ValueError(
                    "rollout() needs flags of shape [T, B] with T > 0, but terminated has "
                    f"{done.shape}. For one environment, add an axis with [:, None]."
                )
            self._fit(done.shape[1:])
        if not is_rollout and (env_ids is not None or done.shape != self._shape):
            fields = reward, terminated, done, () if alive is None else alive, extras
            fields, info, present = self._as_full_batch(xp, fields, done.shape, info, env_ids)
            reward, terminated, done, given, extras = fields
            alive = present if alive is None else given if present is None else given & present
        elif self._columns is not None and xp is HOST:
            info = StepInfo(info, done.shape)
        if self._dead is not None and xp is HOST:
            self._watch(done, alive)
        if alive is not None:
            reward = map_arrays(lambda part: xp.where(alive, part, 0), reward)
        paid = reward if self.checks_autoreset else None
        before, after = self._types.advance(xp, done, alive, present, paid)
        if self._mode == NEVER:
            reward = map_arrays(lambda part: xp.where(before < StepType.LAST, part, 0), reward)
        step = Trajectory(before, (), (), (), after, reward, ())
        try:
            step = self._filled_in(xp, step, terminated, info, extras)
        except ValueError:
            if xp is HOST:
                self._types.undo()
            raise
        self._has_stepped = True
        if self._observers.reads.fields <= {"reward"} and self._mode != NEVER and not self._agents:
            self._plain_shape = self._shape
        return step, info if xp is HOST else None

    def _watch(self, done: np.ndarray, alive: np.ndarray | None) -> None:
        assert self._dead is not None
        if alive is not None or not self.checks_autoreset or self._dead.is_trusted_after(done):
            self._dead = None

    def _children_to_export(self) -> list[Any]:
        metrics = [each for each in self._observers.members if is_trackable(each)]
        own = [] if self._shape is None else self._types.variables
        return [*own, *with_companions(map(handle_of, metrics)).values()]

    def _doubt_starts(self) -> None:
        self._move_to(np.array(StepType.MID))

    def _move_to(self, places: np.ndarray) -> None:
        """Until the first step, the rows may yet turn out to be those of agents."""
        self._restored_places = places
        if self._shape is not None:
            fits = places.shape in ((), self._shape)
            self._types.places = np.broadcast_to(places if fits else StepType.MID, self._shape)

    def _new_columns(self) -> InfoColumns | None:
        reads = self._observers.reads
        return InfoColumns(reads) if "policy_info" in reads.fields else None

    def _by_agent(self, xp: Arrays, shape: Any, rank: int, env_ids: Any) -> AgentRows:
        """For flags of this `shape`, whose first `rank` axes are time and environments."""
        agents = AgentAxes.of(shape[rank:]) if len(shape) > rank else self._agents
        assert agents is not None
        if agents.count > 1 and self._agents is None and not self._has_stepped:
            if shape[rank - 1] % ((seeds := seeds_of(self._observers.members)) or 1):
                raise ValueError(
                    f"The run has seeds={seeds}, so one step's flags need the shape [{seeds}, B] "
                    f"or [{seeds} * B], but they have {shape[rank - 1 :]}."
                )
            if env_ids is None and self._shape is not None:
                self._fit(shape[rank - 1 : rank])
            num_envs = shape[rank - 1] if self._shape is None else self._shape[0]
            self._agents, self._shape, self._columns = agents, None, self._new_columns()
            self._fit((num_envs * agents.count,))
        if agents != (self._agents or AgentAxes(())):
            raise ValueError(
                f"The flags have the shape {shape}, whose agent axes differ from those of earlier "
                "steps. To record [T, B] steps, use rollout()."
            )
        return AgentRows(xp, agents, tuple(shape), rank)

    def _fit(self, shape: Any) -> None:
        """Checks the shape of a step's flags against `[B]`, which it learns at first."""
        if self._shape is None and len(shape) == 1 and shape[0]:
            self._shape = (shape[0],)
            self._types = StepTypes(shape[0], self._mode)
            if self._mode == SAME_STEP and shape[0] > 1:
                agents = self._agents.count if self._agents else None
                are_seeds = agents and agents * seeds_of(self._observers.members) == shape[0]
                self._dead = DeadAgents(shape[0], None if are_seeds else agents)
            if self._restored_places is not None:
                self._move_to(self._restored_places)
            elif self._first_info is not None:
                self.reset(info=self._first_info)
        if self._shape is None or not tf.TensorShape(shape).is_compatible_with(self._shape):
            raise ValueError(
                f"Expected a flag for each of the {self._shape[0] if self._shape else 'B'} "
                f"environments, but got the shape {shape}. To record only some environments, use "
                "num_envs and env_ids. To record [T, B] steps, use rollout(). In a graph, B must "
                "be static or passed as num_envs."
            )

    def _as_full_batch(
        self, xp: Arrays, fields: Any, shape: Any, info: Any, env_ids: Any
    ) -> tuple[Any, Any, Any]:
        """`fields` and `info` with a row for every environment, and flags for those given."""
        is_single = len(shape) == 0
        if is_single:
            fields, shape = map_arrays(lambda field: xp.asarray(field)[None], fields), (1,)
            info = [info] if xp is HOST else map_arrays(lambda x: xp.asarray(x)[None], info or {})
        if xp is HOST:
            info = None if self._columns is None else StepInfo(info, shape)
        if env_ids is None:
            self._is_single = is_single
            self._fit(shape)
            return fields, info, None
        env_ids = xp.asarray([env_ids] if is_single else env_ids)
        if self._shape is None:
            raise ValueError(
                "env_ids needs the number of environments. Create the Recorder with num_envs."
            )
        check_env_ids(env_ids, shape)
        places = xp.places(env_ids, self._shape[0])
        present = places > 0
        sources = xp.where(present, places - 1, 0)  # Absent ones copy a row, and are not alive.

        def spread(nest: Any) -> Any:
            return map_arrays(lambda field: xp.take(xp.asarray(field), sources), nest)

        if isinstance(info, StepInfo):
            info.spread(sources, present)
        elif info is not None:
            info = spread(info)
        return spread(fields), info, present

    def _filled_in(
        self, xp: Arrays, step: Trajectory, terminated: Any, info: Any, extras: tuple[Any, Any, Any]
    ) -> Trajectory:
        """`step` with the further fields that anybody reads."""
        reads = self._observers.reads
        if reads.fields <= {"reward"}:
            return step
        if reads.fields.isdisjoint(["observation", "action"]):
            extras = (), (), ()
        observation, action, next_observation = map_arrays(
            _native if xp is HOST else xp.asarray, extras
        )
        discount = xp.copy(~terminated, np.float32) if "discount" in reads.fields else ()
        policy_info: Any = ()
        if self._columns is not None and xp is HOST:
            policy_info = self._columns.read(info, step.next_step_type == StepType.LAST)
        elif self._columns is not None:
            if FINAL_INFO in (info or {}):
                raise ValueError(
                    f"A graph does not read {FINAL_INFO}, and would take the reset's info for the "
                    "last step's. Merge the two with tf.where, or record outside the graph."
                )
            policy_info = map_arrays(xp.asarray, dict(info or {}))
        if reads.anything:
            policy_info[NEXT_OBSERVATION] = next_observation
        before, _, _, _, after, reward, _ = step
        return Trajectory(before, observation, action, policy_info, after, reward, discount)


def _native(leaf: Any) -> Any:
    return on_host(leaf)[()] if is_foreign_array(leaf) else leaf
