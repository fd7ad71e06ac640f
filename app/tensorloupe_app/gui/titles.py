"""Short names for sources, for tabs, titles and menus."""

import os
from collections.abc import Sequence
from pathlib import PurePath

from tensorloupe.storage.source import Source

_HUB_PREFIX = "models--"
_USUAL_STEMS = ("model", "pytorch_model", "adapter_model", "diffusion_pytorch_model")


def short_names(sources: Sequence[Source]) -> list[str]:
    """As few of each path's last parts as tell the sources apart, and say something."""
    paths = [_parts(source) for source in sources]
    depth = 1
    while len({tuple(p[-depth:]) for p in paths}) < len({tuple(p) for p in paths}):
        depth += 1
    names = []
    for parts in paths:
        is_usual = parts[-1].partition(".")[0] in _USUAL_STEMS
        names.append("/".join(parts[-max(depth, 1 + is_usual) :]))
    return names


def _parts(source: Source) -> list[str]:
    match source.kind:
        case "live" | "ollama":
            return [str(source)]
        case "merged":
            *above, base = _parts(source.merged[0])
            parts = [*above, f"{base}+{short_names(source.merged[1:])[0]}"]
        case "url":
            parts = _url_parts(source.place)
        case "path" if source.lasting:
            parts = _path_parts(os.path.abspath(source.place))  # noqa: PTH100 (keeps links)
        case "memory" if (origin := Source.of(source.address)).kind != "path":
            return _parts(origin)  # An open snapshot is named after what it was opened from.
        case _:
            parts = _path_parts(source.place)
    return [*parts[:-1], parts[-1] + source.suffix]


def _url_parts(url: str) -> list[str]:
    parts = url.rstrip("/").split("/")
    own = 4 if url.startswith("hf://") else 3  # A model, a host or a bucket is one part.
    is_path = url.startswith("ssh://") and parts[own:]
    return [
        "/".join(parts[:own]),
        *(_path_parts("/".join(parts[own:])) if is_path else parts[own:]),
    ]


def _path_parts(path: str) -> list[str]:
    """In a Hub cache the model's name says more than the hash beneath it."""
    parts = list(PurePath(path).parts) or [path]
    for at, part in enumerate(parts):
        if part.startswith(_HUB_PREFIX):
            model = part.removeprefix(_HUB_PREFIX).split("--")
            return [*parts[:at], *parts[at + 2 : at + 3], *model, *parts[at + 3 :]]
    return parts
