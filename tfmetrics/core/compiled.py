"""Compiling the loops, or loading them from Numba's cache. Only eager updates import this."""

import functools
import hashlib
import inspect
import os
import pickle
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite.binding
import numba
import numpy as np

from tfmetrics.core import layout, loops, numba_ops, reset_bias, rules

for _rule in [*vars(rules).values(), *vars(reset_bias).values()]:
    if inspect.isfunction(_rule) and _rule.__module__.startswith(__package__):
        loops.jitted(_rule)


@functools.cache
def update(step_type: np.dtype, reward: np.dtype) -> Callable[..., int]:
    """`loops.update`, for contiguous arrays of these dtypes."""
    integers, floats = numba.int64, numba.float64
    state = integers[:, ::1], floats[::1], floats[:, ::1], integers[:, ::1], floats[:, ::1]
    given = map(_read_only, [step_type, step_type, reward])
    return _compiled(loops.update, *state, floats[:, ::1], *given)


@functools.cache
def advance() -> Callable[..., bool]:
    """`loops.advance`, for contiguous arrays of int32 step types and boolean flags."""
    flags = [_read_only(np.dtype(bool))] * 3
    return _compiled(loops.advance, numba.int64, numba.int32[::1], *flags, numba.int32[:, ::1])


def _read_only(dtype: np.dtype) -> Any:
    """Arrays that can be written fit this too."""
    return numba.types.Array(numba.from_dtype(dtype), 1, "C", readonly=True)


def _compiled(function: Callable[..., Any], *signature: Any) -> Any:
    # Numba names cache files after the function, notices no change to another file, and may mix
    # up two processes' variants of one function. So each variant has a name of its own.
    modules = layout, loops, reset_bias, rules, numba_ops
    sources = [Path(inspect.getfile(module)).read_bytes() for module in modules]
    cpu = llvmlite.binding.get_host_cpu_name(), llvmlite.binding.get_host_cpu_features().flatten()
    facts = sources, signature, cpu, numba.__version__, os.environ.get("NUMBA_BOUNDSCHECK")
    variant = types.FunctionType(function.__code__, function.__globals__)
    variant.__qualname__ += "_" + hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
    jit = functools.partial(numba.njit, signature, _nrt=False, error_model="numpy")
    try:
        return jit(cache=True)(variant)
    except (RuntimeError, OSError, EOFError, pickle.UnpicklingError):  # No cache can be used.
        return jit()(variant)
