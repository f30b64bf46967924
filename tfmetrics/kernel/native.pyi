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
        components: the number that each source has.
        tracks: each is `(rule, fold, source, lengths, gamma, totals)`.
        sinks: each is `(keep, rule, of_episodes, source, tracks, given, is_mean, label, labels,
            size, groups, counts, values, clock)`, without the arrays that it has no use for.
            Sources and tracks go by their indices, and -1 is none.
    """

def apply(
    plan: object,
    tape: bytearray | None,
    step_type: np.ndarray,
    next_step_type: np.ndarray,
    reward: np.ndarray | None,
    values: list[tuple[np.ndarray, np.ndarray | None]],
    width: int,
    /,
) -> int:
    """Applies flat rows, and gives 0. It changes nothing if it gives 1, for rows that break the
    rules, or 2, for an array of a dtype that C does not have.
    """
