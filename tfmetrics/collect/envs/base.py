"""What every adapter does: tell observers of an environment's resets and steps."""

import abc
import contextlib
import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from tfmetrics.collect.envs import task
from tfmetrics.collect.envs.inspection import EnvData
from tfmetrics.collect.envs.policies import Policy, checked_policy, reset_method
from tfmetrics.collect.envs.recovery import (
    EnvHistory,
    KeyRecovery,
    Outcome,
    Recovery,
    Wanted,
    any_of,
)
from tfmetrics.collect.observers import Observers
from tfmetrics.collect.recorder import Recorder
from tfmetrics.collect.step_types import DISABLED, NEVER, NEXT_STEP, SAME_STEP
from tfmetrics.core.nests import is_foreign_array, map_arrays, on_host
from tfmetrics.trajectory import Trajectory


@dataclasses.dataclass(frozen=True)
class Options:
    """The arguments that `RecordMetrics`, `Driver` and `evaluate` share."""

    reward_key: str | None = None
    terminated_key: str | None = None
    autoreset: str | None = None
    agents: str = "each"
    as_given: bool = False

    def __post_init__(self) -> None:
        for field, key in self.keys.items():
            if not isinstance(key, str):
                raise ValueError(f"{field}_key must be a key of info, but is {key!r}.")
        if self.agents not in ("each", "team"):
            raise ValueError(f'agents must be "each" or "team", but is {self.agents!r}.')
        if self.as_given not in (False, True):
            raise ValueError(f"as_given must be True or False, but is {self.as_given!r}.")

    @property
    def keys(self) -> dict[str, str]:
        """The info keys that were given, by the field that each replaces."""
        keys = {"reward": self.reward_key, "terminated": self.terminated_key}
        return {field: key for field, key in keys.items() if key is not None}


def batched_copy(value: object, adds_axis: bool = False) -> EnvData:
    """A copy of an observation or an action as NumPy arrays, or as it is if it is ragged."""

    def copied(leaf: object) -> object:
        leaf = on_host(leaf) if is_foreign_array(leaf) else leaf
        try:
            return np.array([leaf] if adds_axis else leaf)
        except ValueError:  # As in a Sequence space.
            return copy.deepcopy(leaf)

    return map_arrays(copied, value)


class _Route:
    """Takes resets and steps through each of the `recoveries`, and then to `observers`.

    An adapter has one route for its metrics. If that undoes anything, plain functions get a second.

    Args:
        mode: the recorder's. Under "same_step" the route takes out the steps that only reset.
    """

    def __init__(
        self, observers: Observers, recoveries: Sequence[Recovery], mode: str, num_envs: int
    ) -> None:
        self.observers, self.recoveries = observers, recoveries
        if any(each.has_own_ends or each.knows_only_returns for each in recoveries):
            mode = SAME_STEP  # A reset no longer follows every end, nor only an end.
        self._takes_out_resets = mode == SAME_STEP
        self.recorder = Recorder(observers, mode, num_envs)
        self.episodes = self.recorder.__open_episodes__

    def reset(self, mask: np.ndarray, info: object) -> None:
        for recovery in self.recoveries:
            mask = recovery.note_reset(mask)
        self.recorder.reset(mask, info)
        self._leave_out_unknown_games()

    def step(self, outcome: Outcome, resets: np.ndarray, fields: dict[str, EnvData]) -> Trajectory:
        if self._takes_out_resets and any_of(resets):
            outcome = outcome.without(resets)
        for recovery in self.recoveries:
            outcome = recovery.recover(outcome, resets)
        step = self.recorder.step(*outcome, **fields)
        if self.recoveries:
            self._leave_out_unknown_games()
        return step

    def _leave_out_unknown_games(self) -> None:
        for recovery in self.recoveries:
            if recovery.dropped is not None and recovery.dropped.any():
                self.recorder.reset(recovery.dropped)
            if recovery.unseen is not None:
                self.episodes.leave_out(recovery.unseen)
            recovery.unseen = recovery.dropped = None


