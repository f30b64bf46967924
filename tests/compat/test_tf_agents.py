"""Beside TF-Agents, and under its drivers. `make test-compat` runs these."""

import pathlib
import re
import subprocess
import sys

import gin
import numpy as np
import pytest
import tensorflow as tf
from tf_agents.bandits.metrics import tf_metrics as bandit_metrics
from tf_agents.drivers import dynamic_episode_driver, dynamic_step_driver
from tf_agents.environments import batched_py_environment, suite_gym, tf_py_environment
from tf_agents.eval import metric_utils
from tf_agents.metrics import py_metrics, tf_metrics
from tf_agents.policies import random_py_policy, random_tf_policy
from tf_agents.train import actor

import tfmetrics as tfm
from benchmarks.harness import six
from tests.catalogue import position, side
from tests.oracle import feed, random_rollout, steps_of

HERE = pathlib.Path(__file__).parent


def run_python(*words):
    done = subprocess.run([sys.executable, *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stderr


@pytest.mark.parametrize(
    ("module", "least"), [("tf_metrics_test", 40), ("metric_equality_test", 2)]
)
def test_their_own_tests_pass_on_our_module(module, least):
    output = run_python(HERE / "run_their_tests.py", module)
    assert int(re.search(r"Ran (\d+) tests", output)[1]) >= least


def cartpoles(count):
    singles = [suite_gym.load("CartPole-v1") for _ in range(count)]
    for seed, single in enumerate(singles):
        single.gym.reset(seed=seed)
    env = tf_py_environment.TFPyEnvironment(batched_py_environment.BatchedPyEnvironment(singles))
    tf.random.set_seed(0)
    return env, random_tf_policy.RandomTFPolicy(env.time_step_spec(), env.action_spec())


def assert_agree(ours, theirs):
    assert theirs[1].result() > 2
    for our, their in zip(ours, theirs, strict=True):
        assert our.name == their.name
        np.testing.assert_allclose(our.result(), their.result(), rtol=1e-6)


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function], ids=["eager", "graph"])
@pytest.mark.parametrize(
    ("kind", "amount"),
    [
        (dynamic_step_driver.DynamicStepDriver, {"num_steps": 150}),
        (dynamic_episode_driver.DynamicEpisodeDriver, {"num_episodes": 5}),
    ],
)
def test_results_agree_under_their_drivers(kind, amount, wrap):
    separate = [*six(tfm, None), tfm.ChosenActionHistogram()]
    together = tfm.MetricSet([*six(tfm, None), tfm.ChosenActionHistogram()])
    theirs = [*six(tf_metrics, 3), tf_metrics.ChosenActionHistogram(dtype=tf.int64)]
    wrap(kind(*cartpoles(3), observers=[*separate, together, *theirs], **amount).run)()
    assert_agree(separate, theirs)
    assert_agree(together, theirs)


def test_results_agree_under_their_actor(tmp_path):
    def four(library):
        names = ["EnvironmentSteps", "NumberOfEpisodes"]
        names += ["AverageReturnMetric", "AverageEpisodeLengthMetric"]
        return [getattr(library, name)() for name in names]

    env, ours, theirs = suite_gym.load("CartPole-v1"), four(tfm), four(py_metrics)
    policy = random_py_policy.RandomPyPolicy(env.time_step_spec(), env.action_spec(), seed=0)
    step = tf.Variable(0, dtype=tf.int64)
    actor.Actor(
        env,
        policy,
        step,
        episodes_per_run=4,
        observers=theirs,
        metrics=ours,
        summary_dir=str(tmp_path),
    ).run_and_log()
    assert_agree(ours, theirs)


def test_our_metrics_work_in_eager_compute():
    results = metric_utils.eager_compute([tfm.NumberOfEpisodes()], *cartpoles(1), num_episodes=3)
    assert results == {"NumberOfEpisodes": 3}


def test_counters_restore_from_their_checkpoint(tmp_path):
    theirs = [tf_metrics.EnvironmentSteps(), tf_metrics.NumberOfEpisodes()]
    theirs[0].environment_steps.assign(70)
    theirs[1].number_episodes.assign(3)
    path = tf.train.Checkpoint(metrics=metric_utils.MetricsGroup(theirs)).save(tmp_path / "c")
    ours = [tfm.EnvironmentSteps(), tfm.NumberOfEpisodes()]
    tf.train.Checkpoint(metrics=metric_utils.MetricsGroup(ours)).restore(path).assert_consumed()
    assert [feed(metric, "FM ML").result() for metric in ours] == [72, 4]


def test_their_bindings_apply_until_ours_replace_them():
    def return_of_fifty_episodes():
        return feed(tfm.AverageReturnMetric(), "FL:1 " * 40 + "FL:6 " * 10).result()

    assert return_of_fifty_episodes() == 6
    gin.parse_config("tf_agents.AverageReturnMetric.buffer_size = 100")
    assert return_of_fifty_episodes() == 2
    gin.parse_config("tfmetrics.AverageReturnMetric.buffer_size = 20")
    assert return_of_fifty_episodes() == 3.5


def test_the_example_runs_and_logs(tmp_path):
    output = run_python(HERE.parents[1] / "examples/tf_agents_driver.py", "--logdir", tmp_path)
    assert "mean return" in output
    assert '"AverageReturn"' in (tmp_path / "stats.jsonl").read_text()


def test_their_metrics_work_in_our_sets_and_reporters():
    theirs = [tf_metrics.AverageReturnMetric(), py_metrics.EnvironmentSteps()]
    metrics = feed(tfm.MetricSet([*theirs, tfm.NumberOfEpisodes()]), "FM:1 ML:2 LF FL:5")
    with tfm.StatsReporter("train", [], metrics) as reporter:
        stats = {key: stat.value for key, stat in reporter.write_stats(0).stats.items()}
    assert stats == {"AverageReturn": 4, "EnvironmentSteps": 3, "NumberOfEpisodes": 2}
    metrics.reset()
    assert list(metrics.results().values()) == [0, 0, 0]


def test_whole_games_give_their_maximum():
    stream = "FM:1 ML:1 LM:1 ML:1 LF:0"
    ours = feed(tfm.MetricSet([tfm.MaxReturnMetric()], whole_games=True), stream)
    assert ours["MaxReturn"].result() == feed(tf_metrics.MaxReturnMetric(), stream).result() == 4


@pytest.mark.parametrize("hold", [list, tfm.MetricSet])
def test_a_checkpoint_of_their_numpy_metrics_is_refused(hold, tmp_path):
    theirs = [feed(py_metrics.EnvironmentSteps(), "FM ML")]
    path = tf.train.Checkpoint(metrics=theirs).save(tmp_path / "c")
    with pytest.raises(ValueError, match=r"NumPy metrics|a list of metrics"):
        tf.train.Checkpoint(metrics=hold([tfm.EnvironmentSteps()])).restore(path)


@pytest.mark.parametrize(
    ("kind", "baseline"), [("RegretMetric", position), ("SuboptimalArmsMetric", side)]
)
def test_bandit_metrics_agree_at_every_step(kind, baseline):
    ours, theirs = getattr(tfm, kind)(baseline), getattr(bandit_metrics, kind)(baseline)
    for step in steps_of(random_rollout(0, 6, 8)):
        step = step.replace(step_type=0 * step.step_type, next_step_type=0 * step.step_type + 2)
        ours(step)
        theirs(tf.nest.map_structure(tf.constant, step))
        np.testing.assert_allclose(ours.result(), theirs.result(), rtol=1e-5)
    assert ours.name == theirs.name
