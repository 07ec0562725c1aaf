"""Prints pip constraints that hold each dependency, optional or not, to the lowest version declared."""

import tomllib
from itertools import chain
from pathlib import Path

from packaging.requirements import Requirement

project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text("utf-8"))["project"]
for requirement in map(
    Requirement, chain(project["dependencies"], *project["optional-dependencies"].values())
):
    if requirement.name != project["name"]:
        (floor,) = (clause.version for clause in requirement.specifier if clause.operator == ">=")
        print(f"{requirement.name}=={floor}")
