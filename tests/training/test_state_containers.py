"""Containers and plain objects come back as they were, or are refused by name."""

import collections
import dataclasses
import datetime
import decimal
import enum
import fractions
import functools
import itertools
import pathlib
import queue
import re
import sqlite3
import uuid

import gymnasium as gym
import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.training.callbacks.agent import Replay, Transition
from tests.training.callbacks.test_python_state import Box, module
from tests.training.saving import train


class Buffer(collections.deque):
    added = 0


class Slotted:
    __slots__ = ("parent", "value")

    def __init__(self, value, parent=None):
        self.value, self.parent = value, parent

    def __repr__(self):
        return f"Slotted({self.value}, {self.parent})"


@dataclasses.dataclass(frozen=True)
class Frozen:
    value: np.ndarray


ROWS = {
    "numbers": lambda n: [n, n / 2, None, "a", True][n % 5],
    "scalars": lambda n: np.float32(n),
    "tuples": lambda n: (np.full(3, n, np.float32), np.int64(n), n / 3, n % 2 == 0, {}),
    "named": lambda n: Transition({"a": np.full((2, 2), n)}, tf.constant([n]), [n, n]),
    "ragged": lambda n: (np.arange(n % 3), np.array(n), np.str_("a" * (n % 3)), (1,) * (n % 2)),
    "records": lambda n: Frozen(np.full(2, n, np.int16)),
    "objects": lambda n: Slotted(n, Slotted(-n)),
    "mixed": lambda n: [Transition(n, n, n), (n, n, n), {n: b"a"}, frozenset([n])][n % 4],
}


@pytest.mark.parametrize("length", [3, 600])
@pytest.mark.parametrize("row", ROWS.values(), ids=ROWS)
def test_containers_of_any_length_come_back_as_they_were(row, length, tmp_path):
    def make():
        nested = collections.defaultdict(lambda: collections.defaultdict(list))
        holder = module(ring=Buffer(maxlen=999), table=collections.OrderedDict(), nested=nested)
        holder.slots, holder.made, holder.tracked = np.zeros(length, object), None, []
        return holder

    def work(iteration):
        rows = [row(n) for n in range(length)]
        first.ring.extend(rows), first.tracked.extend(rows)
        first.ring.added, first.made = length, collections.deque(rows, 700)
        first.table.update({(n, "a"): each for n, each in enumerate(rows[:20])})
        for n, each in enumerate(rows):
            first.nested[n][0].append(each)
            first.slots[n] = each

    def shown(holder):
        parts = holder.ring, holder.ring.added, holder.made, holder.table, holder.tracked
        text = repr([*parts, list(holder.slots), dict(holder.nested)])
        return re.sub(r"ListWrapper|_?DictWrapper|_TupleWrapper|[()]", "", text)

    first, second = make(), make()
    train(tmp_path, {"holder": first}, 1, work)
    train(tmp_path, {"holder": second}, 1)
    assert shown(second) == shown(first)


def test_objects_that_were_one_stay_one_and_those_that_parted_stay_apart(tmp_path):
    def make():
        pool, shared = [module(weight=tf.Variable(float(n))) for n in range(2)], Slotted(0)
        return module(pool=pool, rival=pool[0], online=shared, target=shared, tree=None)

    def work(iteration):
        first.rival, first.target = first.pool[1], Slotted(1)
        first.rival.weight.assign(7)
        first.tree = Slotted([])
        first.tree.value.append(Slotted(3, first.tree))

    first, second = make(), make()
    train(tmp_path, {"agent": first}, 1, work)
    train(tmp_path, {"agent": second}, 1)
    assert second.rival is second.pool[1]
    assert [float(each.weight) for each in second.pool] == [0, 7]
    assert (second.online.value, second.target.value) == (0, 1)
    assert second.tree.value[0].parent is second.tree


def test_arrays_that_were_one_stay_one(tmp_path):
    first, second = (module(tables=[np.zeros(1), np.zeros(1)], current=None) for _ in range(2))
    train(tmp_path, {"agent": first}, 1, lambda _: setattr(first, "current", first.tables[1]))
    train(tmp_path, {"agent": second}, 1)
    second.current += 1
    assert list(second.tables) == [0, 1]


