"""The vector environments of other packages: Stable-Baselines3, SuperSuit, ale-py and EnvPool."""

import functools
from typing import TYPE_CHECKING

import gymnasium as gym
import numpy as np
import tensorflow as tf
from absl import logging

from tfmetrics.collect.envs.gymnasium import Outputs, VectorAdapter, WrappableAdapter
from tfmetrics.collect.envs.inspection import has_supersuit_workers, is_from, is_vec_env, layers
from tfmetrics.collect.envs.policies import Policy, space_sampler
from tfmetrics.collect.envs.recovery import Outcome, Recovery, Wanted
from tfmetrics.collect.info import FINAL_INFO, StepInfo
from tfmetrics.collect.step_types import NEXT_STEP, SAME_STEP, autoreset_mode
from tfmetrics.core.arrays import HOST
from tfmetrics.core.nests import map_arrays

if TYPE_CHECKING:
    from ale_py import AtariVectorEnv
    from envpool.python.protocol import EnvPool
    from stable_baselines3.common.vec_env import VecEnv
    from supersuit.vector import ProcConcatVec

_COUNTERS = "episode_frame_number", "lives"
_SEEDS_ONLY_ACTIONS = "EnvPool takes its seed in envpool.make; here it seeds random actions only."
_SUPERSUIT_REMEDY = (
    "Record or evaluate the PettingZoo parallel environment, not the vector made from it."
)


class VecEnvAdapter(WrappableAdapter):
    """For a `VecEnv` of Stable-Baselines3. Its `reset` gives the infos too, unlike theirs."""

    env: "VecEnv"
    _is_mode_certain = True

    def _set_up(self) -> tuple[int, str]:
        if autoreset_mode(self.options.autoreset or SAME_STEP) != SAME_STEP:
            raise ValueError(
                "A VecEnv resets in the step that ends an episode; leave out autoreset."
            )
        self._innermost: VecEnv = [layer for layer in layers(self.env) if is_vec_env(layer)][-1]
        self._is_supersuits = is_from(self._innermost, "supersuit")
        if self._is_supersuits:
            self._remedy_for_lost_info = _SUPERSUIT_REMEDY
        return self.env.num_envs, SAME_STEP

    def reset(self, seed: int | None = None, options: dict[str, object] | None = None) -> Outputs:
        if seed is not None and self._is_supersuits:  # Its `seed` fails.
            self._innermost.venv.reset(seed=seed)
        elif seed is not None:
            self.env.seed(seed)
        observation = self._call_with_hooks("reset")
        infos = _reset_infos(self.env, list(self._innermost.reset_infos))
        self._note_reset(observation, infos)
        return observation, infos

    def _random_policy(self, seed: int | None) -> Policy:
        space = gym.vector.utils.batch_space(self.env.action_space, self.num_envs)
        return space_sampler(space, seed)

    def _outcome(self, outputs: Outputs) -> Outcome:
        reward, done, infos = outputs[1], np.asarray(outputs[2], bool), list(outputs[3])
        truncated = np.zeros_like(done)
        for index in done.nonzero()[0]:
            info = infos[index]
            truncated[index] = info.get("TimeLimit.truncated", False)
            # A reset may name the next episode's group. SuperSuit has put that into `info`.
            if self.observers.reads.group_keys and not self._is_supersuits:
                infos[index] = {**self._innermost.reset_infos[index], FINAL_INFO: info}
                infos[index]["terminal_observation"] = info.get("terminal_observation")
        return Outcome(reward, done & ~truncated, truncated, infos)


class SuperSuitAdapter(VectorAdapter):
    """For a vector whose members are the agents of PettingZoo's environments."""

    _has_batched_space, _remedy_for_lost_info = False, _SUPERSUIT_REMEDY

    def _declared_mode(self) -> str:
        return SAME_STEP

    def _batch_info(self, info: list) -> list:
        return _reset_infos(self.env, info)


def _reset_infos(env: object, infos: list) -> list:
    """A dict for each member. SuperSuit's workers each give a list of `(index, dict)` instead."""
    workers: ProcConcatVec = next(filter(has_supersuit_workers, layers(env)), None)
    if workers is None:
        return infos
    shares = zip(workers.idx_starts, infos, strict=False)
    given = {start + index: info for start, pairs in shares for index, info in pairs}
    return [given.get(index, {}) for index in range(workers.num_envs)]


