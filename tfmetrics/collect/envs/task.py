"""Finding the task beneath the wrappers that change rewards or episode ends for training."""

import pickle
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

from tfmetrics.collect.envs import wrappers
from tfmetrics.collect.envs.scoring import (
    FromInfo,
    Notes,
    Outcome,
    Scoring,
    Wanted,
    numbers_of,
)
from tfmetrics.collect.envs.stack import (
    WorkerProcesses,
    has_supersuit_workers,
    inside,
    is_from,
    is_vec_env,
    layers,
)
from tfmetrics.collect.envs.taps import (
    Agents,
    AgentsTap,
    Batches,
    BatchTap,
    Ends,
    Games,
    GameTap,
)
from tfmetrics.collect.info import StepInfo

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


def tapped(
    env: Any, wanted: Wanted, marks: Mapping[int, bool], notes: Notes, resets_in_the_step: bool
) -> list[Scoring]:
    """What recovers the task's rewards and ends from beneath the wrappers in this process.

    Args:
        marks: by `id`, further wrappers to measure beneath, and whether to look no deeper.
    """
    points = _points(env, wanted, marks, Ends.OUTER)
    if not points:
        return []
    if is_from(env, "tf_agents"):
        wanted.refuse(
            "A wrapper inside env clips rewards or ends episodes at lost lives, and tfmetrics "
            "cannot measure beneath it in an environment of TF-Agents. Create the environment "
            "without that wrapper."
        )
        return []
    tasks = [task for task, _ in points]
    scoring: Scoring
    if isinstance(tasks[0], gym.vector.VectorEnv) or is_vec_env(tasks[0]):
        scoring = Batches([BatchTap(task) for task in tasks])
    elif is_from(tasks[0], "pettingzoo"):
        scoring = Agents([AgentsTap(task) for task in tasks])
    else:
        taps = [GameTap(*point) for point in points]
        scoring = Games(taps, resets_in_the_step, notes if wanted.is_needed else None)
    within = {id(layer) for task in tasks for layer in layers(task)}
    scoring.beneath = [
        type(layer).__name__
        for layer in layers(env)
        if id(layer) not in within and getattr(layer, "unwrapped", None) is not layer
    ]
    return [scoring]


def _points(
    env: Any, wanted: Wanted, marks: Mapping[int, bool], ends: Ends
) -> list[tuple[Any, Ends]]:
    """The environments to listen to, which make up the rows of `env`; none if it needs none."""
    held, names = inside(env), wrappers.names_of(env)
    if not held:
        return []
    if wanted.ends and vars(env).get(_AT_A_LOST_LIFE) and isinstance(env, gym.Wrapper):
        wanted.refuse(_NO_WHOLE_GAME)
    hides_ends = wanted.ends and bool(names & wrappers.END_AT_LIVES)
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
    has_task_ends = all(found and found[0][1] is not Ends.OUTER for found in deeper)
    if wanted.ends and not (hides_ends or has_task_ends):
        _refuse_doubts(wanted, [name for name in names if wrappers.LIKE_LIVES.search(name)])
    if any(deeper) or hides_ends or id(env) in marks or _changes_rewards(env, names, wanted):
        pairs = zip(held, deeper, strict=True)
        return [point for each, found in pairs for point in found or [(each, ends)]]
    return []


def _changes_rewards(wrapper: Any, names: set[str], wanted: Wanted) -> bool:
    if not wanted.rewards:
        return False
    doubtful = [name for name in names if wrappers.LIKE_REWARDS.search(name)]
    try:
        if names & wrappers.CHANGE_REWARDS or wrappers.clips(wrapper):
            return True
    except pickle.PicklingError as error:
        if "TransformReward" in names:
            doubtful.append(
                f"TransformReward, whose function cannot be copied to try it ({error}),"
            )
    _refuse_doubts(wanted, doubtful)
    return False


def _refuse_doubts(wanted: Wanted, names: Sequence[str]) -> None:
    if names:
        wanted.refuse(
            f"The wrapper {min(names)} may be part of the task, or may clip or normalise rewards "
            "or end episodes for training. If it is for training, name its class ClipReward, "
            "NormalizeReward or EpisodicLifeEnv, or put RecordMetrics inside it. If it is part of "
            "the task, make it a wrapper of another name."
        )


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
    clipping = names & wrappers.CHANGE_REWARDS if wanted.rewards else set()
    lives = names & wrappers.END_AT_LIVES if wanted.ends else set()
    changers = clipping | lives
    if wanted.ends and not lives:
        _refuse_doubts(wanted, list(filter(wrappers.LIKE_LIVES.search, names)))
    for stack in workers.stacks if wanted.rewards else ():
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
    pays = wanted.rewards and not wanted.single_rewards
    scoring = _FromTotals(workers.env, pays, bool(lives), notes, resets_between_lives)
    scoring.beneath = [
        name for stack in workers.stacks for name in stack[: _depth(stack, changers)]
    ]
    return [scoring]


def _depth(stack: Sequence[str], names: set[str] | frozenset[str]) -> int:
    """How many wrappers there are down to the innermost of `names`."""
    return max((index + 1 for index, name in enumerate(stack) if name in names), default=0)


def _check_task(stack: Sequence[str], wanted: Wanted) -> None:
    """Refuses wrappers in a worker that may clip. Their functions cannot be tried from here."""
    _refuse_doubts(wanted, list(filter(wrappers.LIKE_REWARDS.search, stack[:-1])))
    if "TransformReward" in stack and "Monitor" not in stack[: stack.index("TransformReward")]:
        wanted.refuse(
            "The worker processes of env hold a TransformReward, and tfmetrics cannot see whether "
            "it clips. If it does, use ClipReward instead. If it is part of the task, make it a "
            "RewardWrapper class of your own, or put Stable-Baselines3's Monitor around it."
        )


def _has_true_totals(stack: Sequence[str], changers: set[str]) -> bool:
    """Whether `info["episode"]` is made beneath all `changers`, and above the task's wrappers."""
    start = _depth(stack, changers)
    keeper = next((i for i, name in enumerate(stack) if name in wrappers.KEEP_TOTALS), -1)
    return keeper >= start and not any("Reward" in name for name in stack[start:keeper])


class _FromTotals(FromInfo):
    """Reads `info["episode"]` as the workers gave it, before any wrapper here has replaced it."""

    taps: Sequence[BatchTap]

    def __init__(self, env: Any, pays: bool, has_lives: bool, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.taps, self.pays_at_the_end, self.has_own_ends = [BatchTap(env)], pays, has_lives

    def _read(self, outcome: Outcome, ended: np.ndarray) -> Outcome:
        column = StepInfo(self.taps[0].info, ended.shape).get("episode/r") if ended.any() else None
        is_over = np.zeros_like(ended) if column is None else column.present & ended
        if self.pays_at_the_end:
            outcome = outcome._replace(reward=numbers_of(column, "episode/r", len(ended)))
        if not self.has_own_ends:
            if not (self.pays_at_the_end and ended.any()):
                return outcome
            self.dropped = ended & ~is_over
            self.notes.judge(_NO_TOTAL, is_wrong=self.dropped.any())
        terminated = is_over & np.asarray(outcome.terminated, bool)
        return outcome._replace(terminated=terminated, truncated=is_over & ~terminated)
