"""A run whose steps are taken in a graph: its list of episodes, its resumes and its exports."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfmetrics as tfm
from tfmetrics import analysis
from tfmetrics.training import run_metrics

LENGTHS = np.array([10, 4, 7])


class Clock(tf.Module):
    """Environments whose episodes have fixed lengths, and pay `pay` at each step."""

    def __init__(self, lengths=LENGTHS):
        self.lengths, self.age = tf.constant(lengths), tf.Variable(0 * lengths)

    def steps(self, recorder, count, pay=1.0):
        for _ in tf.range(count):
            done = self.age.assign_add(tf.ones_like(self.age)) == self.lengths
            recorder.step(tf.fill(done.shape, pay), done)
            self.age.assign(tf.where(done, 0 * self.age, self.age))


def compiled(function, jit):
    return function if jit is None else tf.function(function, jit_compile=jit)


def train(folder, jit, num_steps=105, saves=("env", "recorder"), warm_up=0, **options):
    env, save = Clock(), {}
    with tfm.Run(folder, num_steps, save=save, report_every=1, **options) as run:
        recorder = tfm.Recorder(run.metrics, "same_step")
        save |= {name: {"env": env, "recorder": recorder}[name] for name in saves}
        steps = compiled(env.steps, jit)
        steps(recorder, 0)
        for _ in run:
            env.steps(recorder, warm_up)
            steps(recorder, 7 - warm_up)
    return run


def listed(folder):
    rows = pd.read_csv(folder / "episodes.csv")
    return rows[["step", "environment", "return", "length"]].to_numpy().tolist()


EPISODES = [[3 * t, env, n, n] for t in range(1, 36) for env, n in enumerate(LENGTHS) if t % n == 0]


@pytest.mark.parametrize(("jit", "episodes"), [(None, None), (False, None), (True, True)])
def test_episodes_of_graphs_and_of_eager_steps_between_them_are_listed(tmp_path, jit, episodes):
    train(tmp_path, jit, warm_up=3, episodes=episodes)
    assert listed(tmp_path) == EPISODES


@pytest.mark.parametrize(("jit", "episodes"), [(None, False), (False, False), (True, None)])
def test_no_episodes_are_listed_if_that_is_off(tmp_path, jit, episodes):
    train(tmp_path, jit, episodes=episodes)
    assert not (tmp_path / "episodes.csv").read_text()


def test_a_list_that_lacks_episodes_says_so_and_is_no_curve(tmp_path):
    train(tmp_path, True, warm_up=6)
    assert pd.read_csv(tmp_path / "episodes.csv")["episodes_missing"].sum() == 1
    with pytest.warns(UserWarning, match="episodes are missing"):
        assert "return" not in analysis.load(tmp_path)


def test_quick_iterations_that_together_overfill_the_ring_lose_no_episode(tmp_path, monkeypatch):
    monkeypatch.setattr(run_metrics, "_SECONDS_BETWEEN_READS", np.inf)
    env = Clock(np.ones(2048, np.int64))
    with tfm.Run(tmp_path, 2048 * 66) as run:
        steps, recorder = tf.function(env.steps), tfm.Recorder(run.metrics, "same_step")
        for _ in run:
            steps(recorder, 22)
    assert len(pd.read_csv(tmp_path / "episodes.csv")["return"].dropna()) == 2048 * 66


def test_a_save_between_quick_iterations_covers_their_episodes(tmp_path, monkeypatch):
    monkeypatch.setattr(run_metrics, "_SECONDS_BETWEEN_READS", np.inf)
    for num_steps in (30, 60):
        env = Clock(np.ones(2, np.int64))
        with tfm.Run(tmp_path, num_steps, save_every=10) as run:
            steps, recorder = tf.function(env.steps), tfm.Recorder(run.metrics, "same_step")
            for _ in run:
                steps(recorder, 5)
    assert pd.read_csv(tmp_path / "episodes.csv")["step"].tolist() == sorted([*range(2, 61, 2)] * 2)


def test_more_episodes_in_an_iteration_than_can_wait_leave_a_mark(tmp_path, caplog):
    env = Clock(np.ones(2048, np.int64))
    with tfm.Run(tmp_path, 1) as run:
        for _ in run:
            tf.function(env.steps)(tfm.Recorder(run.metrics, "same_step"), 65)
    assert "lacks episodes" in caplog.text
    assert pd.read_csv(tmp_path / "episodes.csv")["episodes_missing"].sum() == 1


@pytest.mark.parametrize("jit", [None, False, True])
def test_saved_environments_go_on_with_their_recorder(tmp_path, jit, absl_log):
    for num_steps in (21, 63, 105):
        train(tmp_path, jit, num_steps, episodes=True)
    assert listed(tmp_path) == EPISODES
    assert not any("Episodes were in progress" in line for line in absl_log())


@pytest.mark.parametrize("jit", [None, False, True])
def test_episodes_under_way_are_left_out_if_the_recorder_is_not_saved(tmp_path, jit, absl_log):
    for num_steps in (21, 105):
        run = train(
            tmp_path, jit, num_steps, ["env"], episodes=True, metrics=[tfm.MinReturnMetric()]
        )
    first_after = [[30, 0, 10, 10], [24, 1, 4, 4], [42, 2, 7, 7]]
    assert listed(tmp_path) == [row for row in EPISODES if row not in first_after]
    assert run.metrics["MinReturn"].result() == 4
    assert sum("Episodes were in progress" in line for line in absl_log()) == 1


def test_a_module_that_records_and_logs_can_be_exported(tmp_path):
    class Agent(tf.Module):
        def __init__(self, run):
            self.run, self.env = run, Clock()
            self.recorder = tfm.Recorder(run.metrics, "same_step")

        @tf.function(input_signature=[])
        def train(self):
            self.env.steps(self.recorder, 4)
            self.run.log(loss=1.0)
            return self.run.metrics["EnvironmentSteps"].result()

    with tfm.Run(tmp_path / "run") as run:
        (agent := Agent(run)).train()
        tf.saved_model.save(agent, str(tmp_path / "model"))
        assert agent.train() == 24
        assert run.reporter.get_stats_summaries("loss").num == 2
    assert tf.saved_model.load(str(tmp_path / "model")).train() == 24


@pytest.mark.parametrize("jit", [False, True])
def test_histograms_are_those_of_eager_code(jit):
    random = np.random.default_rng(0)
    scales = [1e-3, 1.0, 1e3]
    batches = {
        "growing": [random.normal(size=9) * scale for scale in scales],
        "flat": [np.full(9, 3.0)],
    }
    batches["odd"] = [np.full(9, np.nan), np.array([np.inf, -1e-30, 0, 0, 1, 2, 3, 4, 1e30])]
    batches["zeros first"] = [np.zeros(9), np.arange(9.0)]
    with tfm.StatsReporter("train", []) as reporter:
        for key, values in batches.items():
            add = compiled(
                lambda x, key=key: reporter.add_stat(key, x, tfm.Aggregation.HISTOGRAM), jit
            )
            for each in values:
                add(each)
            expected = tfm.StatsSummary.of(np.array(values), tfm.Aggregation.HISTOGRAM)
            np.testing.assert_array_equal(
                reporter.get_stats_summaries(key).buckets, expected.buckets
            )


@pytest.mark.parametrize(("shape", "seeds"), [([2], None), ([2, 2], 2)])
def test_autograph_has_nothing_to_warn_of(tmp_path, monkeypatch, caplog, shape, seeds):
    monkeypatch.setenv("AUTOGRAPH_STRICT_CONVERSION", "1")
    deque, extra = tfm.TFDeque(3, tf.float32), tfm.MaxReturnMetric()
    with tfm.Run(tmp_path, metrics=[tfm.SuccessRateMetric()], seeds=seeds) as run:
        recorder = tfm.Recorder(run.metrics, "next_step")

        @tf.function
        def use_all(ones, done):
            extra(recorder.step(0 * ones, done, done, {"is_success": done}, ~done))
            extra.update_rollout(recorder.rollout(0 * ones[None], done[None]))
            recorder.reset(done)
            run.log({"a": ones}, b=ones)
            run.reporter.set_stat("c", extra.result())
            deque.add(1.0)
            deque.extend(tf.ones(2))
            run.metrics.tf_summaries(1)
            extra.reset()
            return (
                run.metrics.results(),
                run.metrics["AverageReturn"].count(),
                deque.mean(),
                deque.data,
            )

        assert use_all(tf.ones(shape), tf.zeros(shape, tf.bool))[2] == 1
    assert "AutoGraph" not in caplog.text


@pytest.mark.parametrize("jit", [None, False, True])
@pytest.mark.parametrize("warm_up", [4, 5, 7])
def test_tails_are_left_out_if_an_unsaved_recorder_stepped_before_the_restore(
    tmp_path, jit, warm_up
):
    for num_steps in (27, 105):
        env, shortest = Clock(), tfm.MinReturnMetric(buffer_size=None)
        with tfm.Run(
            tmp_path, num_steps, save={"env": env}, metrics=[shortest], episodes=True
        ) as run:
            recorder, steps = tfm.Recorder(run.metrics, "same_step"), compiled(env.steps, jit)
            steps(recorder, tf.constant(warm_up))  # It may end just as an episode does.
            for _ in run:
                steps(recorder, tf.constant(1))
    assert {(env, length) for _, env, _, length in listed(tmp_path)} == set(enumerate(LENGTHS))
    assert shortest.result() == 4


@pytest.mark.parametrize("jit", [None, False])
@pytest.mark.parametrize("has_loop", [True, False])
def test_a_reset_after_a_warm_up_moves_no_episode(tmp_path, jit, has_loop):
    env = Clock()
    with tfm.Run(tmp_path, 105) as run:
        recorder, steps = tfm.Recorder(run.metrics, "same_step"), compiled(env.steps, jit)
        steps(recorder, 14)
        run.metrics.reset()
        for _ in run if has_loop else range(3):
            steps(recorder, 7)
    assert listed(tmp_path) == EPISODES


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize("autoreset", ["same_step", "disabled"])
@pytest.mark.parametrize("has_variables", [False, True])
def test_a_function_may_first_record_in_a_later_trace(tmp_path, jit, autoreset, has_variables):
    env, own = Clock(), []
    with tfm.Run(tmp_path, 105, episodes=True) as run:
        recorder = tfm.Recorder(run.metrics, autoreset)

        @tf.function(jit_compile=jit)
        def play(training):
            if has_variables and not own:
                own.append(tf.Variable(0.0))
            if training:
                env.steps(recorder, 7)

        play(False)
        for _ in run:
            play(True)
    assert listed(tmp_path) == EPISODES


def test_a_module_can_be_exported_before_it_trains(tmp_path):
    with tfm.Run(tmp_path, 105) as run:
        agent = Clock()
        agent.recorder = tfm.Recorder(run.metrics, "same_step")
        agent.train = tf.function(lambda: agent.steps(agent.recorder, 7), input_signature=[])
        tf.saved_model.save(agent, str(tmp_path / "model"))
        for _ in run:
            agent.train()
    assert listed(tmp_path) == EPISODES


def test_a_recorder_that_each_call_would_make_afresh_is_refused():
    metric = tfm.AverageReturnMetric()

    @tf.function(autograph=False)
    def play():
        tfm.Recorder(metric, "same_step").step(tf.ones(1), tf.ones(1, bool))

    with pytest.raises(ValueError, match="only created once"):
        play()


def test_a_reset_that_is_traced_before_the_agents_are_known_holds_in_every_call():
    metric = tfm.AverageReturnMetric()
    recorder = tfm.Recorder(metric, "never", num_envs=2)

    @tf.function
    def play(pay):
        recorder.reset()
        recorder.step(tf.fill([2, 2], pay), tf.ones([2, 2], bool))

    for pay in (1.0, 3.0):
        play(tf.constant(pay))
    assert metric.result() == 2


@pytest.mark.parametrize("seeds", [None, 3])
def test_a_live_list_says_once_that_it_lacks_episodes_from_the_first_one_on(
    tmp_path, monkeypatch, seeds
):
    monkeypatch.setattr(run_metrics, "_SECONDS_BETWEEN_READS", np.inf)
    env, marks = Clock(), []
    with tfm.Run(tmp_path, 1000, seeds=seeds) as run:
        recorder = tfm.Recorder(run.metrics, "same_step")
        env.steps(recorder, 4)
        steps = tf.function(env.steps, jit_compile=True)
        for _ in run:
            rows = pd.read_csv(tmp_path / "episodes.csv")
            marks.append(rows.filter(["episodes_missing"]).sum().sum())
            if len(marks) == 6:
                break
            steps(recorder, 1)
    assert marks == [0, 0, 0, 1, 1, 1]  # The seventh step ends an episode.
