"""Rows from plain rewards and done flags."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfmetrics.collect.arrays import HOST, arrays_for, without_foreign_arrays
from tfmetrics.collect.checks import check_env_ids, checked
from tfmetrics.collect.episode_feed import EpisodeWriter
from tfmetrics.collect.info import FINAL_INFO, StepInfo
from tfmetrics.collect.observers import Observers
from tfmetrics.collect.policy_info import NEXT_OBSERVATION, InfoColumns
from tfmetrics.collect.step_types import NEXT_STEP, StepTypes, autoreset_mode
from tfmetrics.config import configurable, within_memory_limit
from tfmetrics.core.arrays import Arrays
from tfmetrics.core.nests import map_arrays
from tfmetrics.trajectory import Trajectory


@configurable
class Recorder:
    """Makes rows of the rewards and done flags of `B` environments, and shows them to `observers`.

    Arrays may be of NumPy, TensorFlow, JAX or PyTorch, and flags are booleans or 0 and 1. Every
    method works eagerly and in a `tf.function`, compiled or not.

    Args:
        observers: a `MetricSet`, a metric, any function of a `Trajectory`, or a list of those.
        autoreset: "next_step" if the row after an end only resets its environment, and counts for
            nothing. "same_step" or "disabled" if that row is the first step of the next episode.
        num_envs: `B`. By default, that of the first rows; `env_ids` needs it.
        episode_log: an `EpisodeLog`, which gets a row for every finished episode. Eager only.
    """

    def __init__(
        self,
        observers: Any,
        autoreset: str,
        num_envs: int | None = None,
        episode_log: EpisodeWriter | None = None,
    ) -> None:
        self._has_reset_rows = autoreset_mode(autoreset) == NEXT_STEP
        if not isinstance(observers, Observers):
            observers = Observers(observers, episode_log)
        self._observers = observers
        self._columns = None
        if "policy_info" in observers.fields:
            keys = observers.info_keys, observers.group_keys
            self._columns = InfoColumns(*keys, takes_all=observers.runs_users_code)
        self._reads_extras = not observers.fields.isdisjoint(["observation", "action"])
        self._shape: tuple[int] | None = None
        self._is_single = False
        self._first_info: Any = None
        if num_envs is not None:
            self._fit((within_memory_limit("num_envs", num_envs, 8),))

    @tf.autograph.experimental.do_not_convert
    def reset(self, mask: Any = None, info: Any = None, env_ids: Any = None) -> None:
        """Takes note that you have reset environments. Episodes that this cuts off are dropped.

        Args:
            mask: `[B]` flags for those that were reset; by default, all.
            info: that of the reset, in which an episode may name its group.
            env_ids: as for `step`.
        """
        xp = arrays_for(mask)
        if mask is None and env_ids is not None:
            mask = xp.asarray(env_ids) >= 0
        elif mask is None and self._shape is None:
            if xp is not HOST:  # The graph would hold no reset, at this call or any later one.
                raise ValueError("A reset() in a graph needs a mask, or Recorder's num_envs.")
            self._first_info = info
            return
        elif mask is None:
            mask = True if self._is_single else np.ones(self._shape, bool)
        mask = xp.flags(mask, "mask")
        mask, info, present = self._as_full_batch(xp, mask, mask.shape, info, env_ids)
        mask = mask if present is None else mask & present
        self._types.restart(xp, mask)
        if self._columns is not None and xp is HOST:
            self._columns.restart(mask, info)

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
        """Records a step of each environment, and returns the `[B]` rows made of it.

        Args:
            reward: `[B, ...]` numbers, or a dict of those. One environment may leave out `B`.
            terminated: `[B]` flags.
            truncated: `[B]` flags.
            info: a dict of `[B, ...]` arrays, as a Gymnasium vector's, or a list of `B` dicts.
            alive: `[B]` flags. A row that is not alive counts for nothing.
            env_ids: `[n]` distinct integers. Then there are `n` rows, of these environments.
            observation, action, next_observation: `[B, ...]` nests, for observers that read them.
        """
        xp = arrays_for(reward)
        reward, terminated, done, alive = checked(xp, reward, terminated, truncated, alive)
        extras, present = (observation, action, next_observation), None
        if env_ids is not None or done.shape != self._shape:
            fields = reward, terminated, done, () if alive is None else alive, extras
            fields, info, present = self._as_full_batch(xp, fields, done.shape, info, env_ids)
            reward, terminated, done, given, extras = fields
            alive = present if alive is None else given if present is None else given & present
        elif self._columns is not None and xp is HOST:
            info = StepInfo(info, done.shape)
        seen = self._seen(xp, reward, terminated, done, alive, info, extras)
        before, after = self._types.step(xp, done, alive, present)
        row = Trajectory(before, seen[0], seen[1], seen[2], after, seen[3], seen[4])
        return self._observers.show(row, info if xp is HOST else None, False, self._types.undo)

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
        """Records `T` steps, and returns their rows. As `step`, with `[T, B]` in place of `[B]`."""
        xp = arrays_for(reward)
        reward, terminated, done, alive = checked(xp, reward, terminated, truncated, alive)
        if len(done.shape) != 2 or done.shape[0] == 0:
            raise ValueError(
                f"A rollout has flags of shape [T, B], with a step or more, but terminated has "
                f"{done.shape}; for one environment, add an axis with [:, None]."
            )
        self._fit(done.shape[1:])
        if self._columns is not None and xp is HOST:
            info = StepInfo(info, done.shape)
        extras = observation, action, next_observation
        seen = self._seen(xp, reward, terminated, done, alive, info, extras)
        before, after = self._types.rollout(xp, done, alive)
        rows = Trajectory(before, *seen[:3], after, *seen[3:])
        return self._observers.show(rows, info if xp is HOST else None, True, self._types.undo)

    def _fit(self, shape: Any) -> None:
        """Checks the shape of a step's flags against `[B]`, which it learns at first."""
        if self._shape is None and len(shape) == 1 and shape[0]:
            self._shape = (shape[0],)
            self._types = StepTypes(shape[0], self._has_reset_rows)
            first_info, self._first_info = self._first_info, None
            if first_info is not None:
                self.reset(info=first_info)
        if self._shape is None or not tf.TensorShape(shape).is_compatible_with(self._shape):
            raise ValueError(
                f"Expected a flag for each of the {self._shape[0] if self._shape else 'B'} "
                f"environments, but got the shape {shape}. A part of them needs num_envs and "
                "env_ids, a [T, B] block is for rollout(), and a graph needs B or num_envs."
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
            raise ValueError("env_ids needs the number of environments; give Recorder num_envs.")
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

    def _seen(
        self,
        xp: Arrays,
        reward: Any,
        terminated: Any,
        done: Any,
        alive: Any,
        info: Any,
        extras: tuple[Any, Any, Any],
    ) -> tuple[Any, Any, Any, Any, Any]:
        """The fields other than the step types, which are empty where nobody reads them.

        They come first, so that rows which are refused here leave the step types as they were.
        """
        observers = self._observers
        if alive is not None:
            reward, done = map_arrays(lambda part: xp.where(alive, part, 0), reward), done & alive
        if not self._reads_extras:
            extras = (), (), ()
        else:
            extras = (
                without_foreign_arrays(extras) if xp is HOST else map_arrays(xp.asarray, extras)
            )
        observation, action, next_observation = extras
        discount = xp.copy(~terminated, np.float32) if "discount" in observers.fields else ()
        policy_info: Any = ()
        if self._columns is not None and xp is HOST:
            policy_info = self._columns.read(info, done)
        elif self._columns is not None:
            if FINAL_INFO in (info or {}):
                raise ValueError(
                    f"A graph does not read {FINAL_INFO}, and would take the reset's info for the "
                    "last step's. Merge the two with tf.where, or record outside the graph."
                )
            policy_info = map_arrays(xp.asarray, dict(info or {}))
        if observers.runs_users_code:
            policy_info[NEXT_OBSERVATION] = next_observation
        return observation, action, policy_info, reward, discount
