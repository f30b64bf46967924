"""Comparing trees: what a run has changed, and whether a checkpoint fits a program.

A number that the run never changed is a setting, which a later program may give another value. So
only the changes are saved. They are those from two baselines: the state when the `Run` was made,
and when its loop began. With both baselines as `{"rate": 0.1, "count": 0, "old": 1}`,

    {"rate": 0.1, "count": 7, "table": array}

gives `{"count": 7, "table": array}`, with "old" as gone. An array always counts as changed.
"""

import dataclasses
from collections.abc import Container, Mapping, Sequence

from tfmetrics.training.state.tree import (
    ATOMS,
    KIND,
    UNSAVED,
    ArrayState,
    Entries,
    Node,
    Opaque,
    StatePath,
    header_of,
    items_in,
    kind_of,
    name_of,
    path_key,
)

ABSENT = Opaque("absent", None, (), "")
# Among the baselines within a sequence that has changed, whose numbers belong together.
_TOGETHER = Opaque("together", None, (), "")
_BY_NAME = "dict", "record", "instance"
_POINTERS = "same as", "elsewhere"


def changes(now: Node, baselines: Sequence[Node]) -> Node:
    """`now` without its settings: the numbers and text that are the same in all the baselines.

    The last baseline is the program as a restore will find it, so its tools need no saving.
    """
    if items_in(now) is None:
        return _of_leaf(now, baselines)
    if all(_is_equal(each, now) for each in baselines) and not _has_pointers(now):
        return UNSAVED
    if _is_alike(start := baselines[-1], now):
        return _of_container(now, baselines)
    return _with(now, is_new=True) if kind_of(start) == "same as" else now


def _of_container(now: Node, baselines: Sequence[Node]) -> Node:
    """For one that was there at the start. A sequence is saved whole, but for its tools."""
    kind, items = kind_of(now), {repr(key): (key, part) for key, part in items_in(now) or ()}
    if kind == "instance":  # It has settings of its own, even as an item of a sequence.
        baselines = [each for each in baselines if each is not _TOGETHER]
    earlier = [each for each in baselines if each is not _TOGETHER]
    tables = [_table(each) for each in earlier]
    has_its_keys = all(list(table) == list(items) for table in tables)
    # What every part has among its baselines, so that no number of a sequence passes for a setting.
    common = [each for each in baselines if each is _TOGETHER]
    if kind not in _BY_NAME:
        common.append(_TOGETHER if has_its_keys and kind != "deque" else ABSENT)
    changed = [
        [key, changes(part, [*common, *(table.get(name, ABSENT) for table in tables)])]
        for name, (key, part) in items.items()
    ]
    more = {}
    if (attributes := _entry(now, "attributes")) is not None:
        more["attributes"] = changes(attributes, [_entry(b, "attributes") for b in baselines])
    at_start = items_in(baselines[-1]) or ()
    gone = [key for key, old in at_start if repr(key) not in items and type(old) is not Opaque]
    was_there = all(_is_alike(each, now) for each in earlier)
    if not was_there or kind not in _BY_NAME or (kind == "dict" and not has_its_keys):
        return _with(now, **more, items=changed, gone=gone, needs=None)
    changed = [item for item in changed if item[1] is not UNSAVED]
    if not (changed or gone or any(part is not UNSAVED for part in more.values())):
        return UNSAVED
    new = [key for key, _ in changed if any(repr(key) not in table for table in tables)]
    return {KIND: "changes", "of": kind, **more, "items": changed, "gone": gone, "new": new}


