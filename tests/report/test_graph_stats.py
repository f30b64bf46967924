"""`add_stat` inside a `tf.function`, against NumPy."""

import collections
import concurrent.futures
import math

import numpy as np
import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.report.helpers import ListWriter

SUM = tfm.Aggregation.SUM
with_and_without_xla = pytest.mark.parametrize("jit_compile", [False, True])


@pytest.fixture
def reporter():
    return tfm.StatsReporter("train", [])


def reported(reporter):
    return {key: summary.value for key, summary in reporter.write_stats(0).stats.items()}


@with_and_without_xla
def test_every_call_counts_in_its_own_interval(reporter, jit_compile):
    @tf.function(jit_compile=jit_compile)
    def update(loss):
        reporter.add_stat("updates", 1, SUM)
        reporter.add_stat("loss", {"actor": loss, "both": [loss, 2 * loss]})
        reporter.set_stat("last", {"loss": loss, "rate": 0.1})

    for loss in range(10):
        update(tf.constant(loss))
    last = {"last/loss": 9, "last/rate": 0.1}
    assert reported(reporter) == {"updates": 10, "loss/actor": 4.5, "loss/both": 6.75, **last}
    assert reported(reporter) == {}
    update(tf.constant(9))
    assert reported(reporter) == {"updates": 1, "loss/actor": 9, "loss/both": 13.5, **last}


@with_and_without_xla
def test_the_statistics_are_numpys(reporter, jit_compile, absl_log):
    @tf.function(jit_compile=jit_compile, input_signature=[tf.TensorSpec([None], tf.float64)])
    def record(values):
        reporter.add_stat("x", values)
        reporter.set_stat("last", values)

    for chunks in [
        [[], [3, 5], [], [4], []],
        [[-3], [-1, -2]],
        [[1, math.nan], [2]],
        [[2], [math.nan]],
        [[math.inf], [1, 2]],
        [[math.inf], [-math.inf]],
        1e9 + np.random.default_rng(0).normal(size=(50, 2)),
    ]:
        for chunk in chunks:
            record(np.array(chunk, float))
        stats, values = reporter.write_stats(0).stats, np.concatenate(chunks)
        with np.errstate(invalid="ignore"):
            expected = [f(values) for f in (np.size, np.sum, np.mean, np.std, np.min, np.max)]
        x = stats["x"]
        np.testing.assert_allclose([x.num, x.sum, x.mean, x.std, x.min, x.max], expected, rtol=1e-6)
        assert stats["last"] == tfm.StatsSummary.of(values, tfm.Aggregation.MOST_RECENT)
    assert absl_log() == []


@with_and_without_xla
def test_loops_and_branches_record_and_gradients_are_unchanged(reporter, jit_compile):
    weight = tf.Variable(2.0)

    @tf.function(jit_compile=jit_compile)
    def update():
        with tf.GradientTape() as tape:
            loss = 0.0
            for index in tf.range(6):
                loss += weight
                reporter.set_stat("loss", loss)
                if index % 3 == 0:
                    reporter.add_stat("weights", weight, SUM)
                if index > 9:
                    reporter.add_stat("never", index)
        return tape.gradient(loss, weight)

    assert [update(), update()] == [6, 6]
    assert reported(reporter) == {"loss": 12, "weights": 8}


def test_retraces_and_other_functions_share_a_key_and_may_add_keys(reporter):
    record = tf.function(lambda key, value: reporter.add_stat(key, value, SUM))
    record("hits", tf.constant([True, True, False]))
    record("hits", tf.ones([2, 2], tf.bfloat16))
    record("late", 3)
    tf.function(lambda: reporter.add_stat("hits", np.uint8(10), SUM))()
    record.get_concrete_function("only traced", 1)
    assert reported(reporter) == {"hits": 16, "late": 3}


def test_the_host_and_a_function_keep_their_order(reporter):
    record = tf.function(lambda value: reporter.set_stat("rate", value))
    record(tf.constant(1))
    reporter.set_stat("rate", 2)
    assert reporter.latest_value("rate") == 2
    record(tf.constant(3))
    assert reporter.get_stats_summaries("rate").value == reporter.latest_value("rate") == 3
    assert reported(reporter) == {"rate": 3}


@pytest.mark.parametrize("mode", ["eager", "graph", "shared", "xla"])
def test_every_replica_counts(reporter, mode):
    strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    losses = strategy.experimental_distribute_values_from_function(
        lambda context: tf.constant([1.0, 2.0]) + 10 * context.replica_id_in_sync_group
    )

    def record(loss):
        reporter.add_stat("loss", loss, SUM)
        reporter.set_stat("last", loss)

    step = record if mode in ("eager", "graph") else tf.function(record, jit_compile=mode == "xla")

    def run():
        strategy.run(lambda loss: step(loss), [losses])

    with strategy.scope():
        run = run if mode in ("eager", "shared") else tf.function(run)
        for _ in range(3):
            run()
        assert reported(reporter) == {"loss": 3 * 26, "last": 12}
        assert reported(reporter) == {}


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (lambda r: r.add_stat("a", {"b": 1, "c": tf.constant("1")}), "'a/c', value must hold real"),
        (lambda r: r.add_stat("a", tf.constant(1j)), "must hold real"),
        (lambda r: r.add_stat("a", tf.ragged.constant([[1], [1, 2]])), "must hold real"),
        (lambda r: r.add_stat("loss", 1, SUM), "earlier values have AVERAGE"),
        (lambda r: r.write_stats(1), r"outside any tf\.function"),
    ],
)
def test_bad_input_is_refused_while_tracing(reporter, record, message):
    reporter.add_stat("loss", 2)
    with pytest.raises(ValueError, match=message):
        tf.function(lambda: record(reporter), autograph=False)()
    assert reported(reporter) == {"loss": 2}


