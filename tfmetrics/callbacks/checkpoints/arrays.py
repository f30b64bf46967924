"""Arrays of NumPy, JAX and TensorFlow as bytes with a JSON header. Nothing is pickled."""

import ast
import sys
from typing import Any

import numpy as np
import tensorflow as tf


def is_jax(value: Any) -> bool:
    return "jax" in sys.modules and isinstance(value, sys.modules["jax"].Array)


def is_array(value: Any) -> bool:
    """Whether it is an array or a scalar of NumPy or JAX."""
    return isinstance(value, np.ndarray | np.generic) or is_jax(value)


def pack(value: Any) -> tuple[dict[str, Any], np.ndarray]:
    """A header, and uint8 `[n]` that may share the value's memory. Raises a TypeError."""
    header: dict[str, Any] = {"library": "numpy"}
    if is_jax(value):
        import jax

        header["library"] = "jax"
        if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            header["generator"], value = str(jax.random.key_impl(value)), jax.random.key_data(value)
    elif tf.is_tensor(value):
        header["library"], value = "tensorflow", value.numpy()
    elif isinstance(value, np.generic):
        header["library"] = "scalar"
    array = np.asarray(value)
    if array.dtype.hasobject or isinstance(value, np.ma.MaskedArray):
        raise TypeError("it is a masked array, or one of Python objects")
    is_extension = array.dtype.isbuiltin == 2  # Such as bfloat16, which has only a name.
    dtype = array.dtype.name if is_extension else np.lib.format.dtype_to_descr(array.dtype)
    header.update(dtype=repr(dtype), shape=list(array.shape))
    return header, array.ravel().view(np.uint8)


def unpack(header: dict[str, Any], data: Any, present: Any) -> Any:
    """Undoes `pack`, in new memory. A JAX array goes to the devices of `present`, if it fits."""
    dtype = np.lib.format.descr_to_dtype(ast.literal_eval(header["dtype"]))
    array = np.ndarray(header["shape"], dtype, np.frombuffer(data, np.uint8).copy())
    if header["library"] == "jax":
        import jax

        value = jax.numpy.asarray(array)
        if "generator" in header:
            value = jax.random.wrap_key_data(value, impl=header["generator"])
        is_placed = is_jax(present) and present.committed and present.shape == value.shape
        return jax.device_put(value, present.sharding) if is_placed else value
    if header["library"] == "tensorflow":
        return tf.constant(array)
    return array[()] if header["library"] == "scalar" else array
