"""The examples in the library's pages run, and the pages list every learner, weight and key."""

import doctest
import re
import tomllib
from pathlib import Path

import pytest

from consumer.config.learners import LEARNERS, WEIGHTS, LearnersSettings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "docs" / "library.md", ROOT / "docs" / "chapter.md"]
parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@parametrize_pages
def test_doctests_pass(page):
    failure_count, example_count = doctest.testfile(str(page), module_relative=False, encoding="utf-8")
    assert example_count
    assert not failure_count


@parametrize_pages
def test_configuration_examples_build_a_working_estimator(page, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    examples = re.findall(r"```toml\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    assert examples
    for example in examples:
        settings = LearnersSettings(**tomllib.loads(example)["experiments"]["learners"])
        estimator = settings.build_estimator(["age", "income"])
        estimator.update([[20 + row % 60, 1 + row] for row in range(200)], [0, 1] * 100, [0, 0, 1, 1] * 50)
        assert estimator.summary().effect().n == 200


@pytest.mark.parametrize("name", [*LEARNERS, *WEIGHTS, *LearnersSettings.model_fields])
def test_every_kind_and_key_is_documented(name):
    assert f"`{name}`" in PAGES[0].read_text(encoding="utf-8")
