"""The docs' Python runs, and they name only commands, files and settings that exist."""

import re
import shlex
from dataclasses import fields
from pathlib import Path

import pytest

import mtamcr_env
from mtamcr_bench.cli import build_parser
from mtamcr_bench.registry import BUILT_IN, resolve_agent_class

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
TEXT = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)


def test_every_command_parses():
    blocks = "\n".join(re.findall(r"```bash\n(.*?)```", TEXT, re.DOTALL)).replace("\\\n", " ")
    commands = re.findall(r"^mtamcr (?!--help)(.*)", blocks, re.MULTILINE)
    assert len(commands) > 20
    for command in commands:
        build_parser().parse_args(shlex.split(command, comments=True))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_examples_exist(page):
    text = page.read_text(encoding="utf-8")
    links = [page.parent / link for link in re.findall(r"\]\((?!https?:|#)([^)#]+)", text)]
    examples = [ROOT / path for path in re.findall(r"examples/[\w/]+\.\w+", text)]
    assert [path for path in links + examples if not path.exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_linked_headings_exist(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)", page.read_text(encoding="utf-8")):
        text = (page.parent / target if target else page).read_text(encoding="utf-8")
        headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], target


def test_every_setting_is_documented():
    names = {field.name for agent in BUILT_IN for field in fields(resolve_agent_class(agent).settings_type)}
    assert [name for name in sorted(names) if f"`{name}" not in TEXT] == []


def get_python_blocks(page):
    """The page's Python blocks, but for those that follow a `<!-- not tested: REASON -->` line."""
    blocks = re.findall(r"(<!-- not tested: .*? -->\n+)?```python\n((?s:.*?))```", page.read_text(encoding="utf-8"))
    return [code for marker, code in blocks if not marker]


@pytest.mark.parametrize("page", [page for page in PAGES if get_python_blocks(page)], ids=lambda page: page.name)
def test_python_blocks_run(page, tmp_path, monkeypatch):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    namespace = {"__name__": __name__}
    for number, code in enumerate(get_python_blocks(page), start=1):
        exec(compile(code, f"{page.name}, block {number}", "exec"), namespace)


def test_the_version_is_the_same_everywhere():
    assert f"version: {mtamcr_env.__version__}\n" in (ROOT / "CITATION.cff").read_text()
    assert f"## {mtamcr_env.__version__}\n" in (ROOT / "CHANGELOG.md").read_text()
