"""What a checkpoint looks into, and what it leaves alone."""

import argparse
import collections
import dataclasses
import datetime
import decimal
import fractions
import functools
import pathlib
import queue
import random
import sys
import types
import uuid
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeGuard, TypeVar

import gymnasium as gym
import numpy as np
import tensorflow as tf
from gymnasium.wrappers.utils import RunningMeanStd

from tfmetrics.collect.envs.normalisers import set_statistics, statistics_in
from tfmetrics.collect.recorder import Recorder
from tfmetrics.metrics.metric_set import MetricSet
from tfmetrics.runtime import tf_private

_F = TypeVar("_F")

Parts = dict[Any, object]  # By key, index or attribute.

SEQUENCES: dict[str, Any] = {
    kind.__name__: kind for kind in (list, tuple, collections.deque, set, frozenset)
}

NAMESPACES = types.SimpleNamespace, argparse.Namespace

# Tools: an agent may hold objects of these packages and classes, but they are none of its state.
_TOOLS = set(
    """_io _thread absl asyncio concurrent dm_env envpool gin google gym gymnasium jaxlib keras
    logging matplotlib mlflow multiprocessing optuna os pettingzoo queue ray reverb rich socket
    subprocess tempfile tensorboard tensorboardX tensorflow tensorflow_probability tfmetrics
    threading tqdm wandb weakref stable_baselines3.Logger stable_baselines3.VecEnv tf_agents.Driver
    tf_agents.PyEnvironment tf_agents.TFEnvironment torch.SummaryWriter""".split()  # noqa: SIM905
)
# What Keras itself changes in a layer or a model, as it builds, calls, compiles or fits it.
_KEPT_BY_KERAS = set(
    """_build_input_shape _build_shapes_dict _called _compile_config _compile_loss _compile_metrics
    _compiled_trainable_state _functional _inbound_nodes _inbound_nodes_value _is_compiled
    _jit_compile _layers _loss_ids _loss_tracker _losses _metrics _non_trainable_variables
    _non_trainable_weights _obj_reference_counts_dict _outbound_nodes _outbound_nodes_value
    _parent_path _path _predict_counter _pss_evaluation_shards _saved_model_arg_spec
    _steps_per_execution _test_counter _tracked _train_counter _trainable _trainable_variables
    _trainable_weights _call_result built compiled compiled_loss compiled_metrics loss
    predict_function stop_evaluating stop_predicting stop_training test_function train_function
    train_tf_function""".split()  # noqa: SIM905
)


_by_class: Callable[[_F], _F] = functools.lru_cache(1024)  # type: ignore[assignment]


class Codec(NamedTuple):
    write: Callable[[Any], Any]
    read: Callable[[Any], object]


_PATHS = type(pathlib.Path()), type(pathlib.PurePath())
_TIMES = datetime.datetime, datetime.date, datetime.time

# Values that cannot change, and which a text says all about. A subclass may hold more.
CODECS: dict[type, Codec] = {
    **{
        kind: Codec(str, kind) for kind in (complex, decimal.Decimal, fractions.Fraction, uuid.UUID)
    },
    **{kind: Codec(str, kind) for kind in _PATHS},
    **{kind: Codec(str, kind.fromisoformat) for kind in _TIMES},
    datetime.timedelta: Codec(
        lambda span: [span.days, span.seconds, span.microseconds],
        lambda numbers: datetime.timedelta(*numbers),
    ),
    range: Codec(lambda span: [span.start, span.stop, span.step], lambda numbers: range(*numbers)),
}
CODECS_BY_NAME = {kind.__name__: codec for kind, codec in CODECS.items()}


class Stateful(NamedTuple):
    state: object
    set_state: Callable[[Any], object]


def stateful(value: Any) -> Stateful | None:
    """The state of an object that gives it, with the way to set it. None for any other object."""
    has_methods = all(callable(getattr(value, name, None)) for name in ("get_state", "set_state"))
    if has_methods and not isinstance(value, type):
        try:
            return Stateful(value.get_state(), value.set_state)
        except NotImplementedError:  # As in TF-Agents' environments.
            return None
    if hasattr(type(value), "load_state_dict"):  # As in PyTorch.
        return Stateful(value.state_dict(), value.load_state_dict)
    if isinstance(value, Recorder):
        return Stateful(value.__open_episodes__.get_state(), value.__open_episodes__.set_state)
    if type(value) is random.Random:
        return Stateful(value.getstate(), value.setstate)
    if isinstance(value, np.random.Generator):
        bits = value.bit_generator
        return Stateful(bits.state, functools.partial(setattr, bits, "state"))
    if isinstance(value, RunningMeanStd):
        value = types.SimpleNamespace(statistics=value)
    elif not is_environment(value):
        return None
    statistics = statistics_in(value)
    return Stateful(statistics, functools.partial(set_statistics, value)) if statistics else None


