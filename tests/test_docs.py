"""The examples in the README and the docs run as written, each page's in an empty folder.

A page's Python blocks run as one script, and then its `sh` blocks. A block's first line can set it
apart, in the reader's sight:

- `# name.py` saves it as that file, for the `sh` blocks.
- `# Needs: package` runs it, after the plain blocks above it, wherever that package is installed.
- `# This is refused.` expects a command to fail.
- `# Not run: reason` leaves it out.
"""

import importlib.util
import multiprocessing
import os
import pathlib
import re
import runpy
import subprocess
import sys
import textwrap

import pytest

ROOT = pathlib.Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
# Recipes run beside the environments that they are about, and the reference has only signatures.
RUN_HERE = [page for page in PAGES if page.name not in {"recipes.md", "reference.md"}]
RUN_BY_CI_ITSELF = ("make ", "pip install ", "python -m venv ")
FILE_NAME = re.compile(r"# (\w+\.py)\n")
LINK = re.compile(r'(?:\]\(|src=")(?!http)([^)#"]*)#?([^)"]*)')


def blocks_of(page, language):
    found = re.findall(rf"^( *)```{language}\n(.*?)^\1```", page.read_text(), re.S | re.M)
    blocks = (textwrap.dedent(block) for _, block in found)
    return [block for block in blocks if not block.startswith(("# Not run: ", *RUN_BY_CI_ITSELF))]


def scripts_of(page):
    """The page's script for each package that it needs."""
    scripts, plain = {}, []
    for block in blocks_of(page, "python"):
        if needs := re.match(r"# Needs: (\w+)", block):
            scripts[needs[1]] = "\n".join([scripts.get(needs[1], "\n".join(plain)), block])
        elif not FILE_NAME.match(block):
            plain.append(block)
    return {**scripts, "tfmetrics": "\n".join(plain)} if plain else scripts


def run_command(command, folder):
    path = os.pathsep.join([str(pathlib.Path(sys.executable).parent), os.environ["PATH"]])
    options = {"env": {**os.environ, "PATH": path}, "capture_output": True, "text": True}
    return subprocess.run(["bash", "-e", "-c", command], cwd=folder, **options)


def run_as_main(folder):
    os.chdir(folder)
    with open("errors.txt", "w") as errors:
        os.dup2(errors.fileno(), sys.stderr.fileno())
    runpy.run_path("page.py", run_name="__main__")


def run_script(script, folder):
    """In a new process, forked from one that has done nothing but import TensorFlow."""
    (folder / "page.py").write_text(script)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tensorflow"])
    process = context.Process(target=run_as_main, args=[folder])
    process.start()
    process.join()
    assert process.exitcode == 0, (folder / "errors.txt").read_text()


@pytest.mark.parametrize(
    ("script", "package"),
    [
        pytest.param(script, package, id=f"{page.name}-{package}")
        for page in RUN_HERE
        for package, script in scripts_of(page).items()
    ],
)
def test_code_runs(script, package, tmp_path):
    if importlib.util.find_spec(package) is None:
        pytest.skip(f"needs {package}")
    run_script(script, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in RUN_HERE if blocks_of(page, "sh")], ids=lambda page: page.name
)
def test_commands_run(page, tmp_path):
    for name in ("configs", "examples"):
        (tmp_path / name).symlink_to(ROOT / name)
    for block in blocks_of(page, "python"):
        if name := FILE_NAME.match(block):
            (tmp_path / name[1]).write_text(block)
    run_script(scripts_of(page).get("tfmetrics", ""), tmp_path)
    for block in blocks_of(page, "sh"):
        done = run_command(block, tmp_path)
        assert bool(done.returncode) == block.startswith("# This is refused."), block + done.stderr


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in LINK.findall(page.read_text()):
            linked = page.parent / target if target else page
            assert linked.exists(), f"{page.name} links to {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text(), re.M)
                anchors = {re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings}
                assert anchor in anchors, f"{page.name} links to {target}#{anchor}"
