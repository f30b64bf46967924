"""What a run has changed comes back, wherever it sits."""

import collections

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.envs import Corridor
from tests.training.callbacks.agent import Agent, Record, Replay, summary_after
from tests.training.callbacks.test_python_state import Box, module
from tests.training.helpers import play
from tests.training.saving import train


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
        save = {"weight": weight, "optimizer": optimizer}
        train(folder, save, iterations, lambda iteration: iteration == 2 or update())
        return weight.numpy()

    strategy = tf.distribute.MirroredStrategy(
        ["CPU:0", "CPU:1"], tf.distribute.ReductionToOneDevice()
    )
    program(tmp_path / "a", 2)
    program(tmp_path / "a", 3)  # It saves before its first update.
    assert program(tmp_path / "a", 4) == program(tmp_path / "b", 4)
