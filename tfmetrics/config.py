"""Registration with gin."""

from typing import TypeVar

import gin

_T = TypeVar("_T")


def configurable(class_or_function: _T) -> _T:
    """Registers a class or function with gin, as `tfmetrics.<its name>`."""
    return gin.configurable(module="tfmetrics")(class_or_function)