class MatchCheck:
    """Checks that a program has the arrays that the saved one began with, and no others.

    Args:
        forms: None but for format 3, which lists the arrays' forms by name, and saved less.
        allow_partial: whether to drop what the program lacks from the saved tree, and not raise.
    """

    def __init__(self, forms: Mapping[str, str] | None, allow_partial: bool) -> None:
        self._forms, self._allow_partial = forms, allow_partial
        self._lacking: dict[str, Entries] = {}

    def check(self, saved: Node, start: Node, path: StatePath) -> None:
        """`start` is the tree of the program as it begins."""
        if kind_of(start) == "elsewhere" or (self._forms is not None and start is ABSENT):
            return
        header = header_of(saved)
        if header[KIND] == "same as" and header["name"] in self._lacking:
            header.update(self._lacking.pop(header.pop("name")))  # The program has it only here.
        is_partial = self._forms is None and header[KIND] in ("unsaved", "changes")
        self._check_place(header, start, path, is_partial)
        ours, theirs, gone = _table(start), _table(saved), header.get("gone", ())
        if header[KIND] == "changes":
            self._check_keys(header, ours, path)
        items = [*(items_in(saved) or ()), *((items_in(start) or ()) if is_partial else ())]
        for text, key in {repr(key): key for key, _ in items if key not in gone}.items():
            inner = *path, path_key(kind_of(saved if start is ABSENT else start), key)
            self.check(theirs.get(text, UNSAVED), ours.get(text, ABSENT), inner)

    def _check_place(self, saved: Entries, start: Node, path: StatePath, is_partial: bool) -> None:
        """That the program has what a restore can only fill, and no array that it would miss."""
        kind, name = saved[KIND], name_of(path)
        form = (self._forms or {}).get(name, saved.get("form")) if kind == "array" else None
        needs_place = form or (kind in ("changes", "module", "object") and "random" not in saved)
        if start is ABSENT and needs_place:
            raise not_in_the_program(path)
        if form and form != (own := getattr(start, "form", "something else")):
            raise ValueError(f"{name} was {form}, and is {own}")
        if is_partial and isinstance(start, ArrayState):
            raise ValueError(f"The program has {name}, but the checkpoint does not")

    def _check_keys(self, saved: Entries, ours: Container[str], path: StatePath) -> None:
        """That the program has each changed part that the saved one began with."""
        for item in list(saved["items"]):
            key, is_number = item[0], type(item[1]) in ATOMS
            if repr(key) in ours or key in saved["new"] or (is_number and self._allow_partial):
                continue
            inner = *path, path_key(saved["of"], key)
            if not self._allow_partial:
                raise not_in_the_program(inner)
            self._note_lacking(item[1], inner)
            saved["items"].remove(item)

    def _note_lacking(self, saved: Node, path: StatePath) -> None:
        if isinstance(saved, dict) and KIND in saved:
            self._lacking[name_of(path)] = saved
        for key, part in items_in(saved) or ():
            self._note_lacking(
                part, (*path, path_key(header_of(saved).get("of", kind_of(saved)), key))
            )


def not_in_the_program(path: StatePath) -> ValueError:
    return ValueError(f"The checkpoint has {name_of(path)}, but the program does not")


def _of_leaf(now: Node, baselines: Sequence[Node]) -> Node:
    start = baselines[-1]
    if isinstance(now, Opaque):
        was_code = kind_of(start) == "method" or getattr(start, "role", "") in ("code", "compiled")
        is_made_again = now.role == "tool" or (now.role == "compiled" and not was_code)
        return UNSAVED if is_made_again or now == start else now
    if isinstance(now, ArrayState):
        forms = {getattr(each, "form", None) for each in baselines if each is not _TOGETHER}
        notes: Entries = {"form": now.form} if forms == {now.form} else {}
        # A program that has never replaced an array may hold it elsewhere too.
        first = start.identity() if isinstance(start, ArrayState) and start.identity else None
        return dataclasses.replace(now, notes={**notes, "in_place": first is now.value})
    if _entry(now, "needs") and (isinstance(start, ArrayState) or _is_alike(start, now)):
        return {**header_of(now), "needs": None}
    is_setting = all(_is_equal(each, now) for each in baselines)
    return UNSAVED if is_setting and kind_of(now) not in _POINTERS else now


def _has_pointers(node: Node) -> bool:
    parts = [part for _, part in items_in(node) or () if type(part) not in ATOMS]
    return kind_of(node) in _POINTERS or any(map(_has_pointers, parts))


def _is_equal(node: Node, other: Node) -> bool:
    return node == other and repr(node) == repr(other)  # Python takes 1, 1.0 and True for equal.


def _is_alike(node: Node, other: Node) -> bool:
    return kind_of(node) == kind_of(other) and _entry(node, "class") == _entry(other, "class")


def _table(node: Node) -> dict[str, Node]:
    """Its parts by the text of their keys, which are nodes too."""
    return {repr(key): part for key, part in items_in(node) or ()}


def _entry(node: Node, name: str) -> Node:
    return header_of(node).get(name)


def _with(node: Node, **entries: object) -> Entries:
    return {**header_of(node), "items": items_in(node), **entries}
