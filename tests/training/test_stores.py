"""Runs whose folder is a URL, on fsspec's `memory://`."""

import itertools
import os
import pathlib
import shutil
import threading
import time

import numpy as np
import pytest

import tfmetrics as tfm
from tests.envs import Corridor
from tests.training.helpers import Crash, assert_is_whole, play, train
from tfmetrics.analysis import load
from tfmetrics.training.remote import uploader, working_copy
from tfmetrics.training.remote.store import Store

memory = pytest.importorskip("fsspec.implementations.memory")
Memory = memory.MemoryFileSystem

URL = "memory://bucket/run"
LIST_OF_SAVES = "/bucket/run/checkpoints/checkpoint"


@pytest.fixture(autouse=True)
def new_machine(tmp_path, monkeypatch):
    """A function that takes away all that runs have kept on this one."""
    numbers = itertools.count()

    def move():
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / f"cache{next(numbers)}"))

    move()
    monkeypatch.setattr(Memory, "store", {})
    monkeypatch.setattr(Memory, "pseudo_dirs", [""])
    monkeypatch.setattr(working_copy, "_LONGEST_WAIT_SECONDS", 0.01)
    return move


@pytest.fixture
def on_upload(monkeypatch):
    """Takes a function to call with each path, before a file is written or deleted."""

    def patch(before):
        def preceded(method):
            def call(self, path, *arguments, **keywords):
                if method.__name__ == "rm_file" or "w" in keywords.get("mode", ""):
                    before(path)
                return method(self, path, *arguments, **keywords)

            return call

        for name in ("_open", "rm_file"):
            monkeypatch.setattr(Memory, name, preceded(getattr(Memory, name)))

    return patch


def stored():
    return {path: file.getvalue() for path, file in list(Memory.store.items())}


def wait_until(is_done):
    deadline = time.monotonic() + 60
    while not is_done():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def fetched(tmp_path):
    for path, content in stored().items():
        target = tmp_path / "copy" / path.removeprefix("/bucket/run/")
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content)
    return tmp_path / "copy"


