"""Checks on arguments that both packages take."""

import operator
import os
from collections.abc import Collection, Sequence
from typing import SupportsIndex, TypeVar, cast

PathLike = str | os.PathLike[str]


def positive_int(argument: str, value: object) -> int:
    """`value` as an int of at least 1; the error names `argument`."""
    try:
        number = 0 if isinstance(value, bool) else operator.index(cast(SupportsIndex, value))
    except TypeError:
        number = 0
    if number < 1:
        raise ValueError(f"{argument} must be an integer of at least 1, but is {value!r}.")
    return number


def check_choice(argument: str, value: str | None, choices: Collection[str | None]) -> None:
    """Refuses a value that is not among `choices`; the error names `argument`."""
    if value not in choices:
        raise ValueError(f"{argument} must be {' or '.join(filter(None, choices))}, got {value!r}.")


_Name = TypeVar("_Name", bound=PathLike)


def listed(given: _Name | Sequence[_Name] | None) -> list[_Name]:
    """Returns an argument that is one name or path, several, or None, as a list."""
    return [cast(_Name, given)] if isinstance(given, str | os.PathLike) else list(given or ())
