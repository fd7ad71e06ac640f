import pytest

from tensorloupe.storage.source import Source
from tensorloupe_app.gui.titles import short_names


@pytest.mark.parametrize(
    ("given", "names"),
    [
        (["/runs/a/step.pt", "/runs/b/step.pt::ema"], ["step.pt", "step.pt::ema"]),
        (["/runs/a/step.pt", "/runs/b/step.pt"], ["a/step.pt", "b/step.pt"]),
        (["/runs/a/model.safetensors"], ["a/model.safetensors"]),
        (["https://me:SECRET@host/a.pt?key=SECRET"], ["a.pt"]),
        (["hf://owner/tiny"], ["hf://owner/tiny"]),
        (["live:run/gradients"], ["live:run/gradients"]),
    ],
)
def test_a_title_has_as_few_parts_as_tell_the_sources_apart(given, names):
    assert short_names(list(map(Source.of, given))) == names


@pytest.mark.parametrize("name", ["/runs/a/step.pt", "hf://owner/tiny", "live:run/evidence of 5"])
def test_an_open_snapshot_has_the_title_of_its_source(name):
    assert short_names([Source.in_memory({}, name)]) == short_names([Source.of(name)])