def test_a_new_machine_resumes_from_the_url_alone(tmp_path, new_machine, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(Crash):
        train(URL, 60, crash_at=25)
    new_machine()
    assert train(URL, 60)[1] == 12
    copy = fetched(tmp_path)
    assert_is_whole(copy, 60)
    assert sorted(p.stem for p in copy.glob("checkpoints/*.index")) == [
        "ckpt-4",
        "ckpt-5",
        "ckpt-6",
    ]
    assert len(list(copy.glob("checkpoints/ckpt-*"))) == 6
    assert len(list(copy.glob("tensorboard/train/*tfevents*"))) == 1
    assert not list(tmp_path.glob("memory*"))


def test_a_kill_between_any_two_uploads_leaves_a_run_that_resumes(tmp_path, new_machine, on_upload):
    moments = []
    on_upload(lambda path: moments.append(stored()))
    with pytest.raises(Crash):
        train(URL, 50, crash_at=35)
    moments.clear()
    train(URL, 40)  # It takes back a report, saves, and prunes.
    assert len(moments) > 8
    for index, moment in enumerate(list(moments)):
        Memory.store.clear()
        Memory().pipe(moment)
        new_machine()
        assert train(URL, 45)[1] == 9
        copy = fetched(tmp_path / str(index))
        assert_is_whole(copy, 45)
        assert len(list(copy.glob("checkpoints/ckpt-*"))) == 6
        assert not (copy / "checkpoints" / "damaged").exists()
        assert not [*copy.rglob("*.part"), *copy.glob(".uploading*")]


def test_training_does_not_wait_for_the_store(tmp_path, on_upload):
    is_free = threading.Event()
    with tfm.Run(URL, 50, save_every=5) as run:
        on_upload(lambda path: is_free.wait(60))
        env = run.record(Corridor())
        for _ in run:
            play(env)
        assert not any("ckpt" in path for path in stored())
        is_free.set()
    with tfm.Run(fetched(tmp_path)) as run:
        assert run.step == 50


def test_saves_are_sent_while_the_run_goes_on():
    with tfm.Run(URL, save_every=5) as run:
        env = run.record(Corridor())
        for step in run:
            if step:
                wait_until(lambda: "/bucket/run/checkpoints/checkpoint" in stored())
                break
            play(env)


def test_the_last_save_is_sent_before_the_block_ends():
    with tfm.Run(URL, 5) as run:
        env = run.record(Corridor())
        for _ in run:
            play(env)
        wait_until(lambda: "/bucket/run/checkpoints/checkpoint" in stored())


def test_a_file_of_the_users_is_continued(tmp_path, new_machine):
    for line in ("first\n", "second\n"):
        with tfm.Run(URL) as run, (run.folder / "notes.txt").open("a") as notes:
            notes.write(line)
        new_machine()
    assert (fetched(tmp_path) / "notes.txt").read_text() == "first\nsecond\n"


@pytest.mark.parametrize("damage", [Memory.rm_file, lambda files, path: files.pipe(path, b"?")])
def test_a_damaged_list_of_checkpoints_costs_none(tmp_path, damage):
    train(URL, 20)
    damage(Memory(), "/bucket/run/checkpoints/checkpoint")
    with tfm.Run(URL) as run:
        assert run.step == 20
    assert train(URL, 30)[1] == 6
    assert_is_whole(fetched(tmp_path), 30)


def test_urls_that_differ_only_before_an_at_sign_are_two_runs():
    with tfm.Run("memory://bucket/first@0"), tfm.Run("memory://bucket/second@0") as second:
        assert second.step == 0


def refuse_config():
    train(URL, 40, config={"rate": 2})


def refuse_checkpoint():
    with tfm.Run(URL, 40, save={"other": np.zeros(3)}) as run:
        next(iter(run))


def fail_in_the_first_iteration():
    train(URL, 40, crash_at=10)


@pytest.mark.parametrize("start", [refuse_config, refuse_checkpoint, fail_in_the_first_iteration])
def test_a_start_that_is_refused_leaves_a_live_run_alone(tmp_path, new_machine, start):
    saved = {"weight": np.zeros(())}
    with tfm.Run(URL, 30, save=saved, report_every=5, save_every=10) as run:
        env = run.record(Corridor())
        for step in run:
            if step == 10:
                wait_until(lambda: "/bucket/run/checkpoints/checkpoint" in stored())
                time.sleep(0.2)
                before = stored()
                new_machine()
                with pytest.raises((ValueError, Crash)):
                    start()
                assert stored() == before
            play(env, step // 5 + 1)
            run.log(loss=step // 5 + 1)
    assert_is_whole(fetched(tmp_path), 30)


def test_a_store_that_cannot_be_written_is_refused_before_training(on_upload):
    def forbid(path):
        raise PermissionError("Access denied")

    on_upload(forbid)
    with pytest.raises(OSError, match="Access denied"):
        tfm.Run(URL)


def test_what_another_run_saves_during_a_set_up_is_not_mixed_in(tmp_path, new_machine):
    train(URL, 10)
    before, owner = stored(), Memory().cat("/bucket/run/.owner-0")
    train(URL, 50)
    later = {**stored(), "/bucket/run/.owner-0": owner}
    Memory.store.clear()
    Memory().pipe(before)
    with tfm.Run(URL, 20, save={"weight": np.zeros(())}) as run:
        Memory.store.clear()
        Memory().pipe(later)
        env = run.record(Corridor())
        for _ in run:
            play(env)
    with tfm.Run(fetched(tmp_path)) as run:
        assert run.step == 20


def test_files_of_every_kind_are_uploaded_without_hard_links(tmp_path, new_machine, monkeypatch):
    monkeypatch.delattr(os, "link")
    with tfm.Run(URL, 5) as run:
        (run.folder / ".hydra").mkdir()
        (run.folder / ".hydra" / ".settings[0]").write_text("mine")
        (run.folder / "latest").symlink_to(".hydra/.settings[0]")
        (run.folder / "nowhere").symlink_to("missing")
        (run.folder / "loop").symlink_to(".")
        (run.folder / os.fsdecode(b"\xff")).write_text("no store has this name")
        os.mkfifo(run.folder / "pipe")
        env = run.record(Corridor())
        for _ in run:
            play(env)
    new_machine()
    with tfm.Run(URL) as run:
        assert run.step == 5
        for name in ("latest", ".hydra/.settings[0]"):
            assert (run.folder / name).read_text() == "mine"


@pytest.mark.parametrize("trouble", ["hangs", "fails"])
def test_no_file_of_the_users_holds_back_a_checkpoint(on_upload, trouble):
    is_over = threading.Event()

    def obstruct(path):
        if "dataset" in path and not is_over.wait(60 if trouble == "hangs" else 0):
            raise ConnectionError("Too large")

    on_upload(obstruct)
    with tfm.Run(URL, 15, save_every=5) as run:
        (run.folder / "dataset").write_text("huge")
        env = run.record(Corridor())
        for _ in run:
            play(env)
        wait_until(lambda: "/bucket/run/checkpoints/ckpt-3.index" in stored())
        is_over.set()
    assert stored()["/bucket/run/dataset"] == b"huge"


def test_a_growing_log_is_sent_in_pieces_that_every_reader_joins(
    tmp_path, new_machine, monkeypatch
):
    sizes, upload = [], Store.upload

    def counted(store, path, name):
        sizes.append(path.stat().st_size * name.startswith("metrics.jsonl"))
        upload(store, path, name)

    monkeypatch.setattr(Store, "upload", counted)
    monkeypatch.setattr(uploader, "_PIECES_TO_MERGE", 3)
    saved = {"weight": np.zeros(())}
    with tfm.Run(URL, 150, save=saved, report_every=5, save_every=5) as run:
        env = run.record(Corridor())
        for step in run:
            newest = f'"ckpt-{step // 5}"'.encode()
            wait_until(lambda: not step or newest in stored().get(LIST_OF_SAVES, b""))  # noqa: B023
            if step == 145:
                killed = stored()
            saved["weight"] = saved["weight"] + 1
            play(env, int(saved["weight"]))
            run.log(loss=saved["weight"])
    assert sum(sizes) < 6 * len(stored()["/bucket/run/metrics.jsonl"])  # Whole copies take 15.
    assert not [path for path in stored() if path.endswith(".part")]
    Memory.store.clear()
    Memory().pipe(killed)
    assert 0 < len([path for path in killed if "/metrics.jsonl." in path]) < 7
    for url in (URL, f"{URL}/metrics.jsonl", f"{URL}/tensorboard"):
        assert load(url)["loss"].values.tolist() == list(range(1, 30))
    new_machine()
    train(URL, 160)
    assert_is_whole(fetched(tmp_path), 160)
    assert not [path for path in stored() if path.endswith(".part")]


def test_a_file_on_another_mount_is_replaced_whole_or_not_at_all(tmp_path, monkeypatch):
    def half_a_copy(source, target):
        pathlib.Path(target).write_text("ne")
        raise OSError("No space left")

    store, new = Store(f"file://{tmp_path}/run"), tmp_path / "new"
    store.write_text("a", "old")
    new.write_text("new")
    monkeypatch.setattr(shutil, "copyfile", half_a_copy)
    with pytest.raises(OSError, match="No space"):
        store.upload(new, "a")
    assert [(path.name, path.read_text()) for path in (tmp_path / "run").iterdir()] == [
        ("a", "old")
    ]


@pytest.mark.parametrize("is_local", [True, False])
def test_a_restart_before_the_first_checkpoint_starts_over(tmp_path, new_machine, is_local):
    def start(reward, crash_at):
        with tfm.Run(tmp_path / "run" if is_local else URL, 10, report_every=5) as run:
            best = tfm.BestRewardCallback(path=run.folder / "samples.csv")
            run.callbacks.append(best)
            env, samples = run.record(Corridor()), tfm.Recorder(best, "same_step")
            for step in run:
                if step == crash_at:
                    raise Crash
                play(env)
                samples.step(reward, True)
        return load(run.folder / "samples.csv")["reward"].values.tolist()

    with pytest.raises(Crash):
        start(1.0, crash_at=5)
    new_machine()
    assert start(2.0, crash_at=None) == [2, 2]


def test_a_run_that_is_overtaken_during_an_upload_sends_no_further_file(on_upload):
    def take_over(path):
        if ".data-" in path:
            Memory().pipe("/bucket/run/.owner-0", b"another")

    on_upload(take_over)
    with pytest.raises(OSError, match="taken over"):
        train(URL, 10)
    assert [path for path in stored() if "/checkpoints/" in path] == [
        "/bucket/run/checkpoints/ckpt-1.data-00000-of-00001"
    ]


def test_a_store_that_is_down_for_a_while_loses_nothing(tmp_path, on_upload, absl_log):
    failures = iter(range(5))

    def fail(path):
        if "owner" not in path and next(failures, None) is not None:
            raise ConnectionError("The network is unreachable")

    on_upload(fail)
    train(URL, 50)
    assert_is_whole(fetched(tmp_path), 50)
    assert sum("unreachable" in line for line in absl_log()) == 1


@pytest.mark.parametrize("has_gone_on_elsewhere", [False, True])
def test_a_store_that_stays_down_gets_the_rest_at_the_next_start(
    tmp_path, monkeypatch, on_upload, has_gone_on_elsewhere
):
    is_down = True

    def fail(path):
        if is_down and "owner" not in path:
            raise ConnectionError("down")

    on_upload(fail)
    with monkeypatch.context() as patch:
        patch.setattr(working_copy, "CLOSING_SECONDS", 0.05)
        with pytest.raises(OSError, match=r"down.*next starts on this machine"):
            train(URL, 20)
    time.sleep(0.1)
    is_down = False
    if has_gone_on_elsewhere:
        with monkeypatch.context() as patch:
            patch.setenv("XDG_CACHE_HOME", str(tmp_path / "elsewhere"))
            train(URL, 30)
    with tfm.Run(URL) as run:
        assert run.step == (30 if has_gone_on_elsewhere else 20)
    assert_is_whole(fetched(tmp_path), run.step)


def test_of_two_runs_on_one_url_the_first_stops(tmp_path, new_machine):
    def overtaken():
        with tfm.Run(URL, 100, save_every=5) as run:
            with pytest.raises(OSError, match="another run is using memory://bucket/run"):
                tfm.Run(URL)
            new_machine()
            train(URL, 20)
            env = run.record(Corridor())
            for _ in run:
                play(env, 9)

    with pytest.raises(OSError, match="taken over"):
        overtaken()
    assert_is_whole(fetched(tmp_path), 20)


def test_credentials_reach_no_log_and_no_error(on_upload, absl_log, monkeypatch):
    url = "memory://name:top/secret9@bucket/run?sig=signed9"

    def fail(path):
        if "owner" not in path:
            raise ConnectionError(f"No way to {path}")

    on_upload(fail)
    monkeypatch.setattr(working_copy, "CLOSING_SECONDS", 0.05)
    with pytest.raises(OSError, match="bucket/run") as error:
        train(url, config={"folder": url})
    told = "\n".join([*absl_log(), str(error.getrepr(style="native")).rpartition("\nOSError")[2]])
    assert "No way to" in told
    assert "secret9" not in told
    assert "signed9" not in told