def test_objects_of_a_long_list_that_were_one_stay_one(tmp_path):
    def work(iteration):
        for number in range(600):
            first.nodes.append(Slotted(number, first.nodes[number // 2] if number else None))
        first.current = first.nodes[77]

    first, second = (module(nodes=[], current=None) for _ in range(2))
    train(tmp_path, {"agent": first}, 1, work)
    train(tmp_path, {"agent": second}, 1)
    assert second.current is second.nodes[77]
    assert all(node.parent is second.nodes[node.value // 2] for node in second.nodes[1:])


class Skill(enum.Flag):
    WALK, JUMP = 1, 2


def test_dates_paths_and_other_values_that_come_late_come_back(tmp_path):
    now = datetime.datetime.now(datetime.timezone.utc)
    values = [now, now.date(), now.time(), datetime.timedelta(-1, 2, 3), pathlib.Path("a/b")]
    values += [fractions.Fraction(1, 3), decimal.Decimal("0.10"), 1j, range(1, 9, 2), uuid.uuid4()]
    values += [Skill.WALK | Skill.JUMP, Skill(0), {now.date(): 1}, [(now, 1)] * 600]
    first, second = ({"values": None, "folder": pathlib.Path(name)} for name in "ab")
    train(tmp_path, {"state": first}, 2, lambda i: i and first.update(values=values))
    train(tmp_path, {"state": second}, 2)
    assert repr(second) == repr({"values": values, "folder": pathlib.Path("b")})


@pytest.mark.parametrize("base", [object, tf.Module])
def test_a_choice_of_method_and_a_priority_queue_come_back(base, tmp_path):
    class Planner(base):
        def __init__(self):
            self.act, self.waiting = self.explore, queue.PriorityQueue()

        def explore(self):
            self.waiting.put((-self.waiting.qsize(), "a"))
            self.act = self.exploit if self.waiting.qsize() == 2 else self.explore

        def exploit(self):
            return self.waiting.get_nowait()

    first, second = Planner(), Planner()
    train(tmp_path, {"agent": first}, 2, lambda _: first.act(), [1, 0])
    run = train(tmp_path, {"agent": second}, 2, scores=[1, 0])
    assert (second.act(), first.waiting.qsize()) == ((-1, "a"), 2)
    run.load_best()
    assert (second.act, list(second.waiting.queue)) == (second.explore, [(0, "a")])


def test_a_dataclass_may_hold_tools_too(tmp_path):
    @dataclasses.dataclass
    class Learner:
        weights: np.ndarray
        squash: object
        env: gym.Env

    first, second = (Learner(np.zeros(1), np.tanh, gym.make("CartPole-v1")) for _ in range(2))
    train(tmp_path, {"agent": first}, 1, lambda _: first.weights.fill(3))
    train(tmp_path, {"agent": second}, 1)
    assert (second.weights, second.squash) == (3, np.tanh)


def test_an_agents_tools_are_left_alone(tmp_path):
    for iterations in (1, 2):
        agent = module(env=gym.make("CartPole-v1"), update=None, began=datetime.datetime.now())
        with (tmp_path / "notes").open("w") as agent.file:

            def work(iteration, agent=agent):
                agent.update, agent.count = tf.function(lambda: 1), iteration + 1
                agent.env.reset(), agent.file.write("a")

            train(tmp_path, {"agent": agent}, iterations, work)
    assert agent.count == 2


@pytest.mark.parametrize(
    ("change", "name"),
    [
        (lambda agent: agent.pool.append(module(weight=tf.Variable(0.0))), ".pool[1]"),
        (lambda agent: agent.model(np.ones((1, 1))), ".model."),
        (lambda agent: setattr(agent, "pattern", re.compile("a")), ".pattern"),
        (lambda agent: setattr(agent, "act", max), ".act"),
        (lambda agent: setattr(agent, "__class__", type("B", (tf.Module,), {})), ".__class__"),
        (lambda agent: setattr(agent, "q", collections.defaultdict(lambda: 0)), ".q"),
        (lambda agent: setattr(agent, "box", Box(1)), ".box"),
        (lambda agent: setattr(agent.replay, "ids", itertools.count()), ".replay.ids"),
    ],
)
def test_a_change_that_cannot_come_back_is_refused_after_one_iteration(change, name, tmp_path):
    agent = module(pool=[module()], model=keras.layers.Dense(1), act=min, replay=Replay(1))
    ran = []
    with pytest.raises(ValueError, match=re.escape(f"['agent']{name}") + r"\w* cannot be saved"):
        train(tmp_path, {"agent": agent}, 3, lambda _: ran.append(change(agent)))
    assert len(ran) == 1


def scaling(factor):
    return lambda x: factor * x


def table():
    return pd.DataFrame({"visits": np.zeros(5000), "name": "a"})


def edit_in_place(frame):
    frame.loc[2500, "visits"] = 1
    return frame


# What an attribute holds at first, and a function of that which gives what it holds later.
HIDDEN_CHANGES = {
    "frame": (table, edit_in_place),
    "masked": (lambda: np.ma.zeros(5000), lambda array: array.put(2500, 1) or array),
    "texts": (
        lambda: tf.fill([5000], "a"),
        lambda x: tf.tensor_scatter_nd_update(x, [[99]], ["b"]),
    ),
    "partial": (lambda: functools.partial(max, 1), lambda _: functools.partial(max, 2)),
    "closure": (lambda: scaling(1), lambda _: scaling(2)),
    "compiled": (lambda: tf.function(scaling(1)), lambda _: tf.function(scaling(2))),
    "loss": (keras.losses.Huber, lambda _: keras.losses.Huber(2.0)),
    "class": (lambda: Buffer, lambda _: Slotted),
    "late class": (lambda: None, lambda _: Slotted),
    "late function": (lambda: None, lambda _: scaling),
    "appended function": (list, lambda hooks: [*hooks, scaling]),
}


@pytest.mark.parametrize("holder", [module, Slotted])
@pytest.mark.parametrize(("make", "change"), HIDDEN_CHANGES.values(), ids=HIDDEN_CHANGES)
def test_code_and_compiled_data_may_stay_but_not_change_unseen(make, change, holder, tmp_path):
    def work(iteration):
        agent.value = change(agent.value) if iteration == 2 else agent.value

    for iterations in (1, 2):
        train(tmp_path, {"agent": (agent := holder(value=make()))}, iterations, work)
    with pytest.raises(ValueError, match=r"\['agent'\]\.value(\[0\])? cannot be saved"):
        train(tmp_path, {"agent": agent}, 3, work)


def test_reading_a_table_using_a_handle_and_compiling_again_are_no_changes(tmp_path):
    def work(iteration):
        agent.count += int(agent.table["visits"].sum() + agent.table.loc[7, "visits"]) + 1
        agent.table.groupby("name").mean(), agent.table.to_numpy()
        agent.database.execute(f"create table t{iteration} (x)")
        agent.double = tf.function(double)

    for iterations in (2, 3):
        double, database = scaling(2), sqlite3.connect(":memory:")
        agent = module(table=table(), database=database, double=tf.function(double), count=0)
        train(tmp_path, {"agent": agent}, iterations, work)
        database.close()
    assert agent.count == 3


def test_agents_with_code_of_their_own_may_change_places(tmp_path):
    class Member(tf.Module):
        def __init__(self):
            self.weight, self.loss, self.scale = tf.Variable(0), keras.losses.Huber(), scaling(2)
            self.learn, self.read = tf.function(self._learn), lambda: int(self.weight)
            self.jump = functools.partial(Member._learn, self, by=10)

        def _learn(self, by=1):
            self.weight.assign_add(by)

    def work(iteration):
        pool[0].jump() if iteration else pool[0].learn()
        pool.reverse()

    for iterations in (1, 3):
        train(tmp_path, {"pool": (pool := [Member(), Member()])}, iterations, work)
    assert [member.read() for member in pool] == [10, 11]


def test_an_object_that_hides_whether_it_has_changed_is_refused(tmp_path):
    agent = module(rows=np.zeros(3).flags)  # It is compiled, and cannot be copied.
    with pytest.raises(ValueError, match=r"\.rows cannot be saved.*get_state"):
        train(tmp_path, {"agent": agent}, 1)


@pytest.mark.parametrize("value", [tf.zeros(3), 1.0, "a", pathlib.Path("a")])
def test_a_bare_value_is_refused_before_the_folder_is_made(value, tmp_path):
    with pytest.raises(ValueError, match="bare number, text or tensor"):
        tfm.Run(tmp_path / "run", save={"a": value})
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "hold",
    [
        lambda name, rows: {name: rows},
        lambda name, rows: {"state": {name: rows}},
        lambda name, rows: {"agent": module(**{name: rows})},
    ],
)
def test_state_that_has_been_renamed_is_refused_and_not_lost(hold, tmp_path):
    rows = []
    train(tmp_path, hold("replay", rows), 1, rows.append)
    with pytest.raises(ValueError, match=r"checkpoint has trackables.*replay.*program does not"):
        train(tmp_path, hold("buffer", []), 2)


def test_a_name_that_the_run_adds_comes_back(tmp_path):
    first, second = {}, {}
    train(tmp_path, first, 1, lambda _: first.update(late=[1]))
    train(tmp_path, second, 1)
    assert second == {"late": [1]}
