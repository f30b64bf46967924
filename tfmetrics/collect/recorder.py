"""Trajectories from plain rewards and done flags."""

import math

import numpy as np
import numpy.typing as npt
import tensorflow as tf

from tfmetrics.collect.episode_feed import EpisodeWriter
from tfmetrics.collect.info import FINAL_INFO, NEXT_OBSERVATION, Info, InfoColumns, StepInfo
from tfmetrics.collect.inputs import AgentFlattener, Shape, agent_axes, check_shape, checked
from tfmetrics.collect.observers import Observers, ObserversArgument
from tfmetrics.collect.open_episodes import OpenEpisodes
from tfmetrics.collect.step_types import NEVER, arrays_for, autoreset_mode
from tfmetrics.config import configurable, within_memory_limit
from tfmetrics.core.arrays import HOST, Array, Arrays
from tfmetrics.core.nests import is_foreign_array, map_arrays, on_host
from tfmetrics.engine import handle_of, seeds_of, with_companions
from tfmetrics.runtime.tf_private import Exported, is_trackable
from tfmetrics.runtime.tracing import declare_state
from tfmetrics.trajectory import StepType, Trajectory

FLAGS = {flag: np.array([flag]) for flag in (False, True)}
_ARRAY, _BOOL, _new_tuple = np.ndarray, np.dtype(bool), tuple.__new__
_packed, _is_eager = np.ascontiguousarray, tf.executing_eagerly


