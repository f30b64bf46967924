"""Evaluating the policy as it learns."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from absl import logging

from tfmetrics.collect.envs.base import Options
from tfmetrics.collect.envs.inspection import Camera
from tfmetrics.collect.envs.policies import Policy
from tfmetrics.collect.episode_feed import EpisodeWriter
from tfmetrics.collect.evaluation import Evaluation
from tfmetrics.collect.observers import ObserversArgument, listed
from tfmetrics.config import configurable, instance_of
from tfmetrics.engine import builtins_in
from tfmetrics.metrics.presets import MaxReturnMetric
from tfmetrics.report.arguments import check_name
from tfmetrics.report.media import VideoEncoder, as_picture, import_pyav
from tfmetrics.report.pending import entries_of
from tfmetrics.report.reading import read_metrics
from tfmetrics.report.reporter import StatsReporter
from tfmetrics.report.summary import Aggregation, StatsSummary
from tfmetrics.report.writers.episode_log import EpisodeLog
from tfmetrics.runtime.distribute import is_chief
from tfmetrics.training.callbacks.base import Callback, Stage
from tfmetrics.training.callbacks.objective import objectives_of
from tfmetrics.training.callbacks.state import RunState, Schedule

_ZERO_SUM_REMEDY = (
    "so it cannot tell which weights are best. To rank by one agent, give evaluate_every "
    'metrics=[GroupedMetric(AverageReturnMetric(), env.possible_agents, by="agent")], and the Run '
    'best_key="eval/AverageReturnByGroup/<agent>". To rank by the mean all the same, name it as '
    "best_key."
)


class ScheduledEvaluation(Callback):
    """Decides when to evaluate. A subclass's `_evaluate` gives its results to `_record_score`."""

    reporter: StatsReporter
    hook_stage = Stage.EVALUATE

    def __init__(
        self, reporter: StatsReporter, every: Schedule, prefix: str, first_and_last: bool
    ) -> None:
        check_name(prefix, "prefix")
        self.reporter, self.prefix = instance_of(StatsReporter, "reporter", reporter), prefix
        self._every, self._first_and_last = instance_of(Schedule, "every", every), first_and_last
        self._evaluated_after: int | None = None  # The number of iterations at the last one.

    def on_run_begin(self, state: RunState) -> None:
        is_first = not state.iterations and self._evaluated_after is None
        self._evaluate_if(self._first_and_last and is_first, state)

    def on_iteration_end(self, state: RunState) -> None:
        is_last = state.num_steps is not None and state.step >= state.num_steps
        self._evaluate_if(self._every.is_due(state) or (self._first_and_last and is_last), state)

    def on_run_end(self, state: RunState) -> None:
        is_new = self._evaluated_after != state.iterations
        self._evaluate_if(self._first_and_last and is_new and not state.interrupted_by, state)

    def get_state(self) -> dict[str, Any]:
        return {"evaluated_after": self._evaluated_after} if self._first_and_last else {}

    def set_state(self, saved: dict[str, Any]) -> None:
        self._evaluated_after = saved.get("evaluated_after")

    def _evaluate_if(self, is_due: bool, state: RunState) -> None:
        if is_due:
            self._evaluate(state)
            self._evaluated_after = state.iterations

    def _evaluate(self, state: RunState) -> None:
        raise NotImplementedError

    def _record_score(self, key: str, score: float, state: RunState) -> None:
        if key in state.scores:
            raise ValueError(f"Two callbacks produce the key {key!r}. Change one's prefix.")
        self.reporter.set_stat(key, score)
        state.scores[key] = score


