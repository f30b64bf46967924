from typing import Any

import numpy as np

def make_plan(
    rule: int,
    refuses_paid: bool,
    counts: np.ndarray,
    width: int,
    components: list[int],
    tracks: list[tuple[Any, ...]],
    sinks: list[tuple[Any, ...]],
    /,
) -> object:
    """A plan that changes the given arrays in place. kernel.h has the meanings.

    Args:
        components: the number that each source has, after the reward, which is source 0.
        tracks: each is `(rule, fold, source, lengths, gamma, totals)`.
        sinks: each is `(keep, rule, of_episodes, source, tracks, given, is_mean, label, labels,
            size, groups, counts, values, clock)`, without the arrays that it has no use for.
            Sources and tracks go by their indices, and -1 is none.
    """

def apply(
    plan: object,
    tape: bytearray | None,
    step_type: Any,
    next_step_type: Any,
    reward: Any,
    values: list[tuple[Any, Any]],
    width: int,
    /,
) -> bool:
    """Applies flat rows of plain numbers, and says so.

    It changes nothing if they break the rules, or are not buffers of fitting shapes and dtypes.
    """
