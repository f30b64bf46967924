"""Checkpoints of metrics at format 3. Every later release must open them: never rewrite them.

They are what `write` left. A set that had only the return gained a length in the middle of two
episodes. It was saved at once, and again when one of them had ended, after a crowded step.
"""

import pathlib

import tensorflow as tf

import tfmetrics as tfm
from tests.oracle import feed

FOLDER = pathlib.Path(__file__).with_name("3")


def make():
    actions = tfm.ChosenActionHistogram(buffer_size=1)
    return tfm.MetricSet([tfm.AverageReturnMetric(), tfm.AverageEpisodeLengthMetric(), actions])


def write(folder):
    before, metrics = feed(tfm.MetricSet([tfm.AverageReturnMetric()]), "FM:1", "FM:2"), make()
    path = tf.train.Checkpoint(metrics=before).write(f"{folder}/earlier")
    tf.train.Checkpoint(metrics=metrics).read(path).expect_partial()
    tf.train.Checkpoint(metrics=metrics).write(f"{folder}/at_once")
    feed(metrics, "ML:1 FM:1 ML:1", "MM:1 MM:1 MM:1")
    tf.train.Checkpoint(metrics=metrics).write(f"{folder}/later")
    return metrics


def read(name):
    metrics = make()
    tf.train.Checkpoint(metrics=metrics).read(str(FOLDER / name)).assert_consumed()
    return metrics


def windows(metrics):
    return [metric.buffer.ordered.numpy().tolist() for metric in list(metrics)[:2]]


def test_episodes_whose_start_was_missed_stay_left_out():
    assert windows(feed(read("at_once"), "ML:1", "ML:1")) == [[2, 3], []]
    assert windows(read("later")) == [[2, 2], [2]]
    assert windows(feed(read("later"), "FL:7", "ML:1")) == [[2, 2, 7, 6], [2, 1]]


def test_the_clock_of_samples_goes_on(tmp_path):
    resumed, uninterrupted = read("later"), write(tmp_path)
    for _ in range(20):
        step = tfm.Trajectory([1, 1], (), tf.constant([0, 1]), (), [1, 1], [0.0, 0.0], ())
        resumed(step), uninterrupted(step)
        assert resumed.results() == uninterrupted.results()
