"""A wrapper that feeds metrics."""

import dataclasses
import functools

import gymnasium as gym

from tfmetrics.collect.envs import adapter_class
from tfmetrics.collect.envs.base import Adapter, Options
from tfmetrics.collect.envs.gymnasium import WrappableAdapter
from tfmetrics.collect.envs.inspection import Env, EnvData, is_from, is_vec_env, layers
from tfmetrics.collect.episode_feed import EpisodeWriter
from tfmetrics.collect.observers import Observers, ObserversArgument
from tfmetrics.config import configurable


@configurable
class RecordMetrics:
    """An environment wrapper that passes every step to metrics, and changes no output.

    The wrapper is of the same kind as `env`. Put it outside any time limit, and reset it before the
    first step. `gym.make(env.spec)` recreates it without metrics.

    **Clipped rewards and lost lives.** Metrics and the episode log get the rewards and episode ends
    from beneath the wrappers that clip or normalise rewards, or that end an episode at a lost life.
    Those are the wrappers whose class, or one of its bases, has one of these exact names:

    - `ClipReward`, `ClipRewardEnv`, `ClipRewardV1` or `ClipRewardParallelV1`;
    - `NormalizeReward`, `NormalizeRewardsExponential` or `VecNormalize`;
    - `EpisodicLife` or `EpisodicLifeEnv`.

    The function of a `TransformReward`, of any other `RewardWrapper` and of SuperSuit's
    `reward_lambda_v0` is tried, on a copy. It clips if it keeps 0, is higher at 1 than at -1, and
    is flat above 1e9 or below -1e9. Any other wrapper is part of the task, but one with a name like
    those above, such as `RewardNormalizer`, raises a `ValueError`.

    In worker processes only a class's own name can be seen, and no function can be tried. So there
    a `TransformReward` of the task must be beneath `Monitor`.

    If the wrappers are in worker processes, the return is read from `info["episode"]`. That needs
    `RecordEpisodeStatistics` or `Monitor` directly beneath them, and does not work for metrics that
    read single rewards. EnvPool's `reward_clip` and `episodic_life` are undone through its info, on
    Atari, and ale-py's `life_loss_info` through its frame and life counts.

    Where the unclipped return of a full game cannot be known, a `ValueError` says what to change.
    That includes ale-py's `reward_clipping` and `episodic_life`, clipping inside an environment of
    TF-Agents, and `AtariPreprocessing(terminal_on_life_loss=True)`, which never finishes a game.

    **Several agents.** For PettingZoo with `agents="each"`, the batch is `env.possible_agents`, and
    steps and episodes are counted for each agent. An agent's episode lasts from its first action
    until it is done or leaves `env.agents`. An agent that is done but stays in `env.agents` has
    respawned, and starts a new episode. In a turn-based game, an agent's step lasts from its move
    to its next turn, and has all the rewards in between. The info key "agent" is added for
    `GroupedMetric`: it holds the agent's name if the groups are agents' names, and else its index.

    With `agents="team"`, the batch size is 1 and an episode lasts until no agent is left. Rewards
    and the numbers in info are summed, a boolean is true if it is for any agent, and the group is
    the first agent's. In both modes, observations and actions are stacked over the agents, with
    zeros for absent agents. They are left empty if the agents' shapes differ.

    Args:
        env: A Gymnasium `Env` or `VectorEnv`, a synchronous EnvPool pool, a Stable-Baselines3
            `VecEnv`, or a PettingZoo environment. SuperSuit's vector environments, and ale-py's in
            same-step mode, overwrite the last observation or info of an episode. There, a metric
            that reads an overwritten value raises a `ValueError`.
        metrics: A metric, a `MetricSet`, a function of a `Trajectory`, or a list of those. See
            `Recorder` for what the trajectory holds; its batch shape is `[1]` for a single
            environment. A plain function might fill a replay buffer, so it always gets the rewards
            and episode ends that `env` returns.
        episode_log: An `EpisodeLog`. See `Recorder`.
        reward_key: The info key that holds the reward to measure. A step without the key counts as
            0. An episode that ends before any step has had the key has a return of NaN.
        terminated_key: The info key that says the game is over, read like `reward_key`. The
            environment's own `terminated` then means a lost life, and the reset after it continues
            the game.
        autoreset: One of the modes of `Recorder`. It defaults to the mode that `env` declares. If a
            vector environment declares none, its steps must show "same_step", by a `final_info` or
            by a reward right after an episode's end. Otherwise that raises a `ValueError`.
        agents: For PettingZoo, "each" or "team".
        as_given: True measures exactly the rewards and episode ends that `env` returns, even if
            they are clipped, normalised or lost lives.

    Attributes:
        env: The wrapped environment.
        measures_beneath: A list with the class names of the wrappers whose changes the metrics do
            not see, from the outside in, and any settings of EnvPool or ale-py that are undone.
    """

    env: Env

    def __new__(cls, env: object = None, *args: object, **kwargs: object) -> "RecordMetrics":
        return object.__new__(_wrapper_for(env) if cls is RecordMetrics else cls)

    def __init__(
        self,
        env: object,
        metrics: ObserversArgument = (),
        *,
        episode_log: EpisodeWriter | None = None,
        reward_key: str | None = None,
        terminated_key: str | None = None,
        autoreset: str | None = None,
        agents: str = "each",
        as_given: bool = False,
    ) -> None:
        options = Options(reward_key, terminated_key, autoreset, agents, as_given)
        adapter = connected_adapter(env, options, Observers(metrics, episode_log))
        assert isinstance(adapter, WrappableAdapter)
        self.adapter, self.measures_beneath = adapter, adapter.measures_beneath
        if isinstance(self, gym.utils.RecordConstructorArgs):
            # An environment made from the spec measures at the same place, for no metric.
            named = dataclasses.replace(options, autoreset=autoreset and adapter.autoreset)
            gym.utils.RecordConstructorArgs.__init__(self, **dataclasses.asdict(named))
        if not is_vec_env(env):
            super().__init__(env)  # type: ignore[call-arg]
        self.env = env

    def reset(
        self, *, seed: int | None = None, options: dict[str, object] | None = None
    ) -> EnvData:
        """Resets the environment. Unfinished episodes are dropped, as by `Recorder.reset`.

        Args:
            seed: Passed to the environment.
            options: Passed to the environment. A `reset_mask` in it resets only some environments.

        Returns:
            What the environment's `reset` returns.
        """
        return self.adapter.reset(seed, options)

    def step(self, action: object) -> EnvData:
        """Steps the environment, and updates the metrics.

        Args:
            action: Passed to the environment.

        Returns:
            What the environment's `step` returns.
        """
        if not self.adapter.is_ready:
            raise ValueError(
                "Call reset() on RecordMetrics before step(), and again after evaluate(). "
                "Otherwise it cannot know where the episodes began."
            )
        return self.adapter.step(action)

    def close(self, **kwargs: object) -> None:
        """Writes any pending episodes to the episode log, and closes the environment.

        Args:
            **kwargs: Passed to the environment.
        """
        self.adapter.observers.flush()
        self.adapter.env.close(**kwargs)


