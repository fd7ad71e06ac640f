"""The models that other programs keep."""

import json

import pytest

from tensorloupe.formats.discovery.places import in_hub_cache, local_models


@pytest.fixture
def write(tmp_path, monkeypatch):
    for name in ("HF_HOME", "HF_HUB_CACHE", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "TORCH_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "ollama"))

    def write(path, content="abc"):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(content)
        return tmp_path / path

    return write


def test_each_keepers_models_are_listed(write, tmp_path):
    hub = ".cache/huggingface/hub/models--lab--"
    write(f"{hub}base/refs/main", "new")
    write(f"{hub}base/snapshots/old/model.safetensors")
    base = write(f"{hub}base/snapshots/new/model.safetensors", "abcde").parent
    write(f"{hub}config-only/snapshots/a/config.json")
    split = write(f"{hub}small/snapshots/a/q4-00001-of-00002.gguf")
    write(f"{hub}small/snapshots/a/q4-00002-of-00002.gguf")
    layer = {"mediaType": "application/vnd.ollama.image.model", "digest": "sha256:0f"}
    write("ollama/manifests/registry.ollama.ai/library/qwen3/4b", json.dumps({"layers": [layer]}))
    write("ollama/manifests/registry.ollama.ai/library/cut/latest", '{"layers": [')
    blob = write("ollama/blobs/sha256-0f")
    write(".lmstudio/settings.json", json.dumps({"downloadsFolder": str(tmp_path / "lm")}))
    studio = write("lm/lab/model/q8.gguf")
    write(".config/ComfyUI/extra_models_config.yaml", f"comfy:\n  base_path: '{tmp_path}/art'\n")
    lora = write("art/models/loras/ink.safetensors")
    resnet = write(".cache/torch/hub/checkpoints/resnet.pth")

    assert list(local_models()) == [
        ("lab/base", base, 5, "Hugging Face"),
        ("lab/small/q4-00001-of-00002.gguf", split, 3, "Hugging Face"),
        ("qwen3:4b", blob, 3, "Ollama"),
        ("lab/model/q8.gguf", studio, 3, "LM Studio"),
        ("loras/ink.safetensors", lora, 3, "ComfyUI"),
        ("resnet.pth", resnet, 3, "torch hub"),
    ]
    assert (in_hub_cache("lab/base"), in_hub_cache("lab/config-only")) == (base.parents[1], None)
