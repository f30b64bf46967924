"""Comparing the trees of walks: what a run has changed, and whether a checkpoint fits a program."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from tfmetrics.training.state.walk import (
    ATOMS,
    KIND,
    UNSAVED,
    ArrayState,
    Node,
    Opaque,
    StatePath,
    name_of,
    path_key,
)

ABSENT = Opaque("absent", None, (), "")
# Among the baselines within a sequence that has changed, whose numbers belong together.
_TOGETHER = Opaque("together", None, (), "")
_BY_NAME = "dict", "record", "instance"
_POINTERS = "same as", "elsewhere"


def kind_of(node: Node) -> str:
    if isinstance(node, dict):
        return node.get(KIND, "dict")
    return "list" if isinstance(node, list) else "leaf"


def items_in(node: Node) -> list[Any] | None:
    """The `(key, part)` of a container or an object; None for any other node."""
    if isinstance(node, list):
        return list(enumerate(node))
    if kind_of(node) == "module":  # As format 3 has it.
        return list(node["parts"].items())
    if isinstance(node, dict):
        return node.get("items") if KIND in node else list(node.items())
    return None


def changes(now: Node, baselines: Sequence[Node]) -> Node:
    """`now` without its settings: the numbers and text that are the same in all the baselines.

    The last baseline is the program as a restore will find it, so its tools need no saving.
    """
    kind, items, start = kind_of(now), items_in(now), baselines[-1]
    if items is None:
        return _of_leaf(now, baselines)
    if all(_is_equal(each, now) for each in baselines) and not _has_pointers(now):
        return UNSAVED
    if not _is_alike(start, now):
        return _with(now, is_new=True) if kind_of(start) == "same as" else now
    keys = dict.fromkeys(repr(key) for key, _ in items)
    baselines = [each for each in baselines if kind != "instance" or each is not _TOGETHER]
    was_there = all(each is _TOGETHER or _is_alike(each, now) for each in baselines)
    tables = list(map(_table, baselines))
    has_its_keys = all(table is _TOGETHER or list(table) == list(keys) for table in tables)
    if kind not in _BY_NAME:
        tables.insert(0, _TOGETHER if has_its_keys and kind != "deque" else {})
    changed = [
        [key, changes(part, [t if t is _TOGETHER else t.get(name, ABSENT) for t in tables])]
        for name, (key, part) in zip(keys, items, strict=True)
    ]
    more = {}
    if (attributes := _entry(now, "attributes")) is not None:
        more["attributes"] = changes(attributes, [_entry(b, "attributes") for b in baselines])
    gone = [
        k for k, old in items_in(start) or () if repr(k) not in keys and type(old) is not Opaque
    ]
    if not was_there or kind not in _BY_NAME or (kind == "dict" and not has_its_keys):
        return _with(now, **more, items=changed, gone=gone, needs=None)
    changed = [item for item in changed if item[1] is not UNSAVED]
    if changed or gone or any(part is not UNSAVED for part in more.values()):
        new = [
            key
            for key, _ in changed
            if any(t is not _TOGETHER and repr(key) not in t for t in tables)
        ]
        return {KIND: "changes", "of": kind, **more, "items": changed, "gone": gone, "new": new}
    return UNSAVED


class MatchCheck:
    """Checks that a program has the arrays that the saved one began with, and no others.

    Args:
        forms: None but for format 3, which lists the arrays' forms by name, and saved less.
        allow_partial: whether to drop what the program lacks from the saved tree, and not raise.
    """

    def __init__(self, forms: Mapping[str, str] | None, allow_partial: bool) -> None:
        self._forms, self._allow_partial = forms, allow_partial
        self._lacking: dict[str, Node] = {}

    def check(self, saved: Node, start: Node, path: StatePath) -> None:
        """`start` is the tree of the program as it begins."""
        if kind_of(start) == "elsewhere" or (self._forms is not None and start is ABSENT):
            return
        kind, name = kind_of(saved), name_of(path)
        if kind == "same as" and saved["name"] in self._lacking:  # The program has it only here.
            saved.update(self._lacking.pop(saved.pop("name")))
            kind = kind_of(saved)
        form = (self._forms or {}).get(name, _entry(saved, "form")) if kind == "array" else None
        needs_place = form or (kind in ("changes", "module", "object") and "random" not in saved)
        if start is ABSENT and needs_place:
            raise not_in_the_program(path)
        if form and form != (own := getattr(start, "form", "something else")):
            raise ValueError(f"{name} was {form}, and is {own}")
        is_partial = self._forms is None and kind in ("unsaved", "changes")
        if is_partial and isinstance(start, ArrayState):
            raise ValueError(f"The program has {name}, but the checkpoint does not")
        ours, theirs, gone = _table(start), _table(saved), _entry(saved, "gone") or ()
        for item in list(saved["items"]) if kind == "changes" else ():
            key, is_number = item[0], type(item[1]) in ATOMS
            if repr(key) in ours or key in saved["new"] or (is_number and self._allow_partial):
                continue
            inner = *path, path_key(saved["of"], key)
            if not self._allow_partial:
                raise not_in_the_program(inner)
            self._note_lacking(item[1], inner)
            saved["items"].remove(item)
        items = [*(items_in(saved) or ()), *((items_in(start) or ()) if is_partial else ())]
        for text, key in {repr(key): key for key, _ in items if key not in gone}.items():
            inner = *path, path_key(kind_of(saved if start is ABSENT else start), key)
            self.check(theirs.get(text, UNSAVED), ours.get(text, ABSENT), inner)

    def _note_lacking(self, saved: Node, path: StatePath) -> None:
        if isinstance(saved, dict) and KIND in saved:
            self._lacking[name_of(path)] = saved
        for key, part in items_in(saved) or ():
            self._note_lacking(part, (*path, path_key(_entry(saved, "of") or kind_of(saved), key)))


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
        notes: dict[str, Any] = {"form": now.form} if forms == {now.form} else {}
        # A program that has never replaced an array may hold it elsewhere too.
        first = start.identity() if isinstance(start, ArrayState) and start.identity else None
        return dataclasses.replace(now, notes={**notes, "in_place": first is now.value})
    if _entry(now, "needs") and (isinstance(start, ArrayState) or _is_alike(start, now)):
        return {**now, "needs": None}
    is_setting = all(_is_equal(each, now) for each in baselines)
    return UNSAVED if is_setting and kind_of(now) not in _POINTERS else now


def _has_pointers(node: Node) -> bool:
    parts = [part for _, part in items_in(node) or () if type(part) not in ATOMS]
    return kind_of(node) in _POINTERS or any(map(_has_pointers, parts))


def _is_equal(node: Node, other: Node) -> bool:
    return node == other and repr(node) == repr(other)  # Python takes 1, 1.0 and True for equal.


def _is_alike(node: Node, other: Node) -> bool:
    return kind_of(node) == kind_of(other) and _entry(node, "class") == _entry(other, "class")


def _table(node: Node) -> Any:
    return node if node is _TOGETHER else {repr(key): part for key, part in items_in(node) or ()}


def _entry(node: Node, name: str) -> Node:
    return node.get(name) if isinstance(node, dict) and KIND in node else None


def _with(node: Node, **entries: object) -> Node:
    header = node if isinstance(node, dict) and KIND in node else {KIND: kind_of(node)}
    return {**header, "items": items_in(node), **entries}
