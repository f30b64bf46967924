"""The one flattener of nested dicts."""

import collections
import types

import pytest

from tfmetrics_logs.files.labels import leaves

Losses = collections.namedtuple("Losses", "actor critic")


def test_mappings_and_named_tuples_give_their_leaves_in_order():
    tree = {"b": Losses(1, types.MappingProxyType({3: [2]})), "a": {}, "c": None}
    expected = [(("b", "actor"), 1), (("b", "critic", "3"), [2]), (("c",), None)]
    assert list(leaves(tree)) == expected
    assert list(leaves(tree, keep_empty=True)) == [*expected[:2], (("a",), {}), expected[2]]
    assert dict(leaves(tree, into_lists=True))["b", "critic", "3", "0"] == 2


def test_a_plain_value_is_its_own_leaf():
    assert list(leaves(1.5)) == [((), 1.5)]


def test_a_dict_that_holds_itself_is_refused():
    tree = {}
    tree["again"] = tree
    with pytest.raises(ValueError, match="'again' holds itself"):
        list(leaves(tree))
