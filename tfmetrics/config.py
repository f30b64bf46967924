"""Registration with gin, and checks on the values that configure things."""

import functools
import inspect
import math
import numbers
from collections.abc import Collection
from typing import Any, TypeVar

import gin

from tfmetrics_logs.files.arguments import positive_int as positive_int

_T = TypeVar("_T")


def configurable(class_or_function: _T) -> _T:
    """Registers a class or function with gin, as `tfmetrics.<its name>`."""
    return gin.configurable(module="tfmetrics")(class_or_function)


def drop_in(metric_class: type[_T]) -> type[_T]:
    """`configurable`, for a class that also follows the bindings of its namesake in TF-Agents."""
    init = metric_class.__init__
    names = list(inspect.signature(init).parameters)

    @functools.wraps(init)
    def with_their_bindings(*args: Any, **kwargs: Any) -> None:
        try:
            theirs = gin.get_bindings(f"tf_agents.{metric_class.__name__}")
        except ValueError:  # TF-Agents is not imported.
            theirs = {}
        init(*args, **{k: v for k, v in theirs.items() if k not in names[: len(args)]} | kwargs)

    metric_class.__init__ = with_their_bindings  # type: ignore[method-assign]
    return configurable(metric_class)


def within_memory_limit(argument: str, value: object, item_bytes: int) -> int:
    """`value` as a positive int, if that many items take at most 1 GiB."""
    count, most = positive_int(argument, value), 2**30 // max(1, item_bytes)
    if count > most:
        raise ValueError(
            f"{argument}={count} exceeds the memory limit of 1 GiB for one buffer; use at most "
            f"{most}."
        )
    return count


def one_of(argument: str, value: object, choices: Collection[str]) -> str:
    """`value`, which must be among the choices; the error names `argument`."""
    if not (isinstance(value, str) and value in choices):
        raise ValueError(f"{argument} must be one of {tuple(choices)}, but is {value!r}.")
    return value


def flag_or_none(argument: str, value: object) -> bool | None:
    """`value` as True, False or None; the error names `argument`."""
    if value not in (None, False, True):
        raise ValueError(f"{argument} must be True, False or None, but is {value!r}.")
    return None if value is None else bool(value)


def fraction(argument: str, value: object) -> float:
    """`value` as a float from 0 to 1; the error names `argument`."""
    if not (isinstance(value, numbers.Real) and 0 <= float(value) <= 1):
        raise ValueError(f"{argument} must be a number from 0 to 1, but is {value!r}.")
    return float(value)


def finite_number(argument: str, value: object) -> float:
    """`value` as a float that is neither NaN nor infinite; the error names `argument`."""
    if not (isinstance(value, numbers.Real) and math.isfinite(value)):
        raise ValueError(f"{argument} must be a finite number, but is {value!r}.")
    return float(value)


def instance_of(kind: type[_T], argument: str, value: object) -> _T:
    """`value`, which must be a `kind`; the error names `argument`."""
    if not isinstance(value, kind):
        raise ValueError(f"{argument} must be a tfmetrics.{kind.__name__}, but is {value!r}.")
    return value
