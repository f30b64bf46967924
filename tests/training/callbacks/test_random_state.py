"""Random state, changed at random, against a copy that never meets a checkpoint."""

import collections
import dataclasses
import random

import numpy as np
import pytest
import tensorflow as tf

from tfmetrics.runtime.tf_private import unwrapped
from tfmetrics.training.checkpoints.user_state import UserState

Pair = collections.namedtuple("Pair", "left right")


class Plain:
    pass


@dataclasses.dataclass
class Record:
    a: object


def draw(rng, depth=2):
    if not depth or rng.random() < 0.4:
        array = np.full(rng.randrange(1, 3), rng.random())
        return rng.choice([0, 1, None, "a", "b", True, np.float32(0), np.float32(1), array])
    items = [draw(rng, depth - 1) for _ in range(rng.randrange(3))]
    named, numbered = ({rng.choice(keys): item for item in items} for keys in ("abc", range(3)))
    vars(plain := Plain()).update(named)
    kinds = [items, tuple(items), collections.deque(items, 4), named, numbered, plain]
    return rng.choice([*kinds, Pair(draw(rng, depth - 1), 0), Record(draw(rng, depth - 1))])


def parts_of(value):
    if isinstance(value, Plain | Record | tf.Module):
        return {name: part for name, part in sorted(vars(value).items()) if name[0] != "_"}
    if isinstance(value, dict):
        return dict(value)
    return dict(enumerate(value)) if isinstance(value, list | tuple | collections.deque) else {}


def all_in(value):
    value = unwrapped(value)
    return [value, *(each for part in parts_of(value).values() for each in all_in(part))]


def shown(value):
    value = unwrapped(value)
    if isinstance(value, np.ndarray | np.generic | int | str):
        return repr(value)
    return type(value).__name__, [(key, shown(part)) for key, part in parts_of(value).items()]


def change(root, rng):
    for _ in range(rng.randrange(4)):
        place, other, new = rng.choice(all_in(root)), rng.choice(all_in(root)), draw(rng)
        can_share = not any(x is place or isinstance(x, np.ndarray) for x in all_in(other))
        new = other if rng.random() < 0.3 and can_share else new
        keys, removes = list(parts_of(place)), rng.random() < 0.25
        if isinstance(place, np.ndarray):
            place += 1
        elif isinstance(place, list | collections.deque | dict) and keys and removes:
            del place[keys[0]]
        elif isinstance(place, list | collections.deque) and (not keys or rng.random() < 0.5):
            place.append(new)
        elif isinstance(place, list | collections.deque | dict):
            place[rng.choice("abc" if isinstance(place, dict) else keys)] = new
        elif isinstance(place, Plain | Record | tf.Module):
            delattr(place, keys[0]) if keys and removes else setattr(place, rng.choice("abcd"), new)


def make(seed):
    rng, root = random.Random(seed), tf.Module() if seed % 2 else Plain()
    root.a, root.b, root.c = (draw(rng, 3) for _ in range(3))
    return root


@pytest.mark.parametrize("seed", range(40))
def test_random_state_resumes_and_goes_back_exactly(seed, tmp_path):
    unbroken, history = make(seed), []
    for start in range(4):
        state = UserState({"root": (root := make(seed))})
        if start:
            state.read(tmp_path / str(start - 1))
        for each in (root, unbroken):
            for turn in range(2):
                change(each, random.Random(f"{seed} {start} {turn}"))
        history.append(shown(unbroken))
        assert shown(root) == history[-1]
        state.write(tmp_path / str(start), ["root"], {})
    state.go_back(tmp_path / str(seed % 3), exclude=())
    assert shown(root) == history[seed % 3]
