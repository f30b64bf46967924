"""Times loading and plotting large logs, refusing oversized ones, and the bootstrap.

    python benchmarks/analysis.py [--rows 1000000] [--no-tenfold]

Each case runs in a process of its own, and is measured from after the imports. Linux or macOS.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tensorflow as tf

from tfmetrics import analysis
from tfmetrics_logs.live import LivePlot
from tfmetrics_logs.readers.files import MAX_FILE_BYTES

KEYS = ("AverageReturn", "AverageEpisodeLength", "loss", "entropy")
START = 1.8e9


def random_rows(rows: int):
    """Yields a step and four values with all 17 digits, the slowest kind to parse."""
    rng = np.random.default_rng(0)
    for start in range(0, rows, 10_000):
        yield from enumerate(rng.normal(size=(min(10_000, rows - start), 4)).tolist(), start)


def write_jsonl(path: Path, rows: int) -> None:
    with path.open("w") as file:
        for step, values in random_rows(rows):
            report = {"format_version": 1, "category": "train", "step": step, "time": START + step}
            print(json.dumps({**report, "stats": dict(zip(KEYS, values, strict=True))}), file=file)


def write_csv(path: Path, rows: int) -> None:
    with path.open("w") as file:
        print("format_version,category,step,time", *KEYS, sep=",", file=file)
        for step, values in random_rows(rows):
            print(1, "train", step, START + step, *values, sep=",", file=file)


def write_episodes(path: Path, rows: int) -> None:
    with path.open("w") as file:
        print("format_version,step,time,environment,return,length", file=file)
        for row, values in random_rows(rows):
            print(1, row // 2, START + row, row % 2, values[0], row % 500, sep=",", file=file)


def write_events(path: Path, rows: int) -> None:
    event = tf.compat.v1.Event(wall_time=START, file_version="brain.Event:2")
    with tf.io.TFRecordWriter(str(path)) as file:
        file.write(event.SerializeToString())
        event = tf.compat.v1.Event()
        value = event.summary.value.add(tensor=tf.make_tensor_proto(0.0))
        value.tensor.ClearField("float_val")
        for row, values in random_rows(rows):
            event.step, event.wall_time, value.tag = row // 4, START + row, KEYS[row % 4]
            value.tensor.tensor_content = np.float32(values[0]).tobytes()
            file.write(event.SerializeToString())


def write_long_line(path: Path, _: int) -> None:
    path.write_bytes(b"step,reward\n" + b"1" * 100_000_000)


def write_large_file(path: Path, _: int) -> None:
    with path.open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)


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
        print(1, "train", 10**9, START, *range(len(KEYS)), sep=",", file=file)
    start = time.perf_counter()
    live.redraw()
    return time.perf_counter() - start


def bootstrap(_: Path) -> None:
    analysis.compare({"a": np.random.default_rng(0).random((10, 26))}, resamples=50_000)


ACTIONS = {action.__name__: action for action in (plot, refuse, redraw, bootstrap)}


def peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def measure(action: str, path: str) -> None:
    memory, start = peak_megabytes(), time.perf_counter()
    seconds = ACTIONS[action](Path(path)) or time.perf_counter() - start
    print(f"{seconds:.3f} | {peak_megabytes() - memory:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument(
        "--no-tenfold", action="store_true", help="skip the case of 10 times --rows"
    )
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        return measure(*args.measure)
    rows, tenfold = args.rows, 10 * args.rows
    cases = [
        (f"Plot JSONL, {rows:,} rows of 4 keys", write_jsonl, rows, plot),
        (f"Plot events, {rows:,} scalars", write_events, rows, plot),
        (f"Plot an episode log, {rows:,} rows", write_episodes, rows, plot),
        (f"Plot CSV, {rows:,} rows of 4 keys", write_csv, rows, plot),
        (f"Plot CSV, {tenfold:,} rows of 4 keys", write_csv, tenfold, plot),
        (f"Redraw a live plot, {rows:,} rows of 4 keys", write_csv, rows, redraw),
        ("Refuse a line of 100 MB", write_long_line, 0, refuse),
        ("Refuse a file over 4 GiB", write_large_file, 0, refuse),
        ("50,000 resamples of 10 runs by 26 tasks", None, 0, bootstrap),
    ]
    print("| Case | Seconds | MB |\n|---|--:|--:|")
    for name, write, size, action in cases:
        if size == tenfold and args.no_tenfold:
            continue
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "log")
            if write:
                write(path, size)
            command = [sys.executable, __file__, "--measure", action.__name__, str(path)]
            result = subprocess.run(command, capture_output=True, text=True)
            if result.returncode:
                sys.exit(result.stderr)
            print(f"| {name} | {result.stdout.strip()} |", flush=True)


if __name__ == "__main__":
    main()
