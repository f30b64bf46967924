"""What writers must still send before SIGTERM ends the process, which runs no exit handlers."""

import threading
import time
import weakref
from collections.abc import Callable

PATIENCE_SECONDS = 60.0

_METHODS: list[weakref.WeakMethod[Callable[[], None]]] = []


def register(method: Callable[[], None]) -> None:
    """Notes a bound method, without keeping its object alive."""
    _METHODS.append(weakref.WeakMethod(method, _METHODS.remove))


def make() -> None:
    """Calls them side by side, so that a server that hangs holds up no other, nor the end."""
    methods = filter(None, [reference() for reference in list(_METHODS)])
    threads = [threading.Thread(target=method, daemon=True) for method in methods]
    deadline = time.monotonic() + PATIENCE_SECONDS
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(deadline - time.monotonic())
