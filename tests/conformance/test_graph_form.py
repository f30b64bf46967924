"""Which ops an update is made of."""

import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels

import tfmetrics as tfm
from tests.catalogue import BUILT_IN, check, make_set
from tests.oracle import History, cut, random_rollout
from tfmetrics.runtime import tracing

ROLLOUT = random_rollout(0, 14, 3)
TENSORS = tf.nest.map_structure(tf.constant, ROLLOUT)
STEP = cut(TENSORS, 0)


def operations(function, argument):
    return tf.function(function).get_concrete_function(argument).graph.get_operations()


@pytest.fixture
def _has_gpu(monkeypatch):
    monkeypatch.setattr(tracing, "needs_static_shapes", lambda: True)


def test_a_step_has_no_python_and_no_loop():
    graph = tf.function(make_set().__call__).get_concrete_function(STEP).graph.as_graph_def()
    nodes = [*graph.node, *(node for each in graph.library.function for node in each.node_def)]
    assert not [node.op for node in nodes if "PyFunc" in node.op or "While" in node.op]


@pytest.mark.usefixtures("_has_gpu")
def test_the_update_for_a_gpu_has_no_shape_or_branch_that_depends_on_data():
    metrics = make_set(BUILT_IN)
    ops = operations(metrics.__call__, STEP) + operations(metrics.update_rollout, TENSORS)
    assert not {op.type for op in ops} & {"Where", "If", "StatelessIf", "Unique", "PartitionedCall"}
    tf.function(metrics.__call__)(STEP)
    tf.function(metrics.update_rollout)(cut(TENSORS, slice(1, None)))
    check(metrics.results(), History().observe(ROLLOUT))


def gpu_kernel(op):
    """The kernel that TensorFlow would pick on a GPU, if it has one."""

    def fits(constraint):
        return op.node_def.attr[constraint.name].type in constraint.allowed_values.list.type

    known = kernels.get_registered_kernels_for_op(op.type).kernel
    on_gpu = (k for device in ("GPU", "DEFAULT") for k in known if k.device_type == device)
    return next((kernel for kernel in on_gpu if all(map(fits, kernel.constraint))), None)


def on_the_host(ops):
    """The ops that would need data of the GPU's on the host, or leave their own there.

    A caller's int32 step types are on the host to begin with, so reading them waits for nothing.
    """
    varying, given, found = set(), set(), set()
    for op in ops:
        inputs = [tensor for tensor in op.inputs if tensor.name in varying]
        if op.type == "Placeholder" or (inputs and op.type not in ("Shape", "Size")):
            varying.update(tensor.name for tensor in op.outputs)
        if op.type == "Placeholder" or (op.type == "Reshape" and op.inputs[0].name in given):
            given.update(tensor.name for tensor in op.outputs if tensor.dtype == tf.int32)
        if all(tensor.name in given for tensor in inputs) or op.type == "Identity":
            continue
        kernel, names = gpu_kernel(op), [argument.name for argument in op.op_def.input_arg]
        names[:1] *= len(op.inputs) - len(names) + 1  # A list of inputs comes first.
        used = {
            name
            for name, tensor in zip(names, op.inputs, strict=True)
            if tensor.name in varying and tensor.dtype != tf.resource
        }
        used |= {argument.name for argument in op.op_def.output_arg}
        if kernel is None or used & set(kernel.host_memory_arg):
            found.add((op.type, inputs[0].dtype.name))
    return found


@pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="This build has no GPU kernels.")
@pytest.mark.usefixtures("_has_gpu")
class TestAgainstTheKernelRegistry:
    def test_the_check_finds_what_runs_on_the_host(self):
        ops = operations(
            lambda x: [*tf.unstack(x), tf.cast(x, tf.int32) + 1], tf.zeros(2, tf.int64)
        )
        assert on_the_host(ops) == {("Unpack", "int64"), ("AddV2", "int32")}

    @pytest.mark.parametrize(("method", "rows"), [("__call__", STEP), ("update_rollout", TENSORS)])
    def test_the_update_stays_on_the_gpu(self, method, rows):
        assert not on_the_host(operations(getattr(make_set(BUILT_IN), method), rows))

    def test_every_op_of_an_int32_deque_has_a_kernel(self):
        deque = tfm.TFDeque(3, tf.int32)

        def use(items):
            deque.extend(items, mask=items > 0)
            deque.add(items[0])
            return deque.data, deque.ordered, deque.mean(), deque.max(), deque.min(), deque.clear()

        assert tf.int32 not in [variable.dtype for variable in deque.variables]
        ops = operations(use, tf.range(4))
        assert not {op.type for op in ops if not gpu_kernel(op)}
