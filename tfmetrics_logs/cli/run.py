"""Step a Gymnasium environment and log its metrics."""

import argparse
import os
import pathlib

from tfmetrics_logs.files.append_file import local_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--env", default="CartPole-v1", help="a Gymnasium id, or module:id (default: %(default)s)")
    add("--num_envs", type=int, default=8, help="parallel environments (default: %(default)s)")
    add(
        "--steps",
        type=int,
        default=50_000,
        help="steps over all environments (default: %(default)s)",
    )
    add("--seed", type=int, default=0, help="seeds resets and actions (default: %(default)s)")
    add("--logdir", type=pathlib.Path, help="a folder for events, logs and the gin config")
    add("--gin_file", action="append", default=[], help="a gin file; may be repeated")
    add("--gin_param", action="append", default=[], help="a gin binding; may be repeated")
    add("--policy", type=pathlib.Path, help="a Keras file or SavedModel (default: random actions)")


def main(args: argparse.Namespace) -> None:
    if args.logdir is not None:
        local_path(args.logdir, "--logdir")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # Its notice ignores the log level.
    from tfmetrics.cli import run  # Only now, since it loads TensorFlow.

    run.main(args)
