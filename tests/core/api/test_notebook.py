"""What a notebook shows."""

import base64
import re

import numpy as np
import pytest
from PySide6.QtGui import QImage

import tensorloupe
from tests.caching import saved

NAME = "<i>.{}.weight"


@pytest.fixture
def tensors():
    return {NAME.format(n): np.full((900, 600), n + 1, np.float32) for n in range(4)}


def test_a_tensor_is_drawn_with_its_signs_and_its_nan():
    html = tensorloupe.Tensor(np.array([[-1, 0, 1], [1, 1, np.nan]]))._repr_html_()
    image = QImage.fromData(base64.b64decode(re.search('base64,([^"]*)', html)[1]))
    colours = [image.pixelColor(x, y).name() for x, y in ((0, 0), (1, 0), (2, 0), (2, 1))]
    assert colours == ["#173f87", "#fafafa", "#93182a", "#e010c0"]
    assert "mean 0.4000" in html
    assert "1 value is NaN or Inf" in html


def test_little_is_read(tmp_path, tensors, cache):
    snapshot = tensorloupe.open(saved(tmp_path / "m", tensors))
    assert cache.reading(snapshot._repr_html_)[1] == 0
    html, count = cache.reading(snapshot[NAME.format(0)]._repr_html_)
    assert ("A sample" in html, count <= 128 * 600 * 4) == (True, True)


def test_results_show_their_map_and_keep_names_as_text(tmp_path, tensors):
    file = saved(tmp_path / "m", tensors)
    other = tensors | {NAME.format(2): tensors[NAME.format(2)] * 1.5}
    shown = tensorloupe.open(file), tensorloupe.scan(file), tensorloupe.compare(file, other)
    pages = [each._repr_html_() for each in shown]
    assert not any("<i>" in page or "<script" in page for page in pages)
    assert all("&lt;i&gt;.#, by layer" in page for page in pages)
    assert 'title="2: 50.0 %"' in pages[2]


@pytest.mark.parametrize(
    "values", [np.zeros((0, 3)), np.array(["a"]), 1.5, np.ones((2, 3, 4, 5), bool)]
)
def test_any_tensor_can_be_shown(values):
    tensor = tensorloupe.Tensor(np.asarray(values))
    assert ("<img" in tensor._repr_html_()) == (tensor.size > 0 and tensor.dtype.kind != "U")
