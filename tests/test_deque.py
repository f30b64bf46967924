import collections
import threading

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
import tensorflow as tf

import tfmetrics as tfm


def test_data_is_in_storage_order_and_ordered_is_oldest_first():
    deque = tfm.TFDeque(3, tf.int32)
    for value in (1, 2, 3, 4):
        deque.add(value)
    assert deque.data.numpy().tolist() == [4, 2, 3]
    assert deque.ordered.numpy().tolist() == [2, 3, 4]
    assert deque.length == 3


PLAIN, COMPILED = tfm.TFDeque(5, tf.int64), tfm.TFDeque(5, tf.int64)
EXTEND_IN_XLA = tf.function(COMPILED.extend, jit_compile=True)
ITEM = st.tuples(st.integers(-99, 99), st.booleans())


@hypothesis.given(st.lists(st.lists(ITEM, max_size=11), max_size=4))
def test_extend_matches_a_python_deque(batches):
    expected = collections.deque(maxlen=5)
    PLAIN.clear()
    COMPILED.clear()
    for batch in batches:
        expected.extend(value for value, keep in batch if keep)
        PLAIN.extend([value for value, _ in batch], [keep for _, keep in batch])
        values, mask = zip(*batch, *[(0, False)] * (11 - len(batch)), strict=True)
        EXTEND_IN_XLA(np.array(values), np.array(mask))
    assert PLAIN.ordered.numpy().tolist() == COMPILED.ordered.numpy().tolist() == list(expected)
    if expected:
        assert PLAIN.mean() == int(sum(expected) / len(expected))
        assert (PLAIN.min(), PLAIN.max()) == (min(expected), max(expected))


@pytest.mark.parametrize("dtype", [tf.int8, tf.uint8, tf.int32, tf.float16, tf.float32])
def test_statistics_keep_the_dtype_and_do_not_overflow(dtype):
    deque = tfm.TFDeque(1000, dtype, shape=(2,))
    assert deque.mean().numpy().tolist() == [0, 0]
    assert deque.max().numpy().tolist() == [dtype.min] * 2
    assert deque.min().numpy().tolist() == [dtype.max] * 2
    deque.extend(np.tile([100, 120], (2500, 1)))
    for result in (deque.mean(), deque.max(), deque.min()):
        assert result.dtype == dtype
        assert result.numpy().tolist() == [100, 120]


def test_cleared_items_leave_no_trace():
    deque = tfm.TFDeque(3, tf.float32)
    deque.extend([np.nan, np.inf, 9.0])
    deque.clear()
    deque.add(-np.inf)
    assert deque.mean() == deque.max() == -np.inf


def test_the_count_of_items_may_pass_two_to_the_31():
    deque = tfm.TFDeque(3, tf.int32)
    deque.variables[0].assign(2**31 - 2)  # A multiple of 3.
    deque.extend([1, 2, 3, 4])
    assert deque.length == 3
    assert deque.data.numpy().tolist() == [4, 2, 3]


def test_every_method_compiles_with_xla():
    deque = tfm.TFDeque(3, tf.float32)

    @tf.function(jit_compile=True)
    def add_and_read(value):
        deque.add(value)
        return deque.ordered, deque.mean(), deque.length

    results = [add_and_read(tf.constant(value)) for value in (1.0, 2.0, 3.0, 4.0)]
    assert [ordered.numpy().tolist() for ordered, _, _ in results[1::2]] == [[1, 2], [2, 3, 4]]
    assert results[-1][1:] == (3, 3)


def test_a_restored_deque_goes_on_in_order(tmp_path):
    saved, restored = tfm.TFDeque(3, tf.float32), tfm.TFDeque(3, tf.float32)
    saved.extend([1, 2, 3, 4])
    path = tf.train.Checkpoint(deque=saved).save(tmp_path / "deque")
    tf.train.Checkpoint(deque=restored).restore(path).assert_consumed()
    restored.add(5)
    assert restored.ordered.numpy().tolist() == [3, 4, 5]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1.5],), "truncate"),
        ((np.array([1.5]),), "truncate"),
        ((np.array([2**32 + 5]),), "does not fit"),
        (([[1, 2]],), "value must have shape"),
        (([1, 2], [True]), "mask"),
        (([1, 2], np.array([1, 0])), "mask"),
    ],
)
def test_bad_items_are_refused(arguments, message):
    deque = tfm.TFDeque(3, tf.int32)
    with pytest.raises(ValueError, match=message):
        deque.extend(*arguments)
    assert deque.length == 0


@pytest.mark.parametrize("max_len", [0, -1, 2.5, None, 2**40])
def test_bad_capacity_is_refused(max_len):
    with pytest.raises(ValueError, match="max_len"):
        tfm.TFDeque(max_len, tf.int32)


def test_a_reader_never_sees_a_torn_buffer():
    deque = tfm.TFDeque(64, tf.int64)
    writer = threading.Thread(
        target=lambda: [deque.extend(np.arange(1, 6) + 5 * n) for n in range(400)]
    )
    writer.start()
    while writer.is_alive():
        items = deque.ordered.numpy()
        assert (np.diff(items) == 1).all()
        assert (items > 0).all()
    assert deque.max() == 2000


@pytest.mark.parametrize("num_selected", [0, 2, 5])
def test_extend_takes_a_dynamic_length_under_xla(num_selected):
    deque, items = tfm.TFDeque(3, tf.float32), tf.range(6.0)
    extend = tf.function(lambda x, mask: deque.extend(tf.boolean_mask(x, mask)), jit_compile=True)
    for _ in range(2):
        extend(items, items < num_selected)
    assert deque.ordered.numpy().tolist() == (2 * list(range(num_selected)))[-3:]


def test_int32_items_are_saved_as_such(tmp_path):
    deque = tfm.TFDeque(3, tf.int32)
    deque.extend([1, 2])
    path = tf.train.Checkpoint(deque=deque).save(tmp_path / "checkpoint")
    assert tf.train.load_variable(path, "deque/_items/.ATTRIBUTES/VARIABLE_VALUE").dtype == np.int32
    other = tfm.TFDeque(3, tf.int32)
    tf.train.Checkpoint(deque=other).restore(path).assert_consumed()
    assert (other.data.dtype, other.data.numpy().tolist()) == (tf.int32, [1, 2])


@pytest.mark.parametrize(
    "arguments",
    [
        (np.ma.array([1.0, 99.0], mask=[0, 1]),),
        ([1.0, np.ma.masked],),
        ([1.0, 99.0], np.ma.array([True, True], mask=[0, 1])),
    ],
)
def test_masked_elements_are_refused(arguments):
    deque = tfm.TFDeque(4, tf.float64)
    with pytest.raises(ValueError, match="masked elements"):
        deque.extend(*arguments)
    assert deque.length == 0
