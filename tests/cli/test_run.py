import csv
import json
import os
import pathlib
import re
import subprocess
import sys

import gin
import numpy as np
import pytest
import tensorflow as tf

from tfmetrics import analysis
from tfmetrics.cli import run as run_command
from tfmetrics_logs.cli.main import main

CONFIGS = pathlib.Path(__file__).parents[2] / "configs"


@pytest.fixture
def run(capsys, monkeypatch):
    """Runs the command in this process, and gives its closing summary as {name: text}."""
    monkeypatch.setattr(run_command, "_show_absl_info", lambda: None)  # It is for good.

    def run(*words):
        assert main(["run", "--steps", "2000", *map(str, words)]) == 0
        return dict(re.findall(r"^  (\S+) = (.+)$", capsys.readouterr().out, re.MULTILINE))

    return run


def test_without_arguments_it_logs_cartpole_and_nothing_else(tmp_path):
    environment = {k: v for k, v in os.environ.items() if k != "TF_CPP_MIN_LOG_LEVEL"}
    done = subprocess.run(
        [sys.executable, "-c", "import tfmetrics_logs.cli.main as c; exit(c.main())", "run"],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stdout.startswith("CartPole-v1: 50,00")
    ours = re.compile(r"I\d{4} .* reading.py:\d+\] step \d+|\t\w+ = [\d.]+")
    assert [line for line in done.stderr.splitlines() if not ours.fullmatch(line)] == []
    assert done.stderr.count("AverageReturn = ") == 5


def test_the_logdir_agrees_with_the_summary_and_repeats_the_run(run, tmp_path):
    summary = run("--logdir", tmp_path, "--gin_file", CONFIGS / "buffer_sizes.gin")
    episodes = csv.DictReader((tmp_path / "episodes.csv").read_text().splitlines())
    returns = [float(row["return"]) for row in episodes]
    assert int(summary["NumberOfEpisodes"]) == len(returns)
    assert float(summary["AverageReturn"]) == pytest.approx(np.mean(returns[-100:]))
    assert float(summary["MaxReturn"]) == max(returns)
    last = json.loads((tmp_path / "stats.jsonl").read_text().splitlines()[-1])
    assert last["step"] == last["stats"]["EnvironmentSteps"] == int(summary["EnvironmentSteps"])
    assert list(tmp_path.glob("run/events.out.tfevents.*"))

    gin.clear_config()
    first_log = (tmp_path / "stats.jsonl").read_text()
    assert run("--gin_file", tmp_path / "config.gin", "--logdir", tmp_path) == summary
    assert (tmp_path / "earlier-1/stats.jsonl").read_text() == first_log
    assert len(analysis.load(tmp_path)["return"].values) == len(returns)
    assert (tmp_path / "stats.jsonl").read_text().count("\n") == first_log.count("\n")


def test_gin_chooses_the_metrics(run):
    summary = run(
        "--gin_file",
        CONFIGS / "cartpole.gin",
        "--gin_param",
        "tfmetrics.AverageDiscountedReturnMetric.gamma = 0",
    )
    assert summary["AverageDiscountedReturn"] == "1.0"
    assert "AverageReturnOverall" in summary


def balancing_model():
    """Pushes the cart towards where the pole is falling."""
    model = tf.keras.Sequential([tf.keras.Input([4]), tf.keras.layers.Dense(2, use_bias=False)])
    model.set_weights([np.array([[0, 0], [0, 0], [0, 1], [0, 1]], np.float32)])
    return model


@pytest.mark.parametrize("name", ["policy.keras", "saved_model"])
def test_a_saved_policy_acts(run, tmp_path, name):
    model = balancing_model()
    (model.save if name.endswith("keras") else model.export)(str(tmp_path / name))
    assert float(run("--policy", tmp_path / name, "--num_envs", 2)["MinReturn"]) > 150


def test_a_continuous_policy_is_clipped(run, tmp_path):
    module = tf.Module()
    module.act = tf.function(lambda x: 100 + x[:, :1], input_signature=[tf.TensorSpec([None, 3])])
    tf.saved_model.save(module, str(tmp_path), signatures=module.act)
    summary = run("--env", "Pendulum-v1", "--num_envs", 2, "--policy", tmp_path)
    assert summary["AverageEpisodeLength"] == "200.0"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--env", "Nowhere-v0"], "Nowhere"),
        (["--num_envs", "0"], "--num_envs"),
        (["--steps", "-5"], "--steps"),
        (["--gin_file", "missing.gin"], "missing.gin"),
        (["--gin_param", "Nothing.size = 1"], "Nothing"),
        (["--gin_param", "tfmetrics.MaxReturnMetric.size = 1"], "size"),
        (["--gin_param", "tfmetrics.MaxReturnMetric.buffer_size = [1"], "gin"),
        (["--gin_param", "tfmetrics.MaxReturnMetric.buffer_size = 0"], "buffer_size"),
        (["--gin_param", "tfmetrics.MaxReturnMetric.dtype = 'real'"], "real"),
        (["--gin_param", "tfmetrics.MaxReturnMetric.batch_size = 3"], "batch_size is 3"),
        (["--policy", "missing.keras"], "missing.keras"),
        (["--policy", __file__], "not a Keras file"),
        (["--logdir", __file__], "test_run.py"),
        (["--logdir", f"{__file__}/below"], "test_run.py"),
        (["--gin_file", str(CONFIGS)], "configs"),
        (["--gin_param", "a = %a", "--gin_param", "tfmetrics.MetricSet.name = %a"], "itself"),
    ],
)
@pytest.mark.usefixtures("run")
def test_an_error_is_one_line(words, cause, capsys, absl_log):
    assert main(["run", *words]) == 1
    (line,) = capsys.readouterr().err.splitlines() + absl_log()
    assert cause in line


@pytest.mark.usefixtures("run")
def test_a_policy_for_another_environment_is_refused(tmp_path, capsys):
    balancing_model().save(tmp_path / "policy.keras")
    assert main(["run", "--env", "Acrobot-v1", "--policy", str(tmp_path / "policy.keras")]) == 1
    assert "trained on this --env" in capsys.readouterr().err


@pytest.mark.parametrize("included", ["a.gin", "b.gin"])
@pytest.mark.usefixtures("run")
def test_a_gin_file_that_includes_itself_is_one_short_line(tmp_path, capsys, included):
    (tmp_path / "a.gin").write_text(f"include '{tmp_path / included}'\n")
    (tmp_path / "b.gin").write_text(f"include '{tmp_path / 'a.gin'}'\n")
    assert main(["run", "--gin_file", str(tmp_path / "a.gin")]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert re.fullmatch(r".{0,300}a\.gin.* in a circle\. Remove one of the includes\.", line)
