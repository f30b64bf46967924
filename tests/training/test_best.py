"""Which weights are best: by a function, by a stat of some iterations, or in an endless task."""

import numpy as np
import pytest
import tensorflow as tf

import tfmetrics as tfm
from tests.envs import Corridor
from tests.training.helpers import Crash, play, series


def by_function(folder, function, num_steps=25, prefix="eval", **options):
    """The function gets the weight, which counts the iterations. Returns the run and the weight."""
    weight = tf.Variable(0)
    with tfm.Run(folder, num_steps, save={"weight": weight}, **options) as run:
        env = run.record(Corridor())
        run.evaluate_every(10, function(weight), prefix=prefix)
        for _ in run:
            play(env)
            weight.assign_add(1)
    return run, weight


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function(jit_compile=True)], ids=["eager", "xla"])
def test_a_function_scores_the_first_and_the_last_weights_and_picks_the_best(tmp_path, wrap):
    def function(weight):
        returns = tf.constant([1.0, 0, 4, 0, 3, 2, 1])
        return wrap(lambda: {"AverageReturn": returns[weight] + [-1, 1], "of": {"weight": weight}})

    for num_steps in (25, 25, 30):
        run, weight = by_function(tmp_path, function, num_steps)
        assert (run.load_best(), weight.numpy()) == (4, 2)
    assert series(tmp_path, "eval/AverageReturn") == [(0, 1), (10, 4), (20, 3), (25, 2), (30, 1)]
    assert series(tmp_path, "eval/of/weight") == [(0, 0), (10, 2), (20, 4), (25, 5), (30, 6)]


def errors(weight):
    return lambda: {"error": abs(weight.numpy() - 4), "absent": None, "empty": np.zeros(0)}


def test_any_key_of_an_evaluation_function_may_rank_or_stop(tmp_path):
    stop = tfm.EarlyStoppingCallback("test/error", mode="min", patience=1)
    options = {"best_key": "test/error", "mode": "min", "callbacks": [stop]}
    run, weight = by_function(tmp_path, errors, 100, "test", **options)
    assert (run.step, run.load_best(), weight.numpy()) == (30, 0, 4)
    assert series(tmp_path, "test/absent") == series(tmp_path, "test/empty") == []


def test_without_a_mean_return_no_key_is_guessed(tmp_path, absl_log):
    run, _ = by_function(tmp_path, errors)
    assert sum("'eval/AverageReturn' by default" in line for line in absl_log()) == 1
    with pytest.raises(ValueError, match="Give the Run a best_key"):
        run.load_best()


def test_a_wrong_function_is_refused_at_the_start(tmp_path):
    with tfm.Run(tmp_path) as run:
        for arguments, options in [([Corridor()], {}), ([dict], {"video": True})]:
            with pytest.raises(ValueError, match="an environment and a policy"):
                run.evaluate_every(10, *arguments, **options)
        run.evaluate_every(10, lambda: 9.5)
        with pytest.raises(ValueError, match=r"must return a dict.*returned 9\.5"):
            next(iter(run))


