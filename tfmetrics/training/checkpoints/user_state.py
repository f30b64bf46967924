"""The dict that a program saves: writing it into a checkpoint, and reading it back."""

import functools
import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf
from absl import logging

from tfmetrics.runtime import tf_private
from tfmetrics.runtime.tf_private import Blobs, Text
from tfmetrics.training.checkpoints.files import for_tensorflow
from tfmetrics.training.state.changes import ABSENT, MatchCheck, changes, not_in_the_program
from tfmetrics.training.state.loading import Blob, TreeLoader
from tfmetrics.training.state.opaque import changed_code
from tfmetrics.training.state.parts import CODECS, Stateful
from tfmetrics.training.state.tracked import UNTRACKED, TrackedObjects
from tfmetrics.training.state.tree import (
    UNSAVED,
    Attribute,
    Entries,
    Node,
    Opaque,
    StatePath,
    encoded,
    items_in,
    kind_of,
)
from tfmetrics.training.state.walk import Walk

# The children of the checkpoint's root, beside the user's.
RUN, PYTHON, _BLOBS, EXTRAS = (f"tfmetrics_{n}" for n in ("run", "python", "blobs", "extras"))
# Each name becomes an attribute of the `tf.train.Checkpoint`, and would hide one of these.
_RESERVED = RUN, PYTHON, _BLOBS, EXTRAS, UNTRACKED, "read", "restore", "save_counter", "write"
_ARGUMENT = "trackables (`save`, in a Run)"


