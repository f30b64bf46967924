"""The namespace `xp` of the compiled loops, whose arrays are single numbers."""

import numpy as np
from numba.extending import register_jitable

equal = np.equal
floor = np.floor
isnan = np.isnan
maximum = max
minimum = min
not_equal = np.not_equal


@register_jitable
def where(holds: bool, value: float, otherwise: float) -> float:
    return value if holds else otherwise


@register_jitable
def divide_no_nan(dividend: float, divisor: float) -> float:
    return dividend / divisor if divisor else 0.0


@register_jitable
def as_step_type(flag: bool) -> np.int32:
    return np.int32(flag)
