"""Checkpoints that meet other objects than those that were saved."""

import threading
import time

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.training.callbacks.helpers import EVERY_STEP, NEVER, Scores, run
from tfmetrics.training.callbacks import base


def resume(folder, trackables, *others, **options):
    return run([*others, tfm.CheckpointCallback(folder, trackables, NEVER, **options)], 1)


@pytest.mark.parametrize(
    "values",
    [{"a": 1.0}, {"a": 1.0, "b": 1.0, "c": 1.0}, {"a": [1.0, 2.0], "b": 1.0}, {"a": 1, "b": 1.0}],
    ids=["fewer", "more", "shape", "dtype"],
)
def test_other_variables_are_an_error(values, tmp_path):
    resume(tmp_path, {"a": tf.Variable(1.0), "b": tf.Variable(2.0)})
    with pytest.raises(ValueError, match="does not match trackables"):
        resume(tmp_path, {name: tf.Variable(value) for name, value in values.items()})


@pytest.mark.parametrize(
    "name", ["read", "restore", "root", "save_counter", "write", "tfmetrics_run"]
)
def test_a_name_that_could_not_be_restored_is_refused_at_once(name, tmp_path):
    with pytest.raises(ValueError, match=f"has the name '{name}'"):
        tfm.CheckpointCallback(tmp_path, {name: tf.Variable(1.0)}, NEVER)


def test_a_module_may_be_the_root(tmp_path):
    for value in (1.0, 0.0):
        module = tf.Module()
        module.weight = tf.Variable(value)
        resume(tmp_path, {"root": module})
    assert module.weight.numpy() == 1


def test_a_keras_optimizer_is_restored_whether_or_not_it_is_built(tmp_path):
    def agent():
        model = keras.Sequential([keras.Input([2]), keras.layers.Dense(1)])
        return {"model": model, "optimizer": keras.optimizers.Adam()}

    def values(trackables):
        return [v.numpy() for part in trackables.values() for v in part.variables]

    trained, unbuilt, built = agent(), agent(), agent()
    weights = trained["model"].trainable_variables
    trained["optimizer"].apply_gradients([(tf.ones_like(w), w) for w in weights])
    resume(tmp_path, trained)
    resume(tmp_path, unbuilt)
    np.testing.assert_equal(values(unbuilt), values(trained))
    built["optimizer"].build(built["model"].trainable_variables)
    resume(tmp_path, built)
    np.testing.assert_equal(values(built), values(trained))


def test_a_dataset_iterator_is_not_taken_for_damage(tmp_path):
    first, second = (iter(tf.data.Dataset.range(9)) for _ in range(2))
    next(first)
    resume(tmp_path, {"data": first})
    resume(tmp_path, {"data": second})
    assert next(second) == 1


def test_a_change_of_callbacks_is_pointed_out(tmp_path, absl_log):
    resume(tmp_path, {}, tfm.BestRewardCallback())
    resume(tmp_path, {}, Scores([1]), tfm.EarlyStoppingCallback("score", patience=1))
    log = "\n".join(absl_log())
    assert "EarlyStoppingCallback 1 is not in the checkpoint" in log
    assert "BestRewardCallback 1 is in the checkpoint" in log


def test_the_best_are_not_ranked_against_another_kind_of_score(tmp_path):
    resume(tmp_path, {}, Scores([1]), best_key="score")
    with pytest.raises(ValueError, match=r"ranked by max score.*min score"):
        resume(tmp_path, {}, Scores([1]), best_key="score", mode="min")
    resume(tmp_path, {})
    assert tf.train.latest_checkpoint(tmp_path / "best")


def test_a_newer_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(base, "FORMAT_VERSION", 99)
        resume(tmp_path, {})
    with pytest.raises(ValueError, match="format 99"):
        resume(tmp_path, {})


def test_somebody_elses_checkpoints_are_left_alone(tmp_path):
    prefix = tf.train.CheckpointManager(tf.train.Checkpoint(), tmp_path, 1).save()
    with pytest.raises(ValueError, match="not saved by a Run or a CheckpointCallback"):
        resume(tmp_path, {})
    assert tf.train.latest_checkpoint(tmp_path) == prefix


def test_a_checkpoint_callback_works_without_a_manager(tmp_path):
    for expected in (5, 10):
        state = tfm.RunState()
        with tfm.CheckpointCallback(tmp_path, {}, EVERY_STEP) as saver:
            with pytest.raises(ValueError, match="on_run_begin first"):
                saver.on_iteration_end(state)
            saver.on_run_begin(state)
            state.advance(5, 1)
            saver.on_iteration_end(state)
        assert state.step == expected


@pytest.mark.parametrize(
    "options", [{"trackables": {"a": 3}}, {"trackables": []}, {"every": 100}, {"keep_last": 0}]
)
def test_bad_arguments_are_refused(options, tmp_path):
    with pytest.raises(ValueError, match=rf"^{next(iter(options))}( \(`save`, in a Run\))? must"):
        tfm.CheckpointCallback(tmp_path, **{"trackables": {}, "every": NEVER, **options})


def test_damage_in_the_middle_of_a_long_index_is_found(tmp_path):
    variables = {f"{index:03}{'x' * 2000}": tf.Variable(0.0) for index in range(400)}
    for limit in (1, 2):
        run([tfm.CheckpointCallback(tmp_path, variables, NEVER)], limit)
    index = tmp_path / "ckpt-2.index"
    content = bytearray(index.read_bytes())
    content[len(content) // 2] ^= 0xFF
    index.write_bytes(content)
    assert resume(tmp_path, variables).iterations == 1


class Counter(tfm.Callback):
    count = 0

    def get_state(self):
        if threading.current_thread() is not threading.main_thread():
            time.sleep(0.1)  # Lets the loop get ahead of a checkpoint that asks too late.
        return {"count": self.count}

    def set_state(self, saved):
        self.count = saved["count"]


def test_an_asynchronous_checkpoint_holds_the_state_at_the_call(tmp_path):
    counter, prefixes = Counter(), []
    checkpoint = tf.train.Checkpoint(counter=counter, weight=tf.Variable(0))
    options = tf.train.CheckpointOptions(experimental_enable_async_checkpoint=True)
    for _ in range(3):
        prefixes.append(checkpoint.save(str(tmp_path / "ckpt"), options))
        counter.count += 1
    checkpoint.sync()
    for count, prefix in enumerate(prefixes):
        tf.train.Checkpoint(counter=counter).restore(prefix).expect_partial()
        assert counter.count == count
