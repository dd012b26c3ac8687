"""The demo, and the commands of the manual's recipes, as a user runs them."""

import re
import subprocess
import sys

import pytest
from command_line import run_recipe

RECIPES = {  # each with something that it must print
    "A server's logs are missing": r"(?s)\[\[gaps\]\]\nstart = 2024-05-03.*There were about 2[01],\d+ sessions",
    "My CDN samples": r"There were about (5,[4-9]|6,[0-5])\d+ sessions",  # within a tenth of the 5,985 that there were
    "A format lacked a field": r"(?s)Filled [\d,]+ values.*device\n\w+ +\d+\n\w+ +\d+\nName",
    "Daily figures in SQL": r"(?s)2024-05-02.*complete.*2024-05-03.*repaired",
    "A survey with holes, to a pooled regression": r"target ~ bmi \+ bp +bmi +\d",
    "A scikit-learn pipeline": r"\[0\.[89]",
}


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipes")
    return folder, subprocess.check_output(
        [sys.executable, "-m", "krimp_spark.demo", "demo-output"], cwd=folder, text=True
    )


@pytest.mark.xdist_group("recipes")
def test_the_demos_repair_is_near_the_truth_where_scaling_up_is_not(demo):
    rows = re.findall(r"^(?:Sessions|Bounces|Saw.*t)((?: +[\d,]+){4})$", demo[1], re.MULTILINE)
    assert len(rows) == 6
    for true, _, scaled, repaired in (map(int, row.replace(",", "").split()) for row in rows):
        assert abs(repaired / true - 1) < 0.1 < abs(scaled / true - 1)


@pytest.mark.xdist_group("recipes")
@pytest.mark.parametrize("title", RECIPES)
def test_a_recipe_works_as_it_is_written(title, demo, fresh_environment):
    assert re.search(RECIPES[title], run_recipe(title, demo[0], fresh_environment))
