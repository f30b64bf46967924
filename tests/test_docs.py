"""The code in the README and the docs runs as written, a page's blocks as one script.

A block's first line can set it apart, in the reader's sight:
`# Needs: package` runs it, after the plain blocks above it, wherever that package is installed;
`# Not run: reason` leaves it out.
"""

import importlib.util
import pathlib
import re
import subprocess
import sys
import textwrap

import pytest

ROOT = pathlib.Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
RUN_ELSEWHERE = {"recipes.md"}  # Beside the environments that it is about.


def scripts_of(page):
    plain = []
    for _, block in re.findall(r"^( *)```python\n(.*?)^\1```", page.read_text(), re.S | re.M):
        block = textwrap.dedent(block)
        if needs := re.match(r"# Needs: (\w+)", block):
            yield pytest.param([*plain, block], needs[1], id=f"{page.name}-{needs[1]}")
        elif not block.startswith("# Not run: "):
            plain.append(block)
    if plain:
        yield pytest.param(plain, "tfmetrics", id=page.name)


@pytest.mark.parametrize(
    ("blocks", "package"),
    [script for page in PAGES if page.name not in RUN_ELSEWHERE for script in scripts_of(page)],
)
def test_code_runs(blocks, package, tmp_path):
    if importlib.util.find_spec(package) is None:
        pytest.skip(f"needs {package}")
    (tmp_path / "page.py").write_text("\n".join(blocks))
    run = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
