"""Every public name has a full docstring, whose examples run."""

import doctest
import inspect
import re

import numpy as np
import pytest

import unproject
import unproject.reference

PUBLIC = {name: getattr(unproject, name) for name in unproject._HOMES} | {
    f"reference.{name}": getattr(unproject.reference, name) for name in unproject.reference.__all__
}
each_name = pytest.mark.parametrize("name", PUBLIC)


def section(text, title):
    found = re.search(rf"^{title}\n-+\n(.*?)(?=^\w+\n-+\n|\Z)", text, re.MULTILINE | re.DOTALL)
    return found[1] if found else ""


@each_name
def test_the_docstring_is_complete(name):
    public = PUBLIC[name]
    text = inspect.getdoc(public)
    assert ">>>" in section(text, "Examples")
    if inspect.isfunction(public):
        assert section(text, "Returns")
        assert section(text, "Raises")
    if inspect.isfunction(public) or section(text, "Parameters"):
        entries = re.findall(r"^\S[^:\n]*", section(text, "Parameters"), re.MULTILINE)
        assert set(re.findall(r"\w+", " ".join(entries))) == set(inspect.signature(public).parameters)


@each_name
def test_the_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    public, runner = (
        PUBLIC[name],
        doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS),
    )
    ours = [each for each in getattr(public, "__mro__", [public]) if each.__module__.startswith("unproject")]
    for owner in ours:
        for example in doctest.DocTestFinder().find(owner, globs={"np": np, "unproject": unproject}):
            runner.run(example)
    assert runner.tries > 0
    assert runner.failures == 0
