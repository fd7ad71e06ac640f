from pathlib import Path

import numpy as np
import pytest

from tensorloupe.storage.source import Source
from tensorloupe.system.errors import Error


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("text", "parsed"),
    [
        ("model.pt", Source("path", "model.pt")),
        ("model.pt::ema::net", Source("path", "model.pt", "ema::net")),
        ("file:///runs/a%20b.pt::ema", Source("path", str(Path("/runs/a b.pt")), "ema")),
        ("s3://bucket/model.pt::ema", Source("url", "s3://bucket/model.pt", "ema")),
        ("http://[::1]:80/model.pt", Source("url", "http://[::1]:80/model.pt")),
        ("live:team/run", Source("live", "team/run")),
        ("live:run/gradients::h.0", Source("live", "run", "h.0", "gradients")),
    ],
)
def test_a_source_is_taken_apart_and_shown_as_it_was_written(text, parsed):
    source = Source.of(text)
    assert source == parsed and str(source) == text and Source.of(source) is source


@pytest.mark.parametrize("name", ["live:run", "a::b"])
def test_a_file_that_exists_is_a_path_whatever_its_name(name):
    Path(name).touch()
    assert Source.of(f"{name}::ema") == Source("path", name, "ema")


def test_no_way_of_showing_a_url_has_its_secrets():
    source = Source.of("https://me:SECRET@host/model.pt?signature=SECRET::ema")
    assert source.address.count("SECRET") == 2
    assert str(source) == source.lasting == "https://host/model.pt::ema"
    assert "SECRET" not in f"{source!r} {source.place} {source.whole()}"


def test_a_lasting_name_opens_from_any_folder():
    assert Source.of("model.pt::ema").lasting == f"{Path.cwd() / 'model.pt'}::ema"
    assert Source.of({}).lasting is None


@pytest.mark.parametrize(("text", "told"), [("", "is empty"), ("a\0b", "is not a path")])
def test_what_is_no_path_fails_when_it_is_used(text, told):
    source = Source.of(text)
    assert source.lasting is None
    with pytest.raises(Error, match=told):
        _ = source.path


def test_tensors_in_memory_are_one_source_only_if_they_are_one_object():
    tensors = {"w": np.ones(3)}
    assert len({Source.of(tensors), Source.of(tensors), Source.of(dict(tensors))}) == 2
