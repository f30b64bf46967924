"""Finding the task beneath the wrappers that change rewards or episode ends for training."""

import contextlib
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from tfmetrics.collect.adapters.scoring import (
    AS_GIVEN,
    FromInfo,
    Notes,
    Outcome,
    Scoring,
    Wanted,
    numbers_of,
)
from tfmetrics.collect.adapters.stack import (
    WorkerProcesses,
    has_supersuit_workers,
    inside,
    is_from,
    is_vec_env,
    layers,
)
from tfmetrics.collect.adapters.taps import (
    Agents,
    AgentsTap,
    Batches,
    BatchTap,
    Ends,
    Games,
    GameTap,
)
from tfmetrics.collect.info import StepInfo

# Wrappers go by the names of their classes, since training scripts have copies of their own.
_CHANGE = r"(Clip(ped|ping)?|Sign|Norm(ali[sz][a-z]+)?)(?![a-z])"
_CLIPS = re.compile(rf"{_CHANGE}.*Reward|Reward.*{_CHANGE}|^VecNormalize$")
_ENDS_AT_LIVES = re.compile("EpisodicLife")
_OF_REWARDS = re.compile("reward", re.IGNORECASE)
_CLIPPING_CALLS = [
    {"clip"},
    {"clip_by_value"},
    {"clamp"},
    {"sign"},
    {"min", "max"},
    {"minimum", "maximum"},
]
_AT_A_LOST_LIFE = "terminal_on_life_loss"
_KEEP_TOTALS = "Monitor", "RecordEpisodeStatistics"
_NO_WHOLE_GAME = (
    "AtariPreprocessing(terminal_on_life_loss=True) restarts the game at the first lost life, so "
    "no game is played to its end. Turn it off, and use a wrapper such as Stable-Baselines3's "
    "EpisodicLifeEnv, which continues the game."
)


def tapped(
    env: Any, wanted: Wanted, marks: Mapping[int, bool], resets_in_the_step: bool
) -> list[Scoring]:
    """What recovers the task's rewards and ends from beneath the wrappers in this process.

    Args:
        marks: by `id`, further wrappers to measure beneath, and whether to look no deeper.
    """
    points = _points(env, wanted, marks, Ends.OUTER)
    if not points:
        return []
    first = points[0][0]
    if is_from(env, "tf_agents"):
        wanted.refuse(
            "A wrapper inside env clips rewards or ends episodes at lost lives, and tfmetrics "
            "cannot measure beneath it in an environment of TF-Agents. Create the environment "
            "without that wrapper."
        )
        return []
    if isinstance(first, gym.vector.VectorEnv) or is_vec_env(first):
        return [Batches([_batch_tap(inner) for inner, _ in points])]
    if is_from(first, "pettingzoo"):
        return [Agents([AgentsTap(inner) for inner, _ in points])]
    return [Games([GameTap(*point, wanted.refuse) for point in points], resets_in_the_step)]


def _points(
    env: Any, wanted: Wanted, marks: Mapping[int, bool], ends: Ends
) -> list[tuple[Any, Ends]]:
    """The environments to listen to, which make up the rows of `env`; none if it needs none."""
    held = inside(env)
    if not held:
        return []
    if wanted.ends and vars(env).get(_AT_A_LOST_LIFE) and isinstance(env, gym.Wrapper):
        wanted.refuse(_NO_WHOLE_GAME)
    hides_ends = wanted.ends and _is_named(env, _ENDS_AT_LIVES)
    if hides_ends and not isinstance(env, gym.Env):
        wanted.refuse(
            f"{type(env).__name__} ends episodes at lost lives, which tfmetrics can undo only for "
            "a single environment. Put such a wrapper around each environment instead."
        )
    elif hides_ends:
        ends = Ends.TASK
    elif wanted.ends and id(env) in marks and ends is Ends.OUTER and isinstance(env, gym.Env):
        ends = Ends.TASK_AND_LIMITS
    deeper = [[] if marks.get(id(env)) else _points(each, wanted, marks, ends) for each in held]
    if any(deeper) or hides_ends or id(env) in marks or (wanted.rewards and _clips(env)):
        pairs = zip(held, deeper, strict=True)
        return [point for each, found in pairs for point in found or [(each, ends)]]
    return []


def _is_named(wrapper: Any, pattern: re.Pattern[str]) -> bool:
    return any(pattern.search(kind.__name__) for kind in type(wrapper).__mro__)


def _clips(wrapper: Any) -> bool:
    """Whether it clips or normalises rewards, by its class or by its function of the reward."""
    is_of_rewards = _is_named(wrapper, _OF_REWARDS)
    if is_of_rewards and any(map(_calls_clipping, _functions_of(wrapper))):
        return True
    return _is_named(wrapper, _CLIPS)


