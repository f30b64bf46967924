"""What an observer reads, so that a recorder prepares nothing else."""

import operator
from typing import Any, NamedTuple

from tfmetrics.core.rules import Fold
from tfmetrics.core.signals import PerEpisode, Signal, UserFunction, info_keys_of
from tfmetrics.engine import handle_of
from tfmetrics.trajectory import Trajectory

_OF_ALL = Fold.SUM, Fold.MAX, Fold.MIN


class Reads(NamedTuple):
    """`first | second` is what either of two reads."""

    fields: frozenset[str] = frozenset()  # Of a trajectory.
    info_keys: frozenset[str] = frozenset()  # Those known to be read.
    group_keys: frozenset[str] = frozenset()  # Those that name a group.
    folded_keys: frozenset[str] = frozenset()  # Those of which every step's value matters.
    group_names: frozenset[str] = frozenset()
    anything: bool = False  # A user's code may read anything, and keep it.
    measures: bool = False  # A number depends on it, as none does on a plain function.
    ends: bool = False  # A number depends on where episodes end,
    rewards: bool = False  # on their returns,
    single_rewards: bool = False  # or on the reward of each step.

    def __or__(self, other: "Reads") -> "Reads":
        return Reads(*map(operator.or_, self, other))


OF_A_FUNCTION = Reads(frozenset(Trajectory._fields), anything=True)
_OF_USERS_CODE = OF_A_FUNCTION._replace(measures=True, rewards=True, single_rewards=True)


def reads_of(metric: Any) -> Reads:
    """Those of a metric of any library, which is no set."""
    handle = handle_of(metric)
    own = reads_of_signal(handle.builtin.state.spec.signal) if handle.builtin else Reads()
    # A subclass's `call` may supply its key itself, and gets every key that has come.
    return own._replace(info_keys=own.group_keys) | _OF_USERS_CODE if handle.call else own


def reads_of_signal(signal: Signal) -> Reads:
    """Those of a built-in metric, or of a column of an episode log."""
    if signal.whole_games:
        raise ValueError(
            "whole_games=True is only for trajectories from TF-Agents' own drivers; leave it "
            "out here. RecordMetrics, Driver and evaluate count full games without it."
        )
    sources, label = signal.sources(), signal.label and signal.label.source
    keys = frozenset(info_keys_of(sources))
    fields = {source.key for source in sources if isinstance(source.key, str)}
    folded = (
        track.source for track in signal.running_totals if track.source and track.fold in _OF_ALL
    )
    is_plain_sum = isinstance(signal, PerEpisode) and signal.over == "sum" and signal.gamma == 1
    reads = Reads(
        fields=frozenset(fields | {"policy_info"} if keys else fields),
        info_keys=keys,
        group_keys=frozenset(info_keys_of([label] if label else [])),
        folded_keys=frozenset(info_keys_of(folded)),
        group_names=frozenset(signal.groups),
        measures=True,
        ends=signal.of_episodes,
        rewards="reward" in fields,
        single_rewards="reward" in fields and not is_plain_sum,
    )
    has_function = any(isinstance(source.key, UserFunction) for source in sources)
    return reads | _OF_USERS_CODE if has_function else reads
