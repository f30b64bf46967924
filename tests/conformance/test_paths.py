"""The compiled loops, graphs and XLA, each held to the oracle on the same seeded streams."""

import numpy as np
import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.catalogue import BUILT_IN, CATALOGUE, check, make_set
from tests.oracle import History, as_games, cut, parse, random_rollout, steps_of

INTEGERS = [f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)]
DTYPES = [*INTEGERS, "f2", "f4", "f8", ">f4", ">i2", np.longdouble, tf.bfloat16.as_numpy_dtype]


@pytest.fixture(params=["on the host", "in variables"])
def on_host(request):
    """A function that puts new metrics on one of the eager paths."""
    return lambda metrics: ("variables" in request.param and metrics.variables, metrics)[1]


def wide_and_crowded():
    """More episodes end in most steps than a window holds, also within a group."""
    return random_rollout(1, 9, 45, end_rate=0.4)


def with_nan_and_infinity():
    rollout, rng = random_rollout(2, 9, 45), np.random.default_rng(2)
    for numbers in (rollout.reward, rollout.policy_info["safety"]["cost"]):
        numbers.flat[rng.choice(numbers[:4].size, 6)] = [np.nan, np.inf, -np.inf] * 2
    return rollout


STREAMS = [wide_and_crowded(), with_nan_and_infinity()]


def hold_to_the_oracle(metrics, step, update_rollout, streams=STREAMS, whole_games=False):
    history = History(whole_games=whole_games)
    for rollout in streams:
        for time in range(5):
            step(cut(rollout, time))
            with np.errstate(all="ignore"):
                check(metrics.results(), history.observe(cut(rollout, slice(time, time + 1))))
        update_rollout(cut(rollout, slice(5, None)))
        with np.errstate(all="ignore"):
            check(metrics.results(), history.observe(cut(rollout, slice(5, None))))
        metrics.reset()
        history.reset()


def test_eager_paths_match_the_oracle(on_host):
    metrics = on_host(make_set(BUILT_IN))
    hold_to_the_oracle(metrics, metrics, metrics.update_rollout)


@pytest.mark.parametrize("jit_compile", [False, True])
def test_graphs_match_the_oracle(jit_compile):
    metrics = make_set(BUILT_IN)
    calls = metrics.__call__, metrics.update_rollout
    hold_to_the_oracle(metrics, *(tf.function(call, jit_compile=jit_compile) for call in calls))


@pytest.mark.parametrize("jit_compile", [None, False, True])
def test_a_batch_so_wide_that_graphs_skip_what_is_rare(jit_compile):
    metrics = make_set(BUILT_IN)
    calls = metrics.__call__, metrics.update_rollout
    if jit_compile is not None:
        calls = [tf.function(call, jit_compile=jit_compile) for call in calls]
    calm = random_rollout(4, 7, 300, end_rate=0.01)
    calm = calm.replace(step_type=np.ones_like(calm.step_type))
    busy = [random_rollout(5, 7, 300, many_cuts=many_cuts) for many_cuts in (False, True)]
    hold_to_the_oracle(metrics, *calls, [calm, *busy])


def test_graphs_and_eager_code_take_turns():
    metrics = make_set(BUILT_IN)
    hold_to_the_oracle(metrics, metrics, tf.function(metrics.update_rollout))


GAMES = [as_games(random_rollout(3, 12, 90))]


def test_whole_games_match_the_oracle_eagerly(on_host):
    metrics = on_host(make_set(CATALOGUE[:-1], whole_games=True))
    hold_to_the_oracle(metrics, metrics, metrics.update_rollout, GAMES, whole_games=True)


def test_whole_games_match_the_oracle_in_a_graph():
    metrics = make_set(BUILT_IN, whole_games=True)
    calls = map(tf.function, (metrics.__call__, metrics.update_rollout))
    hold_to_the_oracle(metrics, *calls, GAMES, whole_games=True)


def unaligned(array):
    memory = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    memory[...] = array
    return memory


@pytest.mark.parametrize(
    "lay_out",
    [
        np.asfortranarray,
        unaligned,
        lambda array: np.repeat(array, 3, axis=1)[:, ::3],
        lambda array: array[::-1, ::-1].copy()[::-1, ::-1],
        tf.constant,
    ],
    ids=["transposed", "unaligned", "with gaps", "backwards", "tensors"],
)
def test_arrays_of_any_strides_match_the_oracle(on_host, lay_out):
    metrics, rollout = on_host(make_set(BUILT_IN)), wide_and_crowded()
    laid_out = tf.nest.map_structure(lay_out, rollout)
    for step in steps_of(laid_out)[:4]:
        metrics(step)
    metrics.update_rollout(cut(laid_out, slice(4, None)))
    check(metrics.results(), History().observe(rollout))


