"""Kills, full disks and rivals, for real. Children are forked, which spares importing again."""

import concurrent.futures
import contextlib
import errno
import itertools
import multiprocessing
import os
import resource
import signal
import time

import numpy as np
import pytest

from tests.report.helpers import read_csv, read_events, read_jsonl, report_of
from tfmetrics import CsvWriter, JsonlWriter, TensorBoardWriter

READ_STEPS = {
    CsvWriter: lambda path: [int(row[2]) for row in read_csv(path)[1:]],
    JsonlWriter: lambda path: [line["step"] for line in read_jsonl(path)],
    TensorBoardWriter: lambda path: [step for step, _ in read_events(path / "train")["loss"]],
}
NOBODY = 65534

pytestmark = [
    pytest.mark.parametrize("writer_class", READ_STEPS),
    pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning"),
]


@contextlib.contextmanager
def child_running(function):
    """Runs `function(send)` in a process, killed on exit; yields a function that receives."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=function, args=(sender.send,))
    process.start()
    sender.close()
    try:
        yield lambda: receiver.recv() if receiver.poll(60) else pytest.fail("The child hangs.")
    finally:
        process.kill()
        process.join()


def write_steps(writer, steps):
    for step in steps:
        writer.write(report_of(step, {"loss": step}))


def error_of(function, *arguments):
    try:
        function(*arguments)
    except OSError as error:
        return error
    return None


def test_every_report_finished_before_a_kill_is_there(tmp_path, writer_class):
    def write_for_ever(send):
        writer = writer_class(tmp_path / "log")
        for step in itertools.count(first_step):
            # New keys keep a CSV busy with rewriting itself.
            writer.write(report_of(step, {"loss": step, f"key{step // 2}": 0}))
            send(step)

    first_step = 0
    for delay in np.random.default_rng(0).uniform(0, 0.01, size=3):
        with child_running(write_for_ever) as receive:
            finished = [receive()]
            time.sleep(delay)
        with contextlib.suppress(EOFError):
            while True:
                finished.append(receive())
        with contextlib.closing(writer_class(tmp_path / "log")) as writer:
            writer.open()
        steps = READ_STEPS[writer_class](tmp_path / "log")
        assert steps == list(range(len(steps)))
        assert steps[-1] >= finished[-1]
        first_step = len(steps)


def test_a_second_process_is_refused_until_the_first_dies(tmp_path, writer_class):
    def hold_the_file(send):
        writer = writer_class(tmp_path / "log")
        write_steps(writer, [1])
        # Like the worker of a vector environment, this one outlives its parent.
        if os.fork():
            signal.pause()
        send(os.getpid())
        time.sleep(60)

    with contextlib.ExitStack() as cleanup:
        writer = cleanup.enter_context(contextlib.closing(writer_class(tmp_path / "log")))
        with child_running(hold_the_file) as receive:
            cleanup.callback(os.kill, receive(), signal.SIGKILL)
            with pytest.raises(OSError, match=r"log.*another process or writer"):
                write_steps(writer, [2])
        write_steps(writer, [3])
    assert READ_STEPS[writer_class](tmp_path / "log") == [1, 3]


def test_a_second_writer_or_a_forked_copy_is_refused(tmp_path, writer_class):
    with contextlib.closing(writer_class(tmp_path / "log")) as writer:
        write_steps(writer, [1])
        (tmp_path / "alias").symlink_to(tmp_path / "log")
        with pytest.raises(OSError, match="another process or writer"):
            write_steps(writer_class(tmp_path / "alias"), [2])
        with child_running(lambda send: send(error_of(write_steps, writer, [3]))) as receive:
            assert "another process or writer" in str(receive())
        write_steps(writer, [4])
    assert READ_STEPS[writer_class](tmp_path / "log") == [1, 4]


@pytest.mark.parametrize("key", ["loss", "a key that widens a CSV"])
def test_a_full_disk_leaves_whole_rows_and_writing_can_go_on(tmp_path, writer_class, key):
    def contents():
        return {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}

    def fill_the_disk(send):
        writer = writer_class(tmp_path / "log")
        write_steps(writer, [1, 2])
        before = contents()
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (max(map(len, before.values())) + 9, limits[1]))
        error = error_of(writer.write, report_of(3, {key: 3}))
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        is_unchanged = contents() == before
        write_steps(writer, [4])
        send((error, is_unchanged))

    with child_running(fill_the_disk) as receive:
        error, is_unchanged = receive()
    assert error.errno == errno.EFBIG
    assert f"Cannot write to {tmp_path / 'log'}" in str(error)
    assert is_unchanged
    assert READ_STEPS[writer_class](tmp_path / "log") == [1, 2, 4]


def test_an_unwritable_folder_is_found_on_opening(tmp_path, writer_class):
    def open_without_rights(send):
        writer = writer_class(tmp_path / "locked" / "log")
        if os.geteuid() == 0:  # Permissions do not bind root.
            os.seteuid(NOBODY)
        send(error_of(writer.open))

    (tmp_path / "locked").mkdir(mode=0o555)
    with child_running(open_without_rights) as receive:
        error = receive()
    assert isinstance(error, PermissionError)
    assert f"Cannot write to {tmp_path / 'locked' / 'log'}" in str(error)


def test_threads_can_share_a_writer_and_close_it_at_any_time(tmp_path, writer_class):
    def write_and_close(thread):
        for _ in range(20):
            writer.write(report_of(1, {"loss": thread}))
        writer.close()
        writer.close()

    writer = writer_class(tmp_path / "log")
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(write_and_close, range(4)))
    assert READ_STEPS[writer_class](tmp_path / "log") == [1] * 80
