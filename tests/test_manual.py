"""The manual's links resolve, its commands parse and its configurations load."""

import re
import shlex
import tomllib
from pathlib import Path

import pytest
import typer

from consumer.cli.main import app
from consumer.config import Settings

ROOT = Path(__file__).parents[1]
PAGES = {page.name: page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def extract_code_blocks(language, *names):
    """Return the fenced blocks in `language` of the pages `names`, or of all pages."""
    pattern = re.compile(rf"```{language}\n(.*?)```", re.DOTALL)
    return [block for name in names or PAGES for block in pattern.findall(PAGES[name].read_text("utf-8"))]


def extract_anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", PAGES)
def test_links_resolve(name):
    page = PAGES[name]
    for path, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in extract_anchors(target)


@pytest.mark.parametrize(
    "line", re.findall(r"(?m)^(?:\w+=\S+ )?olos ([^>\n]*)", "".join(extract_code_blocks("sh")))
)
def test_documented_command_line_parses(line):
    command, arguments = typer.main.get_command(app), shlex.split(line, comments=True)
    while hasattr(command, "commands"):
        command = command.commands[arguments.pop(0)]
    assert any(command.make_context("olos", arguments).params.values())


@pytest.mark.parametrize("block", extract_code_blocks("toml", "input.md", "monitoring.md", "operations.md"))
def test_documented_table_extends_the_minimal_configuration(block):
    minimal = extract_code_blocks("toml", "configuration.md")[0]
    minimal_settings, extended_settings = (
        Settings.model_validate(tomllib.loads(text)) for text in (minimal, f"{minimal}\n{block}")
    )
    assert extended_settings != minimal_settings
