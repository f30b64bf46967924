import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.catalogue import RewardSum
from tests.oracle import cut, feed, parse

BLOCK = parse("FM:1 ML:1 LF", "FM:1 ML:1 LF")
STEP = cut(BLOCK, 0)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda m: m(cut(parse("FL"), 0)), "batch size 1, but the metric's batch_size is 2"),
        (lambda m: m(BLOCK), "update_rollout"),
        (lambda m: m.update_rollout(BLOCK, time_major=False), "time_major"),
        (lambda m: m.update_rollout(cut(STEP, 0)), "call the metric itself"),
        (lambda m: m.update_rollout(BLOCK.replace(reward=BLOCK.reward[:1])), "trajectory.reward"),
        (lambda m: m(STEP.replace(reward=np.ones(1))), "trajectory.reward"),
        (lambda m: m(STEP.replace(reward=None)), "trajectory.reward is empty"),
        (lambda m: m(STEP.replace(reward=np.ones((2, 3), np.float32))), "reward_spec"),
        (lambda m: m(STEP.replace(reward={"a": STEP.reward})), "reward_spec"),
        (lambda m: m(STEP.replace(next_step_type=np.ones((2, 1), np.int32))), "next_step_type"),
        (lambda m: m(STEP.replace(action=np.ones(2))), "truncate"),
        (lambda m: m(STEP.replace(action=np.ones((2, 2), np.int32))), "holds actions like"),
        (lambda m: m(STEP.replace(next_step_type=np.ones(2, bool))), "not flags"),
        (lambda m: m(STEP.replace(step_type=np.full(2, 2))), "whole_games"),
        (lambda m: m(object()), "must have the fields"),
        (lambda m: m["AverageReturn"](STEP), "update the set"),
        (lambda m: m["AverageReturn"].call(STEP), "update the set"),
        (lambda m: m["EnvironmentSteps"].update_rollout(BLOCK), "update the set"),
        (lambda m: tf.function(m.__call__)(cut(parse("FL"), 0)), "batch_size is 2"),
    ],
)
def test_a_refused_update_changes_nothing(misuse, message, metrics):
    metrics.reset()
    feed(metrics, "FM:1 MM:1", "FM:1 MM:1")
    with pytest.raises(ValueError, match=message):
        misuse(metrics)
    feed(metrics, "ML:1", "ML:3")
    assert (metrics["EnvironmentSteps"].result(), metrics["AverageReturn"].result()) == (6, 4)


@pytest.fixture(scope="module")
def metrics():
    multi = tfm.AverageReturnMultiMetric(tf.TensorSpec([]))
    return tfm.MetricSet(
        [tfm.EnvironmentSteps(), tfm.AverageReturnMetric(), multi, tfm.ChosenActionHistogram()]
    )


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"step_type": np.ones(2, bool)}, "not flags"),
        ({"next_step_type": np.ones((2, 1), np.int32)}, "next_step_type"),
        ({"next_step_type": None}, "next_step_type"),
        ({"reward": None}, "reward is empty"),
        ({"reward": np.ones(3)}, "trajectory.reward"),
        ({"reward": np.ones(2, complex)}, "real numbers"),
        ({"reward": b"12"}, "real numbers"),
    ],
)
def test_a_later_step_is_checked_like_the_first(fields, message):
    metric = feed(tfm.AverageReturnMetric(), "FM:1 MM:1", "FM:1 MM:1")
    with pytest.raises(ValueError, match=message):
        metric(STEP.replace(**fields))
    assert feed(metric, "ML:1", "ML:1").result() == 3


def test_a_refused_first_step_fixes_no_size_or_dtype():
    metrics = tfm.MetricSet([tfm.ChosenActionHistogram(), tfm.SuccessRateMetric()])
    with pytest.raises(ValueError, match="is_success"):
        metrics(STEP.replace(policy_info={"is_success": np.ones(5)}))
    metrics(cut(parse("FL"), 0).replace(action=np.array([0.5])))
    assert metrics["ChosenActionHistogram"].result() == [0.5]


def test_counters_take_a_block_as_one_step():
    steps = tfm.EnvironmentSteps()
    steps(BLOCK)
    steps(cut(parse("FL"), 0))
    assert steps.result() == 5


