"""The programs and checks from which `test_restarts.py` makes its scenarios.

Each start of a program has a number, from 1. It reports that number as the stat "by", and is paid
it for each episode, so that a log shows which start wrote each row. An iteration has ten steps, and
a checkpoint is saved every three.
"""

import contextlib
import dataclasses
import functools
import pathlib

import tensorflow as tf

import tfmetrics as tfm
from tests.envs import Paying
from tests.report.helpers import as_others_read, read_events, read_jsonl
from tests.training.callbacks.helpers import (
    EVERY_30,
    EVERY_STEP,
    NEVER,
    STATS_LOGS,
    Crash,
    Scores,
    assert_history,
    attempt,
    history,
    writers_in,
)
from tfmetrics.analysis import load


@dataclasses.dataclass
class Stage:
    """Where a scenario plays, and how far it has got."""

    folder: pathlib.Path
    warnings: object
    number: int = 0
    result: object = None


def step(function):
    """Calling it gives a step of a scenario, which gets the `Stage` as its first argument."""
    return lambda *arguments, **options: lambda stage: function(stage, *arguments, **options)


def program(function):
    """A step that is a new start. It gets the folder, or one `inside` it, and its number."""

    @step
    def start(stage, *arguments, inside="", **options):
        stage.number += 1
        stage.result = function(stage.folder / inside, stage.number, *arguments, **options)

    return start


@contextlib.contextmanager
def reporter_in(folder, number, metrics=None):
    """Yields a reporter, and a function that reports at a step."""

    def report(step, value=number):
        reporter.set_stat("by", value)
        reporter.write_stats(step)

    with (
        contextlib.suppress(Crash),
        tfm.StatsReporter("train", writers_in(folder), metrics) as reporter,
    ):
        yield reporter, report


def loop(checkpoints, logs, num_steps, before=None, after=None, crashes_at=None):
    """`before` and `after` get the loop's step on either side of `end_iteration`."""
    saver = tfm.CheckpointCallback(checkpoints, {}, EVERY_30, logs=logs)
    with tfm.CallbackManager([saver], num_steps=num_steps) as manager:
        while manager.begin_iteration():
            if before:
                before(manager.state.step)
            manager.end_iteration(10, 0)
            if after:
                after(manager.state.step)
            if manager.state.step == crashes_at:
                raise Crash


@program
def reports(
    folder, number, iterations, crashes=False, every=EVERY_STEP, ckpt="ckpt", early=(), label=None
):
    """Callbacks report and save. Before that, it reports minus its number at steps `early`."""
    with reporter_in(folder, number) as (reporter, report):
        for at in early:
            report(at, -number)
        if label is not None:
            reporter.add_property("args", {"label": label, "seed": 7})
        callbacks = [tfm.ReportCallback(reporter, every)]
        callbacks += [tfm.CheckpointCallback(folder / ckpt, {}, EVERY_30)] if ckpt else []
        if iterations:
            attempt(callbacks, iterations, lambda _: reporter.set_stat("by", number), crashes)


@program
def branches(folder, number, iterations, source=None, crashes=False, **options):
    """Each iteration adds its number to the weight as a digit, and saves. The second is best."""

    def work(iteration):
        weight.assign(10 * weight + number)
        reporter.set_stat("by", number)

    weight, options = tf.Variable(0), {"best_key": "score", "keep_last": 9, **options}
    options["resume_from"] = source if source in (None, "best") else folder / source
    with reporter_in(folder, number) as (reporter, _):
        saver = tfm.CheckpointCallback(folder / "ckpt", {"weight": weight}, EVERY_STEP, **options)
        callbacks = [Scores([1, 5, 2, 5, 0, 0]), tfm.ReportCallback(reporter, EVERY_STEP), saver]
        attempt(callbacks, iterations, work, crashes)
    return int(weight)


