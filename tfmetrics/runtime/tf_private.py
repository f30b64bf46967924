"""Every private TensorFlow name in the package. They are why its version has an upper bound."""

import contextlib
import functools
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.ops.gen_xla_ops import xla_optimization_barrier
from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context
from tensorflow.python.framework import ops
from tensorflow.python.ops import summary_ops_v2
from tensorflow.python.saved_model.save_context import in_save_context
from tensorflow.python.trackable.data_structures import ListWrapper, _DictWrapper, _TupleWrapper

from tfmetrics.runtime.scopes import outside_scopes

Tensors = Mapping[str, tf.Tensor]

VARIABLE_KEY = "VARIABLE_VALUE"  # With a tensor of this name, a `Saver` poses as a variable.


def in_xla() -> bool:
    """Whether a caller set `jit_compile=True` on the function being traced."""
    return tf.__internal__.get_enclosing_xla_context() is not None


def in_export() -> bool:
    """Whether `tf.saved_model.save` is tracing a function, which it does anew."""
    return in_save_context()


def opaque(value: tf.Tensor) -> tf.Tensor:
    """The same value, of which XLA assumes nothing."""
    return xla_optimization_barrier([value])[0]


def has_started() -> bool:
    """Whether TensorFlow has started its threads."""
    current = context.context_safe()
    return current is not None and current._initialized


def eager_device() -> str:
    """The `tf.device` scope of the eager code that is running, or that began this trace."""
    return context.context().device_name


def is_trackable(value: object) -> bool:
    return isinstance(value, tf.__internal__.tracking.Trackable)


def is_module(value: object) -> bool:
    """Whether checkpoints follow its attributes, as of a `tf.Module` or a Keras layer."""
    return isinstance(value, tf.__internal__.tracking.AutoTrackable)


def attributes_of(module: Any) -> dict[str, Any]:
    """Without those in which TensorFlow keeps track of the others."""
    return {name: value for name, value in vars(module).items() if not name.startswith("_self_")}


def wrapped(value: Any) -> Any:
    """A list, dict or tuple as a module would hold it. Any other value is returned as it is."""
    return tf.__internal__.tracking.wrap(value)


def unwrapped(value: Any) -> Any:
    """Undoes `wrapped`. Changing the result is quick, but calls for `track_again`."""
    if type(value) is ListWrapper:
        return value._storage
    return value.__wrapped__ if type(value) in (_DictWrapper, _TupleWrapper) else value


def track_again(wrapper: Any, items: Mapping[Any, Any]) -> None:
    """Has a wrapped list or dict track these of its items, as if it had always held them.

    TensorFlow refuses to save one from which an item was removed, or whose keys are not text. Any
    other value is left alone.
    """
    if is_list := type(wrapper) is ListWrapper:
        wrapper._non_append_mutation = wrapper._external_modification = False
    elif type(wrapper) is _DictWrapper:
        wrapper._self_non_string_key = wrapper._self_external_modification = False
    else:
        return
    wrapper._update_snapshot()
    wrapper._maybe_initialize_trackable()
    wrapper._unconditional_checkpoint_dependencies.clear()
    wrapper._unconditional_dependency_names.clear()
    for key, item in items.items():
        if is_trackable(item) and (is_list or isinstance(key, str)):
            wrapper._track_trackable(item, str(key))


def forget_replaced(module: Any) -> None:
    """A module goes on tracking a list, dict or tuple whose attribute now has a plain value."""
    module._maybe_initialize_trackable()
    for name, child in list(module._unconditional_dependency_names.items()):
        if unwrapped(child) is not child and vars(module).get(name, child) is not child:
            module._delete_tracking(name)


def built_for(optimizer: Any, variables: Mapping[str, Any]) -> list[str | None]:
    """The names of the variables for which a Keras optimiser is built; None for any other."""
    indices: Any = getattr(optimizer, "_trainable_variables_indices", None)  # Keras 3.
    indices = indices or getattr(optimizer, "_index_dict", {})
    names = {optimizer._var_key(each): name for name, each in variables.items()} if indices else {}
    return [names.get(key) for key in sorted(indices, key=indices.get)]


def build(optimizer: Any, variables: Sequence[Any]) -> None:
    """Builds a Keras optimiser as its first step would."""
    strategy = optimizer._distribution_strategy
    with contextlib.nullcontext() if tf.distribute.has_strategy() else strategy.scope():
        optimizer.build(variables)


def strategy_of(variable: Any) -> tf.distribute.Strategy | None:
    return getattr(variable, "_distribute_strategy", None)


def make_awaited(optimizer: tf.compat.v1.train.Optimizer, objects: Sequence[Any]) -> None:
    """Makes the variables that a restore has left for its first step, so that a save has them.

    Under a strategy, those include the slots of the variables among `objects`.
    """
    keys = {key for awaited in optimizer._deferred_slot_restorations.values() for key in awaited}
    if trained := [each for each in objects if keys and getattr(each, "_unique_id", None) in keys]:
        if tf.distribute.has_strategy() and strategy_of(trained[0]) is None:
            return outside_scopes(lambda: make_awaited(optimizer, objects))  # For plain slots.
        optimizer._create_slots(trained)
    for slot in optimizer.variables()[:1]:
        for name in list(optimizer._deferred_dependencies):
            optimizer._create_non_slot_variable(0.0, name, colocate_with=slot)


