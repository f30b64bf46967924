"""Arrays of NumPy, TensorFlow, JAX and PyTorch as bytes with a JSON header. Nothing is pickled."""

import ast
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Protocol, TypeGuard

import numpy as np
import tensorflow as tf

Header = dict[str, Any]

_PIECE_BYTES = 2**25  # A large array is saved and read in pieces, so that it is never held twice.


class Array(Protocol):
    """One of any of the libraries, or a NumPy scalar."""

    @property
    def shape(self) -> Iterable[int]: ...

    @property
    def dtype(self) -> object: ...


def is_array(value: object) -> TypeGuard[Array]:
    return library_of(value) is not None


def library_of(value: object) -> str | None:
    """None unless `value` is an array or a NumPy scalar whose bytes are all that it holds."""
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.hasobject or isinstance(value, np.ma.MaskedArray):
            return None
        return "numpy" if isinstance(value, np.ndarray) else "scalar"
    if isinstance(value, tf.Tensor):
        has_bytes = not tf.is_symbolic_tensor(value) and value.dtype.is_numpy_compatible
        return "tensorflow" if has_bytes and value.dtype != tf.string else None
    for library, name in [("jax", "Array"), ("torch", "Tensor")]:
        if isinstance(value, getattr(sys.modules.get(library), name, ())):
            return library
    return None


def is_number(value: object) -> bool:
    """Whether it is a NumPy scalar or a scalar tensor of TensorFlow, such as a loss."""
    return isinstance(value, np.generic) or (isinstance(value, tf.Tensor) and not value.shape.rank)


def on_host(value: Any) -> tuple[Header, np.ndarray]:
    """A header, and a NumPy array that may share the value's memory."""
    header: Header = {"library": library_of(value)}
    if header["library"] == "jax":
        import jax

        if jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            header["generator"], value = str(jax.random.key_impl(value)), jax.random.key_data(value)
    elif header["library"] == "torch":
        header["torch"] = [str(value.dtype).removeprefix("torch."), value.requires_grad]
        value = value.detach().cpu()
        value = value.float() if header["torch"][0] == "bfloat16" else value  # NumPy has none.
    array = np.asarray(value)
    is_extension = array.dtype.isbuiltin == 2  # Such as bfloat16, which has only a name.
    dtype = array.dtype.name if is_extension else np.lib.format.dtype_to_descr(array.dtype)
    return {**header, "dtype": repr(dtype), "shape": list(array.shape)}, array


def pieces_of(array: np.ndarray) -> Iterator[np.ndarray]:
    """Its bytes in order, as uint8 arrays."""
    flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
    size = max(1, _PIECE_BYTES // array.itemsize)
    return (flat[start : start + size].view(np.uint8) for start in range(0, array.size, size))


def stacked(rows: Sequence[object]) -> Iterator[np.ndarray]:
    """The pieces of the stack of equally shaped `rows`."""
    count = max(1, _PIECE_BYTES // max(1, np.asarray(rows[0]).nbytes))
    for start in range(0, len(rows), count):
        yield np.array(rows[start : start + count]).reshape(-1).view(np.uint8)


def unpack(header: Header, pieces: Iterable[np.ndarray], present: Any, in_place: bool) -> object:
    """The saved array. With `in_place` it is `present`, if that can be overwritten."""
    dtype, shape = _dtype_of(header), tuple(header["shape"])
    in_place = in_place and library_of(present) == header["library"] and present.shape == shape
    if in_place and header["library"] == "numpy":
        in_place = present.flags.writeable and present.dtype == dtype
    array = present if in_place and header["library"] == "numpy" else np.empty(shape, dtype)
    flat, start = array.reshape(-1) if array.flags.c_contiguous else array.flat, 0
    for piece in pieces:
        values = piece.view(dtype)
        flat[start : start + len(values)] = values
        start += len(values)
    return _in_library(header, array, present, in_place)


def unstack(header: Header, pieces: Iterable[np.ndarray]) -> list[object]:
    """Undoes `stacked`. Each row has its own memory, which is freed when the row is dropped."""
    blocks = (piece.view(_dtype_of(header)).reshape(-1, *header["shape"]) for piece in pieces)
    if header["library"] == "scalar":
        return [row for block in blocks for row in block]
    return [_in_library(header, np.array(row), None, False) for block in blocks for row in block]


def _dtype_of(header: Header) -> np.dtype:
    return np.lib.format.descr_to_dtype(ast.literal_eval(header["dtype"]))


def _in_library(header: Header, array: np.ndarray, present: Any, in_place: bool) -> object:
    if (library := header["library"]) in ("numpy", "scalar"):
        return array if library == "numpy" else array[()]
    if library == "tensorflow":
        return tf.constant(array)
    is_alike = library_of(present) == library
    if library == "torch":
        import torch

        dtype, has_gradient = header["torch"]
        tensor = torch.from_numpy(array).to(getattr(torch, dtype))
        if in_place:
            present.data.copy_(tensor)
            return present
        return tensor.to(present.device if is_alike else "cpu").requires_grad_(has_gradient)
    import jax

    value = jax.numpy.asarray(array)
    if "generator" in header:
        value = jax.random.wrap_key_data(value, impl=header["generator"])
    is_placed = is_alike and present.committed and present.shape == value.shape
    return jax.device_put(value, present.sharding) if is_placed else value
