"""A complete training run in one folder."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import EllipsisType, TracebackType
from typing import Any, TypeVar

import tensorflow as tf
from absl import logging

from tfmetrics.collect.envs.policies import Policy
from tfmetrics.collect.record import RecordMetrics
from tfmetrics.config import configurable, flag_or_none, positive_int
from tfmetrics.metrics.presets import AverageReturnMetric
from tfmetrics.report.workers import Workers
from tfmetrics.report.writers.base import Writer
from tfmetrics.training.callbacks.base import Callback, set_state_from_json
from tfmetrics.training.callbacks.evaluation import EvaluationCallback, FunctionEvaluation
from tfmetrics.training.callbacks.loop import CallbackManager
from tfmetrics.training.callbacks.progress import ProgressBar
from tfmetrics.training.callbacks.reporting import ReportCallback, TimeCallback
from tfmetrics.training.callbacks.state import Schedule
from tfmetrics.training.callbacks.termination import TERMINATION
from tfmetrics.training.checkpoints import run_checkpoint
from tfmetrics.training.checkpoints.callback import CheckpointCallback
from tfmetrics.training.checkpoints.user_state import UserState
from tfmetrics.training.environments import TrainingEnvironments
from tfmetrics.training.run_folder import RunFolder
from tfmetrics.training.run_metrics import RunCounts, RunEpisodes, run_metrics
from tfmetrics.training.stored_config import RunConfig, StoredConfig

_MANY_EMPTY_ITERATIONS = 20

_T = TypeVar("_T")


@configurable
class Run:
    """Records, reports, evaluates, saves and resumes a training run, all in one folder.

        with Run("runs/ppo", num_steps=1_000_000, config=args, save={"agent": agent}) as run:
            env = run.record(env)
            for step in run:  # Resumes first, if it can.
                run.log(loss=agent.learn(collect(env, agent)))

    The loop gives the step at which each iteration begins. Steps taken before the loop count in a
    new run, and are discarded by a resume. A run with `num_steps` warns if it has counted no step
    in 20 iterations. SIGTERM or Ctrl-C ends the loop after the current iteration, and the program
    at the end of the `with` block. `CallbackManager` says what is saved then, and after an error.

    With several workers, make it in the strategy's scope on each, with one folder that all can
    read. Evaluation results, videos and the saved normalisers are the chief's.

    Args:
        folder: A path, or with the `cloud` extra an fsspec URL such as "s3://bucket/run".
        num_steps: The loop ends at this many environment steps, counting those before a resume.
            Without it, end the loop with `break`.
        config: The run's settings, as a dict, a dataclass, an `argparse.Namespace` or text. They go
            into `config.json`, the logs and every checkpoint, with secrets masked. A resume with
            other values is refused. Objects among them are compared by their `str`.
        save: What to save in checkpoints, as a dict by name: models, optimisers, arrays, and
            anything else that `CheckpointCallback` takes as `trackables`.
        metrics: A list of metrics to add to the defaults, which are `EnvironmentSteps`,
            `NumberOfEpisodes`, and the mean return and length since the last report. A metric with
            the name of a default replaces it. A `MetricSet` replaces them all, and must have the
            two counters.
        writers: Writers to add to the console, JSONL and TensorBoard.
        callbacks: Callbacks to add. Your own act after the evaluations and before the report.
        best_key: The key whose value ranks checkpoints, as for `CheckpointCallback`. By default,
            the mean return of the first `evaluate_every`, which is refused if the agents' returns
            cancel out in its first evaluation.
        mode: "max" if a higher value of `best_key` is better, or "min".
        resume_from: "best", or the local path of a checkpoint or of another run. By default, the
            newest checkpoint in `folder`. A restart of the same program continues from the newest.
        may_change: The keys of `config` that may differ at a resume. Write a nested key as
            "optimiser.rate".
        report_every: A number of steps or a `Schedule`. By default, every 10 seconds.
        save_every: A number of steps or a `Schedule`. By default, every 10 minutes.
        keep_last: How many of the newest checkpoints to keep, beside the best.
        keep_every: A number of steps. A checkpoint is saved at each multiple, and kept for good.
        newest_only: Names in `save`, such as a replay buffer's, to keep only in the newest
            checkpoint.
        seeds: The number of independent agents in one batch, each with an equal block of its
            environments. Every metric then has a value for each seed, as does a stat or a result
            of an evaluation function whose first axis has this length. Steps count one seed's. The
            log tools read that many runs, and all else follows the mean.
        episodes: Whether `episodes.csv` gets a row for each episode. By default it does, except for
            the steps that XLA compiles, which it would slow down.

    Attributes:
        metrics: The `MetricSet` from which the run counts its steps. Any driver or graph may update
            it. `episodes.csv` gets its episodes twice a second and at each save, and says so if
            it lacks any, such as those of replicas.
        reporter: The `StatsReporter`, for other aggregations, images, videos and actors' snapshots.
        callbacks: The list of added callbacks. Append to it before the loop, if a callback needs
            `reporter`.
        folder: The local folder. For a URL, this is a working copy under
            `$XDG_CACHE_HOME/tfmetrics` or `~/.cache/tfmetrics`, which lasts as long as this object,
            as do the paths in `best`. Files that you write there inside the `with` block are
            uploaded too.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        num_steps: int | None = None,
        *,
        config: object = None,
        save: Mapping[str, object] | None = None,
        metrics: object = (),
        writers: Iterable[Writer] = (),
        callbacks: Iterable[Callback] = (),
        best_key: str | None = None,
        mode: str = "max",
        resume_from: str | os.PathLike[str] | None = None,
        may_change: Iterable[str] = (),
        report_every: int | Schedule | None = None,
        save_every: int | Schedule | None = None,
        keep_last: int = 3,
        keep_every: int | None = None,
        newest_only: Iterable[str] = (),
        seeds: int | None = None,
        episodes: bool | None = None,
    ) -> None:
        self._num_steps = None if num_steps is None else positive_int("num_steps", num_steps)
        self._report_every = _schedule("report_every", report_every, seconds=10)
        self._save_every = _schedule("save_every", save_every, seconds=600)
        self._config, self._save = RunConfig(config, may_change), {} if save is None else save
        self._state = UserState(self._save, newest_only)  # What changes from here on is saved.
        self._keep_last = positive_int("keep_last", keep_last)
        self._keep_every = None if keep_every is None else positive_int("keep_every", keep_every)
        self._best_key, self._mode, self._resume_from = best_key, mode, resume_from
        self.callbacks, self.metrics = _listed("callbacks", callbacks), run_metrics(metrics, seeds)
        episodes = flag_or_none("episodes", episodes)
        self._counts = RunCounts(self.metrics)
        self._workers = Workers("Run")
        self._strategy = tf.distribute.get_strategy() if tf.distribute.has_strategy() else None
        self._environments = TrainingEnvironments()
        self._evaluations: list[Callback] = []
        self._mean_returns: list[str] = []  # The evaluations' keys, in the order of the calls.
        self._loop: CallbackManager | None = None
        self._checkpoints: CheckpointCallback | None = None
        self._is_entered = self._in_iteration = self._is_in_body = self._has_finished = False
        with contextlib.ExitStack() as resources:
            # It ends last, so that a signal waits for the logs and the upload.
            self._signals = resources.enter_context(contextlib.ExitStack())
            writers = _listed("writers", writers)
            self._files = RunFolder(folder, resume_from, self._workers, resources)
            self.folder, saved = self._files.path, self._files.saved
            if saved and (stored := saved.state_of(StoredConfig)):
                self._state.changed_settings = self._config.check_against(stored["text"])
            self._status, self.reporter, self._episode_log = self._files.open_logs(
                self.metrics, writers, self._num_steps
            )
            self.reporter.__pipeline__.metrics.show_reward_per_step(True)
            self._episodes = RunEpisodes(
                self._episode_log, self.metrics, self._counts, episodes, bool(saved)
            )
            resources.callback(self._episodes.close)
            self._looping = resources.enter_context(contextlib.ExitStack())
            self._resources = resources.pop_all()

    @property
    def step(self) -> int:
        """The steps up to the last iteration or, before the loop, the step to resume at."""
        if self._loop is not None:
            return self._loop.state.step
        return self._files.saved.counts.step if self._files.saved else 0

    @property
    def state(self) -> str:
        """As in status.json: "running", then "finished", "stopped", "preempted" or "failed".

        A run is stopped if `break`, a callback or Ctrl-C ends it before `num_steps`, and preempted
        if SIGTERM does.
        """
        return self._status.state

    @property
    def best(self) -> list[tuple[str, float]]:
        """A list with `(path, value of best_key)` of the best checkpoint, if there is one yet."""
        return [] if self._checkpoints is None else self._checkpoints.best

    def record(self, env: object, **options: Any) -> Any:
        """Wraps a training environment so that its steps update the run's metrics.

        The statistics of Gymnasium's and Stable-Baselines3's normalisers inside `env` are saved in
        checkpoints. Those that you wrap around the result are not, so record the outermost wrapper.

        A curriculum may call this in the loop. The new environment takes the place of any that is
        not stepped again: evaluations use its statistics, and a resume gives them to the
        environment recorded before the loop, and to the one recorded in the first iteration.

        Args:
            env: Any environment that `RecordMetrics` takes.
            **options: Further keywords of `RecordMetrics`.

        Returns:
            A `RecordMetrics` to use in place of `env`.
        """
        recorded = RecordMetrics(env, self.metrics, **options)
        self._environments.add(env)
        if recorded.adapter.knows_only_returns:
            self.reporter.__pipeline__.metrics.show_reward_per_step(False)
        self._status.note_wrappers("train", recorded.measures_beneath)
        return recorded

    def evaluate_every(
        self,
        every: int | Schedule,
        env: object,
        policy: Policy | EllipsisType | None = ...,
        num_episodes: int = 10,
        **options: Any,
    ) -> None:
        """Evaluates the policy before training, on a schedule and at the end.

        Call this before the loop. Observations are normalised with the training environment's
        statistics, which are frozen meanwhile. If `env` has a normaliser, it borrows those
        statistics. `env` needs none if the last wrapper to change observations in training is
        Gymnasium's `NormalizeObservation`. Otherwise give both environments the same wrappers.

        `evaluate_every(every, function)` calls a function of your own, such as a `tf.function`,
        with no arguments. It returns a dict of numbers or arrays, whose means are logged as
        `eval/<its key>`. The key "AverageReturn" is the default `best_key`. Of the options, it
        takes only `prefix`.

        Args:
            every: A number of steps or a `Schedule`.
            env: The evaluation environment, as for `evaluate`, or the function.
            policy: As for `evaluate`. Leave it out for a function.
            num_episodes: The least number of episodes in each evaluation.
            **options: Further keywords of `EvaluationCallback`, such as `video=True`, `seed`, and a
                `prefix` to tell several evaluations apart.
        """
        if self._loop is not None:
            raise ValueError("You must call evaluate_every before the loop, which has begun.")
        schedule = _schedule("every", every)
        if policy is ...:
            prefix = options.pop("prefix", "eval")
            if options or not callable(env):
                raise ValueError(
                    "Give evaluate_every an environment and a policy, which may be None, or else "
                    "only a function and perhaps a prefix."
                )
            self._evaluations.append(FunctionEvaluation(self.reporter, env, schedule, prefix))
            self._mean_returns.append(f"{prefix}/AverageReturn")
            return
        options = {"first_and_last": True, "training_envs": self._training_envs, **options}
        added = EvaluationCallback(self.reporter, env, policy, num_episodes, schedule, **options)
        self._evaluations.append(added)
        means = (each for each in added.metrics if isinstance(each, AverageReturnMetric))
        self._mean_returns += [f"{added.prefix}/{metric.name}" for metric in means]
        self._status.note_wrappers(added.prefix, added.measures_beneath)

    def log(self, stats: Mapping[str, object] | None = None, /, **named: object) -> None:
        """Records values, whose means go into the next report. It works in a `tf.function` too.

        NaN and infinity are logged like any other value.

        Args:
            stats: A dict of values by key, for keys that cannot be keywords.
            **named: Numbers, arrays, or dicts of those, as for `StatsReporter.add_stat`.
        """
        if not isinstance(stats, Mapping | None):
            raise ValueError(f"log takes keywords, as in log(loss=1), or a dict, not {stats!r}.")
        for key, value in {**(stats or {}), **named}.items():
            self.reporter.add_stat(key, value)

    def load_best(self) -> float:
        """Loads `save` and the normalisers from the best checkpoint. Call it after the loop.

        No file changes, so a later resume still continues from the newest checkpoint.

        Returns:
            That checkpoint's value of `best_key`.
        """
        if not self._has_finished:
            if self._loop is None or self._is_in_body:
                raise ValueError(
                    'Call load_best after the loop. To train from there, use resume_from="best". '
                    "Another program can load it with tfmetrics.restore."
                )
            self._finish()  # A `break` has left the loop.
        if not self.best:
            raise ValueError(
                "There is no best checkpoint. Give the Run a best_key, or call evaluate_every "
                'before the loop. A function there must return the key "AverageReturn".'
            )
        path, score = self.best[0]
        saved = run_checkpoint.read(Path(path))
        self._state.go_back(Path(path), exclude=saved.newest_only)
        if statistics := saved.state_of(TrainingEnvironments):
            set_state_from_json(self._environments, statistics)
        return score

    def __enter__(self) -> "Run":
        if self._is_entered or self._has_finished:
            raise ValueError("This Run has been entered before; make another to resume it.")
        self._is_entered = True
        self._status.enter()
        return self

    def __iter__(self) -> Iterator[int]:
        """Resumes if it can, and then yields the step at which each iteration begins."""
        if not self._is_entered:
            raise ValueError("Loop over a Run inside its block: `with Run(...) as run:`.")
        loop = self._loop or self._begin()
        self._end_iteration()  # A `break` may have left an earlier loop's iteration open.
        while not self._has_finished and loop.begin_iteration():
            self._in_iteration = self._is_in_body = True
            try:
                yield loop.state.step
            finally:  # Also after a `break`.
                self._is_in_body = False
            self._end_iteration()
        self._finish()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._is_entered, self._has_finished = False, True
        if error is not None:  # The loop decides whether its iteration can be kept.
            self._resources.__exit__(kind, error, traceback)
            return
        with self._resources:
            self._end_iteration()

    def _begin(self) -> CallbackManager:
        best_key = self._best_key or next(iter(self._mean_returns), None)
        with self._strategy.scope() if self._strategy else contextlib.nullcontext():
            self._checkpoints = CheckpointCallback(
                self._files.checkpoints,
                self._state,
                self._save_every,
                keep_last=self._keep_last,
                keep_every=self._keep_every,
                best_key=best_key,
                mode=self._mode,
                resume_from=self._resume_from,
                logs=[self._episode_log],
            )
            if self._checkpoints.objective is not None:
                self._checkpoints.objective.is_default = not self._best_key
            callbacks = [
                StoredConfig(self._config, self.reporter, self._files.config_file),
                self._environments,
                self._counts,
                TimeCallback(self.reporter),
                *self._evaluations,
                *self.callbacks,
                ReportCallback(self.reporter, self._report_every),
                ProgressBar(self.reporter, self._workers),
                self._checkpoints,
            ]
            loop = CallbackManager(callbacks, num_steps=self._num_steps)
        loop.count_unfinished = self._counts.take
        self._signals.enter_context(TERMINATION.deferred())
        self._looping.push(self._status.end)  # The rest of the `with` block may take long.
        self._loop = self._looping.enter_context(loop)
        self._status.begin(loop.state)
        if self._checkpoints.has_resumed:  # Or else the steps before the loop count too.
            self._counts.resume()
        self._episodes.begin()
        if self._files.is_new_in_store:  # Another run's store waits for an iteration.
            self._push()
        return loop

    def _training_envs(self) -> list[object]:
        return [*self._environments.in_use(), *self._save.values()]

    def _end_iteration(self) -> None:
        if not (self._loop and self._in_iteration):
            return
        self._in_iteration, state = False, self._loop.state
        try:
            steps, episodes = self._counts.take()
            self._episodes.end_iteration(episodes)
            self._loop.end_iteration(steps, episodes)
            self._push()
        except BaseException:  # The run is over, even if the caller catches it.
            self._has_finished = True
            self._looping.__exit__(*sys.exc_info())
            raise
        # No error, since a learner may wait for its actors, or train on a dataset first.
        if self._num_steps and not state.step and state.iterations == _MANY_EMPTY_ITERATIONS:
            logging.warning(
                "The run has counted no step in %d iterations, and ends only at num_steps. If you "
                "have taken steps, step the environment that run.record returns, or give "
                "run.metrics to your driver.",
                state.iterations,
            )

    def _finish(self) -> None:
        """Ends the loop, with its last evaluation, report and save."""
        self._end_iteration()
        self._has_finished = True
        self._looping.close()
        self._push()  # The rest of the `with` block may take long, or be killed.

    def _push(self) -> None:
        if self._loop and self._checkpoints:
            self._files.push(bool(self._loop.state.scores), self._checkpoints.num_saves)


def _schedule(argument: str, every: int | Schedule | None, seconds: float = 0) -> Schedule:
    if every is None and seconds:
        return Schedule(seconds=seconds)
    return every if isinstance(every, Schedule) else Schedule(steps=positive_int(argument, every))


def _listed(argument: str, values: Iterable[_T]) -> list[_T]:
    if not isinstance(values, Iterable):
        raise ValueError(f"{argument} must be a list, but is {values!r}.")
    return list(values)
