"""The models that other programs keep on this machine. No checkpoint is opened to list them."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_cache_path, user_config_path

from tensorloupe.formats.discovery import ollama
from tensorloupe.system.errors import Error

_SUFFIXES = (
    *(".safetensors", ".gguf", ".bin", ".pt", ".pth", ".ckpt", ".onnx", ".h5", ".msgpack"),
    *(".tflite", ".pte"),
)
_LATER_SHARD = re.compile(r"-(?!0*1-of)\d+-of-\d+\.\w+$")
_MOST_FILES = 5000
"""Looked at in one place."""


class LocalModel(NamedTuple):
    name: str
    path: Path
    nbytes: int
    keeper: str = ""


def local_models() -> Iterator[LocalModel]:
    """A place that is missing or cannot be read is passed over."""
    for keeper, find in _KEEPERS.items():
        with suppress(OSError, RuntimeError):
            yield from (each._replace(keeper=keeper) for each in sorted(find()))


def in_hub_cache(model: str) -> Path | None:
    """The folder of `owner/name`, if its weights have been downloaded."""
    with suppress(OSError, RuntimeError, ValueError):
        folder = _hub_cache() / f"models--{model.replace('/', '--')}"
        return folder if next(_files(folder / "snapshots"), None) else None
    return None


def _given(*names: str) -> Path | None:
    return next((Path(os.environ[n]).expanduser() for n in names if os.environ.get(n)), None)


def _cache() -> Path:
    """Hugging Face and torch use it on every system."""
    return _given("XDG_CACHE_HOME") or Path.home() / ".cache"


def _hub_cache() -> Path:
    home = _given("HF_HOME") or _cache() / "huggingface"
    return _given("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE") or home / "hub"


def _files(folder: Path) -> Iterator[LocalModel]:
    """The checkpoints beneath it, by their paths from it."""
    paths = (Path(home, name) for home, _, names in os.walk(folder) for name in names)
    for path in islice(paths, _MOST_FILES):
        if path.suffix in _SUFFIXES and path.name != "training_args.bin":
            with suppress(OSError):
                yield LocalModel(path.relative_to(folder).as_posix(), path, path.stat().st_size)


def _loose(folder: Path) -> Iterator[LocalModel]:
    return (each for each in _files(folder) if not _LATER_SHARD.search(each.name))


def _hugging_face() -> Iterator[LocalModel]:
    for folder in _hub_cache().glob("models--*"):
        name = folder.name.removeprefix("models--").replace("--", "/")
        revisions = list(folder.glob("snapshots/*"))
        with suppress(OSError, ValueError):
            main = (folder / "refs" / "main").read_text("utf-8").strip()
            revisions = [each for each in revisions if each.name == main] or revisions
        for revision in revisions:
            files = list(_files(revision))
            title = f"{name}@{revision.name[:7]}" if revisions[1:] else name
            if files and all(each.path.suffix == ".gguf" for each in files):
                yield from (f._replace(name=f"{title}/{f.name}") for f in _loose(revision))
            elif files:
                yield LocalModel(title, revision, sum(each.nbytes for each in files))


def _ollama() -> Iterator[LocalModel]:
    for name, manifest in ollama.manifests():
        with suppress(OSError, Error):
            for blob in ollama.blobs_of(manifest)["model"]:
                yield LocalModel(name, blob, blob.stat().st_size)


def _lm_studio() -> Iterator[LocalModel]:
    older = Path.home() / ".cache" / "lm-studio"
    home = older if older.is_dir() else Path.home() / ".lmstudio"
    with suppress(OSError, ValueError):
        home = Path((Path.home() / ".lmstudio-home-pointer").read_text("utf-8").strip())
    folder = home / "models"
    with suppress(OSError, ValueError, LookupError, TypeError):
        folder = Path(
            json.loads((home / "settings.json").read_bytes())["downloadsFolder"] or folder
        )
    return _loose(folder)


def _comfy_ui() -> Iterator[LocalModel]:
    homes = [Path.home() / "ComfyUI"]
    config = user_config_path("ComfyUI", appauthor=False, roaming=True) / "extra_models_config.yaml"
    with suppress(OSError, ValueError):
        found = re.findall(r"(?m)^\s*base_path:\s*['\"]?(.*?)['\"]?\s*$", config.read_text("utf-8"))
        homes += map(Path, found)
    return (each for home in dict.fromkeys(homes) for each in _loose(home / "models"))


_KEEPERS: dict[str, Callable[[], Iterator[LocalModel]]] = {
    "Hugging Face": _hugging_face,
    "Ollama": _ollama,
    "LM Studio": _lm_studio,
    "llama.cpp": lambda: _loose(
        _given("LLAMA_CACHE") or user_cache_path("llama.cpp", appauthor=False, opinion=False)
    ),
    "ComfyUI": _comfy_ui,
    "torch hub": lambda: _loose(
        (_given("TORCH_HOME") or _cache() / "torch") / "hub" / "checkpoints"
    ),
}
