"""What it costs to rewind a long log, and how many bytes a run in a store uploads."""

import contextlib
import functools
import io
import os
import pathlib
import tempfile
import time
from collections.abc import Iterator
from unittest import mock

import numpy as np

import tfmetrics as tfm
from benchmarks.harness import is_wanted, print_table, seconds_of
from tfmetrics.training.remote.store import Store

REWOUND, CHUNK = 20_000, 10_000


def rewind_row(num_rows: int) -> list[str]:
    def write() -> None:
        with tfm.EpisodeLog(path) as log:
            for start in range(1, num_rows, CHUNK):
                if start == num_rows - REWOUND + 1:
                    positions.append(log.__episodes__.position())
                steps = np.arange(start, start + CHUNK)
                log.write_episodes(steps, steps % 64, steps / 7, steps % 500)

    def resume() -> None:
        with tfm.EpisodeLog(path) as log:
            log.__episodes__.rewind(positions[0])
            assert log.__episodes__.last_step() == num_rows - REWOUND

    with tempfile.TemporaryDirectory() as folder:
        path, positions = pathlib.Path(folder, "episodes.csv"), []
        writing, resuming = seconds_of(write), seconds_of(resume)
    return [f"{num_rows:,}", f"{writing:.2f} s", f"{resuming:.2f} s", f"{resuming / writing:.3f}"]


@functools.cache
def bytes_uploaded(num_saves: int) -> int:
    """Each iteration reports and saves, and waits for the upload, as one of minutes would."""
    sizes, upload = [], Store.upload

    def counted(store: Store, path: pathlib.Path, name: str) -> None:
        upload(store, path, name)
        sizes.append((name, path.stat().st_size))

    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, XDG_CACHE_HOME=folder),
        mock.patch.object(Store, "upload", counted),
        contextlib.redirect_stderr(io.StringIO()),
        tfm.Run(f"file://{folder}/run", 200 * num_saves, report_every=200, save_every=200) as run,
    ):
        recorder = tfm.Recorder(run.metrics, "same_step")
        for step in run:
            while sum(name == "checkpoints/checkpoint" for name, _ in sizes) < step // 200:
                time.sleep(0.002)
            recorder.rollout(np.ones((200, 1)), np.ones((200, 1), bool))
    return sum(size for _, size in sizes)


def upload_rows() -> Iterator[list[str]]:
    for num_saves in (20, 200):
        total = bytes_uploaded(num_saves)
        yield [str(num_saves), f"{total / 1e6:.2f} MB", f"{total / bytes_uploaded(20):.1f}"]


if __name__ == "__main__":
    if is_wanted("rewind"):
        print_table(
            f"Opening an episode log and going back {REWOUND:,} rows",
            ["Rows", "Writing them", "The rewind", "Ratio"],
            map(rewind_row, (300_000, 3_000_000)),
        )
    if is_wanted("uploads"):
        print_table(
            "A run in a store, with 200 episodes between two saves",
            ["Saves", "Uploaded", "Over the shorter run"],
            upload_rows(),
        )
