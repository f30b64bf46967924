"""Each line of public_api.txt is a promise. Lines may be added, and released ones never changed."""

import ast
import pathlib

import gymnasium as gym
import pytest

import tfmetrics as tfm
from tests.public_api import PINNED, offered, split_call
from tfmetrics import analysis

LINES = PINNED.read_text().splitlines()


def instances(folder):
    """Objects for the lines that name an attribute of an instance, which no class shows."""
    every = tfm.Schedule(steps=1)
    log = pathlib.Path(__file__).parent / "formats" / "1" / "stats.jsonl"
    return {
        "tfmetrics.BestRewardCallback()": tfm.BestRewardCallback(),
        "tfmetrics.CallbackManager()": tfm.CallbackManager([]),
        "tfmetrics.CheckpointCallback()": tfm.CheckpointCallback(folder, {}, every),
        "tfmetrics.Driver.run()": tfm.Driver(gym.make("CartPole-v1")).run(num_steps=1),
        "tfmetrics.EnvironmentSteps()": tfm.EnvironmentSteps(),
        "tfmetrics.NumberOfEpisodes()": tfm.NumberOfEpisodes(),
        "tfmetrics.RecordMetrics()": tfm.RecordMetrics(gym.make("CartPole-v1")),
        "tfmetrics.Report()": tfm.Report("train", 0, 0.0, {}),
        "tfmetrics.RunState()": tfm.RunState(),
        "tfmetrics.StatsReporter()": tfm.StatsReporter("train", []),
        "tfmetrics.StatsSideChannel()": tfm.StatsSideChannel(),
        "tfmetrics.analysis.load()[key]": analysis.load(log)["loss"],
    }


def parse(arguments):
    """The names of those taken by position, the default of each by name, and the starred ones."""
    parsed = ast.parse(f"def f({arguments.replace('<factory>', '...')}): pass").body[0].args
    positional = [argument.arg for argument in parsed.posonlyargs + parsed.args]
    defaults = [None] * (len(positional) - len(parsed.defaults)) + parsed.defaults
    names = positional + [argument.arg for argument in parsed.kwonlyargs]
    texts = [default and ast.unparse(default) for default in defaults + parsed.kw_defaults]
    stars = {star for star, has in [("*", parsed.vararg), ("**", parsed.kwarg)] if has}
    return positional, dict(zip(names, texts, strict=True)), stars


def takes_every_call_of(new, old):
    new_positional, new_defaults, new_stars = parse(new)
    old_positional, old_defaults, old_stars = parse(old)
    return (
        new_positional[: len(old_positional)] == old_positional
        and old_defaults.keys() <= new_defaults.keys()
        and all(new_defaults[name] == text for name, text in old_defaults.items() if text)
        and all(text for name, text in new_defaults.items() if name not in old_defaults)
        and old_stars <= new_stars
    )


def test_every_pinned_line_still_holds(tmp_path):
    present = dict(map(split_call, offered(only_ours=False)))
    objects = instances(tmp_path)

    def holds(line):
        owner, _, attribute = line.rpartition(".")
        if owner in objects:
            return hasattr(objects[owner], attribute)
        name, arguments = split_call(line)
        if arguments is None:
            return name in present
        return present.get(name) is not None and takes_every_call_of(present[name], arguments)

    assert [line for line in LINES if not holds(line)] == []


def test_everything_offered_is_pinned():
    unpinned = sorted(offered(only_ours=True) - set(LINES))
    assert unpinned == [], "To promise these for good, run `python -m tests.public_api`."


@pytest.mark.parametrize(
    ("new", "is_allowed"),
    [
        ("a, b=1, *, c=2", True),
        ("a, b=1, d=None, *, c=2, e=3", True),
        ("a=None, b=1, c=2", True),
        ("a, d=None, b=1, *, c=2", False),
        ("a, b=1, *, c=2, d", False),
        ("a, b=2, *, c=2", False),
        ("a, b, *, c=2", False),
        ("a, *, b=1, c=2", False),
        ("z, b=1, *, c=2", False),
        ("a, b=1", False),
    ],
)
def test_a_signature_may_only_gain_trailing_arguments_with_defaults(new, is_allowed):
    assert takes_every_call_of(new, "a, b=1, *, c=2") == is_allowed
