"""What a run has changed comes back, wherever it sits, or is refused by name."""

import collections
import dataclasses
import datetime
import errno
import itertools
import math
import os
import re
import shutil
import subprocess
import sys

import gymnasium as gym
import keras
import numpy as np
import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.callbacks.agent import Agent, Record, Replay, Transition, summary_after
from tests.callbacks.test_python_state import Box, module
from tests.training.helpers import Corridor, Crash, play
from tfmetrics.callbacks.checkpoints import retry


def train(folder, save, iterations, work=lambda iteration: None, scores=None, **options):
    """Each iteration has five steps, and is counted from 0."""
    options = {"report_every": 5, "best_key": scores and "score", **options}
    with tfm.Run(folder, 5 * iterations, save=save, **options) as run:
        env = run.record(Corridor())
        for step in run:
            play(env)
            work(step // 5)
            run.log(score=scores[step // 5] if scores else 0)
    return run


def steps_in(folder):
    """Those of the checkpoints that `restore` offers."""
    with pytest.raises(ValueError, match="no checkpoint at step -1") as error:
        tfm.restore(folder, {}, -1)
    return list(map(int, re.findall(r"\d+", str(error.value).rpartition("steps")[2])))


def test_an_agent_that_restarts_after_every_iteration_ends_as_one_that_never_stopped(tmp_path):
    for iterations in (1, 2, 2, 5, 6):
        agent = Agent()
        train(tmp_path, {"agent": agent}, iterations, lambda _, agent=agent: agent.step())
    assert agent.summary() == summary_after(6)


def test_a_save_between_a_resume_and_the_first_update_keeps_the_optimisers(tmp_path):
    for iterations in (1, 2, 3):
        agent = Agent()
        train(tmp_path, {"a": agent}, iterations, lambda i, agent=agent: i == 1 or agent.step())
    assert agent.summary() == summary_after(2)


@pytest.mark.parametrize("best", [0, 1, 3])
@pytest.mark.parametrize("resumes", [False, True])
def test_load_best_gives_the_agent_as_it_was_then(best, resumes, tmp_path):
    scores = [-abs(iteration - best) for iteration in range(6)]
    for iterations in (4, 6) if resumes else (6,):
        agent = Agent()
        run = train(tmp_path, {"a": agent}, iterations, lambda i, a=agent: i and a.step(), scores)
    assert run.load_best() == 0
    assert agent.summary() == summary_after(best)


def test_predict_uses_the_statistics_that_load_best_brings_back(tmp_path):
    layer = keras.layers.Normalization()
    model, rows = keras.Sequential([keras.Input([1]), layer]), np.float32([[0], [2]])
    run = train(tmp_path, {"m": model}, 2, lambda i: layer.adapt(rows + i), [1, 0])
    assert model.predict(rows, verbose=0).tolist() == [[-2], [0]]
    run.load_best()
    assert model.predict(rows, verbose=0).tolist() == [[-1], [1]]


def test_a_state_need_not_exist_before_the_loop(tmp_path):
    for start in (1, 2):
        del (box := Box(None)).state
        with tfm.Run(tmp_path, 5, save={"box": box}) as run:
            box.state = start
            for _ in run:
                play(run.record(Corridor()))
    assert box.state == 1


def test_load_best_takes_away_what_came_later(tmp_path):
    agent = module(history=np.zeros(0), counts={}, online=np.ones(1), target=np.zeros(1))
    agent.layer = keras.layers.Dropout(0.5)

    def work(iteration):
        if iteration:
            agent.history, agent.late = np.append(agent.history, 1), 5
            agent.counts[iteration], agent.layer.trainable = 1, False
            agent.online = agent.target = agent.online * 2

    train(tmp_path, {"agent": agent}, 3, work, [1, 0, 0]).load_best()
    assert (agent.history.size, agent.counts, hasattr(agent, "late")) == (0, {}, False)
    assert (agent.online, agent.target, agent.layer.trainable) == (1, 0, True)


def test_what_the_run_never_changed_is_the_programs_own_and_is_in_no_file(tmp_path):
    def program(rate, iterations):
        state = {"count": 0, "rate": rate, "scale": np.float32(rate), "key": f"hunter{rate}"}
        agent = module(inner=Replay(2), sizes=[rate] * rate, key=f"hunter{rate}", count=0)
        agent.inner.rate = rate

        def work(iteration):
            state["count"] += 1
            state[iteration] = agent.count = iteration

        train(tmp_path, {"state": state, "agents": [agent]}, iterations, work)
        return state, (agent.inner.rate, agent.sizes, agent.key, agent.count)

    program(1, 2)
    expected = {"count": 2, "rate": 2, "scale": 2, "key": "hunter2", 0: 0, 1: 1}
    assert program(2, 2) == (expected, (2, [2, 2], "hunter2", 1))
    assert not any(b"hunter" in path.read_bytes() for path in tmp_path.rglob("ckpt*"))


@pytest.mark.parametrize("only_at_first", [False, True])
def test_a_warm_up_before_the_loop_is_part_of_the_run(only_at_first, tmp_path):
    for start in (1, 2):
        agent = module(replay=Replay(4), rows=collections.deque(maxlen=9), records=[])
        with tfm.Run(tmp_path, 5, save={"agent": agent}) as run:
            for index in range(0 if only_at_first and run.step else 7):
                agent.replay.add(start)
                agent.rows.append({"by": start, "index": index})
                agent.records.append(Record(start, np.ones(1)))
            for _ in run:
                play(run.record(Corridor()))
                agent.replay.add(9)  # The cursor is back at 0.
    assert (agent.replay.cursor, agent.replay.is_full) == (0, True)
    assert list(agent.rows) == [{"by": 1, "index": index} for index in range(7)]
    assert [record.step for record in agent.records] == [1] * 7


@pytest.mark.parametrize("moves", [False, True])
def test_a_learning_rate_that_may_change_does_unless_the_run_moves_it(moves, tmp_path):
    for rate, iterations in [(0.1, 1), (0.001, 2), (0.001, 3)]:
        agent, entropy = Agent(rate / 2), tf.Variable(rate)

        def work(iteration, agent=agent, entropy=entropy):
            agent.step()
            if moves and not iteration:
                agent.optimizer.learning_rate.assign(0.5), entropy.assign(0.5)

        save, config = {"agent": agent, "entropy": entropy}, {"rate": rate}
        train(tmp_path, save, iterations, work, config=config, may_change=["rate"])
        in_use = float(agent.optimizer.learning_rate), float(entropy)
        assert in_use == pytest.approx((0.5, 0.5) if moves else (rate / 2, rate))
        assert int(agent.optimizer.iterations) == iterations


def test_layers_that_tensorflow_does_not_track_and_dropout_go_on(tmp_path):
    class Model(keras.Model):
        def __init__(self):
            super().__init__()
            self.heads = [keras.layers.Dense(9, kernel_initializer="ones")]
            self.dropout, self._calls = keras.layers.Dropout(0.5, seed=1), 0

        def call(self, inputs):
            return self.dropout(self.heads[0](inputs), training=hasattr(keras, "random"))

    def program(folder, iterations):
        def work(iteration):
            model._calls += 1
            model.heads[0].bias.assign(model(np.ones((1, 1)))[0])
            metric(model.heads[0].bias)

        model, metric = Model(), keras.metrics.Sum()
        model(np.ones((1, 1)))
        train(folder, {"model": model, "metric": metric}, iterations, work)
        return model.heads[0].bias.numpy().tolist(), model._calls, float(metric.result())

    program(tmp_path / "a", 2)
    assert program(tmp_path / "a", 3) == program(tmp_path / "b", 3)


@pytest.mark.parametrize("make", [keras.optimizers.Adam, tf.compat.v1.train.AdamOptimizer])
def test_an_optimiser_on_two_replicas_goes_on(make, tmp_path):
    def program(folder, iterations):
        with strategy.scope():
            weight, optimizer = tf.Variable(1.0), make(0.1)

        def learn():
            optimizer.apply_gradients([(weight * weight, weight)])

        update = tf.function(lambda: strategy.run(learn))
        train(folder, {"weight": weight, "optimizer": optimizer}, iterations, lambda _: update())
        return weight.numpy()

    strategy = tf.distribute.MirroredStrategy(
        ["CPU:0", "CPU:1"], tf.distribute.ReductionToOneDevice()
    )
    program(tmp_path / "a", 2)
    assert program(tmp_path / "a", 3) == program(tmp_path / "b", 3)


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


def test_so_do_those_of_a_long_list(tmp_path):
    def work(iteration):
        for number in range(600):
            first.nodes.append(Slotted(number, first.nodes[number // 2] if number else None))
        first.current = first.nodes[77]

    first, second = (module(nodes=[], current=None) for _ in range(2))
    train(tmp_path, {"agent": first}, 1, work)
    train(tmp_path, {"agent": second}, 1)
    assert second.current is second.nodes[77]
    assert all(node.parent is second.nodes[node.value // 2] for node in second.nodes[1:])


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
        (lambda agent: setattr(agent, "time", datetime.date.today()), ".time"),
        (lambda agent: setattr(agent, "act", max), ".act"),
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


@pytest.mark.parametrize("value", [tf.zeros(3), 1.0, "a"])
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


class Tally(tfm.Callback):
    def __init__(self, amount, is_secretive=False):
        self.amount, self.total = [amount] if is_secretive else amount, 0

    def on_iteration_end(self, state):
        self.total += int(np.sum(self.amount))

    def get_state(self):
        return {"total": self.total}

    def set_state(self, saved):
        self.total = saved["total"]


@pytest.mark.parametrize(
    ("amounts", "totals"), [([7], [7]), ([7, 1], [7, 1]), ([3, 1, 7], [0, 1, 7]), ([1, 8], [1, 7])]
)
def test_callbacks_of_one_class_get_their_own_state(amounts, totals, tmp_path):
    train(tmp_path, {}, 1, callbacks=[Tally(1), Tally(7)])
    train(tmp_path, {}, 1, callbacks=(tallies := list(map(Tally, amounts))))
    assert [tally.total for tally in tallies] == totals


def test_or_are_refused_if_nothing_tells_them_apart(tmp_path):
    train(tmp_path, {}, 1, callbacks=[Tally(1, True), Tally(7, True)])
    with pytest.raises(ValueError, match="state of 2 Tallys, and this run has 1"):
        train(tmp_path, {}, 1, callbacks=[Tally(7, True)])


@pytest.mark.parametrize("is_absolute", [False, True])
def test_a_project_that_is_moved_goes_on(is_absolute, tmp_path, monkeypatch):
    def program(project, name, iterations, source=None):
        monkeypatch.chdir(project)
        ran, source = [], source and (project / source if is_absolute else source)
        train(name, {}, iterations, ran.append, resume_from=source)
        return ran

    (tmp_path / "old").mkdir()
    program(tmp_path / "old", "pre", 1)
    assert program(tmp_path / "old", "main", 3, "pre") == [1, 2]
    assert program(shutil.move(tmp_path / "old", tmp_path / "new"), "main", 4, "pre") == [3]


def test_a_set_in_the_config_is_the_same_in_every_process(tmp_path):
    train(tmp_path, {}, 1, config={"tags": set("abcdef")})
    code = "from tfmetrics_logs.files.strict_json import *; print(strict_json(set('abcdef')))"
    environment = {**os.environ, "PYTHONHASHSEED": "1"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True) == (
        '["a", "b", "c", "d", "e", "f"]\n'
    )
    train(tmp_path / "old", {}, 1, config={"tags": "{'b', 'a'}", "sig": "***"})  # As format 3 had.
    assert train(tmp_path / "old", {}, 2, config={"tags": {"a", "b"}, "sig": 0.1}).step == 10
    with pytest.raises(ValueError, match="tags was"):
        tfm.Run(tmp_path, config={"tags": set("abcde")})


def test_keep_every_saves_and_keeps_for_good(tmp_path):
    train(tmp_path, {}, 6, keep_last=1, keep_every=12)
    assert steps_in(tmp_path) == [15, 25, 30]
    train(tmp_path, {}, 9, keep_last=2, save_every=5)
    assert steps_in(tmp_path) == [15, 25, 40, 45]


def off_policy(folder, iterations, scores, crash_at=None, newest_only=("replay",), **options):
    agent = module(replay=Replay(50_000), weight=tf.Variable(0))
    more = tf.Variable(np.zeros(75_000))
    save = {"agent": agent, "replay": agent.replay, "more": more}

    def work(iteration):
        if iteration == crash_at:
            raise Crash
        agent.replay.add(1), agent.weight.assign_add(1), more.assign_add(np.ones(75_000))

    names = [*newest_only, "more"] if newest_only else []
    run = train(folder, save, iterations, work, scores, newest_only=names, **options)
    return run, agent, (int(agent.weight), agent.replay.cursor, int(more[0]))


def large_files(folder):
    return [path for path in folder.rglob("ckpt*") if path.stat().st_size > 100_000]


def test_what_is_newest_only_is_on_the_disk_once(tmp_path):
    scores = [1, 2, 9, 3, 4, 5]
    off_policy(tmp_path, 4, scores, save_every=5)
    run, agent, counts = off_policy(tmp_path, 6, scores, save_every=5)
    assert counts == (6, 6, 6)
    [path] = large_files(tmp_path)
    assert path.stat().st_size < 1_250_000
    run.load_best()
    assert (int(agent.weight), agent.replay.cursor) == (3, 6)


def test_a_new_best_does_not_write_it_and_a_resume_has_all_of_one_moment(tmp_path):
    scores = [1, 2, 3, 4, 9, 5]
    with pytest.raises(Crash):
        off_policy(tmp_path, 6, scores, crash_at=5, save_every=15)
    replay = Replay(50_000)
    assert tfm.restore(tmp_path, {"replay": replay}) == 15
    assert (replay.cursor, tfm.restore(tmp_path, {}, "best")) == (3, 25)
    with pytest.raises(ValueError, match=r"no longer has \['replay'\]"):
        tfm.restore(tmp_path, {"replay": replay}, "best")
    run, _, counts = off_policy(tmp_path, 6, scores, save_every=15)
    assert (counts, run.best[0][1]) == ((6, 6, 6), 9)


def test_newest_only_may_be_given_or_left_out_at_a_resume(tmp_path):
    for iterations, names in [(1, ()), (2, ("replay",)), (3, ())]:
        assert off_policy(tmp_path, iterations, None, newest_only=names)[2] == (iterations,) * 3


def test_an_older_checkpoint_resumes_without_it(tmp_path, absl_log):
    off_policy(tmp_path, 3, [9, 1, 1])
    assert off_policy(tmp_path, 2, [9, 1], resume_from="best")[2] == (2, 1, 1)
    assert any("no longer has replay, more" in line for line in absl_log())


@pytest.mark.parametrize(
    "options", [{"newest_only": ["b"]}, {"keep_every": 0}, {"keep_last": 0}, {"newest_only": 1}]
)
def test_bad_arguments(options, tmp_path):
    with pytest.raises(ValueError, match=f"^{next(iter(options))} must"):
        tfm.Run(tmp_path, save={"a": np.zeros(1)}, **options)


@pytest.mark.parametrize("save_every", [5, 10**6])
@pytest.mark.parametrize(
    "ruin",
    [
        lambda agent: agent.model.layers[1].bias.assign([math.nan]),
        lambda agent: agent.bias.assign(math.inf),
        lambda agent: setattr(agent.replay, "rows", agent.replay.rows * math.nan),
    ],
    ids=["keras", "variable", "array"],
)
def test_ruined_weights_stop_the_run_and_are_never_saved(ruin, save_every, tmp_path):
    train(tmp_path, {"agent": Agent()}, 1)
    agent = Agent()
    with pytest.raises(FloatingPointError, match=r"weights trackables\['agent'\]\..* no longer"):
        train(tmp_path, {"agent": agent}, 9, lambda i: i < 2 or ruin(agent), save_every=save_every)
    assert steps_in(tmp_path) == ([5, 10] if save_every == 5 else [5])


@pytest.mark.parametrize("make", [tf.Variable, np.array])
def test_they_stop_it_between_saves_too(make, tmp_path):
    def work(iteration):
        if iteration == 3:
            weight.assign([math.nan]) if make is tf.Variable else weight.fill(math.nan)

    weight = make([0.0])
    with pytest.raises(FloatingPointError):
        train(tmp_path, {"weight": weight}, 10**9, work)


def test_an_array_that_overflows_and_recovers_only_puts_off_a_save(tmp_path):
    errors = np.zeros(3)
    train(
        tmp_path, {"e": errors}, 4, lambda i: errors.fill(math.nan if i == 1 else 0), keep_every=10
    )
    assert steps_in(tmp_path) == [15, 20]


def test_the_last_finite_checkpoint_outlasts_a_nan_that_may_be_right(tmp_path):
    for iterations in (4, 6):
        table = np.zeros(3)
        options = {"save_every": 5, "keep_last": 1}
        train(
            tmp_path,
            {"q": table},
            iterations,
            lambda i, q=table: i < 2 or q.put(0, math.nan),
            **options,
        )
    assert steps_in(tmp_path) == [10, 30]


def test_state_that_rightly_is_not_finite_stops_nothing(tmp_path):
    class Ratio(tfm.TFStepMetric):
        def __init__(self):
            super().__init__("Ratio")
            self.ratio, self.parts = tf.Variable(0.0), np.zeros(2)

        def call(self, trajectory): ...
        def reset(self): ...
        def result(self): ...

    agent = module(best=tf.Variable(-math.inf), last=tf.Variable(0.0, False), loss=0.0)
    agent.mask, agent.mean, agent.ratio = np.zeros(3), keras.metrics.Mean(), Ratio()
    agent.error = np.float32(0)

    def work(iteration):
        agent.last.assign(math.nan), agent.mean(math.nan), agent.ratio.ratio.assign(math.nan)
        agent.loss, agent.error = math.nan, np.float32(math.nan)
        agent.mask[:], agent.ratio.parts[:] = -math.inf, math.nan

    assert train(tmp_path, {"agent": agent}, 3, work, save_every=5).step == 15


@pytest.fixture
def refusals(monkeypatch):
    """A list, of which each write of a checkpoint takes an item. If that is true, it fails."""
    plan, write = [], tf.train.Checkpoint.write

    def write_or_fail(*arguments):
        if plan and plan.pop(0):
            raise tf.errors.ResourceExhaustedError(None, None, "No space left on device")
        return write(*arguments)

    monkeypatch.setattr(tf.train.Checkpoint, "write", write_or_fail)
    monkeypatch.setattr(retry, "URGENT_WAITS_SECONDS", (0, 0, 0))
    return plan


def test_the_last_save_is_tried_again(refusals, tmp_path):
    refusals += [True, True]
    train(tmp_path, {}, 2)
    assert steps_in(tmp_path) == [10]
    assert len(list(tmp_path.glob("checkpoints/ckpt*"))) == 2


def test_another_is_tried_at_the_next_iteration_or_for_a_new_best_at_once(
    refusals, tmp_path, absl_log
):
    refusals += [True, False, True]
    run = train(tmp_path, {}, 4, scores=[9, 1, 1, 1], keep_every=10)
    assert (steps_in(tmp_path), run.best[0][1]) == ([5, 15, 20], 9)
    assert sum("will be tried again" in line for line in absl_log()) == 1


@pytest.mark.parametrize("iterations", [3, 10**9])
def test_a_failure_that_lasts_ends_the_run(iterations, refusals, tmp_path, monkeypatch):
    monkeypatch.setattr(retry, "FAILING_SECONDS", 0.2)
    refusals += [False] + [True] * 999
    with pytest.raises(OSError, match="No space") as error:
        train(tmp_path, {}, iterations, save_every=5)
    assert (error.value.errno, steps_in(tmp_path)) == (errno.ENOSPC, [5])
