"""Public names and signatures are promises. Lines may be added to public_api.txt, never changed."""

import enum
import inspect
import pathlib

import tfmetrics
import tfmetrics.analysis

PINNED = pathlib.Path(__file__).with_name("public_api.txt")


def signature(function):
    def plain(parameter):
        default = parameter.default
        if isinstance(default, enum.Enum):
            default = default.name
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([plain(p) for p in parameters if p.name not in ("self", "cls")]))


def describe(name, value):
    if not inspect.isclass(value):
        yield f"{name}{signature(value)}"
        return
    ours = [kind for kind in value.__mro__ if kind.__module__.startswith("tfmetrics")]
    if issubclass(value, tuple):
        yield f"{name}{signature(value)}"
    elif issubclass(value, enum.Enum):
        yield f"{name} {[(member.name, member.value) for member in value]}"
    else:
        yield f"{name}{signature(value.__init__)}"
    for member in sorted({m for kind in ours for m in vars(kind) if not m.startswith("_")}):
        attribute = getattr(value, member)
        is_method = inspect.isroutine(attribute) and hasattr(attribute, "__name__")
        yield f"{name}.{member}{signature(attribute) if is_method else ''}"


def public_api():
    return [
        line
        for module in (tfmetrics, tfmetrics.analysis)
        for name in sorted(module.__all__)
        for line in describe(f"{module.__name__}.{name}", getattr(module, name))
    ]


def test_names_and_signatures_are_as_pinned():
    assert public_api() == PINNED.read_text().splitlines()
