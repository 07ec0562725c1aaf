"""MkDocs hooks: the README is the front page and orders the others, and every public name is documented."""

import re
from pathlib import Path

from mkdocs.structure.files import File

import unproject

ROOT = Path(__file__).parent.parent
REFERENCE = "<!-- The site lists every public name here. -->"


def on_config(config):
    linked = re.findall(
        r"\(docs/([\w-]+\.md)", (ROOT / "README.md").read_text("utf-8").rpartition("\n## ")[2]
    )
    pages = sorted(page.name for page in (ROOT / "docs").glob("*.md"))
    config.nav = [{"Home": "index.md"}, *dict.fromkeys([*linked, *pages]), "CHANGELOG.md"]


def on_files(files, config):
    for name, address in [
        ("README.md", "index.md"),
        *((name, name) for name in ("CHANGELOG.md", "CITATION.cff", "LICENSE")),
    ]:
        text = (ROOT / name).read_text("utf-8").replace("](docs/", "](")
        files.append(File.generated(config, address, content=text))


def on_page_markdown(markdown, **_):
    names = sorted(unproject._HOMES, key=lambda name: (name[0].isupper(), name))
    entries = "\n".join(map(entry, [*names, *unproject._MODULES]))
    return markdown.replace("](../README.md", "](index.md").replace("](../", "](").replace(REFERENCE, entries)


def entry(name):
    """Kinds of view also have methods for the engines, which are no part of the API."""
    found = getattr(unproject, name)
    if not hasattr(found, "project"):
        return f"::: unproject.{name}\n"
    members = [
        each for each in dir(found) if ">>>" in (getattr(found, each).__doc__ or "") and each[0] != "_"
    ]
    return f"::: unproject.{name}\n    options: {{inherited_members: true, members: {members}}}\n"
