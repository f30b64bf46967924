"""Finding the task beneath the wrappers that change rewards or episode ends for training.

Those wrappers clip or normalise rewards, or end an episode at a lost life. Any other wrapper is
part of the task, so its changes are measured.
"""

import io
import pickle
import re
import types
from collections.abc import Callable, Mapping, Sequence

import cloudpickle
import gymnasium as gym
import numpy as np

from tfmetrics.collect.envs.hooks import (
    AgentHook,
    AgentRecovery,
    Ends,
    GameHook,
    GameRecovery,
    VectorHook,
    VectorRecovery,
)
from tfmetrics.collect.envs.inspection import (
    Env,
    WorkerProcesses,
    class_names,
    has_supersuit_workers,
    inside,
    is_from,
    is_vector,
    layers,
)
from tfmetrics.collect.envs.recovery import (
    EnvHistory,
    InfoRecovery,
    Outcome,
    Recovery,
    Wanted,
    any_of,
    numbers_of,
)
from tfmetrics.collect.info import StepInfo

# By the names of their classes, since training scripts have copies of their own.
_CHANGE_REWARDS = frozenset(
    {
        "ClipReward",
        "ClipRewardEnv",
        "ClipRewardParallelV1",
        "ClipRewardV1",
        "NormalizeReward",
        "NormalizeRewardsExponential",
        "VecNormalize",
    }
)
_END_AT_LIVES = frozenset({"EpisodicLife", "EpisodicLifeEnv"})
_KEEP_TOTALS = frozenset({"Monitor", "RecordEpisodeStatistics"})

# A name like theirs may mean anything, so it is a reason to ask, and never one to undo.
_CHANGE = r"Clip(s|ped|ping|per)?|Sign(ed)?|Normali[sz][a-z]+"
_LIKE_REWARDS = re.compile(rf"({_CHANGE}|^Norm)(Vec)?Reward|Rewards?({_CHANGE}|Norm)(?![a-z])")
_LIKE_LIVES = re.compile("EpisodicLife")

_AT_A_LOST_LIFE = "terminal_on_life_loss"
_NO_WHOLE_GAME = (
    "AtariPreprocessing(terminal_on_life_loss=True) restarts the game at the first lost life, so "
    "no game is played to its end. Turn it off, and use a wrapper such as Stable-Baselines3's "
    "EpisodicLifeEnv, which continues the game."
)
_NO_TOTAL = (
    'An episode has ended without info["episode"], which is the only source of its unclipped '
    "return in a worker process. Put time limits beneath RecordEpisodeStatistics, and keep its "
    "default stats_key."
)


def in_this_process(
    env: object,
    wanted: Wanted,
    inner: Mapping[int, bool],
    history: EnvHistory,
    resets_in_the_step: bool,
) -> list[Recovery]:
    """What recovers the task's rewards and ends from beneath the wrappers in this process.

    Args:
        inner: for an evaluation that measures where a `RecordMetrics` within `env` does, the `id`
            of each such wrapper and its `as_given`. The wrappers outside it are undone. With
            `as_given`, those beneath it are not.
    """
    found = _tasks_in(env, wanted, inner, Ends.OUTER)
    if not found:
        return []
    if is_from(env, "tf_agents"):
        wanted.refuse(
            "A wrapper inside env clips rewards or ends episodes at lost lives, and tfmetrics "
            "cannot measure beneath it in an environment of TF-Agents. Create the environment "
            "without that wrapper."
        )
        return []
    tasks = [task for task, _ in found]
    recovery: Recovery
    if is_vector(tasks[0]):
        recovery = VectorRecovery([VectorHook(task) for task in tasks])
    elif is_from(tasks[0], "pettingzoo"):
        recovery = AgentRecovery([AgentHook(task) for task in tasks])
    else:
        hooks = [GameHook(task, ends) for task, ends in found]
        recovery = GameRecovery(hooks, resets_in_the_step, history if wanted.is_needed else None)
    within = {id(layer) for task in tasks for layer in layers(task)}
    recovery.undoes = [
        type(layer).__name__
        for layer in layers(env)
        if id(layer) not in within and getattr(layer, "unwrapped", None) is not layer
    ]
    return [recovery]