def parts_of(value: Any) -> tuple[str, Parts] | None:
    """The kind of container or object, and its parts; else None."""
    value = tf_private.unwrapped(value)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return "namedtuple", dict(zip(value._fields, value, strict=True))
    for name, kind in SEQUENCES.items():
        if isinstance(value, kind):
            items = sorted(value, key=repr) if isinstance(value, set | frozenset) else list(value)
            return name, dict(enumerate(items))
    if isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1:
        return "objects", dict(enumerate(value))
    if isinstance(value, dict) or (isinstance(value, Mapping) and not is_tool(value)):
        return "dict", dict(value.items())
    if isinstance(value, gym.Space):  # It draws the random actions.
        return "instance", {"np_random": value.np_random, "spaces": getattr(value, "spaces", None)}
    if isinstance(value, queue.PriorityQueue):  # Other queues carry messages between threads.
        return "instance", {"queue": value.queue}
    if isinstance(value, MetricSet):
        return "instance", {metric.name: metric for metric in value}
    if is_of(value, "keras.Layer", "keras.Metric", "keras.SeedGenerator"):
        return "instance", _of_keras(value)
    if tf_private.is_module(value) and not is_of(value, "tensorflow_probability"):
        is_closed = is_optimizer(value) or package_of(type(value)) == "tfmetrics"
        return "instance", {} if is_closed else tf_private.attributes_of(value)
    is_namespace = isinstance(value, NAMESPACES)
    if not is_namespace and (is_tool(value) or not is_plain(type(value))):
        return None
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    # Flax marks the fields that hold code.
    left = [field.name for field in fields if not field.metadata.get("pytree_node", True)]
    if is_of(value, "stable_baselines3.BaseAlgorithm"):
        left.append("_last_obs")  # Without it, `learn` resets the new environments.
    slots = [name for name in _slots_of(type(value)) if hasattr(value, name)]
    names = [name for name in [*getattr(value, "__dict__", ()), *slots] if name not in left]
    return "record" if is_namespace or fields else "instance", {n: getattr(value, n) for n in names}


def is_of(value: object, *names: str) -> bool:
    """Whether its class or a base is of a package, "keras", or is a class, "keras.Layer"."""
    return not _lineage(type(value)).isdisjoint(names)


def is_variable(value: object) -> TypeGuard[tf.Variable]:
    """Whether it is one of TensorFlow, or of Keras, which can be used alike."""
    return isinstance(value, tf.Variable) or is_of(value, "keras.Variable", "keras.KerasVariable")


def is_optimizer(value: object) -> bool:
    return is_of(value, "keras.Optimizer", "keras.OptimizerV2", "tensorflow.Optimizer")


def is_environment(value: object) -> bool:
    return isinstance(value, gym.Env | gym.vector.VectorEnv) or is_of(
        value, "stable_baselines3.VecEnv"
    )


def is_tool(value: object) -> bool:
    """Whether it is code, an environment, a lock, a file, a tracker's client or the like."""
    kind = type(value)
    is_code = isinstance(value, types.ModuleType) or (callable(value) and not is_plain(kind))
    return is_code or is_tool_class(kind)


def is_tool_class(kind: type) -> bool:
    return not _lineage(kind).isdisjoint(_TOOLS)


@_by_class
def is_plain(kind: type) -> bool:
    """Whether its objects hold nothing but their attributes, and it is not one of Python's own."""
    makers = (vars(base).get("__new__") for base in kind.__mro__[:-1])
    is_compiled = any(isinstance(maker, types.BuiltinFunctionType) for maker in makers)
    # A DataFrame's attributes are mostly caches, which a mere read changes.
    return not (is_compiled or is_pythons_own(kind) or "pandas" in _lineage(kind))


def is_pythons_own(kind: type) -> bool:
    return package_of(kind) in sys.stdlib_module_names - {"__main__"}


def package_of(kind: type) -> str:
    return str(kind.__module__).partition(".")[0].replace("tf_keras", "keras")


@_by_class
def _lineage(kind: type) -> frozenset[str]:
    bases = [(package_of(base), base.__name__) for base in kind.__mro__]
    return frozenset(text for package, name in bases for text in (package, f"{package}.{name}"))


@_by_class
def _slots_of(kind: type) -> list[str]:
    members = (item for base in kind.__mro__ for item in vars(base).items())
    return [n for n, m in members if isinstance(m, types.MemberDescriptorType) and n[:2] != "__"]


def _of_keras(value: tf.Module) -> Parts:
    """Its variables and layers, and the attributes that a program has given it."""
    is_theirs = package_of(type(value)) == "keras"
    parts: Parts = {
        name: part
        for name, part in tf_private.attributes_of(value).items()
        if name not in _KEPT_BY_KERAS
        and (is_variable(part) or tf_private.is_module(part) or not is_theirs or name[0] != "_")
    }
    if is_of(value, "keras.Layer"):
        parts["trainable"] = value.trainable
    return {**parts, "layers": value.layers} if is_of(value, "keras.Model") else parts