class UserState:
    """Saves what has changed in `save` since this was made. The dict is read at each use.

    Args:
        newest_only: the names that go into a checkpoint of their own.

    Attributes:
        changed_settings: the old and the new value of each number that `may_change` has let change.
    """

    def __init__(self, save: Mapping[str, object], newest_only: Iterable[str] = ()) -> None:
        check_names(save)
        self._save, self.changed_settings = save, list[tuple[float, float]]()
        is_list = isinstance(newest_only, Iterable) and not isinstance(newest_only, str)
        self.newest_only: list[str] = list(newest_only) if is_list else [str(newest_only)]
        if not all(isinstance(name, str) and name in save for name in self.newest_only):
            raise ValueError(
                f"newest_only must be a list of the names in save, {list(save)}, but is "
                f"{newest_only!r}. Give a part of an agent its own name there too."
            )
        self._statistics: dict[int, Stateful | None] = {}
        self._baselines: list[dict[str, Node]] = []
        self._rates: dict[str, np.floating] = {}
        self._objects: dict[str, tuple[object, type]] = {}
        try:
            self.mark_start()
        except (AttributeError, RuntimeError):  # A `get_state` may work only once the loop begins.
            self._baselines = []

    @property
    def names(self) -> list[str]:
        """Those that every checkpoint has."""
        return [name for name in self._save if name not in self.newest_only]

    def mark_start(self) -> None:
        """Notes the state as a restore will find it. Raises for what can never be saved."""
        walks = self.walks(self._save, is_baseline=True)
        for walk in walks.values():
            for node in _opaque_in(walk.tree):
                if node.path not in walk.tracked:
                    raise node.refusal()
        trees = {name: walk.tree for name, walk in walks.items()}
        self._baselines = [*self._baselines[:1], trees]
        objects = (name for name in trees if kind_of(trees[name]) in ("instance", "record"))
        self._objects = {name: (self._save[name], type(self._save[name])) for name in objects}
        self._rates = {name: each.numpy() for name, each in TrackedObjects(walks).rates().items()}

    def walks(self, names: Iterable[str], is_baseline: bool = False) -> dict[str, Walk]:
        elsewhere = {id(tf_private.unwrapped(self._save[name])) for name in self.newest_only}
        return {
            name: Walk(
                self._save[name],
                ("trackables", name),
                is_baseline=is_baseline,
                elsewhere=() if name in self.newest_only else elsewhere,
                statistics=self._statistics,
            )
            for name in names
        }

    def try_saving(self) -> None:
        """Raises the ValueError that `write` would, and writes nothing."""
        walks = self.walks(self._save)
        encoded(self._changes(walks), is_trial=True)
        TrackedObjects(walks)

    def write(self, prefix: Path, names: Iterable[str], own: Mapping[str, object]) -> None:
        """Writes a checkpoint of these names, with `own` as further children of its root."""
        walks, blobs = self.walks(names), list[tf.Tensor]()
        state, tracked = self._changes(walks), TrackedObjects(walks)
        rates = tracked.rates()
        unmoved = [name for name in rates if rates[name].numpy() == self._rates.get(name)]
        python: Entries = {
            "state": state,
            "unmoved": unmoved,
            "optimizers": tracked.optimizers_built(),
        }
        python["new"] = [name for name in walks if any(name not in b for b in self._baselines)]
        own = {**own, PYTHON: Text(encoded(python, blobs))}
        checkpoint = tracked.checkpoint({**own, _BLOBS: Blobs(blobs)} if blobs else own)
        checkpoint.save_counter.assign_add(1)  # A restore expects it, as after `save`.
        checkpoint.write(for_tensorflow(prefix))

    def read(
        self,
        prefix: Path,
        *,
        only: Collection[str] | None = None,
        exclude: Collection[str] = (),
        allow_partial: bool = False,
    ) -> None:
        """Loads all names, or `only` some, or all but some to `exclude`, from an intact checkpoint.

        Args:
            allow_partial: whether the checkpoint may hold more than the program does.
        """
        names = [n for n in self._save if n not in exclude and (only is None or n in only)]
        path, (python, blob) = for_tensorflow(prefix), _opened(prefix)
        try:
            if python:
                self._read_python(python, blob, names, allow_partial)
            elif any(walk.has_data for walk in self.walks(names, is_baseline=True).values()):
                logging.warning(
                    "%s is from a release that saved only what TensorFlow tracks. The arrays and "
                    "objects among trackables keep the values that they have.",
                    prefix,
                )
            self._read_tracked(python, path, names, allow_partial)
        except (AssertionError, ValueError, tf.errors.InvalidArgumentError) as error:
            raise ValueError(
                f"The checkpoint {prefix} does not match {_ARGUMENT}. The names and shapes must be "
                "those that were saved, and all variables must exist: build Keras models, and call "
                f"optimizer.build(model.trainable_variables), first. {error}."
            ) from error

    def go_back(self, prefix: Path, exclude: Collection[str]) -> None:
        """Like `read`, once the run has gone on. What changed only later is as at the start."""
        start = self._baselines[-1]
        names = [name for name in start if name in self._save and name not in exclude]
        walks = self.walks(names, is_baseline=True)
        undone = {name: changes(start[name], [walk.tree]) for name, walk in walks.items()}
        self._load(undone, TreeLoader(found=_found_by(walks)))
        self.read(prefix, exclude=exclude)

    def _changes(self, walks: Mapping[str, Walk]) -> dict[str, Node]:
        for name, (value, kind) in self._objects.items():
            if type(value) is not kind:  # A restore would make another, which the program lacks.
                raise changed_code(("trackables", name, Attribute("__class__"))).refusal()
        return {
            name: changes(walk.tree, [each.get(name, ABSENT) for each in self._baselines])
            for name, walk in walks.items()
        }

    def _read_python(
        self, python: Entries, blob: Blob, names: Collection[str], allow_partial: bool
    ) -> None:
        state = {n: tree for n, tree in python["state"].items() if n in names or not allow_partial}
        match, start = MatchCheck(python.get("forms"), allow_partial), self._baselines[-1]
        for name in dict.fromkeys([*state, *names]):
            is_new = name in python.get("new", [name])  # Format 3 does not say.
            if name not in start and not is_new and state.get(name, UNSAVED) != UNSAVED:
                raise not_in_the_program(("trackables", name))
            match.check(state.get(name, UNSAVED), start.get(name, ABSENT), ("trackables", name))
        found = _found_by(self.walks(names, is_baseline=True))
        self._load(state, TreeLoader(blob, found))

    def _load(self, trees: Mapping[str, Node], loader: TreeLoader) -> None:
        for name, tree in trees.items():
            present = self._save.get(name, ABSENT)
            if (loaded := loader.load(tree, present, ("trackables", name))) is not present:
                if not hasattr(self._save, "__setitem__"):
                    raise ValueError(f"{_ARGUMENT} cannot be changed; make it a dict")
                self._save[name] = loaded

    def _read_tracked(
        self, python: Entries, path: str, names: Collection[str], allow_partial: bool
    ) -> None:
        walks = self.walks(names, is_baseline=True)
        TrackedObjects(walks).build_optimizers(python.get("optimizers", {}))
        tracked = TrackedObjects(walks, has_untracked="optimizers" in python)
        rates, unmoved = tracked.rates(), self._rates.keys() & set(python.get("unmoved", ()))
        settings = [(rate, self._rates[name]) for name, rate in rates.items() if name in unmoved]
        scalars = [(each, each.numpy()) for each in tracked.scalars() if self.changed_settings]
        left = tracked.restore(path, python.get("optimizers", {}), allow_partial)
        if left := [key for key in left if key.split("/")[0] not in (RUN, PYTHON, _BLOBS, EXTRAS)]:
            raise ValueError(f"The checkpoint has {left[0]}, but the program does not")
        for variable, value in scalars:  # One that held the old setting, and now began as the new.
            pair = variable.numpy(), value
            if any(np.allclose(pair, each, rtol=1e-6, atol=0) for each in self.changed_settings):
                settings.append((variable, value))
        for variable, value in settings:
            variable.assign(value)


