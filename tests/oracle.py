"""docs/episodes.md in plain Python, and streams to try it on."""

import dataclasses
import itertools

import numpy as np
import tensorflow as tf

import tfmetrics as tfm

FIRST, MID, LAST = 0, 1, 2


@dataclasses.dataclass
class Row:
    step_type: int
    next_step_type: int
    reward: float
    discount: float
    action: int
    success: bool
    position: float
    cost: float
    has_cost: bool
    task: int
    time: int = 0


def rows_of(rollout):
    """The rows of a [T, B] rollout, as a list of steps."""
    info, zeros = rollout.policy_info, np.zeros_like(rollout.action)
    fields = (
        rollout.step_type,
        rollout.next_step_type,
        rollout.reward,
        rollout.discount,
        rollout.action,
        info["is_success"],
        rollout.observation[..., 0] if len(rollout.observation) else zeros,
        info.get("safety", {}).get("cost", zeros),
        info.get("safety", {}).get("_cost", zeros),
        info.get("task", zeros),
    )
    steps = zip(*(field.tolist() for field in fields), strict=True)
    return [[Row(*values) for values in zip(*step, strict=True)] for step in steps]


class Episode(list):
    """Its steps. `time` is that of the row that ended it."""

    time = None


def scrambled(number):
    return (number + 1234567) ** 2 * 48271 % (2**31 - 1)


