"""What an observer reads, so that a recorder prepares nothing else."""

import operator
from typing import NamedTuple

from tfmetrics.core.rules import Fold
from tfmetrics.core.signals import PerEpisode, Signal, UserFunction, info_keys_of
from tfmetrics.engine import handle_of
from tfmetrics.trajectory import Trajectory

_USE_EVERY_STEP = Fold.SUM, Fold.MAX, Fold.MIN


class Reads(NamedTuple):
    """What some observers read. `first | second` is what either of two reads."""

    fields: frozenset[str] = frozenset()  # Of a trajectory.
    info_keys: frozenset[str] = frozenset()  # Those known to be read.
    group_keys: frozenset[str] = frozenset()  # Those that name a group.
    per_step_keys: frozenset[str] = frozenset()  # Those of which every step's value matters.
    group_names: frozenset[str] = frozenset()
    has_user_code: bool = False  # That may read anything, and keep it.
    has_metric: bool = False  # As against only plain functions.
    ends: bool = False  # Whether a metric depends on where episodes end,
    rewards: bool = False  # on their returns,
    single_rewards: bool = False  # or on the reward of each step.

    def __or__(self, other: "Reads") -> "Reads":
        return Reads(*map(operator.or_, self, other))


OF_A_FUNCTION = Reads(frozenset(Trajectory._fields), has_user_code=True)
_OF_USERS_CODE = OF_A_FUNCTION._replace(has_metric=True, rewards=True, single_rewards=True)


def reads_of(metric: object) -> Reads:
    """What one metric of any library reads."""
    handle = handle_of(metric)
    own = reads_of_signal(handle.builtin.state.spec.signal) if handle.builtin else Reads()
    # A subclass's `call` may supply its key itself, and gets every key that has come.
    return own._replace(info_keys=own.group_keys) | _OF_USERS_CODE if handle.call else own


def reads_of_signal(signal: Signal) -> Reads:
    """What a built-in metric reads, or a column of an episode log."""
    if signal.whole_games:
        raise ValueError(
            "whole_games=True is only for trajectories from TF-Agents' own drivers; leave it "
            "out here. RecordMetrics, Driver and evaluate count full games without it."
        )
    sources, label = signal.sources(), signal.label and signal.label.source
    keys = frozenset(info_keys_of(sources))
    fields = {source.key for source in sources if isinstance(source.key, str)}
    folded = (
        total.source
        for total in signal.running_totals
        if total.source and total.fold in _USE_EVERY_STEP
    )
    is_plain_sum = isinstance(signal, PerEpisode) and signal.over == "sum" and signal.gamma == 1
    reads = Reads(
        fields=frozenset(fields | {"policy_info"} if keys else fields),
        info_keys=keys,
        group_keys=frozenset(info_keys_of([label] if label else [])),
        per_step_keys=frozenset(info_keys_of(folded)),
        group_names=frozenset(signal.groups),
        has_metric=True,
        ends=signal.of_episodes,
        rewards="reward" in fields,
        single_rewards="reward" in fields and not is_plain_sum,
    )
    has_function = any(isinstance(source.key, UserFunction) for source in sources)
    return reads | _OF_USERS_CODE if has_function else reads
