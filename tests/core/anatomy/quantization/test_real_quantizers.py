"""A sample of the sweep: what real quantizers wrote, against what they decode it to."""

import tarfile

import pytest

from sweep.quantizers import judge
from tests.fixtures.quantizers.make import HERE, SAMPLE


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    folder = tmp_path_factory.mktemp("quantizers")
    with tarfile.open(HERE / "sample.tar.xz") as tar:
        tar.extractall(folder, filter="data")
    return folder


@pytest.mark.parametrize("name", SAMPLE)
def test_the_weights_are_decoded_as_their_library_does(sample, name):
    assert list(judge.misread(sample / name)) == []


@pytest.mark.parametrize("name", SAMPLE)
def test_a_right_quantization_is_equivalent_and_raises_no_alarm(sample, name):
    assert list(judge.alarms(sample / name)) == []


@pytest.mark.parametrize("name", SAMPLE)
def test_wrong_scales_are_blamed_on_their_layer(sample, name, tmp_path):
    assert list(judge.missed(sample / name, tmp_path)) == []
