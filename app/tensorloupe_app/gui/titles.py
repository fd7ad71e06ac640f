"""Short names for sources, for tabs, titles and menus."""

import os
from collections.abc import Sequence
from pathlib import PurePath

from tensorloupe.api.sources import SnapshotHolder, Source
from tensorloupe.live.wire.names import SCHEME, is_live
from tensorloupe.storage.urls import is_url, shown, split_url
from tensorloupe.system.errors import Error
from tensorloupe.system.paths import split_source

_HUB_PREFIX = "models--"
_USUAL_STEMS = ("model", "pytorch_model", "adapter_model", "diffusion_pytorch_model")


def full_name(source: Source) -> str:
    if isinstance(source, SnapshotHolder):
        return source._snapshot.name
    return (
        shown(os.fsdecode(source)) if isinstance(source, str | os.PathLike) else "tensors in memory"
    )


def lasting_name(source: Source) -> str | None:
    """What opens this source again from any folder, if anything does."""
    if not isinstance(source, str | os.PathLike):
        return None
    if is_live(source) or is_url(source):
        return shown(source)
    try:
        path, prefix = split_source(os.fsdecode(source))
    except Error:
        return None
    return os.path.abspath(path) + (f"::{prefix}" if prefix else "")  # noqa: PTH100 (keeps links)


def short_names(sources: Sequence[Source]) -> list[str]:
    """As few of each path's last parts as tell the sources apart, and say something."""
    paths = [_parts(lasting_name(source) or full_name(source)) for source in sources]
    depth = 1
    while len({tuple(p[-depth:]) for p in paths}) < len({tuple(p) for p in paths}):
        depth += 1
    names = []
    for parts in paths:
        is_usual = parts[-1].partition(".")[0] in _USUAL_STEMS
        names.append("/".join(parts[-max(depth, 1 + is_usual) :]))
    return names


def _parts(name: str) -> list[str]:
    """In a Hub cache the model's name says more than the hash beneath it."""
    if name.startswith(SCHEME):
        return [name]
    if is_url(name):
        url, prefix = split_url(name)
        parts = url.rstrip("/").split("/")
        own = 4 if url.startswith("hf://") else 3  # A model, a host or a bucket is one part.
        parts = ["/".join(parts[:own]), *parts[own:]]
        return [*parts[:-1], parts[-1] + (f"::{prefix}" if prefix else "")]
    path, mark, prefix = name.partition("::")
    parts = list(PurePath(path).parts) or [path]
    for at, part in enumerate(parts):
        if part.startswith(_HUB_PREFIX):
            model = part.removeprefix(_HUB_PREFIX).split("--")
            parts = [*parts[:at], *parts[at + 2 : at + 3], *model, *parts[at + 3 :]]
            break
    return [*parts[:-1], parts[-1] + mark + prefix]
