"""Prints the lower bounds of pyproject.toml as exact pins, for pip's --constraint."""

import re
import tomllib
from itertools import chain
from pathlib import Path

project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
for requirement in chain(project["dependencies"], *project["optional-dependencies"].values()):
    if bound := re.match(r"([\w.-]+)>=([\w.]+)", requirement):
        print(*bound.groups(), sep="==")