def test_a_key_keeps_the_aggregation_of_its_function(reporter):
    tf.function(lambda: reporter.add_stat("hits", 1, SUM))()
    reporter.write_stats(0)
    with pytest.raises(ValueError, match=r"a tf\.function records it as SUM"):
        reporter.add_stat("hits", 1)


def test_a_closed_reporter_reports_what_is_left_and_stops_its_functions():
    reporter = tfm.StatsReporter("train", [writer := ListWriter()])
    record = tf.function(lambda value: reporter.add_stat("loss", value))
    record(1)
    reporter.close()
    assert [report.stats["loss"].value for report in writer.reports] == [1]
    with pytest.raises(tf.errors.InvalidArgumentError, match="loss is closed"):
        record(1)
    with pytest.raises(ValueError, match="closed"):
        record(2)


@pytest.mark.parametrize("jit_compile", [(False, False), (True, True), (False, True)])
def test_learner_threads_lose_nothing_while_another_reports(reporter, jit_compile):
    def record(value):
        reporter.add_stat("x", value, SUM)
        reporter.add_stat("some", tf.boolean_mask([value, value], [value >= 0, False]), SUM)

    def learn(function):
        for value in range(1000):
            function(np.array(value))

    functions, reports = [tf.function(record, jit_compile=each) for each in jit_compile], []
    with concurrent.futures.ThreadPoolExecutor() as pool:
        learners = [pool.submit(learn, function) for function in functions]
        while concurrent.futures.wait(learners, timeout=0.001).not_done:
            reports.append(reporter.write_stats(0).stats)
    assert [learner.result() for learner in learners] == [None, None]
    reports.append(reporter.write_stats(0).stats)
    for key in ("x", "some"):
        parts = [stats[key] for stats in reports if key in stats]
        assert len(parts) > 2
        assert (sum(x.num for x in parts), sum(x.sum for x in parts)) == (2000, 999_000)
        assert all(x.min <= x.mean <= x.max for x in parts)


def test_a_function_may_record_more_keys_than_a_table_holds(reporter):
    values = {str(index): float(index) for index in range(260)}
    tf.function(lambda: reporter.add_stat("x", values))()
    assert reported(reporter) == {f"x/{key}": value for key, value in values.items()}


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function])
def test_named_tuples_give_keys_and_masked_values_and_none_do_not_count(reporter, wrap):
    Losses = collections.namedtuple("Losses", "critic actor extra")
    masked = np.ma.array([1, 99], mask=[False, True])

    def record(one):
        reporter.add_stat("loss", Losses(100 * one, -10, ()))
        reporter.add_stat("batches", [Losses(one, None, {"kl": 4}), Losses(3, 5, None)])
        reporter.add_stat("masked", {"one": masked, "list": [masked, 3], "all": np.ma.masked})
        reporter.set_stat("last", masked)
        reporter.add_stat("kl", None)

    wrap(record)(tf.constant(1.0))
    assert reported(reporter) == {
        **{"loss/critic": 100, "loss/actor": -10},
        **{"batches/critic": 2, "batches/actor": 5, "batches/extra/kl": 4},
        **{"masked/one": 1, "masked/list": 2, "last": 1},
    }


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function])
def test_all_values_of_a_parallel_map_count_whenever_reports_come(reporter, wrap):
    @wrap
    def record(value):
        reporter.add_stat("x", value, SUM)
        return value

    reports = []
    for _ in tf.data.Dataset.range(2000).map(record, num_parallel_calls=8).batch(20).prefetch(50):
        reports.append(reporter.write_stats(0).stats)
    parts = [stats["x"] for stats in reports if stats]
    assert (sum(x.num for x in parts), sum(x.sum for x in parts)) == (2000, sum(range(2000)))


@pytest.mark.parametrize("wrap", [lambda function: function, tf.function])
def test_vectorized_map_is_refused(reporter, wrap):
    def record(value):
        reporter.add_stat("x", value)
        return value

    with pytest.raises(ValueError, match="vectorized_map"):
        wrap(lambda: tf.vectorized_map(record, tf.range(4.0)))()
    assert reported(reporter) == {}


def test_a_v1_graph_records_on_the_host_only(reporter):
    with tf.Graph().as_default():
        reporter.add_stat("loss", 1)
        with pytest.raises(ValueError, match="must hold real numbers"):
            reporter.add_stat("loss", tf.constant(1.0))
        with pytest.raises(ValueError, match="v1 graph"):
            tf.function(lambda: reporter.add_stat("loss", 1))()
    assert reported(reporter) == {"loss": 1}


@with_and_without_xla
def test_each_part_of_a_list_keeps_its_own_type(reporter, jit_compile):
    variable = tf.keras.optimizers.SGD(0.0).learning_rate

    @tf.function(jit_compile=jit_compile)
    def record(count):
        reporter.add_stat("x", [count, np.float64(2.5), (tf.cast(count, tf.float16) / 4, variable)])

    for value in (0.0, 0.5):
        variable.assign(value)
        record(tf.constant(1))
    assert reported(reporter) == {"x": 1}


@with_and_without_xla
def test_set_stat_keeps_the_last_element_that_a_mask_chose(reporter, jit_compile):
    record = tf.function(lambda x: reporter.set_stat("x", x[x > 2]), jit_compile=jit_compile)
    for values in ([3, 4, 0, 0], [0, 9, 8, 0], [0, 0, 0, 0]):
        record(tf.constant(values))
    assert reported(reporter) == {"x": 8}