def in_dataset_function() -> bool:
    """Whether `tf.data` is tracing a function, as for `map`, however deep within that this is."""
    modules = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    return "tensorflow.python.data.ops.structured_function" in modules


def in_vectorized_map() -> bool:
    """Whether `tf.vectorized_map` is tracing its function, however deep within that this is."""
    return any(frame.f_code.co_name == "_pfor_impl" for frame, _ in traceback.walk_stack(None))


def tensor(array: np.ndarray) -> tf.Tensor:
    """An eager tensor on the host that may share the array's memory, in a tenth of the usual time.

    It must be an array, since TensorFlow keeps each Python or NumPy float that it converts.
    """
    context.context().ensure_initialized()
    return ops.EagerTensor(array, "/device:CPU:0")


def reader(variables: Sequence[tf.Variable]) -> Callable[[], list[np.ndarray]]:
    """An eager function that reads the variables, with one op for all those on a device."""
    handles = [variable.handle for variable in variables]
    if len({handle.device for handle in handles}) > 1:
        readers = [reader([variable]) for variable in variables]
        return lambda: [read()[0] for read in readers]
    attributes = "N", len(handles), "dtypes", [v.dtype.as_datatype_enum for v in variables]
    op = context.context()._handle, handles[0].device, "_ReadVariablesOp", handles, attributes
    return lambda: [value._numpy() for value in pywrap_tfe.TFE_Py_Execute(*op, len(handles))]


def writing(op: str, variable: tf.Variable, *arrays: np.ndarray) -> functools.partial[Any]:
    """An eager call of an op that writes the variable. No Python code runs within it."""
    inputs = variable.handle, *map(tensor, arrays)
    return functools.partial(
        pywrap_tfe.TFE_Py_FastPathExecute, context.context(), op, None, *inputs
    )


def is_recording() -> bool | tf.Tensor:
    """`tf.summary.should_record_summaries`, in eager code as a bool and with no op of its own."""
    if not tf.executing_eagerly():
        return tf.summary.should_record_summaries()
    state = summary_ops_v2._summary_state
    conditions = state.is_recording_distribution_strategy, state.is_recording
    values = (each() if callable(each) else each for each in conditions)
    return state.writer is not None and all(value is None or value for value in values)


def write_summary(tag: str, value: tf.Tensor, step: tf.Tensor, metadata: bytes) -> tf.Tensor:
    """`tf.summary.write` in eager code that is recording, in a fifth of the time."""
    writer = summary_ops_v2._summary_state.writer._resource
    inputs = writer, step, value, _constant(tag), _constant(metadata)
    pywrap_tfe.TFE_Py_FastPathExecute(context.context(), "WriteSummary", None, *inputs)
    return _constant(True)


@functools.lru_cache(4096)
def _constant(value: str | bytes | bool) -> tf.Tensor:
    with tf.device("CPU:0"):
        return tf.constant(value)


def gather_untimed(strategy: tf.distribute.Strategy, values: Any) -> tf.Tensor:
    """`strategy.gather` on axis 0, without the strategy's timeout."""
    options = tf.distribute.experimental.CommunicationOptions(timeout_seconds=0)
    gathered = strategy.extended._gather_to(values, "/device:CPU:0", 0, options)
    return strategy.experimental_local_results(gathered)[0]


@contextlib.contextmanager
def within_timeout(strategy: tf.distribute.Strategy) -> Iterator[None]:
    """Aborts the collectives if the block outlasts the strategy's timeout.

    TensorFlow's own timer holds its threads until it has run out, even for a finished exchange.
    """
    options = getattr(strategy.extended, "_communication_options", None)
    seconds = options and options.timeout_seconds
    error = tf.errors.DEADLINE_EXCEEDED, f"Another worker has not answered within {seconds} s."
    timer = threading.Timer(seconds or 0, context.context().abort_collective_ops, error)
    if seconds:
        timer.start()
    try:
        yield
    finally:
        timer.cancel()


def checkpoint_keys(reader: Any) -> list[str]:
    """The keys that a checkpoint says it has, given `tf.train.load_checkpoint`'s reader."""
    graph = TrackableObjectGraph.FromString(reader.get_tensor("_CHECKPOINTABLE_OBJECT_GRAPH"))
    return [value.checkpoint_key for node in graph.nodes for value in node.attributes]


def check_matched(status: Any, but_for: Sequence[Any]) -> None:
    """`assert_existing_objects_matched`, but for the variables of these optimisers."""
    listed = (each.variables() if callable(each.variables) else each.variables for each in but_for)
    excused = (variable for variables in listed for variable in variables)
    status._checkpoint.object_by_proto_id.update((-n, each) for n, each in enumerate(excused, 1))
    status.assert_existing_objects_matched()


