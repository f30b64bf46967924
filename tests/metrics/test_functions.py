"""A user's function runs at its step, and sees that step alone."""

import numpy as np
import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.oracle import cut, parse, steps_of

STEP = cut(parse("FL:1", "FL:3"), 0)


def mean_of(per_step, steps):
    metric = tfm.EpisodeSumMetric(per_step, buffer_size=None)
    for step in steps:
        metric(step)
    return metric.result().numpy()


@pytest.mark.parametrize(
    ("per_step", "field", "early", "late"),
    [
        (
            lambda r: r.policy_info["a"].get("b", r.reward),
            "policy_info",
            {"a": {}},
            {"a": {"b": 0}},
        ),
        (lambda r: r.policy_info["b"] if r.policy_info else r.reward, "policy_info", (), {"b": 0}),
        (lambda r: r.reward * ("b" in r.policy_info), "policy_info", {"b": 0}, {}),
        (lambda r: r.observation.get("b", r.reward), "observation", {}, {"b": 0}),
        (lambda r: r.reward if r.action is None else r.action, "action", None, 0),
    ],
)
def test_it_sees_what_comes_or_goes_after_the_first_steps(per_step, field, early, late):
    def step_with(nest):
        arrays = tf.nest.map_structure(lambda n: None if n is None else np.zeros(2), nest)
        return STEP.replace(**{field: arrays})

    assert mean_of(per_step, [step_with(early)] * 3 + [step_with(late)] * 3) == 1


@pytest.mark.parametrize(
    "of_rewards",
    [
        lambda rewards: tf.abs(rewards - tf.reduce_mean(rewards)),
        lambda rewards: rewards >= tf.reduce_max(rewards),
        lambda rewards: rewards * rewards[0],
        lambda rewards: tf.range(tf.shape(rewards)[0]),
        tf.nn.softmax,
        tf.cumsum,
    ],
)
@pytest.mark.parametrize("way", ["steps", "rollout", "graph", "xla"])
def test_one_that_compares_environments_sees_one_step_at_a_time(of_rewards, way):
    rollout = parse("FL:1 FL:5 FL:2", "FL:3 FL:-1 FL:9")
    expected = np.mean([of_rewards(tf.constant(rewards)) for rewards in rollout.reward])
    metric = tfm.EpisodeSumMetric(lambda rows: of_rewards(rows.reward), buffer_size=None)
    if way == "steps":
        [*map(metric, steps_of(rollout))]
    elif way == "rollout":
        metric.update_rollout(rollout)
    else:
        tf.function(metric.update_rollout, jit_compile=way == "xla")(rollout)
    assert metric.result().numpy() == pytest.approx(expected)


@pytest.mark.parametrize("make", [tf.Variable, np.array])
def test_it_sees_a_variable_or_an_array_as_it_is_at_the_step(make):
    price = make([0.0])
    metric = tfm.EpisodeSumMetric(lambda rows: price * rows.reward)
    for value in range(5):
        price.assign([value]) if make is tf.Variable else price.fill(value)
        metric(STEP)
    assert metric.result() == 4


def test_its_fault_comes_at_its_step_and_names_it():
    prices = tf.constant([1.0, 10.0])
    metric = tfm.EpisodeSumMetric(lambda rows: tf.gather(prices, rows.action), buffer_size=None)
    metrics = tfm.MetricSet([tfm.NumberOfEpisodes(), metric])
    metrics(STEP.replace(action=np.array([0, 1])))
    with pytest.raises(ValueError, match=r"`per_step` failed.*not in \[0, 2\)"):
        metrics(STEP.replace(action=np.array([0, 7])))
    assert list(metrics.results().values()) == [2, 5.5]


def test_it_runs_once_for_each_step_whatever_form_that_has():
    seen = []
    metric = tfm.EpisodeSumMetric(lambda rows: seen.append(rows.reward) or rows.reward)
    for reward in (np.ones(2), [1.0, 1.0], np.ones(2, np.float16), tf.ones(2)):
        metric(STEP.replace(reward=reward))
    assert [tf.is_tensor(reward) for reward in seen] == [True] * 4


def test_in_a_rollout_it_may_not_read_its_own_set():
    steps = tfm.EnvironmentSteps()
    late = tfm.EpisodeSumMetric(lambda rows: rows.reward * tf.cast(steps.result(), tf.float32))
    with pytest.raises(ValueError, match="member of its own set"):
        tfm.MetricSet([steps, late]).update_rollout(parse("FL FL"))


def test_one_that_leaves_rows_out_is_refused_and_the_metric_goes_on():
    metric = tfm.EpisodeSumMetric(lambda rows: rows.reward[rows.reward > 0])
    metric(STEP), metric(STEP)
    with pytest.raises(ValueError, match="each of the 2 environments, but returned the shape"):
        metric(STEP.replace(reward=STEP.reward - 1))
    metric(STEP)
    assert (metric.result(), metric.count()) == (2, 6)


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function])
@pytest.mark.parametrize(
    ("make", "total"),
    [(tf.RaggedTensor.from_tensor, tf.reduce_sum), (tf.sparse.from_dense, tf.sparse.reduce_sum)],
)
def test_observations_may_be_ragged_or_sparse(make, total, wrap):
    metric = tfm.EpisodeSumMetric(
        lambda rows: tf.reshape(total(rows.observation, 1), tf.shape(rows.reward))
    )
    for value in range(3):
        wrap(metric.__call__)(STEP.replace(observation=make(tf.fill([2, 3], float(value)))))
    assert metric.result() == 3


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function])
@pytest.mark.parametrize(("rewards", "regret"), [([[1], [3]], 13), ([[1, 1], [3, 20]], 8.75)])
def test_a_baseline_goes_with_its_row(rewards, regret, wrap):
    baseline = np.array([1.0, 29.0])
    step = STEP.replace(observation=baseline, reward=np.array(rewards), action=np.array(rewards))
    metrics = tfm.MetricSet([tfm.RegretMetric(tf.identity), tfm.SuboptimalArmsMetric(tf.identity)])
    for _ in range(3):
        wrap(metrics.__call__)(step)
    assert list(metrics.results().values()) == [regret, 0.5]


def test_it_may_be_the_first_to_take_a_variable_of_its_set():
    def per_step(rows):
        if steps.result() == 4:
            assert steps.environment_steps == 4
        return rows.reward

    metrics = tfm.MetricSet([steps := tfm.EnvironmentSteps(), tfm.EpisodeSumMetric(per_step)])
    for _ in range(5):
        metrics(STEP)
    assert steps.result() == 10


@pytest.mark.parametrize("jit", [None, False, True])
@pytest.mark.parametrize("function", [lambda t: t.observation, lambda t: t.observation[:, 0]])
def test_a_function_that_reads_a_field_which_was_not_recorded_is_told_to_pass_it(function, jit):
    step = tfm.Recorder(tfm.EpisodeMetric("X", function), "same_step").step
    step = step if jit is None else tf.function(step, jit_compile=jit)
    with pytest.raises(ValueError, match=r"pass them to Recorder\.step"):
        step(np.ones(2), np.zeros(2, bool))
