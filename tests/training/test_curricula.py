"""Environments that are recorded in the loop."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import NormalizeObservation, TransformObservation

import tfmetrics as tfm
from tests.envs import Corridor, normalised_in_workers
from tests.training.helpers import episodes, play, series


def level(number):
    """Its observations begin at 100 and `1000 * number`."""
    space = gym.spaces.Box(0, 10**5, (1,))
    env = TransformObservation(Corridor(), lambda x: x + 1000 * number, space)
    return NormalizeObservation(env)


def statistics(env):
    return pytest.approx([env.obs_rms.count, env.obs_rms.mean[0]], rel=1e-3)


def from_the_first_level(run):
    number, recorded = 0, run.record(env := level(0))
    for step in run:
        if step // 20 != number:
            number = step // 20
            recorded = run.record(env := level(number))
        play(recorded)
    return env


def from_the_level_reached(run):
    recorded = run.record(env := level(run.step // 20))
    for step in run:
        if step and step % 20 == 0:
            recorded = run.record(env := level(step // 20))
        play(recorded)
    return env


def in_the_loop_only(run):
    number = env = None
    for step in run:
        if step // 20 != number:
            number = step // 20
            recorded = run.record(env := level(number))
        play(recorded)
    return env


@pytest.mark.parametrize("stops", [[], [10], [30, 30], [25, 35, 45, 50]], ids=str)
@pytest.mark.parametrize(
    "program", [from_the_first_level, from_the_level_reached, in_the_loop_only]
)
def test_a_resume_finds_the_statistics_of_its_level(tmp_path, program, stops):
    for num_steps in [*stops, 55]:
        with tfm.Run(tmp_path, num_steps) as run:
            env = program(run)
    assert statistics(env) == [3 * 6, 2102.5]


def test_another_program_gets_the_statistics_of_the_last_level(tmp_path):
    with tfm.Run(tmp_path, 30) as run:
        from_the_first_level(run)
    tfm.restore(tmp_path, {}, env=(env := level(1)))
    assert statistics(env) == [2 * 6, 1102.5]


def test_a_level_of_another_shape_starts_afresh(tmp_path):
    with tfm.Run(tmp_path, 30) as run:
        from_the_first_level(run)
    with tfm.Run(tmp_path, 35) as run:
        for _ in run:
            play(run.record(env := gym.wrappers.NormalizeReward(level(1))))
    assert statistics(env.env) == [6, 1102.5]


@pytest.mark.parametrize("stops", [[], [50]], ids=str)
@pytest.mark.parametrize("wrap", [lambda env: env, gym.wrappers.vector.NormalizeReward])
def test_each_level_may_have_another_batch_size(tmp_path, wrap, stops):
    """Level `n` has `n` environments that are paid `n` a step, and ends in mid-episode."""
    for num_steps in [*stops, 100]:
        with tfm.Run(tmp_path, num_steps, report_every=1) as run:
            for step in run:
                size = {0: 2, 14: 1, 21: 4, 49: 3, 70: 5}[step]
                env = run.record(wrap(gym.vector.SyncVectorEnv([Corridor] * size)))
                env.reset()
                for _ in range(8):  # One of them only resets.
                    env.step(np.full(size, size))
    sizes = {14: 2, 21: 1, 49: 4, 70: 3, 105: 5}
    assert series(tmp_path, "AverageReturn") == [(step, 5 * n) for step, n in sizes.items()]
    assert [each for _, each in episodes(tmp_path)] == [
        5 * n for n in sizes.values() for _ in range(n)
    ]


def test_an_environment_that_stays_in_use_keeps_its_own(tmp_path):
    for num_steps in (25, 45):
        with tfm.Run(tmp_path, num_steps) as run:
            envs = [level(0)]
            recorded = [run.record(envs[0])]
            for step in run:
                if step and len(envs) == 1:
                    envs.append(level(1))
                    recorded.append(run.record(envs[1]))
                for each in recorded:
                    play(each)
    assert [statistics(env) for env in envs] == [[5 * 6, 102.5], [4 * 6, 1102.5]]


def test_evaluations_and_the_best_checkpoint_have_the_level_in_training(tmp_path):
    seen = []

    def policy(observation):
        seen.append(observation[0])
        return int(run.step == 20)

    with tfm.Run(tmp_path, 40) as run:
        run.evaluate_every(20, Corridor(), policy, num_episodes=1)
        env = from_the_first_level(run)
        assert run.load_best() == 5
    spread = np.arange(6).std()
    assert seen[5] == pytest.approx(-2.5 / spread, rel=0.02)
    assert seen[10] < -400 / spread  # The variance has a trace of its start, at a mean of 0.
    assert statistics(env) == [4 * 6, 102.5]


def test_a_level_whose_statistics_cannot_be_lent_is_not_evaluated(tmp_path, absl_log):
    with tfm.Run(tmp_path, 15) as run:
        env = run.record(level(0))
        run.evaluate_every(5, Corridor(), lambda _: 1, num_episodes=1)
        for step in run:
            if step == 5:
                env = run.record(TransformObservation(level(1), np.tanh, None))
            play(env)
    assert (run.step, series(tmp_path, "eval/AverageReturn")) == (15, [(0, 5), (5, 5)])
    assert sum("no evaluation at step" in line for line in absl_log()) == 2


def test_a_level_whose_workers_are_closed_does_not_end_the_run(tmp_path):
    counts = []
    for num_steps in (20, 30):
        with tfm.Run(tmp_path, num_steps, save_every=10) as run:
            driver, is_first = tfm.Driver(run.record(env := normalised_in_workers())), True
            for step in run:
                if step and is_first:
                    env.close()
                    env, is_first = normalised_in_workers(), False
                    driver = tfm.Driver(run.record(env))
                driver.run(num_steps=10)
        counts.append(round(env.get_attr("obs_rms")[0].count))
        env.close()
    assert counts == [6, 12]
