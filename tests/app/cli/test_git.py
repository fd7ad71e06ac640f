"""The Git recipes, run as the manual gives them."""

import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest
from safetensors.numpy import save_file

MANUAL = Path(__file__).parents[3] / "docs" / "guides" / "ci-and-git.md"
SET_UP, DIFFTOOL, WORKTREE = re.findall(r"```sh\n(.*?)```", MANUAL.read_text("utf-8"), re.DOTALL)


@pytest.fixture(params=["git", "git-lfs"])
def shell(request, tmp_path, weights):
    """Runs commands in a repository whose last commit changed one value and added a file."""
    if not shutil.which(request.param) and not os.environ.get("CI"):
        pytest.skip(f"No {request.param} is on PATH.")
    folder = tmp_path / "my repository" / "model"
    folder.mkdir(parents=True)
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    env["PATH"] = sysconfig.get_path("scripts") + os.pathsep + env["PATH"]
    env |= {"GIT_CONFIG_GLOBAL": str(tmp_path / "config"), "GIT_CONFIG_NOSYSTEM": "1"}

    def run(commands, status=0):
        done = subprocess.run(
            ["sh", "-ec", commands], cwd=folder.parent, env=env, capture_output=True, text=True
        )
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    run("git init; git config user.name Test; git config user.email test@example.invalid")
    if request.param == "git-lfs":
        run("git lfs install --local; git lfs track '*.safetensors'")
    save_file(weights, folder / "model.safetensors")
    run("git add .; git commit -m First")
    weights["embed"][3, 5] += 0.25
    save_file(weights, folder / "model.safetensors")
    save_file(weights, folder.parent / "added.safetensors")
    run("git add .; git commit -m Second")
    stored = run("git cat-file -s HEAD:model/model.safetensors")
    assert (int(stored) < 200) == (request.param == "git-lfs")
    return run


def test_difftool_compares_two_commits(shell):
    out = shell(SET_UP + DIFFTOOL)
    assert "1 changed, 3 identical" in out
    assert "[3, 5]" in out
    assert os.devnull not in out


def test_a_worktree_gives_the_earlier_folder(shell):
    assert "1 changed, 3 identical" in shell(WORKTREE, status=1)
