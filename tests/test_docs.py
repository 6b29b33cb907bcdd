"""Runs the `python` and `sh` examples of each page in order, in a folder that has the demo's files."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from command_line import run

from relayforest import __version__
from relayforest.cli import COMMANDS

pytestmark = pytest.mark.filterwarnings("ignore::relayforest.errors.Notice")
ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
EXAMPLE = re.compile(r"^( *)```(python|sh)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
# Installing, testing, measuring and starting servers have their own checks.
NOT_RUN = re.compile(r"^.*(?:\b(?:pip|venv|pytest|benchmarks)\b|\.ci/run|--network).*$", re.MULTILINE)


def examples(page):
    return [
        (kind, re.sub(f"(?m)^{indent}", "", code)) for indent, kind, code in EXAMPLE.findall(page.read_text("utf-8"))
    ]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    run("demo", "-o", folder)
    return folder


def run_shell(script):
    """Plain calls run in this process, which saves each a second of start-up."""
    lines = [shlex.split(line, comments=True) for line in script.splitlines() if line.startswith("relayforest ")]
    if re.search(r"(?m)^(?!relayforest |#|$)|[|<>&;*$]", script):
        python = f'python() {{ {shlex.quote(sys.executable)} "$@"; }}'
        program = f'{python}\nrelayforest() {{ python -m relayforest "$@"; }}\n{script}'
        subprocess.run(["bash", "-euc", program], check=True, stdin=subprocess.DEVNULL)
    else:
        for line in lines:
            run(*line[1:])


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, demo, tmp_path, monkeypatch):
    shutil.copytree(demo, tmp_path / "demo")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for kind, code in examples(page):
        if kind == "python":
            exec(compile(code, page.name, "exec"), names)
        else:
            run_shell(NOT_RUN.sub("", code.replace("\\\n", " ")))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for file, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_page_on_the_command_line_has_every_command():
    text = (ROOT / "docs/command-line.md").read_text("utf-8")
    assert [name for name in COMMANDS if f"`{name}`" not in text] == []


def test_the_reference_is_up_to_date():
    made = runpy.run_path(str(ROOT / "docs/make_reference.py"))["reference"]()
    assert (ROOT / "docs/reference.md").read_text("utf-8") == made, "Run: python docs/make_reference.py"


def test_the_readme_lists_every_page():
    text = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in text] == []


def test_the_changelog_opens_with_this_version():
    assert re.findall(r"(?m)^## (.*)", (ROOT / "CHANGELOG.md").read_text("utf-8"))[0] == __version__
