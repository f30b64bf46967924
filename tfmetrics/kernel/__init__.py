"""The episode rules in C, over plain memory. `native` is None if it could not be compiled."""

import importlib
import importlib.util
from typing import Any

_NAME = f"{__name__}.native"

native: Any = importlib.import_module(_NAME) if importlib.util.find_spec(_NAME) else None
