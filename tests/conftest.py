import gc
import logging
import os
import signal
from unittest import mock

import gin
import hypothesis
import pytest
import tensorflow as tf

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

# No tracker may reach for a network, in a test or in a script that it starts.
os.environ.update(
    DO_NOT_TRACK="true",
    MLFLOW_DISABLE_TELEMETRY="true",
    WANDB_ERROR_REPORTING="false",
    WANDB_MODE="offline",
    WANDB_X_DISABLE_MACHINE_INFO="true",
    WANDB_X_DISABLE_META="true",
    WANDB_X_DISABLE_STATS="true",
)
for variable in ("MLFLOW_RUN_ID", "MLFLOW_TRACKING_URI"):
    os.environ.pop(variable, None)

# A shell starts a background job with Ctrl-C ignored, and tests send that signal.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Replicas need devices, which cannot be added once TensorFlow has started.
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 3
)


@pytest.fixture(autouse=True)
def _no_leftover_bindings():
    yield
    gin.clear_config()


@pytest.fixture(autouse=True)
def _no_leftover_variables():
    """`tfmetrics run` turns oneDNN off, after which a child process would round differently."""
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture
def absl_log(caplog):
    """A function that gives the messages logged through absl so far."""
    caplog.set_level(logging.INFO, logger="absl")
    return lambda: [record.getMessage() for record in caplog.records if record.name == "absl"]


def pytest_collection_finish():
    # Tracing makes many small objects, and each collection would walk all of TensorFlow again.
    gc.freeze()
    gc.set_threshold(50_000)