class AleAdapter(VectorAdapter):
    """For ale-py's `AtariVectorEnv`.

    Under `life_loss_info` a lost life is `terminated`, and the game goes on with no reset.

    Attributes:
        has_restarted, has_lost_life: `[B]` booleans for the last step, under that setting.
    """

    def _set_up(self) -> tuple[int, str]:
        pool: AtariVectorEnv = self.env.unwrapped
        _refuse_asynchronous(self.env.num_envs, pool.batch_size)
        num_envs, mode = super()._set_up()
        spec = pool.spec  # Only `make_vec` keeps the arguments.
        self._settings = None if spec is None else {"reward_clipping": True, **spec.kwargs}
        self._finds_resets = self._ends_at_lives = bool(spec and spec.kwargs.get("life_loss_info"))
        self._counters = np.zeros((len(_COUNTERS), num_envs))
        if mode == SAME_STEP:
            self._remedy_for_lost_info = 'Create it with autoreset_mode="NextStep".'
        return num_envs, mode

    def _hidden_recoveries(self, wanted: Wanted) -> list[Recovery]:
        if self._settings is None:
            wanted.refuse(
                "AtariVectorEnv clips rewards by default, and this one does not show its settings. "
                "Create it with gymnasium.make_vec and reward_clipping=False."
            )
        elif wanted.rewards and self._settings["reward_clipping"]:
            wanted.refuse(
                "AtariVectorEnv clips rewards and discards the originals. Create it with "
                "reward_clipping=False, and clip with gymnasium.wrappers.vector.ClipReward."
            )
        elif wanted.ends and self._settings.get("episodic_life"):
            wanted.refuse(
                "With episodic_life, AtariVectorEnv restarts the game at the first lost life, so "
                "no game is played to its end. Create it with life_loss_info=True instead."
            )
            return []
        return [_AleRecovery(self)] if wanted.ends and self._ends_at_lives else []

    def _note_reset(
        self, observation: object, info: object, mask: np.ndarray | None = None
    ) -> None:
        if self._ends_at_lives:
            counters = self._read_counters(info)
            self._counters = counters if mask is None else np.where(mask, counters, self._counters)
        super()._note_reset(observation, info, mask)

    def _only_resets(self, outcome: Outcome) -> np.ndarray:
        if not self._ends_at_lives:
            return super()._only_resets(outcome)
        earlier_frames, earlier_lives = self._counters
        frames, lives = self._counters = self._read_counters(outcome.info)
        self.has_restarted = frames < earlier_frames
        self.has_lost_life = (lives > 0) & (lives < earlier_lives)
        return self.has_restarted & (self.autoreset == NEXT_STEP)

    def _read_counters(self, info: object) -> np.ndarray:
        step_info = StepInfo(info, (self.num_envs,))
        return np.array([column.values for key in _COUNTERS if (column := step_info.get(key))])


class _AleRecovery(Recovery):
    """Recovers the ends of whole games from those of lives."""

    has_own_ends, undoes = True, ("life_loss_info",)

    def __init__(self, adapter: AleAdapter) -> None:
        self._adapter = adapter
        self._has_lost_life = np.zeros(adapter.num_envs, bool)

    def recover(self, outcome: Outcome, resets: np.ndarray) -> Outcome:
        adapter, terminated = self._adapter, np.asarray(outcome.terminated, bool)
        if adapter.autoreset == SAME_STEP:
            return outcome._replace(terminated=terminated & adapter.has_restarted)
        # A game that was over with lives to spare shows only by its reset, which then ends it.
        is_late = resets & self._has_lost_life
        self._has_lost_life = terminated & adapter.has_lost_life & ~np.asarray(outcome.truncated)
        is_over = (terminated & ~adapter.has_lost_life) | is_late
        return outcome._replace(terminated=is_over, alive=~resets | is_late)

    def note_reset(self, mask: np.ndarray) -> np.ndarray:
        self._has_lost_life = self._has_lost_life & ~mask
        return mask


class EnvPoolAdapter(VectorAdapter):
    """For a pool from `envpool.make_gymnasium`."""

    takes_seeds = _has_batched_space = False
    _resets_restart_games = True

    def _set_up(self) -> tuple[int, str]:
        pool: EnvPool = self.env.unwrapped
        _refuse_asynchronous(self.env.num_envs, pool.config["batch_size"])
        if (num_players := pool.config["max_num_players"]) > 1:
            raise ValueError(
                f"env has {num_players} players, but only pools with one are supported. Step it "
                "yourself, and pass the rewards to a Recorder."
            )
        return super()._set_up()

    def start(self, seed: int | None) -> None:
        if seed is not None:
            logging.log_first_n(logging.WARNING, _SEEDS_ONLY_ACTIONS, 1)
        super().start(None)

    def step(self, action: object) -> Outputs:
        ids = action.get("env_id") if isinstance(action, dict) else None
        if ids is not None and not np.array_equal(ids, np.arange(self.num_envs)):
            raise ValueError(
                "The action's env_id must name every environment in order, or their episodes would "
                'mix. Step the pool yourself, and give a Recorder env_ids=info["env_id"].'
            )
        return super().step(action)

    def _hidden_recoveries(self, wanted: Wanted) -> list[Recovery]:
        pool: EnvPool = self.env.unwrapped
        keys, settings = {}, []
        for setting, key, is_wanted in [
            ("reward_clip", "reward", wanted.rewards),
            ("episodic_life", "terminated", wanted.ends),
        ]:
            if is_wanted and pool.config.get(setting):
                if f"info:{key}" in pool.spec.state_array_spec:
                    keys[key] = key
                    settings.append(setting)
                else:
                    wanted.refuse(
                        f"The pool has {setting}=True, and its info has no {key!r} from which to "
                        f"recover the real return. Create it with {setting}=False."
                    )
        recovery = self._from_keys(keys)
        recovery.undoes = settings
        return [recovery] if keys else []

    def _note_reset(
        self, observation: object, info: object, mask: np.ndarray | None = None
    ) -> None:
        if mask is not None:  # A partial reset gives values for its own environments only.
            sources = np.maximum(np.cumsum(mask) - 1, 0)
            observation, info = map_arrays(lambda array: array[sources], (observation, info))
            if self._observation is not None:
                merge = functools.partial(HOST.where, mask)
                observation = tf.nest.map_structure(merge, observation, self._observation)
        super()._note_reset(observation, info, mask)


def _refuse_asynchronous(num_envs: int, batch_size: int) -> None:
    """Raises if a step gives only those environments that were ready first."""
    if 0 < batch_size != num_envs:
        raise ValueError(
            f"env is asynchronous: a step gives {batch_size} of its {num_envs} environments. Step "
            f'it yourself, and give the results to Recorder(metrics, "next_step", '
            f'num_envs={num_envs}) with env_ids=info["env_id"], as docs/recipes.md shows.'
        )
