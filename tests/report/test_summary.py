import functools
import json
import math
import pickle

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from tfmetrics import Aggregation, StatsReporter, StatsSummary

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)


def merged(chunks, aggregation=Aggregation.AVERAGE):
    summaries = (StatsSummary.of(chunk, aggregation) for chunk in chunks)
    return functools.reduce(StatsSummary.merge, summaries, StatsSummary())


def chunks_of(elements):
    return st.lists(st.lists(elements, max_size=6), max_size=6).filter(any)


def statistics(summary):
    return [summary.num, summary.sum, summary.mean, summary.std, summary.min, summary.max]


@seeded
@given(chunks_of(st.floats(-1e3, 1e3) | st.sampled_from([math.nan, math.inf, -math.inf])))
def test_merged_chunks_agree_with_numpy(chunks):
    values = np.concatenate(chunks)
    with np.errstate(invalid="ignore"):
        expected = [f(values) for f in (np.size, np.sum, np.mean, np.std, np.min, np.max)]
    np.testing.assert_allclose(statistics(merged(chunks)), expected, atol=1e-9)


def test_a_large_offset_does_not_swallow_the_spread():
    values = 1e9 + np.random.default_rng(0).normal(size=2000)
    assert merged(values.tolist()).std == pytest.approx(values.std(), rel=1e-6)


def test_float32_values_are_summed_in_float64():
    assert StatsSummary.of(np.float32([2**24, 1, 1])).sum == 2**24 + 2


def test_an_empty_summary_has_no_statistics():
    np.testing.assert_equal(statistics(StatsSummary.of([])), [0, 0] + [math.nan] * 4)


@pytest.mark.parametrize("aggregation", Aggregation)
@pytest.mark.parametrize("values", [[], [1, 2], [1, math.nan], [math.inf], [math.inf, -math.inf]])
def test_like_summaries_are_equal_and_hash_alike(values, aggregation):
    summary = StatsSummary.of(values, aggregation)
    twins = [StatsSummary.of(values, aggregation), pickle.loads(pickle.dumps(summary))]
    assert twins == [summary, summary]
    assert len({summary, *twins}) == 1
    assert summary not in (StatsSummary.of([*values, 7], aggregation), None)


def test_summaries_that_differ_only_in_spread_or_buckets_are_unequal():
    assert StatsSummary.of([0, 2, 2, 4]) != StatsSummary.of([0, 0, 4, 4])
    first, second = ([0, 1, 5, 6, 9], [0, 2, 3, 7, 9])  # The same sum and sum of squares.
    assert StatsSummary.of(first, 3) != StatsSummary.of(second, 3)


@pytest.mark.parametrize(("aggregation", "value"), [(0, 3.0), (1, 2.0), (2, 9.0), (3, 3.0)])
def test_the_value_follows_the_aggregation(aggregation, value):
    assert merged([1, [6, 2], []], aggregation).value == value


@pytest.mark.parametrize("dtype", [tf.bool, tf.int32, tf.uint8, tf.bfloat16, tf.float32])
def test_every_element_of_a_tensor_counts(dtype):
    summary = StatsSummary.of(tf.cast([[1, 0], [1, 1]], dtype))
    assert (summary.num, summary.mean) == (4, 0.75)


@pytest.mark.parametrize("values", ["1.5", None, 1j, [1, None], [[1], [1, 2]], {"a": 1}])
def test_values_that_are_not_real_numbers_are_refused(values):
    with pytest.raises(ValueError, match="values must hold real numbers"):
        StatsSummary.of(values)


@seeded
@given(chunks_of(st.floats(-1e300, 1e300) | st.floats(-1, 1) | st.just(math.nan)))
def test_a_histogram_puts_each_finite_value_in_its_bucket_however_it_was_split(chunks):
    values = np.concatenate(chunks)
    finite = values[np.isfinite(values)]
    buckets = merged(chunks, Aggregation.HISTOGRAM).buckets
    np.testing.assert_array_equal(buckets, StatsSummary.of(values, Aggregation.HISTOGRAM).buckets)
    assert len(buckets) <= 65
    assert buckets[:, 2].sum() == finite.size
    for left, right, count in buckets:
        inside = (left <= finite) & (finite < right) if left < right else finite == left
        assert count == inside.sum()


def test_a_histogram_of_many_values_is_small_but_not_coarse():
    chunks = np.random.default_rng(0).normal(size=(100, 1000)) * np.arange(1, 101)[:, None]
    buckets = merged(chunks, Aggregation.HISTOGRAM).buckets
    assert 32 <= len(buckets) <= 65
    edges = [*buckets[:, 0], buckets[-1, 1]]
    np.testing.assert_array_equal(buckets[:, 2], np.histogram(chunks, edges)[0])


@pytest.mark.parametrize("aggregation", list(Aggregation))
def test_numbers_one_by_one_give_the_summary_of_all(aggregation):
    values = 1e6 + np.random.default_rng(0).normal(size=1300)
    reporter = StatsReporter("train", [])
    for index, value in enumerate(values.tolist()):
        reporter.add_stat("x", value if index % 700 else [value], aggregation)
        reporter.add_stat("rate", 0.1)
    stats, expected = reporter.write_stats(0).stats, StatsSummary.of(values, aggregation)
    for name in ("num", "value", "std", "min", "max", "buckets"):
        np.testing.assert_allclose(getattr(stats["x"], name), getattr(expected, name), rtol=1e-9)
    assert stats["rate"].value == 0.1


def test_a_snapshots_stats_are_strict_json():
    actor, learner = StatsReporter("actor", []), StatsReporter("learner", [])
    values = {"nan": [1, np.nan], "high": np.inf, "low": [-np.inf, 2], "plain": [1, 2]}
    actor.add_stat("x", values, Aggregation.HISTOGRAM)
    learner.merge(json.loads(json.dumps(actor.drain(), allow_nan=False)))
    assert learner.write_stats(0).stats == {
        f"x/{key}": StatsSummary.of(each, Aggregation.HISTOGRAM) for key, each in values.items()
    }
