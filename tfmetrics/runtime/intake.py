"""From a caller's trajectory to the checked, flat rows that the core reads."""

from collections.abc import Hashable, Iterable
from typing import Any

import tensorflow as tf

from tfmetrics.core.arrays import HOST, Arrays
from tfmetrics.core.rows import STEP_TYPES, Batch, Layout, Rows
from tfmetrics.core.sources import Info, UserFunction
from tfmetrics.runtime import functions
from tfmetrics.runtime.fields import as_arrays, as_numbers, fields_of
from tfmetrics.runtime.info import InfoReader


class Intake:
    """Reads the step types and the `keys` of some sources, and nothing else.

    Attributes:
        names: those of the fields that it reads whole.
    """

    def __init__(self, keys: Iterable[Hashable]) -> None:
        keys = dict.fromkeys([*STEP_TYPES, *keys])
        self.names = [key for key in keys if isinstance(key, str)]
        self.readers = [InfoReader(key) for key in keys if isinstance(key, Info)]
        self.functions = [key for key in keys if isinstance(key, UserFunction)]

    def rows(self, xp: Arrays, trajectory: Any, batch: Batch) -> Rows:
        fields: dict[Hashable, Any] = {
            name: _flat_field(xp, name, value, batch)
            for name, value in zip(self.names, fields_of(trajectory, self.names), strict=True)
        }
        for reader in self.readers:
            fields[reader.info] = tuple(map(batch.flat, reader.read(xp, trajectory, batch)))
        for function in self.functions:
            fields[function] = functions.apply(xp, function, trajectory, batch)
        return Rows(fields, batch.width, batch.layout is Layout.STEP)


def batch_of(xp: Arrays, trajectory: Any, layout: Layout, width: int | None) -> Batch:
    step_type = as_arrays(fields_of(trajectory, STEP_TYPES)[0])
    if step_type is None or tf.nest.is_nested(step_type):
        raise ValueError(
            f"step_type must be one array of integers, but is {trajectory.step_type!r}. "
            "Under a strategy, update inside strategy.run."
        )
    return Batch(xp, as_numbers(xp, step_type, "trajectory.step_type"), layout, width)


def _flat_field(xp: Arrays, name: str, value: Any, batch: Batch) -> Any:
    if xp is HOST and batch.is_plain(value) and value.dtype.kind != "b":
        return batch.flat(value)
    nest = as_arrays(value)
    leaves = tf.nest.flatten(nest)
    if value is None or not leaves:
        raise ValueError(f"trajectory.{name} is empty, but a metric reads it; fill it in.")
    leaves = [as_numbers(xp, leaf, f"trajectory.{name}") for leaf in leaves]
    for leaf in leaves:
        if name in STEP_TYPES and leaf.dtype.name == "bool":
            raise ValueError(
                f"trajectory.{name} must hold StepType integers, not flags; use "
                "tf.where(done, StepType.LAST, StepType.MID), or a Recorder."
            )
        if not batch.covers(leaf, exactly=name in STEP_TYPES):
            raise ValueError(
                f"trajectory.{name} has shape {leaf.shape}, which does not fit the batch shape "
                f"{batch.shape} of step_type; give every field the same leading axes."
            )
    flat = [batch.flat(leaf) for leaf in leaves]
    return tf.nest.pack_sequence_as(nest, flat) if tf.nest.is_nested(nest) else flat[0]