def test_an_unknown_batch_size_must_be_given_and_is_checked_as_it_runs():
    spec = tf.nest.map_structure(lambda field: tf.TensorSpec([None], field.dtype), STEP)
    with pytest.raises(ValueError, match="pass batch_size"):
        tf.function(tfm.AverageReturnMetric().__call__).get_concrete_function(spec)
    metric = tfm.AverageReturnMetric(batch_size=2)
    update = tf.function(metric.__call__, input_signature=[spec])
    with pytest.raises(tf.errors.InvalidArgumentError):
        update(cut(parse("FL:9"), 0))
    update(cut(parse("FL:1", "FL:2"), 0))
    assert metric.result() == 1.5


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tfm.AverageReturnMetric(buffer_size=0), "buffer_size"),
        (lambda: tfm.AverageReturnMetric(buffer_size=2.5), "buffer_size"),
        (lambda: tfm.AverageReturnMetric(buffer_size=10**9), "buffer_size.*1 GiB"),
        (lambda: tfm.AverageReturnMetric(buffer_size="all"), 'None or "report"'),
        (lambda: tfm.AverageReturnMetric("R", 100), "prefix.*buffer_size"),
        (lambda: tfm.ActionFrequencyMetric(10**12), "num_actions.*1 GiB"),
        (lambda: tfm.InfoMetric(""), "key"),
        (lambda: tfm.EpisodeSumMetric(len, "max"), "statistic='max'"),
        (lambda: tfm.SuccessRateMetric("won", "any"), "when='any'"),
        (lambda: tfm.AverageReturnMetric(whole_games="yes"), "whole_games"),
        (lambda: tfm.MetricSet([], whole_games="yes"), "whole_games"),
        (lambda: tfm.AverageReturnMetric(batch_size=10**12), "batch_size.*1 GiB"),
        (lambda: tfm.Recorder([], "same_step", num_envs=10**12), "num_envs.*1 GiB"),
        (lambda: tfm.evaluate(gym.make("CartPole-v1"), None, 10**12), "num_episodes.*1 GiB"),
        (lambda: tfm.InfoMetric("cost", over="median"), "over"),
        (lambda: tfm.InfoMetric("safety")(STEP), "one of its keys: safety/cost"),
        (lambda: tfm.SuccessRateMetric(when="first"), "when"),
        (lambda: tfm.RegretMetric(1.0), "baseline_reward_fn"),
        (
            lambda: tfm.RegretMetric(tf.zeros_like)(STEP.replace(reward={"a": [1, 2]})),
            "a dict with",
        ),
        (lambda: tfm.SuboptimalArmsMetric(tf.zeros_like)(STEP.replace(action=())), "one array"),
        (lambda: tfm.AverageReturnMetric(dtype=None), "dtype"),
        (lambda: tfm.AverageReturnMetric(dtype=np.int64(3)), "dtype"),
        (lambda: tfm.AverageReturnMetric(batch_size=0), "batch_size"),
        (lambda: tfm.AverageReturnMetric(dtype=tf.string), "dtype"),
        (lambda: tfm.EnvironmentSteps(dtype=tf.int8), "dtype"),
        (lambda: tfm.ChosenActionHistogram(dtype=tf.uint8)(STEP), "wider"),
        (lambda: tfm.AverageReturnMetric(name=""), "name"),
        (lambda: tfm.ChosenActionHistogram(buffer_size=None), "buffer_size"),
        (lambda: tfm.QuantileReturnMetric(buffer_size=None), "buffer_size"),
        (lambda: tfm.QuantileReturnMetric(quantile=50), "quantile"),
        (lambda: tfm.AverageDiscountedReturnMetric(gamma=float("nan")), "gamma"),
        (lambda: tfm.AverageReturnMultiMetric(tf.TensorSpec([None])), "reward_spec"),
        (lambda: tfm.EpisodeSumMetric(len, statistic="median"), "statistic"),
        (lambda: tfm.EpisodeSumMetric(lambda r: tf.reduce_sum(r.reward))(STEP), "per_step"),
        (lambda: tfm.SuccessRateMetric(predicate=lambda rows: True)(STEP), "predicate"),
        (lambda: tfm.ActionFrequencyMetric(2)(STEP.replace(action=STEP.reward)), "integer"),
        (lambda: tfm.MetricSet([RewardSum("a"), tfm.EnvironmentSteps("a")]), "called 'a'"),
        (lambda: tfm.MetricSet([tfm.EnvironmentSteps]), "instances"),
        (lambda: tfm.MetricSet([feed(tfm.EnvironmentSteps(), "FM")]), "has already been used"),
        (lambda: tfm.MetricSet(tfm.MetricSet([RewardSum()])), "another set"),
        (lambda: tfm.MetricSet([RewardSum()])["RewardSum"](STEP), "update the set"),
        (
            lambda: tfm.MetricSet(
                [tfm.MinReturnMetric(batch_size=1), tfm.MaxReturnMetric(batch_size=2)]
            ),
            "batch_size",
        ),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_a_refused_set_leaves_its_metrics_free():
    steps = tfm.EnvironmentSteps()
    with pytest.raises(ValueError, match="another name"):
        tfm.MetricSet([steps, tfm.EnvironmentSteps()])
    assert feed(steps, "FM").result() == 1