class FunctionEvaluation(ScheduledEvaluation):
    """Records the mean of each value in the dict that `function` returns, under `<prefix>/`."""

    def __init__(
        self,
        reporter: StatsReporter,
        function: Callable[[], Mapping[str, object]],
        every: Schedule,
        prefix: str,
    ) -> None:
        super().__init__(reporter, every, prefix, first_and_last=True)
        self._function = function

    def _evaluate(self, state: RunState) -> None:
        results = self._function()
        if not isinstance(results, Mapping):
            raise ValueError(
                "The function of evaluate_every must return a dict, such as "
                f'{{"AverageReturn": 9.5}}, but returned {results!r}.'
            )
        means: dict[str, StatsSummary] = {}  # A list of arrays gives several entries for one key.
        for entry in entries_of(self.prefix, results, Aggregation.AVERAGE, self.reporter.seeds):
            means[entry.key] = means.get(entry.key, StatsSummary()).merge(entry.summary())
        for key, mean in means.items():
            if mean.num:
                self._record_score(key, mean.value, state)
            if mean.seeds is not None:
                self.reporter.set_stat(key, mean.seeds)


@configurable
class EvaluationCallback(ScheduledEvaluation):
    """Calls `evaluate` on a schedule, and records each result as the stat `<prefix>/<metric>`.

    Early stopping and `best_key` can follow these keys.

    Args:
        reporter: The `StatsReporter` to record in.
        env: The evaluation environment, as for `evaluate`.
        policy: As for `evaluate`.
        num_episodes: The least number of episodes in each evaluation.
        every: The `Schedule` of the evaluations.
        metrics: As for `evaluate`.
        seed: With a seed, every evaluation starts from the same states.
        prefix: The start of each key. Two evaluations of the same metric need different prefixes.
        reward_key: As for `evaluate`.
        terminated_key: As for `evaluate`.
        autoreset: As for `evaluate`.
        agents: As for `evaluate`.
        as_given: As for `evaluate`.
        max_episode_steps: As for `evaluate`.
        observers: As for `evaluate`.
        episode_log: An `EpisodeLog` for the evaluation episodes. Its rows have the step of the
            training run, and a resume rewinds it.
        video: Whether to film the first environment's first episode, as `<prefix>/video`. It needs
            the `video` extra, and `env` needs `render_mode="rgb_array"`. If rendering fails later,
            there is a warning and no video.
        first_and_last: Whether to also evaluate before the first iteration and after the last.
            There is no last evaluation after a signal or an error, since the run is not over.
        training_envs: A function that gives the environments now being trained in. Observations
            are normalised by the first of them that has a normaliser, as `Run.evaluate_every` says.

    Attributes:
        metrics: The list of metrics that each evaluation copies.
        measures_beneath: As for `RecordMetrics`.
    """

    def __init__(
        self,
        reporter: StatsReporter,
        env: object,
        policy: Policy | None,
        num_episodes: int,
        every: Schedule,
        *,
        metrics: object = None,
        seed: int | None = None,
        prefix: str = "eval",
        reward_key: str | None = None,
        terminated_key: str | None = None,
        autoreset: str | None = None,
        agents: str = "each",
        as_given: bool = False,
        max_episode_steps: int | None = None,
        observers: ObserversArgument = (),
        episode_log: EpisodeWriter | None = None,
        video: bool = False,
        first_and_last: bool = False,
        training_envs: Callable[[], Sequence[object]] = tuple,
    ) -> None:
        # Checked here, since the first evaluation may be hours away.
        options = Options(reward_key, terminated_key, autoreset, agents, as_given)
        self._evaluation = Evaluation(
            env, policy, num_episodes, metrics, options, max_episode_steps
        )
        self._seed, self._observers, self.episode_log = seed, listed(observers), episode_log
        self._evaluation.check(self._observers, episode_log)
        self.measures_beneath = self._evaluation.measures_beneath
        super().__init__(reporter, every, prefix, first_and_last)
        self.metrics, self._has_resumed = self._evaluation.metrics, False
        self._mean_of_agents: str | None = None  # The default `best_key`, if it is that.
        self._is_chief = is_chief()
        self._camera = Camera(env) if video else None
        self._training_envs = training_envs
        if video:
            import_pyav()
            as_picture(self._evaluation.first_frame(seed), "What env renders")

    def get_state(self) -> dict[str, Any]:
        # A metric is absent until its info key has come, so a resume must know that it has.
        states = (each.state for each in builtins_in(self.metrics))
        names = [each.name for each in states if each.key and each.key.was_seen]
        return super().get_state() | ({"have_keys": names} if names else {})

    def set_state(self, saved: dict[str, Any]) -> None:
        super().set_state(saved)
        for each in builtins_in(self.metrics):
            if each.state.key and each.name in saved.get("have_keys", ()):
                each.state.key.was_seen = True

    def __enter__(self) -> "EvaluationCallback":
        self._evaluation.normalise_like(self._training_envs())  # To refuse before the run begins.
        return self

    def logs_to_rewind(self) -> list[object]:
        return [log for log in (self.reporter, self.episode_log) if log is not None]

    def expected_scores(self, state: RunState) -> dict[str, str | None]:
        return {f"{self.prefix}/{metric.name}": None for metric in self.metrics}

    def on_run_begin(self, state: RunState) -> None:
        self._has_resumed = False
        for _, objective in objectives_of(state.callbacks):
            is_ours = objective.key in self.expected_scores(state)
            if is_ours and objective.is_default and self._evaluation.is_game:
                self._mean_of_agents = objective.key
        super().on_run_begin(state)

    def on_iteration_begin(self, state: RunState) -> None:
        # Only now, since the program may set the step from a checkpoint of its own.
        if not self._has_resumed and isinstance(self.episode_log, EpisodeLog):
            self.episode_log.resume(state.step)
        self._has_resumed = True

    def _evaluate(self, state: RunState) -> None:
        self.on_iteration_begin(state)  # The first evaluation precedes any iteration.
        of_agents = self._mean_of_agents
        highest = [MaxReturnMetric(batch_size=None, buffer_size=None)] if of_agents else []
        arguments = self._seed, self._observers + listed(highest), self.episode_log, state.step
        try:
            self._evaluation.normalise_like(self._training_envs())
        except ValueError as error:  # A curriculum has moved on to other observations.
            logging.warning("There is no evaluation at step %d. %s", state.step, error)
            return
        if self._camera is None or not self._is_chief:
            results, is_valid = self._evaluation.measure(*arguments)
        else:
            with contextlib.closing(_EvaluationVideo(self._camera)) as video:
                results, is_valid = self._evaluation.measure(*arguments, video.add_frame)
                video.add_to(self.reporter, f"{self.prefix}/video")
        if not is_valid:
            return
        for reading in read_metrics(results):
            key = f"{self.prefix}/{reading.key}"
            if reading.is_histogram:
                self.reporter.add_stat(key, reading.values, Aggregation.HISTOGRAM)
            else:
                self._record_score(key, float(reading.values), state)
        mean = state.scores.get(of_agents or "", math.nan)
        if of_agents and abs(mean) < 1e-6 * float(highest[0].result()):
            if not state.iterations:
                raise ValueError(
                    f"The agents' returns cancel out in {of_agents}, {_ZERO_SUM_REMEDY}"
                )
            state.scores[of_agents] = 0.0  # Or rounding errors would choose the best weights.


class _EvaluationVideo:
    """The video of one evaluation. After an error it warns, and films no more."""

    def __init__(self, camera: Camera) -> None:
        self._camera, self._encoder = camera, contextlib.ExitStack()
        self._video: VideoEncoder | None = None
        with self._or_no_video():
            self._video = self._encoder.enter_context(VideoEncoder(camera.fps, "what env renders"))

    def add_frame(self) -> None:
        if self._video is not None:
            with self._or_no_video():
                self._video.add(self._camera.frame())

    def add_to(self, reporter: StatsReporter, key: str) -> None:
        if self._video is not None:
            with self._or_no_video():
                reporter.__pipeline__.pending.add_media(key, self._video.finish())

    def close(self) -> None:
        with self._or_no_video():
            self._encoder.close()

    @contextlib.contextmanager
    def _or_no_video(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._video = None
            logging.warning("This evaluation has no video, since filming failed with %r.", error)