class _RecordSingle(RecordMetrics, gym.Wrapper, gym.utils.RecordConstructorArgs):
    pass


_RecordSingle.__name__ = RecordMetrics.__name__  # A spec's entry point is made of it.


class _RecordVector(RecordMetrics, gym.vector.VectorWrapper):
    def __del__(self) -> None:
        """Before Gymnasium 1.3, this would close an environment that others may still use."""


@functools.cache
def _record_agents(takes_turns: bool) -> type[RecordMetrics]:
    from pettingzoo.utils import BaseParallelWrapper, BaseWrapper

    base: Env = BaseWrapper if takes_turns else BaseParallelWrapper

    class RecordAgents(RecordMetrics, base):
        def reset(self, seed: int | None = None, options: dict | None = None) -> object:
            return super().reset(seed=seed, options=options)

    return RecordAgents


class _RecordVecEnv(RecordMetrics):
    """Passes for `env` itself, since Stable-Baselines3 pairs the wrappers of two environments."""

    def __getattr__(self, name: str) -> object:
        if name == "env" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.env, name)

    def __setattr__(self, name: str, value: object) -> None:
        if name in ("env", "adapter", "measures_beneath", "_actions"):
            vars(self)[name] = value
        else:
            setattr(self.env, name, value)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.env.__class__ if "env" in vars(self) else type(self)

    def reset(self) -> object:  # type: ignore[override]
        return self.adapter.reset()[0]

    def step_async(self, actions: object) -> None:
        self._actions = actions

    def step_wait(self) -> object:
        return RecordMetrics.step(self, self._actions)

    def step(self, action: object) -> object:
        self.step_async(action)
        return self.step_wait()


def _wrapper_for(env: object) -> type[RecordMetrics]:
    if isinstance(env, gym.vector.VectorEnv):
        return _RecordVector
    if isinstance(env, gym.Env):
        return _RecordSingle
    if is_from(env, "pettingzoo"):
        return _record_agents(hasattr(env, "agent_iter"))
    if is_vec_env(env):
        return _RecordVecEnv
    raise ValueError(
        "env must be an environment of Gymnasium, EnvPool, Stable-Baselines3 or PettingZoo, but is "
        f"{env!r}. For dm_env or TF-Agents, use Driver. For any other, pass the rewards and done "
        "flags to a Recorder."
    )


def adapters_within(env: object) -> list[WrappableAdapter]:
    """The adapter of every `RecordMetrics` in `env`, from the outside in."""
    return [layer.adapter for layer in layers(env) if isinstance(layer, RecordMetrics)]


def new_adapter(env: object, options: Options) -> Adapter:
    """An adapter of `env`, in the autoreset mode that a `RecordMetrics` of it was told."""
    unwrapped = getattr(env, "unwrapped", None)
    told = (
        each.options.autoreset for each in adapters_within(env) if each.env.unwrapped is unwrapped
    )
    autoreset = options.autoreset or next(filter(None, told), None)
    return adapter_class(env)(env, dataclasses.replace(options, autoreset=autoreset))


def connected_adapter(env: object, options: Options, observers: Observers) -> Adapter:
    """An adapter that shows the steps of `env` to `observers`."""
    if any(inner.observers.has_any_of(observers.members) for inner in adapters_within(env)):
        raise ValueError(
            "env already records these metrics, so each step would count twice; pass them to "
            "RecordMetrics or to Driver, not to both."
        )
    adapter = new_adapter(env, options)
    adapter.connect(observers)
    return adapter
