"""After a resume, the episode log gives the episodes of the checkpoint and nothing else."""

import functools
import shutil

import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.callbacks.helpers import EVERY_30, NEVER, Paying, attempt, history, run
from tests.report.helpers import as_others_read

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def collect(
    folder, number, iterations, length=10, warm_up=0, counts=True, crashes=True, hands=True
):
    counter = tfm.EnvironmentSteps()
    with tfm.EpisodeLog(folder / "episodes.csv") as log:
        driver = tfm.Driver(Paying(number, length), None, [counter] * counts, episode_log=log)
        if warm_up:
            driver.run(warm_up)
        if iterations:
            saver = tfm.CheckpointCallback(
                folder / "ckpt", {"counter": counter}, EVERY_30, logs=[log] * hands
            )
            attempt([saver], iterations, lambda _: driver.run(10), crashes)
    found = history(folder / "episodes.csv", "return")
    assert as_others_read(folder / "episodes.csv", "return") == found
    return found


@pytest.mark.parametrize(("counts", "hands"), [(True, True), (True, False), (False, True)])
@pytest.mark.parametrize("warm_up", [0, 8, 20])
def test_episodes_follow_the_restore_whenever_it_comes(counts, hands, warm_up, tmp_path):
    program = functools.partial(collect, tmp_path, counts=counts, hands=hands)
    before = program(1, iterations=5)[:3]
    assert program(2, iterations=4, length=99, warm_up=warm_up, crashes=False) == before
    found = program(3, iterations=5, length=4, warm_up=warm_up, crashes=False)
    assert found == [*before, (44, 3), (48, 3)]


@pytest.mark.parametrize("wrap", [list, tfm.MetricSet])
def test_a_checkpoint_of_ones_own_needs_no_line_after_a_warm_up(wrap, tmp_path):
    for number in (1, 2):
        metrics = wrap([tfm.EnvironmentSteps(), tfm.AverageEpisodeLengthMetric(buffer_size=None)])
        checkpoint = tf.train.Checkpoint(metrics=metrics)
        with tfm.EpisodeLog(tmp_path / "episodes.csv") as log:
            driver = tfm.Driver(Paying(number, 5), None, metrics, episode_log=log)
            driver.run(7)
            checkpoint.restore(tf.train.latest_checkpoint(tmp_path))
            driver.run(11)
            checkpoint.save(tmp_path / "ckpt")
            driver.run(10 if number == 1 else 4)
    found = history(tmp_path / "episodes.csv", "return")
    assert found == [(5, 1), (10, 1), (15, 1), (23, 2), (28, 2), (33, 2)]
    # Neither the checkpoint's 3 open steps nor the warm-up's 2 are part of any episode.
    assert [metric.result() for metric in metrics] == [33, 5]


@pytest.mark.parametrize(("resets", "expected"), [(True, 9), (False, 0)])
def test_a_restore_in_the_middle_of_a_recorded_episode_leaves_it_out(resets, expected, tmp_path):
    metrics = tfm.MetricSet([tfm.AverageEpisodeLengthMetric()])
    env, checkpoint = tfm.RecordMetrics(Paying(1, 9), metrics), tf.train.Checkpoint(m=metrics)
    env.reset()
    env.step(0)
    saved = checkpoint.save(tmp_path / "ckpt")
    env.step(0)
    checkpoint.restore(saved)
    if resets:
        env.reset()
    while not env.step(0)[2]:
        pass
    assert metrics.results() == {"AverageEpisodeLength": expected}


def test_a_crash_in_the_warm_up_is_undone_by_the_next_restore(tmp_path):
    before = collect(tmp_path, 1, iterations=5)[:3]
    with tfm.EpisodeLog(tmp_path / "episodes.csv") as log:
        tfm.Driver(Paying(2, 4), episode_log=log).run(8)
    assert collect(tmp_path, 3, iterations=4, crashes=False) == [*before, (40, 3)]
    moved = sorted(history(path, "return") for path in tmp_path.glob("earlier/*"))
    assert moved == [[(4, 2), (8, 2)], [(40, 1), (50, 1)]]