def _functions_of(wrapper: Any) -> Iterator[Any]:
    for name, value in vars(wrapper).items():
        if callable(value) or name == "wrapper":  # Gymnasium's vector wrappers may hold one.
            yield getattr(value, "func", value)
    for name in "reward", "rewards":  # The methods of a single and of a vector RewardWrapper.
        method = getattr(type(wrapper), name, None)
        if _names_in(method).isdisjoint(["env", "unwrapped"]):  # Or else it shapes the task.
            yield method


def _calls_clipping(function: Any) -> bool:
    names = {*getattr(function, "__name__", "").split("_"), *_names_in(function)}
    return any(names >= calls for calls in _CLIPPING_CALLS)


def _names_in(function: Any) -> set[str]:
    return set(getattr(getattr(function, "__code__", None), "co_names", ()))


def _batch_tap(env: Any) -> BatchTap:
    return BatchTap(env, "step_wait" if is_vec_env(env) else "step")


def in_workers(env: Any, wanted: Wanted, notes: Notes, resets_between_lives: bool) -> list[Scoring]:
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
    clipping = set(filter(_CLIPS.search, names)) if wanted.rewards else set()
    lives = set(filter(_ENDS_AT_LIVES.search, names)) if wanted.ends else set()
    if wanted.rewards and any(map(_OF_REWARDS.search, names - clipping)):
        clipping |= _clipping_by_function(workers, wanted, notes, is_known=bool(clipping))
    if not (clipping or lives):
        return []
    where = f"The worker processes of env hold {' and '.join(sorted(clipping | lives))}"
    if not all(_has_true_totals(stack, clipping | lives) for stack in workers.stacks):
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
    pays = wanted.rewards and not wanted.single_rewards
    return [_FromTotals(workers.env, pays, bool(lives), notes, resets_between_lives)]


def _clipping_by_function(
    workers: WorkerProcesses, wanted: Wanted, notes: Notes, is_known: bool
) -> frozenset[str]:
    """The wrappers whose functions clip. Those cannot leave a worker, so this looks at a twin.

    Args:
        is_known: whether another wrapper is known to clip.
    """
    if notes.clipping_in_workers is None and hasattr(workers.env, "env_fns"):
        makers = dict(zip(map(tuple, workers.stacks), workers.env.env_fns, strict=True))
        with contextlib.ExitStack() as opened:
            twins = [opened.enter_context(contextlib.closing(make())) for make in makers.values()]
            found = (layer for twin in twins for layer in layers(twin) if _clips(layer))
            notes.clipping_in_workers = frozenset(type(layer).__name__ for layer in found)
    if notes.clipping_in_workers is None and not is_known:
        outer = (itertools.takewhile(lambda n: n not in _KEEP_TOTALS, s) for s in workers.stacks)
        if "TransformReward" in itertools.chain(*outer):
            wanted.refuse(
                "The worker processes of env hold a TransformReward, and tfmetrics cannot see "
                "whether it clips. If it does, use ClipReward instead. If it is part of the task, "
                "put a Monitor around it."
            )
    return notes.clipping_in_workers or frozenset()


def _has_true_totals(stack: Sequence[str], changers: set[str]) -> bool:
    """Whether `info["episode"]` is made beneath all `changers`, and above the task's wrappers."""
    keeper = next((index for index, name in enumerate(stack) if name in _KEEP_TOTALS), None)
    if keeper is None or changers.intersection(stack[keeper:]):
        return False
    start = max((index + 1 for index, name in enumerate(stack) if name in changers), default=0)
    return not any("Reward" in name for name in stack[start:keeper])


class _FromTotals(FromInfo):
    """Reads `info["episode"]` as the workers gave it, before any wrapper here has replaced it."""

    taps: Sequence[BatchTap]

    def __init__(self, env: Any, pays: bool, has_lives: bool, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.taps, self.pays_at_the_end, self.has_own_ends = [_batch_tap(env)], pays, has_lives

    def _read(self, outcome: Outcome, ended: np.ndarray) -> Outcome:
        column = StepInfo(self.taps[0].info, ended.shape).get("episode/r") if ended.any() else None
        is_over = np.zeros_like(ended) if column is None else column.present & ended
        if self.has_own_ends:
            terminated = is_over & np.asarray(outcome.terminated, bool)
            outcome = outcome._replace(terminated=terminated, truncated=is_over & ~terminated)
        elif (ended & ~is_over).any():
            raise ValueError(
                'An episode has ended without info["episode"], which is the only source of its '
                "unclipped return in a worker process. Put time limits beneath "
                f"RecordEpisodeStatistics, and keep its default stats_key. {AS_GIVEN}"
            )
        if self.pays_at_the_end:
            outcome = outcome._replace(reward=numbers_of(column, "episode/r", len(ended)))
        return outcome
