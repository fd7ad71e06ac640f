"""pyproject.toml against the source."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tensorloupe.system.extras import REQUIREMENTS

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
EXTRAS = {name: each for name, each in PROJECT["optional-dependencies"].items() if name != "test"}
DECLARED = [
    Requirement(each) for listed in (PROJECT["dependencies"], *EXTRAS.values()) for each in listed
]


def imported_modules():
    for folder in ("core", "app", "resources"):
        for path in (ROOT / folder).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.Import):
                    yield from (alias.name for alias in node.names)
                elif isinstance(node, ast.ImportFrom):
                    yield node.module


def test_what_is_declared_is_what_is_imported():
    modules = {name.partition(".")[0] for name in imported_modules()}
    modules -= {*sys.stdlib_module_names, "_typeshed"}
    providers = packages_distributions()
    imported = {providers[name][0] for name in modules if not name.startswith("tensorloupe")}
    imported.add("s3fs")  # fsspec imports it.
    # Only a child process loads these, by name.
    imported |= {"llama-cpp-python", "onnx", "onnxruntime", "tokenizers", "transformers"}
    declared = {requirement.name for requirement in DECLARED}
    assert set(map(canonicalize_name, imported)) == set(map(canonicalize_name, declared))


def test_every_requirement_has_a_lower_bound():
    assert [each for each in DECLARED if ">=" not in str(each.specifier)] == []


def test_the_command_for_a_missing_extra_installs_that_extra():
    assert REQUIREMENTS == EXTRAS
