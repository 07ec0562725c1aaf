"""Runs the command in the tests' own process, in an empty folder."""

import shlex
import sys
from dataclasses import dataclass

import numpy as np
import pytest

from unproject.cli import main

COMMAND = [sys.executable, "-m", "unproject"]


@dataclass
class Done:
    status: int
    out: str
    err: str

    @property
    def numbers(self):
        assert self.out, self.err
        return np.loadtxt(self.out.splitlines(), delimiter=",", skiprows=1)


@pytest.fixture(name="run")
def run_fixture(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return lambda line: Done(main(shlex.split(line)), *capsys.readouterr())
