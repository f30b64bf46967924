"""Each recipe runs as written, after the page's imports."""

import pathlib
import re
import runpy

import pytest

PAGE = (pathlib.Path(__file__).parents[2] / "docs/recipes.md").read_text()
IMPORTS, *RECIPES = re.findall(r"^```python\n(.*?)^```", PAGE, re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("recipe", RECIPES, ids=range(len(RECIPES)))
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_recipe_runs_without_a_warning_of_ours(recipe, tmp_path, absl_log):
    script = tmp_path / "recipe.py"  # AutoGraph needs the source.
    script.write_text(IMPORTS + recipe)
    runpy.run_path(str(script))
    assert absl_log() == []