def test_a_histogram_read_in_a_graph_too_early_never_truncates():
    histogram = tfm.ChosenActionHistogram()
    tf.function(histogram.result)()
    with pytest.raises(ValueError, match="floating dtype"):
        histogram(STEP.replace(action=STEP.reward))


@pytest.mark.parametrize("field", ["step_type", "next_step_type"])
@pytest.mark.parametrize("value", [3, -1, 1.5, np.nan])
@pytest.mark.parametrize("earlier", [0, 3])
def test_an_unknown_step_type_is_refused_at_its_call_and_reaches_no_member(field, value, earlier):
    metrics = tfm.MetricSet([RewardSum(), tfm.EnvironmentSteps()])
    counter, good = tfm.EnvironmentSteps(), STEP.replace(**{field: np.ones(2, type(value))})
    bad = STEP.replace(**{field: np.array([1, value])})
    for observer in (metrics, counter):
        for _ in range(earlier):
            observer(good)
        with pytest.raises(ValueError, match=f"trajectory.{field} holds {value}"):
            observer(bad)
        with pytest.raises(ValueError, match="not a StepType"):
            observer.update_rollout(cut(bad, None))
    assert [counter.result(), *metrics.results().values()] == [2 * earlier] * 3


@pytest.mark.parametrize("jit_compile", [False, True])
@pytest.mark.parametrize("types", [np.int32([1, 3]), np.int32([-1, 1]), [1.5, 1], [np.nan, 1]])
@pytest.mark.parametrize("field", ["step_type", "next_step_type"])
def test_one_in_a_graph_is_an_error_until_a_reset(field, types, jit_compile):
    counter = tfm.EnvironmentSteps()
    tf.function(counter, jit_compile=jit_compile)(STEP.replace(**{field: np.array(types)}))
    for read in (counter.result, counter.count):
        with pytest.raises(ValueError, match="not a StepType"):
            read()
    counter.reset()
    assert feed(counter, "FM").result() == 1


def test_a_fault_in_a_graph_is_never_logged_or_saved_and_a_restore_undoes_it(tmp_path):
    metrics = feed(tfm.MetricSet([tfm.EnvironmentSteps(), tfm.MaxReturnMetric()]), "FL:1", "FL:2")
    checkpoint = tf.train.Checkpoint(metrics=metrics)
    path = checkpoint.save(tmp_path / "c")
    tf.function(metrics)(STEP.replace(step_type=tf.constant([3, 1])))
    metrics["MaxReturn"].reset()
    with pytest.raises(tf.errors.InvalidArgumentError, match="not a StepType"):
        tf.function(metrics.results)()
    with pytest.raises(ValueError, match="not a StepType"):
        checkpoint.save(tmp_path / "c")
    checkpoint.restore(path).assert_consumed()
    assert metrics.results() == {"EnvironmentSteps": 2, "MaxReturn": 2}


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function])
@pytest.mark.parametrize(
    "make",
    [
        tfm.AverageReturnMetric,
        RewardSum,
        lambda: tfm.MetricSet([tfm.EnvironmentSteps()]),
        lambda: lambda step, deque=tfm.TFDeque(9, tf.float32): deque.extend(step.reward),  # noqa: B008
        lambda: lambda step, to=tfm.StatsReporter("a", []): to.add_stat("b", step.reward),  # noqa: B008
    ],
)
def test_vectorized_map_is_refused(make, wrap):
    observe = wrap(make())
    with pytest.raises(ValueError, match="only the first element"):
        tf.vectorized_map(
            lambda reward: (observe(STEP.replace(reward=reward)), reward)[1], tf.eye(2)
        )


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function])
@pytest.mark.parametrize("rewards", [np.array(["1", "2"]), tf.constant(["1", "2"]), [1j, 2j]])
def test_rewards_that_are_no_real_numbers_change_nothing(wrap, rewards):
    metric = tfm.AverageReturnMetric()
    with pytest.raises(ValueError, match="reward must be a dense array of real"):
        wrap(metric.__call__)(STEP.replace(reward=rewards))
    assert feed(metric, "FL:3").result() == 3


def test_a_read_under_xla_after_an_invalid_transition_is_nan():
    metric, rollout = tfm.AverageReturnMetric(), parse("FL:3 FM")
    rollout.step_type[1] = 7
    tf.function(metric.update_rollout, jit_compile=True)(rollout)
    assert np.isnan(tf.function(metric.result, jit_compile=True)())
    others = [feed(tfm.AverageReturnMetric(), "FL:5")]
    merged = tf.function(lambda: tfm.merged_results([others, [metric]]), jit_compile=True)()
    assert np.isnan(merged["AverageReturn"])
    assert np.isnan(tf.function(metric.buffer.mean, jit_compile=True)())
