"""Models in Ollama's folder, by their names."""

import hashlib
import json

import gguf
import numpy as np
import pytest
from safetensors.numpy import save

import tensorloupe

VALUES = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def pull(tmp_path, monkeypatch):
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path))
    (tmp_path / "blobs").mkdir()

    def write(path, *layers):
        told = []
        for kind, data in layers:
            digest = hashlib.sha256(data).hexdigest()
            (tmp_path / "blobs" / f"sha256-{digest}").write_bytes(data)
            told.append(
                {"mediaType": f"application/vnd.ollama.image.{kind}", "digest": f"sha256:{digest}"}
            )
        (manifest := tmp_path / "manifests" / path).parent.mkdir(parents=True, exist_ok=True)
        manifest.write_text(json.dumps({"layers": told}))

    return write


@pytest.fixture
def model(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "plain")
    writer.add_tensor("a.weight", VALUES)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return "model", (tmp_path / "m.gguf").read_bytes()


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("registry.ollama.ai/library/tiny/latest", "tiny"),
        ("registry.ollama.ai/library/tiny/q4_K_M", "library/Tiny:Q4_K_M"),
        ("registry.ollama.ai/ann/tiny/1b", "ann/tiny:1b"),
        ("hf.co/ann/tiny-GGUF/latest", "hf.co/ann/tiny-GGUF"),
    ],
)
def test_a_model_opens_by_its_name(pull, model, path, name):
    pull(path, ("license", b"none"), model)
    with tensorloupe.open(f"ollama:{name}::a") as snapshot:
        np.testing.assert_array_equal(snapshot["weight"].numpy(), VALUES)


def test_a_blob_for_each_tensor_is_one_model(pull):
    layers = (("tensor", save({name: VALUES + n})) for n, name in enumerate("xy"))
    pull("registry.ollama.ai/library/tiny/latest", *layers)
    assert tensorloupe.compare("ollama:tiny", {"x": VALUES, "y": VALUES + 1}).verdict == "identical"


def test_an_adapter_is_not_passed_over(pull, model):
    pull("registry.ollama.ai/library/tiny/latest", model, ("adapter", b"some"))
    findings = tensorloupe.scan("ollama:tiny").to_dict()["findings"]
    assert any("with an adapter" in each["message"] for each in findings)


def test_what_is_not_there_is_named(pull, model):
    pull("registry.ollama.ai/library/tiny/1b", model)
    pull("registry.ollama.ai/library/huge/cloud")
    for name, told in (
        ("tiny", "It has tiny:1b"),
        ("../x", "not pulled"),
        ("huge:cloud", "elsewhere"),
    ):
        with pytest.raises(tensorloupe.Error, match=told):
            tensorloupe.open(f"ollama:{name}")
