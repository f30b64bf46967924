"""Prints docs/reference.md from the docstrings. `make reference` writes it; `make lint` checks."""

import logging
import re
import sys
import textwrap

import griffe
import griffe2md

INTRODUCTION = """\
Every public name follows, from the docstrings. `make reference` writes this page. Names under
Analysis are in `tfmetrics.analysis`, and the rest in `tfmetrics`. In shapes, `B` is the number of
environments and `T` the number of steps. A subclass also has the methods of its base class.
"""
# The page opens with these.
MOST_NEEDED = {
    "Run": "keep a training run's reports, evaluations and checkpoints in one folder",
    "RecordMetrics": "measure an environment that your own loop steps",
    "Driver": "step an environment with a policy, and pass each step to metrics",
    "evaluate": "score a policy on a fair sample of episodes",
    "AverageReturnMetric": "follow the mean return of recent episodes",
    "EpisodeMetric": "declare a metric of your own in one line",
    "MetricSet": "update several metrics in one quick call",
    "StatsReporter": "send losses and metrics to the console, files and trackers",
    "restore": "load a run's checkpoint in another program",
    "compare": "rank methods over their seeds, with confidence intervals",
}
# Each section has the exported names that are defined in modules that begin like this.
SECTIONS = {
    "Metrics": ("tfmetrics.metrics", "tfmetrics.engine", "tfmetrics.trajectory"),
    "Environments": ("tfmetrics.collect",),
    "Training runs": ("tfmetrics.training.run", "tfmetrics.training.restore"),
    "Logging": ("tfmetrics.report",),
    "Callbacks and checkpoints": ("tfmetrics.training.callbacks", "tfmetrics.training.checkpoints"),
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
        sys.exit(record.getMessage())


def exported() -> dict[str, griffe.Object]:
    options: griffe.GoogleOptions = {"warn_missing_types": False, "returns_multiple_items": False}
    loader = griffe.GriffeLoader(
        search_paths=["."], docstring_parser="google", docstring_options=options
    )
    package, _ = loader.load("tfmetrics"), loader.load("tfmetrics_logs")
    modules = package, package["analysis"]
    return {name: module[name].final_target for module in modules for name in module.exports}


def entry(item: griffe.Object, public: dict[str, griffe.Object]) -> str:
    if not isinstance(item, griffe.Class):
        return griffe2md.render_object_docs(item, OPTIONS)
    # What a class has from a base with no entry of its own is shown as the class's.
    for name, inherited in item.inherited_members.items():
        if name == "__init__" or inherited.final_target.parent.name not in public:
            item.members[name] = inherited.final_target
    for name, member in list(item.members.items()):
        if member.docstring and member.docstring.value.startswith("Internal:"):
            del item.members[name]
    heading, rest = griffe2md.render_object_docs(item, OPTIONS).split("\n", 1)
    bases = [f"Subclass of {link(base.name)}.\n" for base in item.mro() if base.name in public]
    return "\n\n".join([heading, *bases[:1], rest])


def link(name: str) -> str:
    return f"[{name}](#{name.lower()})"


def tidied(text: str) -> str:
    """Removes griffe2md's types and links to pages that we lack, and wraps long signatures."""
    text = re.sub(r" \(<code>.*?</code>\)|<code>.*?</code> \N{EN DASH} ", "", text)
    text = re.sub(r"\[(\*\*\w+\*\*)\]\(#[\w.]+\)", r"\1", text)
    text = re.sub(r"\*\*(\*+\w+)\*\*", r"`\1`", text)  # As `**options`, which cannot be bold.
    wrap = textwrap.TextWrapper(100, subsequent_indent="    ", break_on_hyphens=False).fill
    text = re.sub(r"(?<=```python\n).*", lambda signature: wrap(signature[0]), text)
    return re.sub(r"\n{3,}", "\n\n", text).strip()


def main() -> None:
    logging.getLogger("griffe").addHandler(StrictLog(logging.WARNING))
    public = exported()
    sections = {
        title: [name for name, item in public.items() if item.path.startswith(modules)]
        for title, modules in SECTIONS.items()
    }
    if missing := public.keys() - {name for names in sections.values() for name in names}:
        sys.exit(f"No section has {', '.join(missing)}.")
    index = [f"- **{title}:** {', '.join(map(link, names))}" for title, names in sections.items()]
    if unknown := MOST_NEEDED.keys() - public.keys():
        sys.exit(f"MOST_NEEDED has {', '.join(unknown)}, which is not public.")
    rows = [f"| {link(name)} | {job} |" for name, job in MOST_NEEDED.items()]
    table = "\n".join(["| Use | To |", "|---|---|", *rows])
    parts = ["# Reference", "Most programs need only these ten names.", table]
    parts += [INTRODUCTION, "\n".join(index)]
    for title, names in sections.items():
        parts += [f"## {title}", *(entry(public[name], public) for name in names)]
    print(tidied("\n\n".join(parts)))


if __name__ == "__main__":
    main()
