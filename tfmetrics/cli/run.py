"""Steps a Gymnasium environment and logs its metrics. tfmetrics_logs/cli/ has the flags."""

import argparse
import contextlib
import itertools
import pathlib
import tempfile
import time
import tokenize
from collections.abc import Callable

import gin
import gymnasium as gym
import numpy as np
import tensorflow as tf
import tqdm
from absl import flags, logging

from tfmetrics.collect.driver import Driver
from tfmetrics.collect.envs.inspection import is_from
from tfmetrics.collect.envs.policies import Policy
from tfmetrics.config import positive_int, within_memory_limit
from tfmetrics.metrics.metric_set import MetricSet
from tfmetrics.metrics.presets import default_metrics
from tfmetrics.report.reading import log_metrics, result_lines
from tfmetrics.report.reporter import StatsReporter
from tfmetrics.report.writers.base import Writer
from tfmetrics.report.writers.episode_log import EpisodeLog
from tfmetrics.report.writers.file_writers import JsonlWriter
from tfmetrics.report.writers.tensorboard_writer import TensorBoardWriter
from tfmetrics_logs.files.replace import naming_errors

_NUM_REPORTS = 100
_REPORTS_PER_LOG = 20
_CATEGORY, _STATS, _EPISODES, _CONFIG = "run", "stats.jsonl", "episodes.csv", "config.gin"


def main(args: argparse.Namespace) -> None:
    within_memory_limit("--num_envs", args.num_envs, 8)
    positive_int("--steps", args.steps)
    if args.seed < 0:
        raise ValueError(f"--seed must not be negative, but is {args.seed}.")
    if args.logdir is not None and args.logdir.exists() and not args.logdir.is_dir():
        raise ValueError(f"--logdir must be a folder, but {args.logdir} is a file.")
    _show_absl_info()
    metrics = _configured_metrics(args.gin_file, args.gin_param)
    with contextlib.ExitStack() as resources:
        env = resources.enter_context(contextlib.closing(_make_env(args.env, args.num_envs)))
        policy = None if args.policy is None else load_policy(args.policy, env)
        reporter = episode_log = None
        if args.logdir is not None:
            reporter = resources.enter_context(_reporter(args.logdir, metrics))
            episode_log = resources.enter_context(EpisodeLog(args.logdir / _EPISODES))
        driver = Driver(env, policy, [metrics], seed=args.seed, episode_log=episode_log)
        start = time.perf_counter()
        steps, episodes = _drive(driver, args.steps, metrics, reporter)
        seconds = time.perf_counter() - start
    print(f"{args.env}: {steps:,} steps and {episodes:,} episodes in {seconds:.1f} s")
    for line in result_lines(metrics):
        print(f"  {line}")


def _drive(
    driver: Driver, num_steps: int, metrics: MetricSet, reporter: StatsReporter | None
) -> tuple[int, int]:
    """Returns the numbers of steps taken and of episodes finished."""
    steps = episodes = logged_steps = 0
    with tqdm.tqdm(total=num_steps, unit="step", disable=None, leave=False) as bar:
        for report in range(1, _NUM_REPORTS + 1):
            wanted = num_steps * report // _NUM_REPORTS - steps
            if wanted > 0:
                collected = driver.run(num_steps=wanted)
                steps, episodes = steps + collected.steps, episodes + collected.episodes
                bar.update(min(steps, num_steps) - bar.n)
                if reporter is not None:
                    reporter.write_stats(steps)
            if report % _REPORTS_PER_LOG == 0 and steps > logged_steps:
                logged_steps = steps
                with bar.external_write_mode():
                    log_metrics(metrics, prefix=f"step {steps}")
    return steps, episodes


def _show_absl_info() -> None:
    flags.FLAGS.mark_as_parsed()  # Or absl warns that it logs before its flags are parsed.
    logging.use_absl_handler()
    logging.set_verbosity(logging.INFO)


def _configured_metrics(files: list[str], bindings: list[str]) -> MetricSet:
    try:
        gin.parse_config_files_and_bindings(files, bindings, finalize_config=False)
    except RecursionError:
        raise ValueError(
            f"Bad gin configuration: the files {files} include each other in a circle. Remove one "
            "of the includes."
        ) from None
    except (ValueError, SyntaxError, tokenize.TokenError) as error:
        raise ValueError(
            f"Bad gin configuration: {error} Bindings look like "
            "`tfmetrics.AverageReturnMetric.buffer_size = 100`."
        ) from error
    try:
        if "metrics" in gin.get_bindings(MetricSet, resolve_references=False):
            return MetricSet()  # type: ignore[call-arg]
        return MetricSet(default_metrics())
    except RecursionError:
        raise ValueError("Bad gin configuration: a macro or a reference leads to itself.") from None
    except TypeError as error:
        raise ValueError(f"Bad gin configuration: {error}") from error


