"""What the package offers now, as the lines of public_api.txt.

`python -m tests.public_api` adds the lines of new names to that file. It never removes one.
"""

import argparse
import contextlib
import enum
import inspect
import io
import pathlib
import re
import runpy
import sys
from unittest import mock

import gin
import tensorflow as tf

import tfmetrics
import tfmetrics.analysis

PINNED = pathlib.Path(__file__).with_name("public_api.txt")
EXPORTS = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (tfmetrics, tfmetrics.analysis)
    for name in module.__all__
}
BASES = {
    **EXPORTS,
    "enum.IntEnum": enum.IntEnum,
    "tf.Module": tf.Module,
    "tf.train.experimental.PythonState": tf.train.experimental.PythonState,
    "tuple": tuple,
}
DUNDERS = {
    "__call__",
    "__contains__",
    "__enter__",
    "__exit__",
    "__getitem__",
    "__iter__",
    "__len__",
}


def signature(function):
    """Without annotations, `self` and private arguments."""

    def plain(parameter):
        default = parameter.default
        if isinstance(default, enum.Enum):
            default = default.name
        return parameter.replace(annotation=parameter.empty, default=default)

    if inspect.unwrap(function) is object.__init__:
        return "()"
    parameters = inspect.signature(function).parameters.values()
    public = [p for p in parameters if p.name not in ("self", "cls") and p.name[0] != "_"]
    return str(inspect.Signature([plain(parameter) for parameter in public]))


def members(kind, only_ours):
    """The public attributes of a class, whichever of its bases has them."""
    bases = [b for b in kind.__mro__ if not only_ours or b.__module__.startswith("tfmetrics")]
    return {name for base in bases for name in vars(base) if name[0] != "_" or name in DUNDERS}


def describe_class(name, kind, only_ours):
    if issubclass(kind, enum.Enum):
        yield from (f"{name}.{member.name} = {member.value}" for member in kind)
    elif not getattr(kind, "_is_protocol", False):
        yield name + signature(kind if issubclass(kind, tuple) else kind.__init__)
    yield from (f"{name} is a {label}" for label, b in BASES.items() if b in kind.__mro__[1:])
    for member in members(kind, only_ours):
        value = getattr(kind, member, None)
        takes_names = member not in DUNDERS - {"__call__"}
        is_method = inspect.isfunction(value) or inspect.ismethod(value)
        yield f"{name}.{member}{signature(value) if is_method and takes_names else ''}"


def is_configurable(name):
    try:
        gin.get_configurable(name)
    except ValueError:
        return False
    return True


def arguments_of(*words):
    """What the parser has that answers `tfmetrics <words> --help`."""
    with (
        mock.patch.object(sys, "argv", ["tfmetrics", *words, "--help"]),
        mock.patch.object(argparse.ArgumentParser, "print_help", autospec=True) as print_help,
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.suppress(SystemExit),
    ):
        runpy.run_module("tfmetrics", run_name="__main__")
    return [action for action in print_help.call_args.args[0]._actions if action.dest != "help"]


def describe_command(command):
    for action in arguments_of(command):
        for flag in action.option_strings or ["<argument>"]:
            line = f"$ tfmetrics {command} {flag}"
            yield line + " (alone)" * (action.nargs == 0) + " (several)" * (action.nargs == "+")
            yield from (f"{line} takes {choice}" for choice in action.choices or ())
            if isinstance(action, argparse._AppendAction):
                yield f"{line} may be repeated"
            if action.default is not None and action.nargs != 0 and action.default != []:
                yield f"{line} defaults to {action.default}"


def offered(only_ours):
    """With `only_ours`, leaves out what the classes merely inherit from other libraries."""
    lines = {f"gin {name}" for name in EXPORTS if is_configurable(name)}
    for name, value in EXPORTS.items():
        if inspect.isclass(value):
            lines.update(describe_class(name, value, only_ours))
        else:
            lines.add(name + signature(value))
    (commands,) = (action.choices for action in arguments_of() if not action.option_strings)
    return lines.union(*map(describe_command, commands))


def split_call(line):
    """A line as its name and its arguments, which are None unless it is a signature."""
    call = re.fullmatch(r"([\w.]+)\((.*)\)", line)
    return call.groups() if call else (line, None)


if __name__ == "__main__":
    lines = {*PINNED.read_text().splitlines(), *offered(only_ours=True)}
    PINNED.write_text("".join(f"{line}\n" for line in sorted(lines)))
