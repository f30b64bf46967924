"""Times loading large logs beside pandas, plotting, refusing oversized logs, and the bootstrap.

    python -m benchmarks.analysis [--rows 1000000]

It needs Linux or macOS.
"""

import argparse
import functools
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import PyRecordReader_New
from tensorboard.summary.writer.record_writer import RecordWriter

from tfmetrics_logs import analysis
from tfmetrics_logs.plot.api import LivePlot
from tfmetrics_logs.read.parsers.growing import MAX_FILE_BYTES

KEYS = ("AverageReturn", "AverageEpisodeLength", "loss", "entropy")
START = 1_800_000_000
# They have all 17 digits, the slowest kind to parse.
VALUES = np.random.default_rng(0).normal(size=(1000, len(KEYS))).tolist()


def write_lines(path: Path, header: str, rows: int, line: str, endings: list[str]) -> None:
    with path.open("w") as file:
        file.write(header)
        file.writelines(line % (row, START + row, endings[row % 1000]) for row in range(rows))


def write_csv(path: Path, rows: int) -> None:
    header = f"format_version,category,step,time,{','.join(KEYS)}\n"
    write_lines(
        path, header, rows, "2,train,%d,%d.25,%s\n", [str(v)[1:-1].replace(" ", "") for v in VALUES]
    )


def write_episodes(path: Path, rows: int) -> None:
    header = "format_version,step,time,environment,return,length\n"
    endings = [f"{i % 8},{values[0]},{i}" for i, values in enumerate(VALUES)]
    write_lines(path, header, rows, "2,%d,%d.25,%s\n", endings)


def write_other(path: Path, rows: int) -> None:
    endings = [str(v)[1:-1].replace(" ", "") for v in VALUES]
    write_lines(path, f"step,time,{','.join(KEYS)}\n", rows, "%d,%d.25,%s\n", endings)


def write_published(path: Path, rows: int) -> None:
    """Four agents, five games and five seeds."""
    with path.open("w") as file:
        file.write("agent,game,seed,step,return\n")
        for agent, game, seed, step in np.ndindex(4, 5, 5, rows // 100):
            file.write(f"agent{agent},game{game},{seed},{step},{VALUES[step % 1000][0]}\n")


def write_jsonl(path: Path, rows: int) -> None:
    line = '{"format_version": 2, "category": "train", "step": %d, "time": %d.25, "stats": %s}\n'
    write_lines(path, "", rows, line, [json.dumps(dict(zip(KEYS, v, strict=True))) for v in VALUES])


def write_events(path: Path, rows: int) -> None:
    with path.open("wb") as file:
        writer = RecordWriter(file)
        writer.write(Event(wall_time=START, file_version="brain.Event:2").SerializeToString())
        for row in range(rows):
            value = Summary.Value(tag=KEYS[row % 4], simple_value=VALUES[row % 1000][0])
            event = Event(step=row // 4, wall_time=START + row, summary=Summary(value=[value]))
            writer.write(event.SerializeToString())


def write_long_line(path: Path, _: int) -> None:
    with path.open("wb") as file:
        file.writelines([b"step,reward\n", *[b"1" * 1_000_000] * 100])


def write_large_file(path: Path, _: int) -> None:
    with path.open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)


def tensorboard_events(path: Path, rows: int) -> None:
    """What TensorBoard does for each record when TensorFlow is not loaded."""
    reader = PyRecordReader_New(str(path))
    for _ in range(rows + 1):
        reader.GetNext()
        Event.FromString(reader.record())


def load(path: Path) -> None:
    analysis.load(path)


def plot(path: Path) -> None:
    analysis.plot(path, path.with_suffix(".png"))


def refuse(path: Path) -> None:
    try:
        analysis.load(path)
    except ValueError:
        return
    raise AssertionError(f"{path} was not refused")


def redraw(path: Path) -> float:
    live = LivePlot(path, path.with_suffix(".png"))
    live.redraw()
    with path.open("a") as file:
        print(2, "train", 10**9, START, *range(len(KEYS)), sep=",", file=file)
    return seconds(live.redraw)


def bootstrap(_: Path) -> None:
    analysis.compare({"a": np.random.default_rng(0).random((10, 26))}, resamples=50_000)


ACTIONS = {action.__name__: action for action in (load, plot, refuse, redraw, bootstrap)}


def seconds(action, *arguments) -> float:
    start = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - start


def measure(action: str, path: str) -> None:
    start = time.perf_counter()
    taken = ACTIONS[action](Path(path)) or time.perf_counter() - start
    unit = 1 if sys.platform == "darwin" else 1024
    print(f"{taken:.2f} | {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6:.0f}")


def alone(path: Path, rows: int) -> None:
    """Runs each case in a process of its own, whose peak memory includes Python and its imports."""
    print("| Case | Seconds | Peak MB |\n|---|--:|--:|")
    for name, write, size, action in [
        (f"Load CSV, {rows:,} rows", write_csv, rows, load),
        (f"Load CSV, {10 * rows:,} rows", write_csv, 10 * rows, load),
        (f"Plot CSV, {rows:,} rows", write_csv, rows, plot),
        (f"Redraw a live plot, {rows:,} rows", write_csv, rows, redraw),
        ("Refuse a line of 100 MB", write_long_line, 0, refuse),
        ("Refuse a file over 4 GiB", write_large_file, 0, refuse),
        ("50,000 resamples of 10 runs by 26 tasks", write_csv, 0, bootstrap),
    ]:
        write(path, size)
        command = [sys.executable, "-m", "benchmarks.analysis", "--measure", action.__name__, path]
        figures = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        print(f"| {name} | {figures.strip()} |", flush=True)


def beside_peers(path: Path, rows: int) -> None:
    """Times `load` in turn with its reference, and takes the best of each."""
    read_json = functools.partial(pd.read_json, lines=True)
    read_events = functools.partial(tensorboard_events, rows=rows // 10)
    print("| Load | Reference | Ours, s | Its, s | Ours / its |\n|---|---|--:|--:|--:|")
    for name, write, size, peer_name, peer in [
        ("CSV", write_csv, rows, "`pandas.read_csv`", pd.read_csv),
        ("Episode log", write_episodes, rows, "`pandas.read_csv`", pd.read_csv),
        ("Another tool's CSV", write_other, rows, "`pandas.read_csv`", pd.read_csv),
        ("A CSV of 100 runs", write_published, rows, "`pandas.read_csv`", pd.read_csv),
        ("JSONL", write_jsonl, rows, "`pandas.read_json`", read_json),
        (
            "Events",
            write_events,
            rows // 10,
            "TensorBoard's reader without TensorFlow",
            read_events,
        ),
    ]:
        write(path, size)
        repeats = 5 if peer is pd.read_csv else 1  # The others take seconds.
        times = [(seconds(load, path), seconds(peer, path)) for _ in range(repeats)]
        ours, theirs = np.min(times, axis=0)
        figures = f"{ours:.2f} | {theirs:.2f} | {ours / theirs:.2f}"
        print(f"| {name}, {size:,} rows | {peer_name} | {figures} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        return measure(*args.measure)
    with tempfile.TemporaryDirectory() as folder:
        alone(Path(folder, "log"), args.rows)  # First: a child's peak starts at its parent's.
        print()
        beside_peers(Path(folder, "log"), args.rows)


if __name__ == "__main__":
    main()
