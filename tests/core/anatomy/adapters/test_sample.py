"""A sample of the sweep. PEFT and diffusers merged these, and so decide what is right."""

import tarfile

import pytest

from sweep.adapters import judge
from tests.fixtures.peft.make import HERE, SAMPLE


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    with tarfile.open(HERE / "sample.tar.xz") as tar:
        tar.extractall(folder := tmp_path_factory.mktemp("sample"), filter="data")
    return folder


@pytest.mark.parametrize("name", SAMPLE)
def test_an_adapter_is_merged_as_its_library_merges_it(sample, name):
    assert judge.judged(sample / name) == []
