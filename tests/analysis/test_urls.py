"""Logs behind a URL, in fsspec's memory."""

import gc
import json
import sys
import tempfile
import traceback
import zipfile

import fsspec
import pytest

from tests.analysis.logs import report
from tfmetrics_logs.analysis import compare, load, plot, to_frame
from tfmetrics_logs.cli.main import main
from tfmetrics_logs.read.loading import LogReader

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:.*too few seeds")

# This store has no accounts: the credentials are only a part of its paths.
ROOT = "memory://me:hunter2@bucket"


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    system = fsspec.filesystem("memory")
    for seed in range(2):
        run = f"{ROOT}/pong/{seed}"
        system.pipe(f"{run}/metrics.jsonl", report(1, AverageReturn=seed).encode())
        system.pipe(f"{run}/config.json", json.dumps({"seed": seed, "lr": 1}).encode())
        system.pipe(f"{run}/checkpoints/ckpt-1.index", b"large")
    yield system
    system.rm(ROOT, recursive=True)


@pytest.mark.parametrize("path", ["pong/1", "pong/1/", "pong/1/metrics.jsonl"])
def test_a_folder_or_a_file_loads_and_leaves_no_copy(tmp_path, path):
    run = load(f"{ROOT}/{path}")
    gc.collect()
    assert list(tmp_path.iterdir()) == []
    assert (run["AverageReturn"].values.tolist(), run.properties) == ([1], {"seed": 1, "lr": 1})


def test_globs_and_names_without_credentials():
    result = compare(f"{ROOT}/{{task}}/*", group_by="lr", resamples=100)
    assert (result["tasks"], result["methods"]["lr=1"]["scores"]) == (["pong"], [[0], [1]])
    frame = to_frame(f"{ROOT}/pong/{{number}}")
    assert frame["run"].tolist() == ["memory://bucket/pong/0", "memory://bucket/pong/1"]
    legend = plot([f"{ROOT}/pong/0", f"{ROOT}/pong/1"]).legends[0]
    assert [text.get_text() for text in legend.texts] == ["0", "1"]


def test_a_reader_fetches_what_changes_and_no_checkpoint(tmp_path, store):
    reader = LogReader(f"{ROOT}/pong/0")
    assert (len(reader.read()), reader.read()) == (1, [])
    store.pipe(f"{ROOT}/pong/0/metrics.jsonl", (report(1, a=1) + report(2, a=2)).encode())
    assert reader.read()[0]["a"].values.tolist() == [1, 2]
    assert {path.name for path in tmp_path.glob("*/0/*")} == {"metrics.jsonl", "config.json"}


@pytest.mark.parametrize(
    "words",
    [
        "summary {}/none",
        "summary {}/none?token=hunter2",
        "summary {}/bad.csv",
        "watch {}/none",
        "compare a={}/none*",
        "compare a={}/pong/* --exclude {}/none",
        "compare a={}/pong/* --key none",
        "plot {}/pong/0 --out {}/a.png",
    ],
)
def test_no_message_has_the_credentials(store, words, capsys):
    store.pipe(f"{ROOT}/bad.csv", b"a,b\n1,2\n3,4,5\n")
    assert main(words.replace("{}", ROOT).split()) == 1
    out, err = capsys.readouterr()
    assert "memory://bucket/" in err
    assert "hunter2" not in out + err


@pytest.mark.parametrize("folder", ["", "runs/"])
def test_a_glob_within_a_chain_of_urls(tmp_path, folder):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for seed in range(2):
            archive.writestr(f"{folder}{seed}.csv", f"step,return\n1,{seed + 5}\n")
    frame = to_frame(f"zip://{folder}{{seed}}.csv::{tmp_path}/a.zip")
    assert frame[["seed", "value"]].to_numpy().tolist() == [["0", 5], ["1", 6]]


def test_no_traceback_shows_credentials():
    with pytest.raises(FileNotFoundError) as caught:
        load(ROOT + "/none")
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("echoed", ["p%40ss9", "p@ss9", "t0ken"])
def test_an_error_of_the_client_is_masked_however_it_spells_a_secret(monkeypatch, store, echoed):
    def refuse(*_):
        raise RuntimeError(f"{echoed} is wrong")

    monkeypatch.setattr(type(store), "info", refuse)
    with pytest.raises(OSError, match=r"memory://bucket/run\. RuntimeError: \*\*\* is wrong$"):
        load("memory://me:p%40ss9@bucket/run?sig=t0ken")
    monkeypatch.undo()


def test_without_fsspec_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(ImportError, match=r"its \[cloud\] extra, or .*pip install fsspec s3fs"):
        load(f"{ROOT}/pong/0")
