"""The models that Ollama has pulled: a manifest for each, which names blobs."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path

from tensorloupe.formats.common.documents import read_json
from tensorloupe.storage.files import FileStorage
from tensorloupe.system.errors import Error
from tensorloupe.tensor.text import listed

_SERVICE = "/usr/share/ollama/.ollama/models"
_DEFAULTS = "registry.ollama.ai", "library"
_MEDIA = "application/vnd.ollama.image."
_MOST = 5000


def manifests() -> Iterator[tuple[str, Path]]:
    """Each under the name that `ollama list` shows."""
    given = os.environ.get("OLLAMA_MODELS")
    homes = [given] if given else ["~/.ollama/models", _SERVICE]
    for home in (Path(os.path.expanduser(each)) for each in homes):  # noqa: PTH111 (Path's raises)
        for manifest in islice(home.glob("manifests/*/*/*/*"), _MOST):
            yield _short("{}/{}/{}:{}".format(*manifest.parts[-4:])), manifest


def _short(name: str) -> str:
    for default in _DEFAULTS:
        name = name.removeprefix(f"{default}/")
    return name


def manifest_of(name: str) -> Path:
    known = dict(reversed(list(manifests())))
    wanted = _short(name if ":" in name.rpartition("/")[2] else f"{name}:latest").casefold()
    if found := next((path for each, path in known.items() if each.casefold() == wanted), None):
        return found
    alike = [each for each in known if each.casefold().startswith(f"{wanted.rpartition(':')[0]}:")]
    held = f"It has {listed(sorted(alike or known))}." if known else "None was found."
    raise Error(
        f"Ollama has not pulled a model named {name!r}. {held} "
        "OLLAMA_MODELS names its folder, if that is not the usual one."
    )


def blobs_of(manifest: Path) -> dict[str, list[Path]]:
    """By what they are, such as `model`, `tensor`, `adapter` or `projector`."""
    with closing(FileStorage(manifest)) as storage:
        layers = read_json(storage).get("layers")
    blobs = defaultdict(list)
    try:
        for layer in layers:  # type: ignore[union-attr]
            file = re.sub(r"\W", "-", layer["digest"])
            blobs[layer["mediaType"].removeprefix(_MEDIA)].append(
                manifest.parents[4] / "blobs" / file
            )
    except (LookupError, TypeError, AttributeError):
        raise Error(f"{manifest} is damaged: it does not list a model's layers.") from None
    return blobs