def unrestored(status: Any, holders: Sequence[Any] | None = None) -> list[str]:
    """The keys of the values that nothing has taken, given what `Checkpoint.restore` returned.

    It leaves out those of the older optimisers, which take them when they first step.

    Args:
        holders: the objects beneath which to look; by default, all.
    """
    restore = status._checkpoint
    nodes, matched = restore.object_graph_proto.nodes, restore.object_by_proto_id
    ids = set(map(id, holders or ()))
    beneath = [0] if holders is None else [i for i, each in matched.items() if id(each) in ids]
    seen = set(beneath)
    for index in beneath:
        if not hasattr(matched.get(index), "_create_or_restore_slot_variable"):
            children = {child.node_id for child in nodes[index].children} - seen
            beneath.extend(children)
            seen |= children
    left = (i for i in beneath if i not in matched or i in restore.unused_attributes)
    return [value.checkpoint_key for index in left for value in nodes[index].attributes]


class Text(tf.train.experimental.PythonState):
    """A string in a checkpoint."""

    def __init__(self, text: str = "") -> None:
        self.text = text

    def serialize(self) -> str:
        return self.text

    def deserialize(self, string_value: str) -> None:
        self.text = string_value

    @staticmethod
    def read(reader: Any, name: str) -> bytes | None:
        """The one that is a child `name` of a checkpoint's root, if there is one."""
        key = f"{name}/.ATTRIBUTES/py_state"
        return reader.get_tensor(key) if reader.has_tensor(key) else None


class PythonState(tf.train.experimental.PythonState):
    """One of which an asynchronous checkpoint saves the state at the call."""

    def _copy_trackable_to_cpu(self, object_map: dict[Any, Any]) -> None:
        twin = object_map.setdefault(self, Text())
        # TensorFlow traces this method, and runs the trace at each save.
        tf.numpy_function(lambda: twin.deserialize(self.serialize()) or (), [], [])


class Checkpointed(tf.Module):
    """A module that names some of its children when they are asked for."""

    def _children_to_save(self, is_export: bool) -> Mapping[str, Any]:
        """`is_export` says that they are for a SavedModel rather than a checkpoint."""
        return {}

    def _child_to_restore(self, name: str) -> Any:
        """The object for a checkpoint's child `name`, or None."""
        return None

    def _trackable_children(self, save_type: Any = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        children = super()._trackable_children(save_type, **kwargs)
        return {**children, **self._children_to_save(save_type == "savedmodel")}

    def _lookup_dependency(self, name: str, *args: Any) -> Any:
        child = self._child_to_restore(name)
        return super()._lookup_dependency(name, *args) if child is None else child


class Exported(tf.__internal__.tracking.Trackable):
    """An object that has children in a SavedModel, and none in a checkpoint."""

    def _children_to_export(self) -> Sequence[Any]:
        raise NotImplementedError

    def _trackable_children(self, save_type: Any = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        children = self._children_to_export() if save_type == "savedmodel" else ()
        return {f"child_{index}": child for index, child in enumerate(children)}


class Saver(tf.Module):
    """Stands in a checkpoint for state that must be gathered first and may be reshaped after.

    `PythonState` is the public way to do this, but it fails in a v1 graph, saves stale values
    from a `tf.function`, and cannot pose as a variable of TF-Agents.
    """

    def __init__(self, save: Callable[[], Tensors], restore: Callable[[Tensors], Any]) -> None:
        super().__init__()
        self.save = save
        self._restore = restore

    def _serialize_to_tensors(self) -> Tensors:
        return self.save()

    def _copy_trackable_to_cpu(self, object_map: dict[Any, Any]) -> None:
        """Takes the snapshot that an asynchronous checkpoint writes later."""
        tensors = self.save()
        if self not in object_map:  # TensorFlow asks the copy only once, so it needs variables.
            with tf.device("CPU:0"):
                copies = {
                    k: tf.Variable(t, False, shape=tf.TensorShape(None)) for k, t in tensors.items()
                }
            object_map[self] = Saver(lambda: copies, self._restore)
        for key, variable in object_map[self].save().items():
            variable.assign(tensors[key])

    def _restore_from_tensors(self, restored_tensors: Tensors) -> tf.Operation:
        return tf.group(self._restore(restored_tensors))


class Blobs(Saver):
    """Tensors in a checkpoint, which are read by their index rather than restored."""

    def __init__(self, tensors: Sequence[tf.Tensor]) -> None:
        super().__init__(lambda: {str(i): each for i, each in enumerate(tensors)}, lambda _: [])

    @staticmethod
    def read(reader: Any, name: str, index: int) -> np.ndarray:
        """From the one that is the child `name` of a checkpoint's root."""
        return reader.get_tensor(f"{name}/.ATTRIBUTES/{index}")
