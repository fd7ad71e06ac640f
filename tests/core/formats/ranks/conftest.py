import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def meshes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("meshes")
    subprocess.run([sys.executable, Path(__file__).with_name("meshes.py"), folder], check=True)
    return folder