@program
def shares_files(folder, number, iterations, crashes=False, skips=None):
    """A second reporter, with steps of its own, writes to the same files."""

    def work(iteration):
        for reporter in (train, learner):
            reporter.set_stat("by", number)
        if iteration != skips:
            learner.write_stats(1000 * (iteration + 1))

    writers = writers_in(folder)
    with (
        tfm.StatsReporter("train", writers) as train,
        tfm.StatsReporter("learner", writers) as learner,
        tfm.StatsReporter("learner", [tfm.JsonlWriter(folder / "another_run.jsonl")]),
    ):
        saver = tfm.CheckpointCallback(folder / "ckpt", {}, EVERY_30, logs=[learner])
        attempt([tfm.ReportCallback(train, NEVER), saver], iterations, work, crashes)
    assert read_jsonl(folder / "another_run.jsonl") == []


@program
def reports_itself(
    folder, number, num_steps, hands=True, crashes_at=None, before=None, after=None, last=None
):
    """`before` and `after` map the step around `end_iteration` to a report's step, or to None."""

    def reporting(to_step):
        return to_step and (lambda at: to_step(at) is None or report(to_step(at)))

    with reporter_in(folder, number) as (reporter, report):
        logs = [reporter] * hands
        loop(folder / "ckpt", logs, num_steps, reporting(before), reporting(after), crashes_at)
        if last is not None:
            report(last)


@program
def phases(folder, number, count, hands=True, crashes=None, between=()):
    """Loops of 60 steps, each with its own checkpoints, whose reports begin 100 steps apart."""
    with reporter_in(folder, number) as (reporter, report):
        for phase in range(count):
            before = functools.partial(lambda first, at: report(first + at), 100 * phase + 10)
            crashes_at = (crashes or {}).get(phase)
            loop(folder / str(phase), [reporter] * hands, 60, before, crashes_at=crashes_at)
            for at in between if phase == 0 else ():
                report(at)


@program
def runs_twice(folder, number):
    """One reporter, which no checkpoint is handed, reports before and within two runs."""
    with reporter_in(folder, number) as (_, report):
        report(999)
        for num_steps in (10, 20):
            loop(folder / "ckpt", [], num_steps, before=lambda at: report(1000 + at))


@program
def no_callbacks(
    folder, number, batches, saves_after=None, restores=False, early=False, counts_from=None
):
    """Like the README's loop, it reports at its counter, and may keep a checkpoint of its own."""
    metrics = tfm.MetricSet([tfm.EnvironmentSteps(), tfm.AverageReturnMetric()])
    driver, checkpoint = tfm.Driver(Paying(1, 5), None, metrics), tf.train.Checkpoint(m=metrics)
    counter = metrics["EnvironmentSteps"]
    with reporter_in(folder, number, metrics) as (_, report):
        if early:
            report(counter.result())
        if restores:
            checkpoint.restore(tf.train.latest_checkpoint(folder))
        if counts_from:
            counter.environment_steps.assign(counts_from)
        for index, steps in enumerate(batches):
            driver.run(steps)
            report(counter.result())
            if index == saves_after:
                checkpoint.save(folder / "ckpt")


@program
def two_reporters(folder, number):
    """One after the other, on the same counter. The second reports the next number."""
    counter = tfm.EnvironmentSteps()
    driver = tfm.Driver(Paying(1, 5), None, [counter])
    for value in (number, number + 1):
        with reporter_in(folder, value, [counter]) as (_, report):
            driver.run(10)
            report(counter.result())


@program
def collects(
    folder, number, iterations, crashes=False, length=10, warm_up=0, counts=True, hands=True,
    ckpt="ckpt", resets=False, new_drivers=False,
):  # fmt: skip
    """A driver has an episode log, which the checkpoint may be handed, and perhaps a counter."""

    def make_driver():
        return tfm.Driver(Paying(number, length), None, [counter] * counts, episode_log=log)

    def work(iteration):
        if resets:
            counter.reset()
        (driver or make_driver()).run(10)

    counter = tfm.EnvironmentSteps()
    with tfm.EpisodeLog(folder / "episodes.csv") as log:
        driver = None if new_drivers else make_driver()
        if warm_up:
            driver.run(warm_up)
        if iterations:
            saver = tfm.CheckpointCallback(
                folder / ckpt, {"c": counter}, EVERY_30, logs=[log] * hands
            )
            attempt([saver], iterations, work, crashes)


