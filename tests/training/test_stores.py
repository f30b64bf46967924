"""Runs whose folder is a URL, on fsspec's `memory://`."""

import itertools
import threading
import time

import pytest

import tfmetrics as tfm
from tests.training.helpers import Corridor, Crash, assert_is_whole, play, train
from tfmetrics.training import mirror

memory = pytest.importorskip("fsspec.implementations.memory")
Memory = memory.MemoryFileSystem

URL = "memory://bucket/run"


@pytest.fixture(autouse=True)
def new_machine(tmp_path, monkeypatch):
    """A function that takes away all that runs have kept on this one."""
    numbers = itertools.count()

    def move():
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / f"cache{next(numbers)}"))

    move()
    monkeypatch.setattr(Memory, "store", {})
    monkeypatch.setattr(Memory, "pseudo_dirs", [""])
    monkeypatch.setattr(mirror, "_LONGEST_WAIT_SECONDS", 0.01)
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
                deadline = time.monotonic() + 60
                while "/bucket/run/checkpoints/checkpoint" not in stored():
                    assert time.monotonic() < deadline
                    time.sleep(0.01)
                break
            play(env)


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
def test_one_that_stays_down_gets_the_rest_at_the_next_start(
    tmp_path, monkeypatch, on_upload, has_gone_on_elsewhere
):
    is_down = True

    def fail(path):
        if is_down and "owner" not in path:
            raise ConnectionError("down")

    on_upload(fail)
    with monkeypatch.context() as patch:
        patch.setattr(mirror, "CLOSING_SECONDS", 0.05)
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
    monkeypatch.setattr(mirror, "CLOSING_SECONDS", 0.05)
    with pytest.raises(OSError, match="bucket/run") as error:
        train(url, config={"folder": url})
    told = "\n".join([*absl_log(), str(error.getrepr(style="native")).rpartition("\nOSError")[2]])
    assert "No way to" in told
    assert "secret9" not in told
    assert "signed9" not in told
