"""A resume knows its callbacks, its source and its config again."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import tfmetrics as tfm
from tests.training.saving import train


class Tally(tfm.Callback):
    def __init__(self, amount, is_secretive=False):
        self.amount, self.total = [amount] if is_secretive else amount, 0

    def on_iteration_end(self, state):
        self.total += int(np.sum(self.amount))

    def get_state(self):
        return {"total": self.total}

    def set_state(self, saved):
        self.total = saved["total"]


@pytest.mark.parametrize(
    ("amounts", "totals"), [([7], [7]), ([7, 1], [7, 1]), ([3, 1, 7], [0, 1, 7]), ([1, 8], [1, 7])]
)
def test_callbacks_of_one_class_get_their_own_state(amounts, totals, tmp_path):
    train(tmp_path, {}, 1, callbacks=[Tally(1), Tally(7)])
    train(tmp_path, {}, 1, callbacks=(tallies := list(map(Tally, amounts))))
    assert [tally.total for tally in tallies] == totals


def test_callbacks_that_nothing_tells_apart_are_refused(tmp_path):
    train(tmp_path, {}, 1, callbacks=[Tally(1, True), Tally(7, True)])
    with pytest.raises(ValueError, match="state of 2 Tallys, and this run has 1"):
        train(tmp_path, {}, 1, callbacks=[Tally(7, True)])


@pytest.mark.parametrize("is_absolute", [False, True])
def test_a_project_that_is_moved_goes_on(is_absolute, tmp_path, monkeypatch):
    def program(project, name, iterations, source=None):
        monkeypatch.chdir(project)
        ran, source = [], source and (project / source if is_absolute else source)
        train(name, {}, iterations, ran.append, resume_from=source)
        return ran

    (tmp_path / "old").mkdir()
    program(tmp_path / "old", "pre", 1)
    assert program(tmp_path / "old", "main", 3, "pre") == [1, 2]
    assert program(shutil.move(tmp_path / "old", tmp_path / "new"), "main", 4, "pre") == [3]


def test_a_set_in_the_config_is_the_same_in_every_process(tmp_path):
    train(tmp_path, {}, 1, config={"tags": set("abcdef")})
    code = "from tfmetrics_logs.files.strict_json import *; print(strict_json(set('abcdef')))"
    environment = {**os.environ, "PYTHONHASHSEED": "1"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True) == (
        '["a", "b", "c", "d", "e", "f"]\n'
    )
    train(tmp_path / "old", {}, 1, config={"tags": "{'b', 'a'}", "sig": "***"})  # As format 3 had.
    assert train(tmp_path / "old", {}, 2, config={"tags": {"a", "b"}, "sig": 0.1}).step == 10
    with pytest.raises(ValueError, match="tags was"):
        tfm.Run(tmp_path, config={"tags": set("abcde")})
