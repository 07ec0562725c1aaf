"""Runs the manual's examples: Python blocks, and the lines of shell blocks that call the command."""

import re
import shlex
from contextlib import nullcontext, redirect_stdout
from pathlib import Path

import matplotlib
import pytest

from unproject.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def run_command(line):
    """A line may end in `> FILE`, and in a comment such as `# exits with 4` if it is not meant to succeed."""
    words = shlex.split(line, comments=True)[1:]
    expected = re.search(r"#.*\bexits? (?:with |status )?(\d)", line)
    redirected = words[-2:-1] == [">"]
    with (
        open(words[-1], "w", encoding="utf-8") if redirected else nullcontext() as file,
        redirect_stdout(file) if redirected else nullcontext(),
    ):
        status = main(words[:-2] if redirected else words)
    assert status == (int(expected[1]) if expected else 0), line


@each([page for page in PAGES if BLOCK.search(page.read_text(encoding="utf-8"))])
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        if block[1] == "python":
            # The blank lines make a traceback point at the page's own line.
            source = "\n" * text.count("\n", 0, block.start(2)) + block[2]
            exec(compile(source, str(page), "exec"), namespace)
        else:
            for line in block[2].replace("\\\n", " ").splitlines():
                if line.startswith("unproject "):
                    run_command(line)


@each(PAGES)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