def ring(timed_values, size, extreme=None):
    """The slots of a window, in storage order, after these pairs of a time and a value."""
    slots, position = {}, 0
    for time, pairs in itertools.groupby(timed_values, lambda pair: pair[0]):
        values = [value for _, value in pairs]
        if (count := len(values)) > size:
            drifts = (
                (count - size) * (1024 * j + scrambled(j) % 1024) // 2048 for j in range(size)
            )
            offsets = [(scrambled(time) - drift) % count for drift in drifts]
            sample = [values[(j * count + offset) // size] for j, offset in enumerate(offsets)]
            values = [*sample[:-1], extreme(values)] if extreme else sample
            position += count - size
        for value in values:
            slots[position % size] = value
            position += 1
    return [slots[slot] for slot in sorted(slots)]


@dataclasses.dataclass
class History:
    """The rows seen since the last reset, and the episodes that they finished."""

    rows: list = dataclasses.field(default_factory=list)
    episodes: list = dataclasses.field(default_factory=list)
    unfinished: dict = dataclasses.field(default_factory=dict)
    last_step: list = dataclasses.field(default_factory=list)
    whole_games: bool = False
    time: int = 0
    dropped: int = 0
    debt: float = 0
    longest_cut: int = 0
    one_reset: float = 0
    since_debt: list = dataclasses.field(default_factory=list)

    @property
    def is_biased(self):
        shortest = min(map(len, self.since_debt), default=0)
        return self.debt > self.one_reset + 1e-3 and self.longest_cut > shortest

    def is_step(self, row):
        return row.step_type != LAST or (self.whole_games and row.next_step_type != FIRST)

    def is_end(self, row):
        if self.whole_games:
            return not self.is_step(row)
        return self.is_step(row) and row.next_step_type == LAST

    def observe(self, rollout):
        for step in rows_of(rollout):
            self.last_step = step
            cuts, finished = [], len(self.episodes)
            for environment, row in enumerate(step):
                self.rows.append(row)
                row.time = self.time
                if row.step_type == FIRST and (cut := self.unfinished.pop(environment, None)):
                    cuts.append(len(cut))
                if self.is_step(row):
                    self.unfinished.setdefault(environment, Episode()).append(row)
                if self.is_end(row):
                    self.episodes.append(self.unfinished.pop(environment))
                    self.episodes[-1].time = self.time
            self.dropped += len(cuts)
            self.longest_cut = max([self.longest_cut, *cuts])
            self.one_reset = max(self.one_reset, np.mean(cuts or 0) * len(step))
            self.debt = max(0, self.debt + sum(cuts) - sum(map(len, self.episodes[finished:])) / 20)
            self.since_debt = self.since_debt + self.episodes[finished:] if self.debt > 1e-3 else []
            if self.debt <= 1e-3:
                self.longest_cut = self.one_reset = 0
            self.time += 1
        return self

    def reset(self):
        self.rows, self.episodes, self.last_step = [], [], []
        self.debt = min(self.debt, self.one_reset)


def with_few_cuts(rollout, whole_games=False):
    """MID in place of each FIRST that cuts an episode off, but once in every third environment."""
    step_type, rule = rollout.step_type.copy(), History(whole_games=whole_games)
    for environment, rows in enumerate(zip(*rows_of(rollout), strict=True)):
        is_under_way, may_cut = False, environment % 3 == 0
        for time, row in enumerate(rows):
            if row.step_type == FIRST and is_under_way:
                step_type[time, environment], may_cut = FIRST if may_cut else MID, False
            is_under_way = (is_under_way or rule.is_step(row)) and not rule.is_end(row)
    return rollout.replace(step_type=step_type)


def without_cuts(rollout):
    """For rollouts that are to follow each other."""
    return rollout.replace(step_type=np.maximum(rollout.step_type, MID))


def random_rollout(seed, num_steps, batch_size, end_rate=0.25, many_cuts=False):
    """Step types in any order, as resets, padding and done flags produce."""
    rng = np.random.default_rng(seed)
    shape = (num_steps, batch_size)
    rollout = tfm.Trajectory(
        step_type=rng.choice(3, shape, p=[0.1, 0.8, 0.1]).astype(np.int32),
        observation=rng.normal(size=(*shape, 2)).astype(np.float32),
        action=rng.integers(0, 3, shape).astype(np.int32),
        policy_info={"is_success": rng.random(shape) < 0.5},
        next_step_type=np.where(rng.random(shape) < end_rate, LAST, MID).astype(np.int32),
        reward=rng.normal(1, 3, shape).astype(np.float32),
        discount=rng.integers(0, 2, shape).astype(np.float32),
    )
    rollout.policy_info["safety"] = {
        "cost": rng.normal(size=shape),
        "_cost": rng.random(shape) < 0.4,
    }
    rollout.policy_info["task"] = rng.choice(4, shape, p=[0.6, 0.3, 0, 0.1])
    return rollout if many_cuts else with_few_cuts(rollout)


def as_games(rollout):
    """The rollout with a row from LAST to FIRST wherever one from LAST follows a step."""
    is_boundary, resets = rollout.step_type == LAST, np.zeros(rollout.step_type.shape, bool)
    resets[1:] = is_boundary[1:] & ~is_boundary[:-1]
    next_step_type = np.where(resets, np.int32(FIRST), rollout.next_step_type)
    return with_few_cuts(rollout.replace(next_step_type=next_step_type), whole_games=True)


def cut(rollout, index):
    """`rollout[index]` for every field."""
    return tf.nest.map_structure(lambda field: field[index], rollout)


def steps_of(rollout):
    return [cut(rollout, time) for time in range(len(rollout.step_type))]


def parse(*streams):
    """A [T, B] rollout from a text like "FM:1 ML:2" for each environment."""
    rows = [[row.partition(":") for row in stream.split()] for stream in streams]

    def field(function, dtype):
        return np.array([[function(*row) for row in stream] for stream in rows], dtype).T

    zeros = field(lambda *_: 0, np.int32)
    return tfm.Trajectory(
        step_type=field(lambda types, *_: "FML".index(types[0]), np.int32),
        observation=(),
        action=zeros,
        policy_info={"is_success": zeros > 0, "safety": {"cost": zeros, "_cost": zeros > 0}},
        next_step_type=field(lambda types, *_: "FML".index(types[1]), np.int32),
        reward=field(lambda types, colon, reward: float(reward or 0), np.float32),
        discount=zeros.astype(np.float32),
    )


def feed(observer, *streams):
    """Shows `observer` the streams step by step, and returns it."""
    for step in steps_of(parse(*streams)):
        observer(step)
    return observer