def by_stat(folder, scores, crash_at=None, wrap=lambda function: function):
    """Iteration `i` logs `scores[i]`. Returns the best score, its iteration, and the saves."""
    saved = {"iteration": np.zeros((), int)}
    options = {"best_key": "score", "report_every": 50, "save_every": 25 if crash_at else 1000}
    with tfm.Run(folder, 5 * len(scores), save=saved, **options) as run:
        env, log = run.record(Corridor()), wrap(lambda score: run.log(score=score))
        for step in run:
            if step == crash_at:
                raise Crash
            play(env)
            saved["iteration"][...] = step // 5
            if (score := scores[step // 5]) is not None:
                log(tf.constant(float(score)))
        newest = tf.train.latest_checkpoint(folder / "checkpoints")
        return run.load_best(), saved["iteration"], int(newest.rpartition("-")[2])


@pytest.mark.parametrize(
    "scores",
    [
        [None, 1, None, 9, None, 2, None, None],
        [9, None, None, 1, None],
        [1, None, 2, 9, 3, None],
        [1, 2, 3, None, 9, None],
        [None, None, 9],
    ],
    ids=str,
)
@pytest.mark.parametrize("wrap", [lambda function: function, tf.function], ids=["eager", "graph"])
def test_a_score_of_some_iterations_keeps_the_weights_that_earned_it(tmp_path, scores, wrap):
    assert by_stat(tmp_path, scores, wrap=wrap)[:2] == (9, scores.index(9))
    assert (5 * scores.index(9) + 5, 9) in series(tmp_path, "score")


def test_an_occasional_score_keeps_its_weights_after_a_resume(tmp_path):
    scores = [1, None, None, None, 2, 3, 9, 4, None]
    with pytest.raises(Crash):
        by_stat(tmp_path, scores, crash_at=30)
    assert by_stat(tmp_path, scores)[:2] == (9, 6)


def test_a_mean_whose_weights_are_gone_is_logged_and_ranks_none(tmp_path):
    assert by_stat(tmp_path, [1, 8, 9, None, None])[:2] == (1, 0)
    assert series(tmp_path, "score") == [(5, 1), (20, 8.5)]


@pytest.mark.parametrize("warm_up", [0, 3])
def test_a_stat_of_every_iteration_waits_for_the_schedule(tmp_path, warm_up):
    scores = [*[None] * warm_up, *range(warm_up, 30)]
    assert by_stat(tmp_path, scores) == (24.5, 29, 4)
    assert [step for step, _ in series(tmp_path, "score")] == [5 * warm_up + 5, 50, 100, 150]


@pytest.mark.parametrize("first_episode", [None, 3])
def test_a_metric_of_steps_ranks_and_stops_with_no_new_episode(tmp_path, first_episode):
    saved, key = {"action": np.zeros((), int)}, "RewardPerStep"
    stop = tfm.EarlyStoppingCallback(key, patience=3)
    options = {"metrics": [tfm.StepMetric(key)], "callbacks": [stop], "report_every": 5}
    with tfm.Run(tmp_path, 500, save=saved, best_key=key, **options) as run:
        corridor = Corridor(length=first_episode)
        driver = tfm.Driver(run.record(corridor), lambda _: int(saved["action"]))
        for step in run:
            saved["action"][...] = step == 10
            driver.run(num_steps=5)
            corridor.length = None
        assert (run.step, run.load_best(), saved["action"]) == (30, 1, 1)


def few_episodes(folder, crash_at=None, **options):
    """Of 4 seeds, all end an episode at step 1, and then one does at 3, 5 and 7: 5, 14 and 27."""
    saved = {"step": np.zeros((), int)}
    with tfm.Run(folder, 8, seeds=4, save=saved, save_every=1, **options) as run:
        recorder = saved["recorder"] = tfm.Recorder(run.metrics, "same_step")
        for step in run:
            if step == crash_at:
                raise Crash
            saved["step"] += 1
            recorder.step(np.full(4, step + 1.0), (step == 0) | (step == np.array([2, 4, 6, 8])))
    return run, saved["step"]


def test_a_report_with_fewer_new_episodes_than_seeds_ranks_and_stops(tmp_path):
    run, step = few_episodes(tmp_path / "best", report_every=1, best_key="AverageReturn")
    assert (run.load_best(), step) == (27, 7)
    stop = tfm.EarlyStoppingCallback("AverageReturn", target=4)
    run, _ = few_episodes(tmp_path / "stop", report_every=1, callbacks=[stop])
    assert (run.step, run.state) == (3, "stopped")


@pytest.mark.parametrize(("report_every", "crash_at"), [(1, 3), (2, 3), (2, 7), (2, 4)])
def test_a_resume_knows_which_episodes_of_seeds_are_new(tmp_path, report_every, crash_at):
    steps = []

    class Spy(tfm.EarlyStoppingCallback):
        def on_iteration_end(self, state):
            super().on_iteration_end(state)
            if "MaxReturn" in state.scores:
                steps.append(state.step)

    def options():
        callbacks, metrics = [Spy("MaxReturn", target=99)], [tfm.MaxReturnMetric()]
        return {"report_every": report_every, "callbacks": callbacks, "metrics": metrics}

    with pytest.raises(Crash):
        few_episodes(tmp_path, crash_at, **options())
    few_episodes(tmp_path, **options())
    assert steps == [report_every + 2 * n for n in range(4)]


@pytest.mark.parametrize("kinds", [("function", "env"), ("env", "function")], ids=" then ".join)
def test_the_default_key_is_that_of_the_first_evaluation(tmp_path, kinds):
    arguments = {"function": [lambda: {"AverageReturn": 99}], "env": [Corridor(), lambda _: 1, 1]}
    with tfm.Run(tmp_path, 5) as run:
        env = run.record(Corridor())
        for kind in kinds:
            run.evaluate_every(5, *arguments[kind], prefix=kind)
        for _ in run:
            play(env)
        assert run.load_best() == {"function": 99, "env": 5}[kinds[0]]


@pytest.mark.parametrize(
    ("scores", "best"),
    [
        ([0, 0, 0, 0], 3),
        ([3, 3, 3, 3], 3),
        ([0, -1, 0, -1], 2),
        ([0, 1, 1, 0], 1),
        ([1, 0, 0, 0], 0),
    ],
    ids=str,
)
@pytest.mark.parametrize("mode", ["max", "min"])
@pytest.mark.parametrize("ends", [[30], [10, 20, 30]], ids=["at once", "resumed"])
def test_the_later_wins_a_tie_only_at_the_score_before_training(tmp_path, scores, best, mode, ends):
    sign = 1 if mode == "max" else -1

    def function(weight):
        return lambda: {"AverageReturn": sign * scores[weight.numpy() // 2]}

    for num_steps in ends:
        run, weight = by_function(tmp_path, function, num_steps, mode=mode)
    assert (run.load_best(), weight.numpy()) == (sign * scores[best], 2 * best)
    assert tfm.restore(tmp_path, {}, "best") == 10 * best
    with tfm.Run(tmp_path, resume_from="best") as run:
        assert run.step == 10 * best