def names_in(prefix: Path) -> list[str]:
    """The names that a checkpoint has saved."""
    children = tf.train.CheckpointView(for_tensorflow(prefix)).children(0)
    names = [*_opened(prefix)[0].get("state", ()), *(n for n in children if n not in _RESERVED)]
    return list(dict.fromkeys(names))


def statistics_in(prefix: Path) -> list[Entries]:
    """The normalisers' statistics of the first environment among a checkpoint's names."""
    python, blob = _opened(prefix)
    for tree in python.get("state", {}).values():
        state = tree["state"] if kind_of(tree) == "object" else None
        if isinstance(state, list) and all(kind_of(x) == "dict" and "var" in x for x in state):
            return TreeLoader(blob).load(state, None, ("normalisers",))
    return []


def check_names(save: Mapping[str, object]) -> None:
    if not (isinstance(save, Mapping) and all(isinstance(name, str) for name in save)):
        raise ValueError(f"{_ARGUMENT} must be a dict by name, but is {save!r}.")
    for name, value in save.items():
        if isinstance(value, str | int | float | tf.Tensor) or type(value) in CODECS:
            raise ValueError(
                f"{_ARGUMENT} must not hold {name!r} as a bare number, text or tensor, which a "
                "restore could not update. Put it in a nested dict, and read and update it there."
            )
        is_reserved = name in _RESERVED or (name == "root" and not tf_private.is_module(value))
        if is_reserved and Walk(value, (name,), is_baseline=True).tracked:
            raise ValueError(
                f"{_ARGUMENT} has the name {name!r}, which a checkpoint uses for itself. "
                "Choose another name."
            )


def _opened(prefix: Path) -> tuple[Entries, Blob]:
    """What `write` stored as JSON, which formats 1 and 2 lack, and the reader of its arrays."""
    reader = tf.train.load_checkpoint(for_tensorflow(prefix))
    python = json.loads(Text.read(reader, PYTHON) or "{}")
    return python, functools.partial(Blobs.read, reader, _BLOBS)


def _opaque_in(tree: Node) -> Iterator[Opaque]:
    """Those in plain containers, which were put there to be saved. An object may hold its tools."""
    if isinstance(tree, Opaque):
        yield tree
    elif kind_of(tree) not in ("instance", "record"):
        for key, part in items_in(tree) or ():
            yield from _opaque_in(key)
            yield from _opaque_in(part)


def _found_by(walks: Mapping[str, Walk]) -> dict[StatePath, object]:
    return {path: value for walk in walks.values() for path, value in walk.found.items()}
