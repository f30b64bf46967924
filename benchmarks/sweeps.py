"""Times `ls` and `report` on large sweeps, beside loading the same runs.

python -m benchmarks.sweeps [--reports 100000]
"""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path

from benchmarks.analysis import VALUES, seconds, write_episodes, write_jsonl
from tfmetrics_logs import analysis


def write_sweep(folder: Path, runs: int, reports: int) -> list[Path]:
    """Ten settings of finished runs, which share their logs to spare the disk."""
    folder.mkdir()
    write_jsonl(folder / ".metrics.jsonl", reports)
    write_episodes(folder / ".episodes.csv", reports)
    returns = [values[0] for values in VALUES[:reports]]
    status = {
        "format_version": 1,
        "state": "finished",
        "reason": f"num_steps={reports - 1} is reached",
        "step": reports - 1,
        "num_steps": reports - 1,
        "seconds": reports,
        "updated": time.time(),
        "returns": {"AverageReturn": {"latest": returns[-1], "best": max(returns)}},
        "resumes": [],
    }
    paths = [folder / f"run{index}" for index in range(runs)]
    for index, path in enumerate(paths):
        path.mkdir()
        for name in ("metrics.jsonl", "episodes.csv"):
            os.link(folder / f".{name}", path / name)
        (path / "config.json").write_text(json.dumps({"lr": index % 10, "seed": index // 10}))
        (path / "status.json").write_text(json.dumps(status, indent=2))
    return paths


def print_row(name: str, ours: float, paths: list[Path]) -> None:
    loading = sum(seconds(analysis.load, path) for path in paths)
    print(f"| {name} | {ours:.2f} | {loading:.2f} | {ours / loading:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reports", type=int, default=100_000, help="in each run of the page")
    reports = parser.parse_args().reports
    print("| Case | Seconds | Loading the runs, s | Ours / loading |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        for size in (10, 1000):
            paths = write_sweep(folder := Path(scratch, str(size)), 1000, size)
            taken = seconds(analysis.list_runs, folder)
            print_row(f"`ls`, 1,000 runs of {size:,} reports", taken, paths)
        for path in (paths := sorted(Path(scratch, "10").glob("run*"))):
            (path / "status.json").unlink()
        taken = seconds(analysis.list_runs, Path(scratch, "10"))
        print_row("`ls`, 1,000 runs of 10 reports with no status", taken, paths)
        paths = write_sweep(folder := Path(scratch, "long"), 100, reports)
        taken = seconds(analysis.report, folder, page := Path(scratch, "page.html"))
        size = page.stat().st_size / 1e6
        print_row(f"`report`, 100 runs of {reports:,} reports: {size:.1f} MB", taken, paths)


if __name__ == "__main__":
    main()