def _tasks_in(
    env: object, wanted: Wanted, inner: Mapping[int, bool], ends: Ends
) -> list[tuple[object, Ends]]:
    """The environments to hook, which make up the batch of `env`; none if it needs no hooks."""
    held, names = inside(env), class_names(env)
    if not held:
        return []
    is_recorder = id(env) in inner
    hides_ends = wanted.ends and _ends_at_lives(env, names, wanted)
    if hides_ends and isinstance(env, gym.Env):
        ends = Ends.TASK
    elif wanted.ends and is_recorder and ends is Ends.OUTER and isinstance(env, gym.Env):
        ends = Ends.TASK_AND_LIMITS
    deeper = [[] if inner.get(id(env)) else _tasks_in(each, wanted, inner, ends) for each in held]
    has_task_ends = all(found and found[0][1] is not Ends.OUTER for found in deeper)
    if wanted.ends and not (hides_ends or has_task_ends):
        _refuse_doubts(wanted, [name for name in names if _LIKE_LIVES.search(name)])
    if any(deeper) or hides_ends or is_recorder or _changes_rewards(env, names, wanted):
        pairs = zip(held, deeper, strict=True)
        return [task for each, found in pairs for task in found or [(each, ends)]]
    return []


def _ends_at_lives(wrapper: object, names: set[str], wanted: Wanted) -> bool:
    if vars(wrapper).get(_AT_A_LOST_LIFE) and isinstance(wrapper, gym.Wrapper):
        wanted.refuse(_NO_WHOLE_GAME)
    if names.isdisjoint(_END_AT_LIVES):
        return False
    if not isinstance(wrapper, gym.Env):
        wanted.refuse(
            f"{type(wrapper).__name__} ends episodes at lost lives, which tfmetrics can undo only "
            "for a single environment. Put such a wrapper around each environment instead."
        )
    return True


def _changes_rewards(wrapper: object, names: set[str], wanted: Wanted) -> bool:
    if not wanted.rewards:
        return False
    doubtful = [name for name in names if _LIKE_REWARDS.search(name)]
    try:
        if names & _CHANGE_REWARDS or _clips(wrapper):
            return True
    except pickle.PicklingError as error:
        if "TransformReward" in names:
            doubtful.append(
                f"TransformReward, whose function cannot be copied to try it ({error}),"
            )
    _refuse_doubts(wanted, doubtful)
    return False


def _clips(wrapper: object) -> bool:
    """Whether it has a function of the reward alone which keeps 0, rises there, and levels off.

    Raises:
        pickle.PicklingError: if the function cannot be copied. It may keep statistics, which a
            trial must not change.
    """
    if _function_of(wrapper) is None:
        return False
    function = _function_of(_copy_alone(wrapper))
    assert function is not None
    shape = (wrapper.num_envs,) if isinstance(wrapper, gym.vector.VectorEnv) else ()
    try:
        with np.errstate(all="ignore"):
            lowest, low, loss, zero, gain, high, highest = (
                np.asarray(function(np.full(shape, reward)[()]), float).ravel()[0]
                for reward in (-2e9, -1e9, -1.0, 0.0, 1.0, 1e9, 2e9)
            )
    except Exception:  # It reads the environment, or knows only the task's own rewards.
        return False
    return bool(zero == 0 and loss < gain and (lowest == low or high == highest))


def _function_of(wrapper: Env) -> Callable[[np.ndarray], object] | None:
    names = class_names(wrapper)
    if names & {"aec_reward_lambda", "gym_reward_lambda"}:  # SuperSuit's `clip_reward_v0`.
        return vars(wrapper)["_change_reward_fn"]
    if "VectorRewardWrapper" in names:
        return wrapper.rewards
    return wrapper.reward if "RewardWrapper" in names else None


def _copy_alone(wrapper: object) -> object:
    """A deep copy, of closures too, with None for any other environment."""
    file, shared = io.BytesIO(), list[object]()
    own = id(wrapper), id(vars(wrapper).get("wrapper"))  # A vector wrapper may hold a single one.

    class Saver(cloudpickle.Pickler):
        def persistent_id(self, value: object) -> int | None:
            is_env = hasattr(type(value), "unwrapped") and id(value) not in own
            if not (is_env or isinstance(value, type | types.ModuleType)):
                return None
            shared.append(None if is_env else value)
            return len(shared) - 1

    class Loader(pickle.Unpickler):
        def persistent_load(self, index: int) -> object:
            return shared[index]

    try:
        Saver(file).dump(wrapper)
        return Loader(io.BytesIO(file.getvalue())).load()
    except Exception as error:  # An object may refuse in any way.
        raise pickle.PicklingError(error) from error


def _refuse_doubts(wanted: Wanted, names: Sequence[str]) -> None:
    """Raises for wrappers whose `names` suggest that they may be for training."""
    if names:
        wanted.refuse(
            f"The wrapper {min(names)} may be part of the task, or may clip or normalise rewards "
            "or end episodes for training. If it is for training, name its class ClipReward, "
            "NormalizeReward or EpisodicLifeEnv, or put RecordMetrics inside it. If it is part of "
            "the task, make it a wrapper of another name."
        )