class Adapter(abc.ABC):
    """Resets and steps `env`, and records what happens once it has been connected.

    Attributes:
        num_envs: the batch size of a step.
        autoreset: what the environment does after an end.
        observers: those that get the task's own rewards and ends.
        recoveries: what undoes the wrappers and settings that change those for training.
        episodes: the episodes in progress, as those observers know them.
        last_step: the last step, as those observers got it.
        is_ready: whether the environment has been reset.
        takes_seeds: whether a seed of `start` reaches the environment.
        is_multi_agent: whether the batch is made of agents, which are all reset at once.
        is_over: whether their game needs a reset.
    """

    env: object
    num_envs: int
    autoreset: str
    last_step: Trajectory
    takes_seeds = is_multi_agent = is_over = False
    _is_batched = True  # Whether the environment's observations and actions have the axis `B`.
    _is_mode_certain = False  # If so, the recorder need not check `autoreset`.
    _finds_resets = False  # Whether `_only_resets` knows more than where episodes have ended.
    _resets_restart_games = False  # Whether even a reset after a lost life starts a new game.

    def __init__(self, env: object, options: Options) -> None:
        if options.agents == "team" and not self.is_multi_agent:
            raise ValueError(f'agents="team" is for a PettingZoo environment, but env is {env!r}.')
        self.env, self.options = env, options
        self.num_envs, self.autoreset = self._set_up()
        self.is_ready = False
        self._all_false = np.zeros(self.num_envs, bool)
        self._ended = self._all_false  # Who has just ended an episode.
        self._begins = self._all_false  # Who is about to take the first action of an episode.
        self._observation: object = None
        self._stepped_by: object = None
        self._reset_policy: Callable[[np.ndarray], object] | None = None

    @abc.abstractmethod
    def _set_up(self) -> tuple[int, str]:
        """Checks `env` and the options, and returns `num_envs` and `autoreset`."""

    @abc.abstractmethod
    def start(self, seed: int | None) -> None:
        """Resets the environment, for `advance`."""

    @abc.abstractmethod
    def advance(self) -> None:
        """Takes one step with the policy, resetting first if the environment won't."""

    @abc.abstractmethod
    def _random_policy(self, seed: int | None) -> Policy: ...

    def set_policy(self, policy: object, seed: int | None) -> None:
        """Checks a user's `policy` argument, and keeps it for `advance`."""
        self._policy = self._random_policy(seed) if policy is None else checked_policy(policy)
        self._reset_policy = reset_method(policy)

    def compile_policy(self) -> None:  # noqa: B027
        """Makes the policy quicker if it can. The policy must not change from now on."""

    @property
    def history(self) -> EnvHistory:
        return EnvHistory.of(self.env)

    @property
    def measures_beneath(self) -> list[str]:
        """The names of the wrappers and settings whose changes the metrics do not see."""
        return list(dict.fromkeys(name for each in self.recoveries for name in each.undoes))

    @property
    def knows_only_returns(self) -> bool:
        """Whether all the rewards of an episode come with its last step."""
        return any(each.knows_only_returns for each in self.recoveries)

    def connect(self, observers: Observers, inner: Mapping[int, bool] | None = None) -> None:
        """Sends the steps to `observers`. `inner` is as for `task.in_this_process`."""
        keys, found = self.options.keys, self._find_task(observers, inner or {})
        self.observers, self._fields = observers, observers.reads.fields
        self.recoveries = [*found, self._from_keys(keys)] if keys else found
        self._hooks = [hook for recovery in found for hook in recovery.hooks]
        self._routes = [self._route(observers, self.recoveries)]
        self.episodes = self._routes[0].episodes
        # A function may fill a replay buffer, and what the agent learns from must not change.
        if self.recoveries and (functions := observers.hand_over_functions()):
            keyed = [self._from_keys(keys, nan_until_seen=False)] if keys else []
            self._routes.append(self._route(functions, keyed))

    @contextlib.contextmanager
    def muted(self) -> Iterator[None]:
        """Inside, no observer gets a step."""
        with contextlib.ExitStack() as stack:
            for route in self._routes:
                stack.enter_context(route.episodes.muted())
            yield

    def _find_task(self, observers: Observers, inner: Mapping[int, bool]) -> list[Recovery]:
        if self.options.as_given:
            return []
        wanted = Wanted(
            rewards=observers.reads.rewards and self.options.reward_key is None,
            ends=self.options.terminated_key is None,
            single_rewards=observers.reads.single_rewards,
            is_needed=observers.reads.rewards or observers.reads.ends,
        )
        resets_in_step = self.autoreset == SAME_STEP
        found = task.in_this_process(self.env, wanted, inner, self.history, resets_in_step)
        return found if any(inner.values()) else found + self._hidden_recoveries(wanted)

    def _hidden_recoveries(self, wanted: Wanted) -> list[Recovery]:
        """What undoes clipping and lost lives that come from no wrapper in this process."""
        return task.in_workers(self.env, wanted, self.history, self.autoreset == DISABLED)

    def _from_keys(self, keys: dict[str, str], nan_until_seen: bool = True) -> Recovery:
        is_manual, restarts = self.autoreset == DISABLED, self._resets_restart_games
        return KeyRecovery(keys, nan_until_seen, self.history, is_manual, restarts)

    def _route(self, observers: Observers, recoveries: Sequence[Recovery]) -> _Route:
        mode = NEXT_STEP if self.autoreset == DISABLED else self.autoreset  # As under `Autoreset`.
        mode = SAME_STEP if self._finds_resets else mode
        route = _Route(observers, recoveries, mode, self.num_envs)
        if self._is_mode_certain:
            route.episodes.types.trust_mode()
        return route

    def _act(self, observation: EnvData) -> EnvData:
        """The policy's action, once a recurrent policy has been told which episodes begin."""
        if self._reset_policy and any_of(self._begins):
            self._reset_policy(self._begins.copy())
            self._begins = self._all_false
        return self._policy(observation)

    def _call_with_hooks(self, method: str, *arguments: object, **keywords: object) -> EnvData:
        """Calls the `method` of the environment that resets or steps it."""
        try:
            for hook in self._hooks:
                hook.attach()
            return getattr(self.env, method)(*arguments, **keywords)
        finally:
            for hook in reversed(self._hooks):
                hook.detach()

    def _batch(self, value: EnvData) -> EnvData:
        """A `[B, ...]` copy of one of the environment's observations or actions."""
        return batched_copy(value, adds_axis=not self._is_batched)

    def _copy_action(self, action: object) -> object:
        """The action for `_record_step`, taken before the environment can change it."""
        return self._batch(action) if "action" in self._fields else ()

    def _final_observation(self, observation: object, outcome: Outcome) -> object:
        """The batch `observation`, with those restored that a reset within the step replaced."""
        return observation

    def _only_resets(self, outcome: Outcome) -> np.ndarray:
        """`[B]` booleans for the environments that this step has only reset."""
        return self._ended if self.autoreset in (NEXT_STEP, DISABLED) else self._all_false

    def _withhold(self, key: str, reason: str) -> None:
        for route in self._routes:
            route.observers.withhold(key, reason)

    def _note_reset(
        self, observation: object, info: object, mask: np.ndarray | None = None
    ) -> None:
        """Takes note of a reset of the `[B]` environments in `mask`, or of all."""
        mask = ~self._all_false if mask is None else mask
        self._ended, self._begins, self.is_ready = self._ended & ~mask, self._begins | mask, True
        if "observation" in self._fields:
            self._observation = self._batch(observation)
        if self._stepped_by is not (stepped_by := self.history.stepped_by):
            self._stepped_by = stepped_by
            for route in self._routes:
                for recovery in route.recoveries:
                    recovery.forget_games()
        self._record_reset(mask, info)

    def _record_reset(self, mask: np.ndarray, info: object) -> None:
        for route in self._routes:
            route.reset(mask, info)

    def _record_step(self, action: object, observation: object, outcome: Outcome) -> None:
        """Records a step that has led to `observation`. `action` comes from `_copy_action`."""
        fields = {"action": action} if "action" in self._fields else {}
        if "observation" in self._fields:
            after = self._batch(observation)
            fields["observation"] = self._observation
            fields["next_observation"] = self._final_observation(after, outcome)
            self._observation = after
        resets, done = self._only_resets(outcome), outcome.done()
        self._ended = done | self._ended if self.autoreset == NEVER else done
        self._begins = done if self.autoreset == SAME_STEP else resets
        self.last_step = self._routes[0].step(outcome, resets, fields)
        for route in self._routes[1:]:
            route.step(outcome, resets, fields)