def test_one_number_broadcast_over_the_batch(on_host):
    metric = on_host(tfm.AverageReturnMetric(buffer_size=None))
    first, last, reward = (np.broadcast_to(number, (3, 40)) for number in (0, 2, 0.5))
    metric.update_rollout(tfm.Trajectory(first, (), (), (), last, reward, ()))
    assert (metric.result(), metric.count()) == (0.5, 120)


def of_small_integers(dtype):
    """A stream, and the same in `dtype`, for every field that can have it."""
    rollout = random_rollout(4, 6, 37)
    safety = rollout.policy_info["safety"]
    safety["cost"] = np.floor(abs(safety["cost"]) * 9)
    rollout = rollout.replace(reward=np.floor(abs(rollout.reward)))
    typed = tf.nest.map_structure(lambda array: array.astype(dtype), rollout)
    return rollout, typed if dtype in INTEGERS else typed.replace(action=rollout.action)


NOT_OF_ACTIONS = [entry for entry in BUILT_IN if entry.kind is not tfm.ChosenActionHistogram]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_matches_the_oracle_eagerly(on_host, dtype):
    metrics, (rollout, typed) = on_host(make_set(NOT_OF_ACTIONS)), of_small_integers(dtype)
    metrics(cut(typed, 0))
    metrics.update_rollout(cut(typed, slice(1, None)))
    check(metrics.results(), History().observe(rollout))


@pytest.mark.parametrize("jit_compile", [False, True])
@pytest.mark.parametrize("dtype", [*INTEGERS, "f2", "f4", "f8", DTYPES[-1]], ids=str)
def test_every_dtype_matches_the_oracle_in_graphs(dtype, jit_compile):
    names = ["steps", "mean", "truncated", "frequencies", "max cost"]
    metrics = make_set([entry for entry in BUILT_IN if entry.name in names])
    (rollout, typed), step = of_small_integers(dtype), tf.function(metrics, jit_compile=jit_compile)
    for each in steps_of(typed):
        step(each)
    check(metrics.results(), History().observe(rollout))


@pytest.mark.parametrize("dtype", [*INTEGERS, "f4", "f8"])
def test_the_extremes_of_a_dtype_keep_their_sign(on_host, dtype):
    limits = np.iinfo(dtype) if dtype in INTEGERS else np.finfo("f4")
    kinds = tfm.MinReturnMetric, tfm.MaxReturnMetric
    metrics = on_host(tfm.MetricSet([kind(dtype=tf.float64) for kind in kinds]))
    metrics(cut(parse("FL", "FL"), 0).replace(reward=np.array([limits.min, limits.max], dtype)))
    assert [r.numpy() for r in metrics.results().values()] == [float(limits.min), float(limits.max)]


def test_vectors_of_rewards_and_actions_with_strides(on_host):
    rollout = random_rollout(5, 7, 11)
    scales = np.array([1.0, -2.0, 0.5])
    vectors = np.asfortranarray(rollout.reward[..., None] * scales)
    multi = tfm.AverageReturnMultiMetric(tf.TensorSpec([3]), buffer_size=5, whole_games=False)
    metrics = on_host(tfm.MetricSet([multi, tfm.ChosenActionHistogram(buffer_size=77)]))
    for step in steps_of(rollout.replace(reward=vectors, action=vectors)):
        metrics(step)
    for index, scale in enumerate(scales):
        check({"mean": multi.result()[index] / scale}, History().observe(rollout))
    np.testing.assert_array_equal(metrics["ChosenActionHistogram"].result(), vectors.reshape(-1, 3))


def test_a_discount_goes_on_past_the_powers_that_the_loops_keep(on_host):
    metric = on_host(tfm.AverageDiscountedReturnMetric(dtype=tf.float64, gamma=0.999))
    metric.update_rollout(parse("FM:1 " + "MM:1 " * 2998 + "ML:1"))
    assert metric.result().numpy() == pytest.approx((1 - 0.999**3000) / 0.001, rel=1e-12)


@pytest.mark.parametrize("bad", [{"next_step_type": 3}, {"step_type": -1}, {"step_type": 2}])
def test_a_bad_last_row_of_a_rollout_changes_nothing(on_host, bad):
    kinds = tfm.EnvironmentSteps, tfm.AverageReturnMetric, tfm.MaxReturnMetric
    metrics = on_host(tfm.MetricSet([kind() for kind in kinds]))
    good, rollout = (parse(*["FL:1 FM:1 MM:1"] * 9) for _ in range(2))
    metrics.update_rollout(good)
    for name, value in bad.items():
        getattr(rollout, name)[-1, -1] = value
    with pytest.raises(ValueError, match=r"not a StepType|whole_games"):
        metrics.update_rollout(rollout)
    metrics(cut(parse(*["ML:1"] * 9), 0))
    assert metrics.results() == {"EnvironmentSteps": 36, "AverageReturn": 2.8, "MaxReturn": 3}