def in_workers(
    env: object, wanted: Wanted, history: EnvHistory, resets_between_lives: bool
) -> list[Recovery]:
    """What recovers the task's returns and ends from beneath the wrappers in worker processes."""
    if wanted.rewards and any(map(has_supersuit_workers, layers(env))):
        wanted.refuse(
            "The wrappers in SuperSuit's worker processes cannot be seen, and may clip rewards. "
            "Pass num_cpus=0 to concat_vec_envs_v1."
        )
    workers = WorkerProcesses.of(env)
    if workers is None:
        return []
    has_preprocessing = wanted.ends and workers.all_have(_AT_A_LOST_LIFE)
    if has_preprocessing and any(workers.get(_AT_A_LOST_LIFE)):
        wanted.refuse(_NO_WHOLE_GAME)
    names = {name for stack in workers.stacks for name in stack}
    clipping = names & _CHANGE_REWARDS if wanted.rewards else set()
    lives = names & _END_AT_LIVES if wanted.ends else set()
    changers = clipping | lives
    if wanted.ends and not lives:
        _refuse_doubts(wanted, list(filter(_LIKE_LIVES.search, names)))
    if wanted.rewards:
        for stack in workers.stacks:
            _check_task(stack[_depth(stack, changers) :], wanted)
    if not changers:
        return []
    where = f"The worker processes of env hold {' and '.join(sorted(changers))}"
    if not all(_has_true_totals(stack, changers) for stack in workers.stacks):
        wanted.refuse(
            f"{where}, so the unclipped return of a full game cannot be seen from this process. In "
            "each worker, put one RecordEpisodeStatistics or Monitor directly beneath those "
            "wrappers, or run the environments in this process."
        )
        return []
    if clipping and wanted.single_rewards:
        wanted.refuse(
            f"{where}, so only the return of each episode is known, but a metric may need the "
            "rewards of single steps. Run the environments in this process."
        )
        return []
    recovery = _MonitorRecovery(workers.env, history, resets_between_lives)
    recovery.knows_only_returns = wanted.rewards and not wanted.single_rewards
    recovery.has_own_ends = bool(lives)
    recovery.undoes = [
        name for stack in workers.stacks for name in stack[: _depth(stack, changers)]
    ]
    return [recovery]


def _depth(stack: Sequence[str], names: set[str] | frozenset[str]) -> int:
    """How many wrappers there are down to the innermost of `names`."""
    return max((index + 1 for index, name in enumerate(stack) if name in names), default=0)


def _check_task(stack: Sequence[str], wanted: Wanted) -> None:
    """Refuses wrappers in a worker that may clip. Their functions cannot be tried from here."""
    _refuse_doubts(wanted, list(filter(_LIKE_REWARDS.search, stack[:-1])))
    if "TransformReward" in stack and "Monitor" not in stack[: stack.index("TransformReward")]:
        wanted.refuse(
            "The worker processes of env hold a TransformReward, and tfmetrics cannot see whether "
            "it clips. If it does, use ClipReward instead. If it is part of the task, make it a "
            "RewardWrapper class of your own, or put Stable-Baselines3's Monitor around it."
        )


def _has_true_totals(stack: Sequence[str], changers: set[str]) -> bool:
    """Whether `info["episode"]` is made beneath all `changers`, and above the task's wrappers."""
    start = _depth(stack, changers)
    keeper = next((i for i, name in enumerate(stack) if name in _KEEP_TOTALS), -1)
    return keeper >= start and not any("Reward" in name for name in stack[start:keeper])


class _MonitorRecovery(InfoRecovery):
    """Reads `info["episode"]` as the workers gave it, before any wrapper here has replaced it."""

    hooks: Sequence[VectorHook]

    def __init__(self, env: object, history: EnvHistory, resets_between_lives: bool) -> None:
        super().__init__(history, resets_between_lives, resets_restart=False)
        self.hooks = [VectorHook(env)]

    def _read(self, outcome: Outcome, ended: np.ndarray) -> Outcome:
        info = StepInfo(self.hooks[0].info if ended.any() else None, ended.shape)
        column = info.get("episode/r")
        is_over = np.zeros_like(ended) if column is None else column.present & ended
        if self.knows_only_returns:
            outcome = outcome._replace(reward=numbers_of(info, "episode/r"))
        if not self.has_own_ends:
            if not (self.knows_only_returns and ended.any()):
                return outcome
            self.dropped = ended & ~is_over
            self._history.raise_first_else_warn(_NO_TOTAL, is_wrong=any_of(self.dropped))
        terminated = is_over & np.asarray(outcome.terminated, bool)
        return outcome._replace(terminated=terminated, truncated=is_over & ~terminated)
