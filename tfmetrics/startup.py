"""Keeps TensorFlow's start-up messages off the command line. A library user sees them as ever.

The package imports TensorFlow before any `main` can run, so this has to act on import.
"""

import contextlib
import os
import pathlib
import sys
import tempfile
from collections.abc import Iterator


def _is_our_command() -> bool:
    if sys.argv[:1] == ["-m"]:  # As it is while Python imports the package of a `-m` module.
        return sys.orig_argv[-len(sys.argv)] in ("tfmetrics", "-mtfmetrics")
    return bool(sys.argv) and pathlib.Path(sys.argv[0]).name in ("tfmetrics", "tfmetrics.exe")


@contextlib.contextmanager
def _stderr_held() -> Iterator[None]:
    """Some messages come from C++ before any setting applies. They are shown only on failure."""
    with tempfile.TemporaryFile() as held:
        original = os.dup(2)
        os.dup2(held.fileno(), 2)
        try:
            yield
        except BaseException:
            held.seek(0)
            os.write(original, held.read())
            raise
        finally:
            sys.stderr.flush()
            os.dup2(original, 2)
            os.close(original)


if _is_our_command() and "TF_CPP_MIN_LOG_LEVEL" not in os.environ:
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    with _stderr_held():
        import tensorflow as tf

        tf.config.list_logical_devices()
        # The first XLA compilation announces itself too.
        tf.function(lambda x: x + 1, jit_compile=True, autograph=False)(tf.constant(0.0))
