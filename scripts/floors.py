"""Prints the oldest allowed version of each dependency, as a requirement for pip."""

import re
import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
for requirement in project["project"]["dependencies"]:
    floor = re.fullmatch(r"([^<>=]+)>=([\w.]+)(,<[\w.]+)?", requirement)
    if not floor:
        sys.exit(f"write {requirement!r} in pyproject.toml as name>=floor or name>=floor,<limit")
    print(f"{floor[1]}=={floor[2]}")
