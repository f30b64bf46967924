"""Making plain variables, whatever strategy or `tf.function` the caller is in."""

import concurrent.futures
from collections.abc import Callable
from typing import TypeVar

_Result = TypeVar("_Result")


def outside_scopes(function: Callable[[], _Result]) -> _Result:
    """Calls it eagerly and under no strategy.

    A strategy would distribute a new variable, and a `tf.function` refuse it on a retrace. Both
    scopes belong to the calling thread, so another thread is the public way out.
    """
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()