@pytest.mark.parametrize("new_drivers", [False, True])
@pytest.mark.parametrize("length", [2, 3])
def test_a_reset_of_the_metrics_costs_no_episodes(length, new_drivers, tmp_path):
    metrics, driver = tfm.MetricSet([tfm.EnvironmentSteps(), tfm.AverageReturnMetric()]), None
    with tfm.EpisodeLog(tmp_path / "episodes.csv") as log:
        for episodes in (2, 3):
            if new_drivers or not driver:
                driver = tfm.Driver(Paying(1, length), None, metrics, episode_log=log)
            driver.run(num_episodes=episodes)
            metrics.reset()
    assert history(tmp_path / "episodes.csv", "return") == [(length * n, 1) for n in range(1, 6)]


def test_steps_go_on_from_a_checkpoint_whose_counter_had_been_reset(tmp_path):
    for number, iterations in [(1, 5), (2, 4)]:
        counter = tfm.EnvironmentSteps()
        with tfm.EpisodeLog(tmp_path / "episodes.csv") as log:
            driver = tfm.Driver(Paying(number, 10), None, [counter], episode_log=log)
            saver = tfm.CheckpointCallback(tmp_path / "ckpt", {"c": counter}, EVERY_30, logs=[log])
            attempt(
                [saver], iterations, lambda _, c=counter, d=driver: (c.reset(), d.run(10)), True
            )
    assert history(tmp_path / "episodes.csv", "return") == [(10, 1), (20, 1), (30, 1), (40, 2)]


def test_a_log_that_no_checkpoint_was_handed_is_untouched(tmp_path):
    logs = [tfm.EpisodeLog(tmp_path / "episodes.csv") for _ in range(2)]
    for log, steps in zip(logs, [[1, 2, 3], [4]], strict=True):
        with log:
            log.write_episodes(steps, steps, steps, steps)
    before = (tmp_path / "episodes.csv").read_bytes()
    for iterations in (1, 2):
        run([tfm.CheckpointCallback(tmp_path / "ckpt", {}, NEVER)], iterations)
    assert (tmp_path / "episodes.csv").read_bytes() == before
    assert len(history(tmp_path / "episodes.csv", "return")) == 4


def test_a_fresh_run_moves_all_the_old_episodes(tmp_path):
    for number, length in [(1, 2), (2, 5)]:
        with tfm.EpisodeLog(tmp_path / "episodes.csv") as log:
            tfm.Driver(Paying(number, length), episode_log=log).run(6)
    assert history(tmp_path, "return") == [(5, 2)]
    assert history(tmp_path / "earlier" / "episodes.1.csv", "return") == [(2, 1), (4, 1), (6, 1)]


@pytest.mark.parametrize("warm_up", [0, 7])
def test_a_crash_before_the_first_checkpoint_leaves_no_episodes(warm_up, tmp_path):
    collect(tmp_path, 1, iterations=2, length=2)
    found = collect(tmp_path, 2, iterations=1, length=7, warm_up=warm_up, crashes=False)
    assert found == [(step, 2) for step in range(7, 11 + warm_up, 7)]


def test_a_run_can_be_moved_and_make_its_drivers_late(tmp_path):
    def work(iteration):
        tfm.Driver(Paying(2, 7), episode_log=log).run(10)

    before = collect(tmp_path / "old", 1, iterations=5)[:3]
    folder = shutil.move(tmp_path / "old", tmp_path / "new")
    with tfm.EpisodeLog(folder / "episodes.csv") as log:
        trackables = {"counter": tfm.EnvironmentSteps()}
        run([tfm.CheckpointCallback(folder / "ckpt", trackables, NEVER, logs=[log])], 5, work)
    assert history(folder / "episodes.csv", "return") == [*before, (37, 2), (47, 2)]


def test_the_log_of_another_run_in_the_process_is_left_alone(tmp_path):
    collect(tmp_path / "b", 1, iterations=5)
    before = (tmp_path / "b" / "episodes.csv").read_bytes()
    with tfm.EpisodeLog(tmp_path / "b" / "episodes.csv") as log:
        waiting = tfm.Driver(Paying(1, 1), episode_log=log)
        for iterations in (4, 5):
            collect(tmp_path / "a", 1, iterations)
        del waiting
    assert (tmp_path / "b" / "episodes.csv").read_bytes() == before


