"""When the loops are compiled, and where that is cached, in a copy of the package."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tfmetrics

PROGRAM = """
import sys, numpy as np, tensorflow as tf, tfmetrics as tfm
step = tfm.Trajectory(np.int32([0]), (), (), (), np.int32([2]), np.float32([0]), np.float32([0]))
in_graph, eager = tfm.AverageReturnMetric(), tfm.EnvironmentSteps()
tf.function(in_graph)(step)
in_graph.result()
assert "numba" not in sys.modules
eager(step)
print(int(eager.result()))
"""

pytestmark = pytest.mark.slow


@pytest.fixture
def package(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    return Path(shutil.copytree(tfmetrics.__path__[0], tmp_path / "tfmetrics", ignore=ignored))


def start(package, **variables):
    inherited = {k: v for k, v in os.environ.items() if k not in ("NUMBA_CACHE_DIR", "PYTHONPATH")}
    options = {"cwd": package.parent, "env": inherited | variables, "stdout": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", PROGRAM], **options)


def count_of(process):
    return int(process.communicate()[0])


def test_processes_start_together_and_an_upgrade_runs_the_new_rules(package):
    assert [count_of(each) for each in [start(package), start(package)]] == [1, 1]
    assert list(package.glob("core/__pycache__/*.nbc"))
    with (package / "core/rules.py").open("a") as rules:
        rules.write("\ndef is_step(rule, before, after):\n    return before > LAST\n")
    assert count_of(start(package)) == 0


def test_nothing_needs_to_be_writable(package):
    blocked = package / "core/__pycache__"
    blocked.touch()  # No folder can be made here, whatever the user's rights.
    assert count_of(start(package, HOME=str(blocked), XDG_CACHE_HOME=str(blocked))) == 1
