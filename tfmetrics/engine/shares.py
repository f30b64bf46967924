"""Moving what an actor's metrics have gathered into a learner's, as JSON values."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypedDict

import numpy as np
import tensorflow as tf

from tfmetrics.core.accumulators import Count, Parts
from tfmetrics.core.arrays import HOST
from tfmetrics.core.spec import Spec
from tfmetrics.engine.engine import Engine
from tfmetrics.engine.members import Member
from tfmetrics.engine.merge import RULES, rules_of, settings_of
from tfmetrics.engine.slot import Slot
from tfmetrics.engine.state import write


class Share(TypedDict):
    """What one metric has gathered.

    Attributes:
        contents: the condensed content of each replica that has any.
        variables: by attribute, the values of those that have `merge_rules`.
    """

    settings: dict[str, Any]
    contents: list[list[Any]]
    variables: dict[str, Any]


@contextlib.contextmanager
def draining(members: Sequence[Member]) -> Iterator[dict[str, Share]]:
    """Gives the members' shares by name, and then empties them, unless the block raises.

    Episodes in progress go on.
    """
    slots = [member.slot for member in members if member.slot]
    with contextlib.ExitStack() as held:
        for engine in _engines(members):
            engine.tell_watchers()
            held.enter_context(engine.changing())
            engine.check()
        yield {member.name: _share_of(member) for member in members}
        # Unlike a reset, this leaves the audit its counts, so frequent drains hide no fault.
        states = [(slot.store, state) for slot in slots for state in slot.states]
        write([(s, edit) for store, s in states for edit in store.clear(HOST, s.read())])
        for member in members:
            if member.is_custom:
                member.reset()


@contextlib.contextmanager
def merging(members: Sequence[Member], shares: Mapping[str, Share]) -> Iterator[None]:
    """Raises unless the shares fit the members, and adds them unless the block raises."""
    # A metric that takes no steps, such as the Keras Mean of a loss, may be the learner's alone.
    members = [member for member in members if member.is_fed or member.name in shares]
    names = {member.name for member in members}
    if differing := names ^ shares.keys():
        sides = [f"only the {'learner' if n in names else 'actor'} has {n}" for n in differing]
        raise _misfit(", and ".join(sorted(sides)))
    with contextlib.ExitStack() as held:
        for engine in _engines(members):
            held.enter_context(engine.changing())
        changes = [change for m in members for change in _changes(m, shares[m.name])]
        yield
        for change in changes:
            change()
    for member in members:
        member.is_used = True


def _engines(members: Sequence[Member]) -> list[Engine]:
    return list(dict.fromkeys(member.slot.engine for member in members if member.slot))


def _settings(member: Member) -> dict[str, Any]:
    settings: dict[str, Any] = {"class": type(member.metric).__name__}
    if member.is_custom:
        rules = rules_of(member.metric, member.slot.variables if member.slot else ())
        settings["merge_rules"] = rules
        settings["shapes"] = {name: list(getattr(member.metric, name).shape) for name in rules}
    return settings | (settings_of(member.slot) if member.slot else {})


def _share_of(member: Member) -> Share:
    settings, slot, contents = _settings(member), member.slot, []
    if slot is not None:
        contents = [slot.store.content(HOST, state.read()) for state in slot.states]
        contents = [slot.store.condensed(content) for content in contents if content[0].any()]
    return Share(
        settings=settings,
        contents=[[part.tolist() for part in content] for content in contents],
        variables={
            name: getattr(member.metric, name).numpy().tolist()
            for name in settings.get("merge_rules", ())
        },
    )


def _changes(member: Member, share: Share) -> list[Callable[[], object]]:
    """The calls that add the share, which can no longer fail. Raises if it does not fit."""
    ours, theirs, slot = _settings(member), share["settings"], member.slot
    for key, value in ours.items():
        if theirs.get(key) != value and not (slot and key == "actions"):  # Those may be unseen.
            raise _misfit(
                f"the {key} of {member.name} is {theirs.get(key)!r} on the actor and {value!r} on "
                "the learner"
            )
    changes: list[Callable[[], object]] = []
    if slot is not None and share["contents"]:
        spec = slot.spec.restored(theirs)
        changes.append(functools.partial(_load, slot, spec, _extended(slot, spec, share)))
    if member.is_custom and member.replicas and member.replicas.span_workers:
        raise ValueError(
            f"{member.name} is a metric class of your own, whose variables a single worker cannot "
            "read. Use built-in metrics on a learner that has several workers."
        )
    for name, rule in ours.get("merge_rules", {}).items():
        variable = getattr(member.metric, name)
        both = tf.stack([variable, tf.constant(share["variables"][name], variable.dtype)])
        changes.append(functools.partial(variable.assign, RULES[rule](both, axis=0)))
    return changes


def _extended(slot: Slot, spec: Spec, share: Share) -> Parts:
    """The content of the slot's first replica, with the share's after it."""
    keep = spec.keep
    is_reshaped = keep != slot.spec.keep  # Only an empty slot changes its shape.
    content = keep.init()[:2] if is_reshaped else slot.store.content(HOST, slot.states[0].read())
    with np.errstate(all="ignore"):
        for later in share["contents"]:
            parts = [np.array(new, old.dtype) for new, old in zip(later, content, strict=True)]
            content = keep.extended(content, parts)
    return content


def _load(slot: Slot, spec: Spec, content: Parts) -> None:
    slot.adopt(spec)
    first = slot.states[0]
    parts = first.read()
    with slot.engine.holding() as ledger:
        ledger.was_loaded = True
        counters = (s for s in ledger.slots if isinstance(s.store, Count))
        if slot is next((s for s in counters if not s.spec.signal.of_episodes), None):
            ledger.merged_steps += int(content[0] - slot.store.content(HOST, parts)[0])
        write([(first, edit) for edit in slot.store.load(HOST, parts, content)])


def _misfit(difference: str) -> ValueError:
    return ValueError(
        f"The snapshot does not fit the learner: {difference}. Nothing was merged. Give the actors "
        "and the learner the same metrics."
    )