def _make_env(env_id: str, num_envs: int) -> gym.vector.VectorEnv:
    try:
        env = gym.make_vec(env_id, num_envs)
    except gym.error.Error as error:
        raise ValueError(
            f"Cannot make --env {env_id}: {error} `gymnasium.pprint_registry()` lists the ids."
        ) from error
    if is_from(env, "ale_py"):  # It clips rewards by default, and discards the originals.
        env.close()
        return gym.make_vec(env_id, num_envs, reward_clipping=False)
    return env


def _reporter(logdir: pathlib.Path, metrics: MetricSet) -> StatsReporter:
    with naming_errors(logdir):  # Or each writer would fail with a traceback of its own.
        logdir.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=logdir).close()
    _move_earlier_run_aside(logdir)
    writers: list[Writer] = [TensorBoardWriter(logdir), JsonlWriter(logdir / _STATS)]
    reporter = StatsReporter(_CATEGORY, writers, metrics, is_training=False)
    config = gin.operative_config_str()
    (logdir / _CONFIG).write_text(config, encoding="utf-8")
    reporter.add_property("gin", config)
    return reporter


def _move_earlier_run_aside(logdir: pathlib.Path) -> None:
    """Appending to its logs would pass for a resume, and mix the two runs."""
    if not (logdir / _EPISODES).exists() or not (logdir / _CONFIG).exists():
        return
    with EpisodeLog(logdir / _EPISODES) as log:
        log.open()  # Raises if that run is still going.
    aside = next(p for n in itertools.count(1) if not (p := logdir / f"earlier-{n}").exists())
    aside.mkdir()
    for name in (_CATEGORY, _STATS, _EPISODES, _CONFIG):
        if (logdir / name).exists():
            (logdir / name).rename(aside / name)
    logging.warning("Moved the logs of an earlier run to %s.", aside)


def load_policy(path: pathlib.Path, env: gym.vector.VectorEnv) -> Policy:
    """The Keras file or SavedModel at `path`, which maps `[B, ...]` observations to one tensor.

    For a discrete action that is a value for each action, of which the highest is taken, or the
    integer action itself. For any other it is the action, clipped to a box's bounds.
    """
    if not path.exists():
        raise ValueError(f"--policy {path} does not exist; give a Keras file or a SavedModel.")
    try:
        network = _load_saved_model(path) if path.is_dir() else _load_keras(path)
    except Exception as error:  # The loaders raise all kinds.
        raise ValueError(
            f"--policy {path} is not a Keras file or SavedModel that can be loaded: {error}"
        ) from error

    def policy(observations: object) -> np.ndarray:
        try:
            (outputs,) = tf.nest.flatten(network(observations))
        except (TypeError, ValueError, tf.errors.OpError) as error:
            raise ValueError(
                f"--policy {path} does not map observations like {env.single_observation_space} "
                "to one tensor; check that it was trained on this --env."
            ) from error
        return _actions(np.asarray(outputs), env)

    return policy


def _load_keras(path: pathlib.Path) -> Callable[[object], object]:
    model = tf.keras.models.load_model(path, compile=False)
    return tf.function(lambda observations: model(observations, training=False))


def _load_saved_model(path: pathlib.Path) -> Callable[[object], object]:
    loaded = tf.saved_model.load(str(path))
    if "serving_default" not in loaded.signatures:
        if not callable(loaded):
            raise ValueError("it has no `serving_default` signature and no `__call__`")
        return loaded
    ((name, spec),) = loaded.signatures["serving_default"].structured_input_signature[1].items()

    def network(observations: object) -> object:
        # Going through `loaded` keeps the variables alive.
        return loaded.signatures["serving_default"](**{name: tf.cast(observations, spec.dtype)})

    return network


def _actions(outputs: np.ndarray, env: gym.vector.VectorEnv) -> np.ndarray:
    space = env.single_action_space
    if np.isnan(outputs).any():
        raise ValueError("--policy gave NaN; its weights have probably diverged.")
    is_floating = outputs.dtype.kind == "f"
    if isinstance(space, gym.spaces.Discrete) and is_floating:
        if outputs.shape == (env.num_envs, space.n):
            return outputs.argmax(axis=1) + space.start
    elif space.shape is not None and outputs.size == env.num_envs * np.prod(space.shape):
        actions = outputs.reshape(env.num_envs, *space.shape)
        if isinstance(space, gym.spaces.Box):
            return np.clip(actions, space.low, space.high).astype(space.dtype)
        if not is_floating and env.action_space.contains(actions):
            return actions
    raise ValueError(
        f"--policy gave {outputs.dtype} of shape {outputs.shape} for {env.num_envs} environments, "
        f"which does not fit the action space {space}; check that it was trained on this --env."
    )
