"""Prints docs/reference.md from the docstrings. `make reference` writes it; `make lint` checks."""

import logging
import re
import sys

import griffe
import griffe2md

INTRODUCTION = """\
# Reference

Every public name, from the docstrings. `make reference` writes this page. In shapes, `B` is the number of
environments and `T` the number of steps. A class also has the methods of its base classes.
"""
# Each section has the exported names that are defined in modules that begin like this.
SECTIONS = {
    "Metrics": ("tfmetrics.metrics", "tfmetrics.engine", "tfmetrics.trajectory"),
    "Environments": ("tfmetrics.collect",),
    "Training runs": ("tfmetrics.training",),
    "Logging": ("tfmetrics.report",),
    "Callbacks and checkpoints": ("tfmetrics.callbacks",),
    "Analysis": ("tfmetrics_logs",),
}
OPTIONS: griffe2md.ConfigDict = {
    "filters": ["!^_", "^__(call|getitem|iter|len|contains)__$"],
    "heading_level": 3,
    "inherited_members": False,
    "line_length": 100,
    "members_order": "source",
    "show_bases": False,
    "show_if_no_docstring": False,
    "show_object_full_path": False,
    "show_root_full_path": False,
    "show_root_members_full_path": False,
    "summary": False,
}


class StrictLog(logging.Handler):
    """Fails at what griffe only logs, such as a docstring that names an argument that is gone."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)


def exported() -> dict[str, griffe.Object]:
    options: griffe.GoogleOptions = {"warn_missing_types": False, "returns_multiple_items": False}
    loader = griffe.GriffeLoader(
        search_paths=["."], docstring_parser="google", docstring_options=options
    )
    package, _ = loader.load("tfmetrics"), loader.load("tfmetrics_logs")
    modules = package, package["analysis"]
    return {name: module[name].final_target for module in modules for name in module.exports}


def with_hidden_bases_merged(item: griffe.Object, public: dict[str, griffe.Object]) -> str:
    """Shows a class's own members, and those that it has from a base with no entry here."""
    if not isinstance(item, griffe.Class):
        return griffe2md.render_object_docs(item, OPTIONS)
    bases = [base.name for base in item.mro() if base.name in public]
    for name, member in item.all_members.items():
        target = member.final_target if isinstance(member, griffe.Alias) else member
        is_shown_elsewhere = target.parent is not item and target.parent.name in public
        is_internal = target.docstring and target.docstring.value.startswith("Internal:")
        if is_internal and name in item.members:
            del item.members[name]
        elif name == "__init__" or not (is_shown_elsewhere or is_internal):
            item.members[name] = target
    text = griffe2md.render_object_docs(item, OPTIONS)
    if bases:
        heading, _, rest = text.partition("\n")
        text = f"{heading}\n\nA [`{bases[0]}`](#{bases[0].lower()}).\n{rest}"
    return text


def main() -> None:
    logging.getLogger("griffe").addHandler(StrictLog(logging.WARNING))
    public = exported()
    index, body = [], []
    for title, modules in SECTIONS.items():
        names = [name for name, item in public.items() if item.path.startswith(modules)]
        index.append(f"- **{title}:** " + ", ".join(f"[{n}](#{n.lower()})" for n in names))
        body += [f"## {title}", *(with_hidden_bases_merged(public[n], public) for n in names)]
    text = "\n\n".join([INTRODUCTION, "\n".join(index), *body])
    text = re.sub(r" \(<code>.*?</code>\)", "", text)  # The descriptions give types in words.
    print(re.sub(r"\n{3,}", "\n\n", text).strip())


if __name__ == "__main__":
    main()