@configurable
class Recorder(Exported):
    """Updates metrics from the rewards and done flags of `B` environments.

    Arrays may be of NumPy, TensorFlow, JAX or PyTorch. Flags are booleans, or 0 and 1. The first
    step starts an episode in each environment, so create the recorder when they are reset. If a
    checkpoint is restored into the metrics, the episodes in progress are left out, though their
    steps count. If any episode was under way at the save, that goes for every environment's current
    one, since the environments may have been restored too. Call `reset` after the restore if they
    start afresh. If they are restored, put the recorder beside them in a `Run`'s `save`, and the
    episodes go on. That does not hold under a distribution strategy.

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
      missing. Before that step, use `policy_info.get(key, default)`. A nested key is spelt "a/b".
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
        observers: ObserversArgument | Observers,
        autoreset: str,
        num_envs: int | None = None,
        episode_log: EpisodeWriter | None = None,
    ) -> None:
        declare_state()
        self._mode = autoreset_mode(autoreset)
        self._observers = (
            observers if isinstance(observers, Observers) else Observers(observers, episode_log)
        )
        self._episodes = self.__open_episodes__ = OpenEpisodes(self._observers, self._mode)
        if self._observers is not observers:  # An adapter passes those, and sees every reset.
            self._episodes.follow_restores()
        self._columns = self._new_columns()
        self._shape: tuple[int] | None = None  # `[B]`, with any agents flattened into it.
        self._agents: Shape = ()  # The shape of one environment's flags.
        self._is_single = False  # Whether the caller omits the axis `B`.
        self._has_stepped = False
        self._plain_shape: tuple[int] | None = None  # `_shape`, once steps may take the short way.
        self._first_info: object = None  # The info of a reset before `_shape` was known.
        if num_envs is not None:
            self._check_or_set_shape((within_memory_limit("num_envs", num_envs, 8),))

    @tf.autograph.experimental.do_not_convert
    def reset(
        self,
        mask: npt.ArrayLike | None = None,
        info: object = None,
        env_ids: npt.ArrayLike | None = None,
    ) -> None:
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
        xp, episodes = arrays_for(mask), self._episodes
        if mask is None and env_ids is not None:
            mask = xp.asarray(env_ids) >= 0
        elif mask is None:
            if xp is HOST and not self._has_stepped:
                self._first_info, episodes.restored = info, None
            if self._shape is None and xp is not HOST:  # It would hold no reset, now or later.
                raise ValueError(
                    "In a graph, reset() does not know the number of environments before the first "
                    "step. Pass it a mask, or create the Recorder with num_envs."
                )
            if self._shape is None:
                return
            num_envs = self._shape[0] // math.prod(self._agents)
            mask = True if self._is_single else np.ones(num_envs, bool)
        flags = xp.flags(mask, "mask")
        if len(flags.shape) > 1 or self._agents:
            flat = self._flattener(xp, flags.shape, 1, env_ids)
            flags, info, env_ids = flat.flags(flags), flat.info(info), flat.env_ids(env_ids)
        (flags,), info, present = self._as_full_batch(xp, (flags,), flags.shape, info, env_ids)
        flags = flags if present is None else flags & present
        episodes.types.restart(xp, flags)
        if xp is HOST:
            episodes.restart(flags)
        if self._columns is not None and isinstance(info, StepInfo):
            self._columns.restart(flags, info)

    def step(
        self,
        reward: object,
        terminated: npt.ArrayLike,
        truncated: npt.ArrayLike | None = None,
        info: object = None,
        alive: npt.ArrayLike | None = None,
        env_ids: npt.ArrayLike | None = None,
        *,
        observation: object = (),
        action: object = (),
        next_observation: object = (),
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
        # The short way, for the usual arrays and metrics that read only rewards.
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
                episodes, shortcut = self._episodes, self._observers.shortcut
                before, after = episodes.types.step(_packed(terminated), _packed(cut), reward)
                step = _new_tuple(Trajectory, (before, (), (), (), after, reward, ()))
                is_plain = episodes.unseen is None and not episodes.is_muted
                try:
                    if shortcut and is_plain and shortcut(before, after, _packed(reward)):
                        return step
                except Exception:  # As `show` does, if the episode log refuses the step.
                    episodes.types.undo()
                    raise
                return episodes.show(step, None, False)
        nests = observation, action, next_observation
        return self._record(False, reward, terminated, truncated, info, alive, env_ids, nests)

    @tf.autograph.experimental.do_not_convert
    def rollout(
        self,
        reward: object,
        terminated: npt.ArrayLike,
        truncated: npt.ArrayLike | None = None,
        info: object = None,
        alive: npt.ArrayLike | None = None,
        *,
        observation: object = (),
        action: object = (),
        next_observation: object = (),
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
        nests = observation, action, next_observation
        return self._record(True, reward, terminated, truncated, info, alive, None, nests)

    def _record(self, is_rollout: bool, *arguments: object) -> Trajectory:
        """The long way. AutoGraph converts this method, so that it reaches users' observers."""
        steps, info = self._trajectory_of(is_rollout, *arguments)
        if isinstance(steps.step_type, np.ndarray):
            return self._episodes.show(steps, info, is_rollout)
        return self._episodes.show_in_graph(steps, is_rollout)

    @tf.autograph.experimental.do_not_convert
    def _trajectory_of(
        self,
        is_rollout: bool,
        reward: object,
        terminated: Array,
        truncated: object,
        info: object,
        alive: Array | None,
        env_ids: object,
        nests: tuple,
    ) -> tuple[Trajectory, Info]:
        """Checks the arguments and advances the step types. Eager code gets a `StepInfo` too."""
        xp, present = arrays_for(reward), None
        terminated = xp.flags(terminated, "terminated")
        if len(terminated.shape) > 1 + is_rollout:
            flat = self._flattener(xp, terminated.shape, 1 + is_rollout, env_ids)
            terminated, truncated, alive = map(flat.flags, (terminated, truncated, alive))
            reward, nests = flat.rewards(reward), flat.nest(nests)
            info, env_ids = flat.info(info), flat.env_ids(env_ids)
        reward, done, alive = checked(xp, reward, terminated, truncated, alive)
        if is_rollout:
            if len(done.shape) != 2 or done.shape[0] == 0:
                raise ValueError(
                    "rollout() needs flags of shape [T, B] with T > 0, but terminated has "
                    f"{done.shape}. For one environment, add an axis with [:, None]."
                )
            self._check_or_set_shape(done.shape[1:])
        if not is_rollout and (env_ids is not None or done.shape != self._shape):
            fields = reward, terminated, done, () if alive is None else alive, nests
            fields, info, present = self._as_full_batch(xp, fields, done.shape, info, env_ids)
            reward, terminated, done, given, nests = fields
            alive = present if alive is None else given if present is None else given & present
        elif xp is HOST:
            info = None if self._columns is None else StepInfo(info, done.shape)
        if alive is not None:
            reward = map_arrays(lambda part: xp.where(alive, part, 0), reward)
        before, after = self._episodes.types.advance(xp, done, alive, present, reward)
        if self._mode == NEVER:
            reward = map_arrays(lambda part: xp.where(before < StepType.LAST, part, 0), reward)
        steps = Trajectory(before, (), (), (), after, reward, ())
        if not self._observers.reads.fields <= {"reward"}:
            try:
                steps = self._with_further_fields(xp, steps, terminated, info, nests)
            except ValueError:
                if xp is HOST:
                    self._episodes.types.undo()
                raise
        elif self._mode != NEVER and not self._agents:
            self._plain_shape = self._shape
        self._has_stepped = True
        return steps, info

    def _children_to_export(self) -> list[object]:
        metrics = [each for each in self._observers.members if is_trackable(each)]
        return [*self._episodes.types.variables, *with_companions(map(handle_of, metrics)).values()]

    def _new_columns(self) -> InfoColumns | None:
        reads = self._observers.reads
        if "policy_info" not in reads.fields:
            return None
        return InfoColumns(reads.info_keys, reads.group_keys, takes_all=reads.has_user_code)

    def _flattener(self, xp: Arrays, shape: Shape, rank: int, env_ids: object) -> AgentFlattener:
        """For flags of this `shape`, whose first `rank` axes are time and environments."""
        agents = agent_axes(shape[rank:]) if len(shape) > rank else self._agents
        if agents and not (self._agents or self._has_stepped):
            self._begin_with_agents(shape[rank - 1 :], agents, env_ids)
        if agents != self._agents:
            raise ValueError(
                f"The flags have the shape {shape}, whose agent axes differ from those of earlier "
                "steps. To record [T, B] steps, use rollout()."
            )
        return AgentFlattener(xp, tuple(shape[:rank]), agents)

    def _begin_with_agents(self, shape: Shape, agents: Shape, env_ids: object) -> None:
        """Sets the batch shape anew, for steps whose flags have this `shape`."""
        num_envs = shape[0] if self._shape is None else self._shape[0]
        if num_envs is None or (env_ids is None and self._shape is not None):
            self._check_or_set_shape(shape[:1])
        seeds = seeds_of(self._observers.members)
        if seeds and num_envs != seeds:  # `[B, seeds]` must not pass for `[seeds * B, agents]`.
            raise ValueError(
                f"The run has seeds={seeds}, so one step's flags need the shape [{seeds}, B], "
                f"[{seeds}, B, agents] or [{seeds} * B], but they have {shape}."
            )
        self._agents, self._columns = agents, self._new_columns()
        # In `[seeds, B, ...]`, the axis `B` is flattened like one for agents, but it is none.
        of_a_game = agents[1:] if seeds else agents
        self._begin(num_envs * math.prod(agents), math.prod(of_a_game) if of_a_game else None)

    def _begin(self, batch_size: int, num_agents: int | None) -> None:
        """Sets the batch shape, and applies a reset that came before it was known."""
        self._shape = (batch_size,)
        self._episodes.begin(batch_size, num_agents)
        if self._episodes.restored is None and self._first_info is not None:
            self.reset(info=self._first_info)

    def _check_or_set_shape(self, shape: Shape) -> None:
        """Checks the shape of a step's flags against `[B]`, which it learns at first."""
        if self._shape is None and len(shape) == 1 and shape[0]:
            self._begin(shape[0], None)
        if self._shape is None or not tf.TensorShape(shape).is_compatible_with(self._shape):
            raise ValueError(
                f"Expected a flag for each of the {self._shape[0] if self._shape else 'B'} "
                f"environments, but got the shape {shape}. To record only some environments, use "
                "num_envs and env_ids. To record [T, B] steps, use rollout(). In a graph, B must "
                "be static or passed as num_envs."
            )

    def _as_full_batch(
        self, xp: Arrays, fields: tuple, shape: Shape, info: object, env_ids: object
    ) -> tuple[tuple, object, Array | None]:
        """Gives `fields` and `info` the axis `B`, for a single environment or for some `env_ids`.

        With `env_ids`, it also returns `[B]` booleans for the environments that they name.
        """
        is_single = len(shape) == 0
        if is_single:
            fields, shape = map_arrays(lambda field: xp.asarray(field)[None], fields), (1,)
            info = [info] if xp is HOST else map_arrays(lambda x: xp.asarray(x)[None], info or {})
        if xp is HOST:
            info = None if self._columns is None else StepInfo(info, shape)
        if env_ids is None:
            self._is_single = is_single
            self._check_or_set_shape(shape)
            return fields, info, None
        if self._shape is None:
            raise ValueError(
                "env_ids needs the number of environments. Create the Recorder with num_envs."
            )
        if len(shape) != 1 or shape[0] == 0:
            raise ValueError(
                f"With env_ids, terminated must have the shape [n] with n > 0, but has {shape}."
            )
        ids = xp.asarray([env_ids] if is_single else env_ids)
        check_shape("env_ids", ids.shape, shape)
        places = xp.places(ids, self._shape[0])
        present = places > 0
        sources = xp.where(present, places - 1, 0)  # Absent ones copy another, and are not alive.

        def spread(nest: object) -> tuple:
            return map_arrays(lambda field: xp.take(xp.asarray(field), sources), nest)

        if isinstance(info, StepInfo):
            info.spread(sources, present)
        elif info is not None:
            info = spread(info)
        return spread(fields), info, present

    def _with_further_fields(
        self, xp: Arrays, steps: Trajectory, terminated: Array, info: Info, nests: tuple
    ) -> Trajectory:
        """Adds the fields besides step types and rewards, if an observer reads them."""
        reads = self._observers.reads
        observation, action, next_observation = (
            ((), (), ())
            if reads.fields.isdisjoint(["observation", "action"])
            else map_arrays(_native if xp is HOST else xp.asarray, nests)
        )
        discount = xp.copy(~terminated, np.float32) if "discount" in reads.fields else ()
        columns = {}
        if self._columns is not None and xp is HOST:
            columns = self._columns.read(info, steps.next_step_type == StepType.LAST)
        elif self._columns is not None:
            if FINAL_INFO in (info or {}):
                raise ValueError(
                    f"A graph does not read {FINAL_INFO}, and would take the reset's info for the "
                    "last step's. Merge the two with tf.where, or record outside the graph."
                )
            columns = map_arrays(xp.asarray, dict(info or {}))
        if reads.has_user_code:
            columns[NEXT_OBSERVATION] = next_observation
        return Trajectory(
            step_type=steps.step_type,
            observation=observation,
            action=action,
            policy_info=() if self._columns is None else columns,
            next_step_type=steps.next_step_type,
            reward=steps.reward,
            discount=discount,
        )


def _native(leaf: object) -> object:
    return on_host(leaf)[()] if is_foreign_array(leaf) else leaf