def test_a_counter_that_is_restored_by_hand_takes_the_episode_log_back(tmp_path):
    for number, length, steps in [(1, 10, 20), (2, 15, 15)]:
        counter = tfm.EnvironmentSteps()
        checkpoint = tf.train.Checkpoint(counter=counter)
        with tfm.EpisodeLog(tmp_path / "episodes.csv") as log:
            driver = tfm.Driver(Paying(number, length), None, [counter], episode_log=log)
            checkpoint.restore(tf.train.latest_checkpoint(tmp_path))
            driver.run(steps)
            checkpoint.save(tmp_path / "ckpt")
            if number == 1:
                driver.run(30)
    assert history(tmp_path / "episodes.csv", "return") == [(10, 1), (20, 1), (35, 2)]


def test_a_resume_by_hand_undoes_the_warm_up(tmp_path):
    for number in (1, 2):
        counter = tfm.EnvironmentSteps()
        checkpoint = tf.train.Checkpoint(counter=counter)
        with tfm.EpisodeLog(tmp_path / "episodes.csv") as log:
            driver = tfm.Driver(Paying(number, 10), None, [counter], episode_log=log)
            driver.run(10)
            checkpoint.restore(tf.train.latest_checkpoint(tmp_path))
            log.resume(counter.result())
            driver.run(10)
            checkpoint.save(tmp_path / "ckpt")
            driver.run(30 if number == 1 else 10)
    assert history(tmp_path / "episodes.csv", "return") == [(10, 1), (20, 1), (30, 2), (40, 2)]


@pytest.mark.parametrize("counts", [True, False])
def test_a_checkpoint_that_does_not_know_the_episode_log(counts, tmp_path):
    before = collect(tmp_path / "old", 1, iterations=5, counts=counts)[:3]
    (tmp_path / "old" / "ckpt").rename(tmp_path / "ckpt")
    counter = tfm.EnvironmentSteps()
    with tfm.EpisodeLog(tmp_path / "old" / "episodes.csv") as log:
        driver = tfm.Driver(Paying(2, 7), None, [counter] * counts, episode_log=log)
        saver = tfm.CheckpointCallback(tmp_path / "ckpt", {"counter": counter}, NEVER, logs=[log])
        run([saver], 4, lambda _: driver.run(10) and None)
    assert history(tmp_path / "old" / "episodes.csv", "return") == [*before, (37, 2)]


def test_a_warm_up_before_a_checkpoint_from_before_the_log_was_handed(tmp_path):
    before = collect(tmp_path, 1, iterations=5, hands=False)[:3]
    assert collect(tmp_path, 2, iterations=4, warm_up=20, crashes=False) == [*before, (40, 2)]


def test_a_fall_back_to_an_older_checkpoint(tmp_path):
    collect(tmp_path, 1, iterations=7)
    (tmp_path / "ckpt" / "ckpt-2.index").write_bytes(b"")
    assert collect(tmp_path, 2, iterations=4, crashes=False) == [(10, 1), (20, 1), (30, 1), (40, 2)]


def test_rows_that_have_gone_since_the_checkpoint_are_pointed_out(tmp_path, absl_log):
    collect(tmp_path, 1, iterations=3)
    path = tmp_path / "episodes.csv"
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:2]))
    assert collect(tmp_path, 2, iterations=4, crashes=False) == [(10, 1), (40, 2)]
    assert (
        sum("lacks the row at which the checkpoint was saved" in message for message in absl_log())
        == 1
    )


def test_a_resume_from_an_unknown_step_is_refused_until_the_log_is_handed(tmp_path):
    def program(number, iterations, hands):
        metrics = tfm.MetricSet([tfm.AverageReturnMetric()])
        with tfm.EpisodeLog(tmp_path / "episodes.csv") as log:
            driver = tfm.Driver(Paying(number, 10), None, metrics, episode_log=log)
            saver = tfm.CheckpointCallback(tmp_path, {"m": metrics}, NEVER, logs=[log] * hands)
            run([saver], iterations, lambda _: driver.run(10) and None)

    program(1, iterations=2, hands=False)
    with pytest.raises(ValueError, match=r"logs=\[log\]"):
        program(2, iterations=3, hands=False)
    program(3, iterations=3, hands=True)
    assert history(tmp_path / "episodes.csv", "return") == [(10, 1), (20, 1), (30, 3)]