@program
def collects_alone(folder, number, length, before, saved, after, as_set=False, resumes=False):
    """Takes steps before it restores a checkpoint of its own, before it saves one, and after."""
    metrics = [tfm.EnvironmentSteps(), tfm.AverageEpisodeLengthMetric(buffer_size=None)]
    metrics = tfm.MetricSet(metrics) if as_set else metrics
    checkpoint = tf.train.Checkpoint(metrics=metrics)
    with tfm.EpisodeLog(folder / "episodes.csv") as log:
        driver = tfm.Driver(Paying(number, length), None, metrics, episode_log=log)
        if before:
            driver.run(before)
        checkpoint.restore(tf.train.latest_checkpoint(folder))
        if resumes:
            log.resume(next(iter(metrics)).result())
        driver.run(saved)
        checkpoint.save(folder / "ckpt")
        if after:
            driver.run(after)
    return [metric.result() for metric in metrics]


@program
def writes_episodes(folder, number, first_step, crashes_at=None):
    """Writes two episodes after each iteration, to a log that no checkpoint is handed."""

    def write(at):
        if at >= first_step:
            log.write_episodes([at] * 2, [0, 1], [number] * 2, [1, 1])

    with contextlib.suppress(Crash), tfm.EpisodeLog(folder / "episodes.csv") as log:
        loop(folder / "ckpt", [], 90, after=write, crashes_at=crashes_at)


@program
def evaluates(folder, number, iterations, crashes=False, every=20, ckpt="ckpt", first=False):
    """An evaluation of one episode has the episode log."""
    with tfm.EpisodeLog(folder / "episodes.csv") as log, tfm.StatsReporter("train", []) as reporter:
        arguments = reporter, Paying(number, 50), None, 1, tfm.Schedule(steps=every)
        callbacks = [tfm.EvaluationCallback(*arguments, episode_log=log, first_and_last=first)]
        callbacks += [tfm.CheckpointCallback(folder / ckpt, {}, EVERY_30)] if ckpt else []
        attempt(callbacks, iterations, lambda _: None, crashes)


@program
def samples(folder, number, iterations, crashes=False, ckpt="ckpt", warm_up=0):
    """Logs a sample in each iteration. Returns the best reward that it knows at the start."""
    with tfm.BestRewardCallback(inputs=lambda row: row.action, path=folder / "a.csv") as best:
        known, driver = best.best_reward, tfm.Driver(Paying(number, 1), None, [best])
        if warm_up:
            driver.run(warm_up)
        saver = tfm.CheckpointCallback(folder / ckpt, {}, EVERY_30, logs=[best])
        attempt([saver], iterations, lambda _: driver.run(1), crashes)
    return known


@step
def damage(stage, name, lines=0):
    """Keeps only the first lines of a file."""
    path = stage.folder / name
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:lines]))


@step
def move(stage, name, to):
    (stage.folder / name).rename(stage.folder / to)


@step
def has_reports(stage, expected, inside=""):
    """In every format, as we, pandas and TensorBoard read it, and as the folder loads."""
    assert_history(stage.folder / inside, expected)
    assert read_events(stage.folder / inside / "events" / "train")["by"] == expected


@step
def has_stat(stage, key, expected, names=STATS_LOGS):
    assert [history(stage.folder / name, key) for name in names] == [expected] * len(names)


@step
def has_episodes(stage, expected, inside=""):
    path = stage.folder / inside / "episodes.csv"
    assert history(path, "return") == as_others_read(path, "return") == expected


@step
def has_samples(stage, rewards):
    path, expected = stage.folder / "a.csv", list(enumerate(rewards, 1))
    assert history(path, "reward") == as_others_read(path, "reward") == expected


@step
def has_moved(stage, key, *expected):
    """The rows of each file in `earlier/`, which loads by its name."""
    assert sorted(history(path, key) for path in stage.folder.rglob("earlier/[!.]*")) == list(
        expected
    )


@step
def has_labels(stage, first, later):
    """`later` has the step after which each further label held."""
    expected = {"args/seed": 7, "args/label": first}
    expected |= {f"args/label after step {at}": label for at, label in later.items()}
    for name in ("run.jsonl", "events"):
        assert load(stage.folder / name).properties == expected


@step
def gave(stage, expected):
    """What the last start returned."""
    assert stage.result == expected


@step
def warned_once(stage, text):
    assert sum(text in message for message in stage.warnings()) == 1
