"""Runs in processes of their own: on a terminal, on an S3 server, as workers, and the example."""

import contextlib
import os
import pathlib
import re
import signal
import struct
import subprocess
import sys
import textwrap
import time

import gymnasium as gym
import keras
import numpy as np
import pandas as pd
import pytest

from examples.two_workers import local_configs
from tests.training.helpers import assert_is_whole, episodes, series

ROOT = pathlib.Path(__file__).parents[2]
SCRIPT = [sys.executable, "-m", "tests.training.script"]
EXAMPLE = ROOT / "examples" / "train_cartpole.py"


@pytest.mark.slow
def test_the_bar_on_a_terminal_is_torn_by_no_line(tmp_path):
    fcntl, pty, termios, pyte = map(pytest.importorskip, ("fcntl", "pty", "termios", "pyte"))
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 500, 200, 0, 0))
    environment = {**os.environ, "TF_CPP_MIN_LOG_LEVEL": "3"}
    command, screen = [*SCRIPT, tmp_path, "30"], pyte.Screen(200, 500)
    with subprocess.Popen(command, cwd=ROOT, env=environment, stdout=theirs, stderr=theirs):
        os.close(theirs)
        terminal = pyte.ByteStream(screen)
        with contextlib.suppress(OSError):  # As Linux says that the other end has closed.
            while data := os.read(ours, 4096):
                terminal.feed(data)
    os.close(ours)
    lines = [line.rstrip() for line in screen.display if line.strip()]
    [bar] = [line for line in lines if "%|" in line]
    assert re.fullmatch(r"100%\|.*\| 30\.0/30\.0 \[.*<00:00, .*step/s, return=30\]", bar)
    for step in range(0, 30, 5):
        assert f"printed {step}" in lines
        assert f"WARNING:root:logged {step}" in lines
        assert any(line.startswith(f"train: step {step + 5}, ") for line in lines)


@pytest.fixture
def s3():
    """A client of a server on loopback, and the variables with which a process finds it."""
    server, s3fs = pytest.importorskip("moto.server"), pytest.importorskip("s3fs")
    moto = server.ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    moto.start()
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{moto.get_host_and_port()[1]}",
        "AWS_ACCESS_KEY_ID": "made-up",
        "AWS_SECRET_ACCESS_KEY": "made-up",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "127.0.0.1",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        client = s3fs.S3FileSystem(
            endpoint_url=variables["AWS_ENDPOINT_URL"], skip_instance_cache=True
        )
        client.mkdir("bucket")
        yield client
        client.rm("bucket", recursive=True)
    moto.stop()


def downloaded(client, folder):
    client.invalidate_cache()
    client.get("bucket/run", str(folder), recursive=True)
    return folder


@pytest.mark.slow
def test_kills_during_uploads_to_s3_and_sigterm(tmp_path, s3):
    def start(machine, *fault):
        environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path / machine)}
        command = [*SCRIPT, "s3://bucket/run", "100", *fault]
        done = subprocess.run(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True)
        return done.returncode, int(done.stdout.split()[2])

    assert start("a", "term", "20") == (128 + signal.SIGTERM, 0)
    assert_is_whole(downloaded(s3, tmp_path / "after-term"), 25)
    assert start("b", "kill", "1") == (-signal.SIGKILL, 25)
    assert start("c", "kill", "1") == (-signal.SIGKILL, 25)
    assert s3.list_multipart_uploads("bucket")
    status, step = start("c")  # This machine still has the save that was being sent.
    assert (status, step > 25) == (0, True)
    assert not s3.list_multipart_uploads("bucket")
    copy = downloaded(s3, tmp_path / "at-the-end")
    assert_is_whole(copy, 100)
    assert len(list(copy.glob("checkpoints/ckpt-*"))) == 6


@pytest.mark.slow
def test_two_workers_share_a_run_in_a_store(tmp_path, s3):
    def start(num_steps):
        command = [sys.executable, "-m", "tests.training.two_workers", "s3://bucket/run", num_steps]
        with contextlib.ExitStack() as stack:
            workers = []
            for index, config in enumerate(local_configs(2)):
                cache = str(tmp_path / f"{num_steps}-{index}")
                environment = {**os.environ, "TF_CONFIG": config, "XDG_CACHE_HOME": cache}
                worker = subprocess.Popen(
                    command, cwd=ROOT, env=environment, stdout=subprocess.PIPE
                )
                workers.append(stack.enter_context(worker))
                stack.callback(worker.kill)
            return [worker.communicate(timeout=240)[0].split() for worker in workers]

    assert start("20") == [[b"20", b"2", b"10.0"]] * 2
    assert start("30") == [[b"30", b"3", b"15.0"]] * 2
    copy = downloaded(s3, tmp_path / "copy")
    assert series(copy, "AverageReturn") == [(10, 10), (20, 10), (30, 10)]
    assert series(copy, "loss") == [(10, 2), (20, 2), (30, 2)]
    assert series(copy, "eval/AverageReturn") == [(0, 0), (20, 10), (30, 15)]
    assert episodes(copy) == [(5, 5), (10, 5), (15, 5)]
    assert episodes(copy, "episodes-1.csv") == [(5, 15), (10, 15), (15, 15)]
    assert len(list(copy.glob("media/eval/video/*.mp4"))) == 3


@pytest.mark.slow
def test_the_example_resumes_after_a_kill_and_learns(tmp_path):
    command = [sys.executable, EXAMPLE, "--logdir", tmp_path, "--gin_param", "Run.save_every=6000"]
    with subprocess.Popen(command) as first:
        log = tmp_path / "metrics.jsonl"
        while not log.exists() or log.read_text().count('"step"') < 8:
            assert first.poll() is None
            time.sleep(0.1)
        first.kill()
    before = series(tmp_path, "AverageReturn")
    subprocess.run(command, check=True)

    assert series(tmp_path, "AverageReturn")[:5] == before[:5]
    counted = series(tmp_path, "EnvironmentSteps")
    assert all(step == count for step, count in counted)
    assert set(np.diff([step for step, _ in counted])) <= set(range(2048, 2064))
    assert (
        len(pd.read_csv(tmp_path / "episodes.csv")) == series(tmp_path, "NumberOfEpisodes")[-1][1]
    )
    scores = series(tmp_path, "eval/AverageReturn")
    assert scores[0][1] < 50 < 400 < max(score for _, score in scores)
    assert len(list(tmp_path.glob("media/eval/video/*.mp4"))) == len(scores)

    policy = keras.models.load_model(tmp_path / "policy.keras")
    env = gym.make_vec("CartPole-v1", 20, "sync")
    observations, _ = env.reset(seed=12345)
    is_running, total = np.ones(20, bool), 0
    while is_running.any():
        observations, rewards, *ends, _ = env.step(np.argmax(policy(observations), axis=1))
        total += rewards[is_running].sum()
        is_running &= ~np.logical_or(*ends)
    assert total / 20 > 400


def test_the_readme_opens_with_the_examples_own_lines():
    block = re.search(r"```python\n# Not run: .*\n((?s:.*?))```", (ROOT / "README.md").read_text())
    assert textwrap.indent(block[1], "    ") in EXAMPLE.read_text()
