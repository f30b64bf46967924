"""The checkpoints in one folder, as files."""

import contextlib
import functools
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import tensorflow as tf

from tfmetrics.runtime.tf_private import checkpoint_keys
from tfmetrics_logs.files.replace import replacing

_FILE_NAME = re.compile(r"ckpt-(\d+)(\.index|\.data-.*|\.newest.*|_temp.*)")
_WILDCARD = re.compile(r"[*?[\\]")


def number_of(prefix: Path) -> int:
    """The 7 of `ckpt-7`."""
    return int(prefix.name.removeprefix("ckpt-"))


def newest_only_part(prefix: Path) -> Path:
    """The checkpoint beside it for what is kept only while it is the newest."""
    return prefix.with_name(f"{prefix.name}.newest")


def prefixes_in(folder: Path) -> list[Path]:
    """Every checkpoint that has left a file, oldest first. The state file may be wrong."""
    matches = [_FILE_NAME.fullmatch(path.name) for path in folder.glob("ckpt-*")]
    return sorted({folder / f"ckpt-{match[1]}" for match in matches if match}, key=number_of)


def prefixes_of_run(folder: Path) -> list[Path]:
    """The checkpoints in `folder` and its `best`, oldest first, a copy before its original."""
    return sorted([*prefixes_in(folder / "best"), *prefixes_in(folder)], key=number_of)


def damage_of(prefix: Path) -> str | None:
    """What is wrong with the checkpoint, or None if every tensor matches its checksum."""
    try:
        reader = tf.train.load_checkpoint(for_tensorflow(prefix))
        dtypes = reader.get_variable_to_dtype_map()
        for key in checkpoint_keys(reader):  # The reader passes over a damaged block of the index.
            if key not in dtypes and not any(key in name for name in dtypes):  # Some add a suffix.
                return f"it lacks {key}"
        with tf.device("CPU:0"):
            for name, dtype in dtypes.items():
                tf.raw_ops.RestoreV2(
                    prefix=for_tensorflow(prefix),
                    tensor_names=[name],
                    shape_and_slices=[""],
                    dtypes=[dtype],
                )
    except (tf.errors.PermissionDeniedError, tf.errors.ResourceExhaustedError):
        raise  # These say nothing about the files.
    except (tf.errors.OpError, IndexError, RuntimeError, ValueError) as error:
        return " ".join(getattr(error, "message", str(error)).split())
    return None


def is_unfinished(prefix: Path) -> bool:
    """Whether it has a scratch folder, which a save, a copy and a removal delete last of all."""
    return bool(_scratch_folders(prefix))


def claim(folder: Path, above: int) -> Path:
    """Marks a new checkpoint as unfinished, under a number that no other run can get."""
    number = max([above, *map(number_of, prefixes_in(folder))])
    while True:
        prefix = folder / f"ckpt-{(number := number + 1)}"
        with contextlib.suppress(FileExistsError):
            _marker(prefix).mkdir(parents=True)
            if not _files(prefix):
                return prefix
            _marker(prefix).rmdir()  # Another run has just finished it.


def create(prefix: Path, write: Callable[[Path], object]) -> None:
    """Has `write` make a checkpoint, which counts as unfinished until it is on the disk."""
    _mark_unfinished(prefix)
    write(prefix)
    finish(prefix)


def finish(prefix: Path) -> None:
    """Syncs a complete checkpoint, so that an older one may be deleted."""
    for path in _files(prefix):
        _sync(path)
    with contextlib.suppress(OSError):  # Not every file system can sync a folder.
        _sync(prefix.parent)
    _remove_scratch(prefix)


def copy(prefix: Path, folder: Path) -> Path:
    """Copies a checkpoint into `folder`, without its newest part."""
    create(folder / prefix.name, functools.partial(copy_files, prefix))
    return folder / prefix.name


def copy_files(source: Path, prefix: Path, with_newest_only: bool = False) -> None:
    for path in _files(source):
        if with_newest_only or path not in _files(newest_only_part(source)):
            shutil.copyfile(path, f"{prefix}{path.name.removeprefix(source.name)}")


def remove_newest_only_part(prefix: Path) -> None:
    for path in _files(newest_only_part(prefix)):
        path.unlink()


def remove(prefix: Path) -> None:
    """Deletes a checkpoint. Whatever a kill leaves of it counts as unfinished."""
    _mark_unfinished(prefix)
    for path in _files(prefix):
        path.unlink(missing_ok=True)
    _remove_scratch(prefix)


def mark_unlisted(folder: Path) -> None:
    """Marks the checkpoints that the state file omits as unfinished, so a resume checks them."""
    state = tf.train.get_checkpoint_state(for_tensorflow(folder))
    listed = {Path(path).name for path in state.all_model_checkpoint_paths} if state else set()
    for prefix in prefixes_in(folder):
        if prefix.name not in listed:
            _mark_unfinished(prefix)


def set_aside(prefix: Path, folder: Path) -> None:
    """Moves a checkpoint into a new subfolder of `folder`."""
    folder.mkdir(exist_ok=True)
    target = Path(tempfile.mkdtemp(prefix=f"{prefix.name}-", dir=folder))
    for path in _files(prefix):
        path.rename(target / path.name)


def write_state_file(folder: Path, prefixes: Sequence[Path]) -> None:
    """Lists `prefixes` for `CheckpointManager`. `tf.train.latest_checkpoint` gives the last."""
    state_file = folder / "checkpoint"
    for leftover in folder.glob("checkpoint.tmp*"):  # TensorFlow's own.
        leftover.unlink()
    if not prefixes:
        state_file.unlink(missing_ok=True)
        return
    names = [prefix.name for prefix in prefixes]
    state = tf.compat.v1.train.generate_checkpoint_state_proto(
        str(folder),
        names[-1],
        names,
        # The manager deletes only those that are younger than the last one it preserved.
        all_model_checkpoint_timestamps=[1.0] * len(names),
        last_preserved_timestamp=0.0,
    )
    with replacing(state_file, locked=True) as file:
        file.write(str(state).encode())


def _mark_unfinished(prefix: Path) -> None:
    _marker(prefix).mkdir(parents=True, exist_ok=True)


def _marker(prefix: Path) -> Path:
    # Not TensorFlow's own `_temp`, which it deletes before the files are synced.
    return Path(f"{prefix}_temp_unfinished")


def _remove_scratch(prefix: Path) -> None:
    for folder in _scratch_folders(prefix):
        shutil.rmtree(folder)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _files(prefix: Path) -> list[Path]:
    """The index, then the data."""
    return sorted(filter(Path.is_file, prefix.parent.glob(f"{prefix.name}.*")), reverse=True)


def _scratch_folders(prefix: Path) -> list[Path]:
    return [
        path
        for each in (newest_only_part(prefix), prefix)
        for path in prefix.parent.glob(f"{each.name}_temp*")
    ]


def for_tensorflow(prefix: Path) -> str:
    """`prefix` itself, or if it has wildcards, a link to it that lasts as long as the process.

    TensorFlow reads a checkpoint's path as a glob and also literally, so no escape can help.
    """
    if not any(map(_WILDCARD.search, prefix.parts[1:])):
        return str(prefix)
    link = Path(_home_of_link(prefix.parent).name, "checkpoints")
    if not link.is_symlink():  # Temporary files get cleared away during a long run.
        link.parent.mkdir(mode=0o700, exist_ok=True)
        link.symlink_to(prefix.parent, target_is_directory=True)
    return str(link / prefix.name)


@functools.cache
def _home_of_link(folder: Path) -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="tfmetrics-")
