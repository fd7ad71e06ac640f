"""`.keras`: a zip of `config.json`, `metadata.json`, and the weights as HDF5 or an .npz."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tensorloupe.formats import npz
from tensorloupe.formats.common import limits
from tensorloupe.formats.common.contents import Contents, surviving
from tensorloupe.formats.common.documents import flattened, read_json
from tensorloupe.formats.hdf5.reader import read as read_hdf5
from tensorloupe.formats.zipped.archive import Archive
from tensorloupe.system.errors import Error
from tensorloupe.tensor.text import listed

_WEIGHTS = ("model.weights.h5", "model.weights.npz")


def read(archive: Archive) -> Contents:
    # A folder that was zipped by hand has its name before every member's.
    remains = archive.remains()
    found = [name for name in (*archive.names, *remains) if name.rpartition("/")[2] in _WEIGHTS]
    if not found and any(name.endswith(".npy") for name in archive.names):
        return npz.read(archive)
    if not found:
        raise Error(
            f"{archive.name} is a zip archive of {listed(list(archive.names), 3)}, "
            "without the weights of a Keras model; if it holds a checkpoint, unpack it first."
        )
    if len(found) > 1:
        raise Error(f"{archive.name} holds several models, {listed(found)}; unpack it first.")
    weights = remains.get(found[0]) or archive.member(found[0])
    if found[0].endswith(".npz"):
        inner = Archive(weights)
        if inner.cut:
            raise Error(f"{weights.name} is damaged: it is not a whole zip archive.")
        contents = npz.read(inner)
    else:
        contents = read_hdf5(weights, None)

    # Weights that seem whole in a member that is not may end in an unfinished download's zeros.
    if found[0] in remains and not any(map(archive.is_loss, contents.damage)):
        raise Error(archive.loss(found[0]))

    root = found[0].removesuffix(found[0].rpartition("/")[2])
    config = _document(archive, f"{root}config.json", contents)
    about = _document(archive, f"{root}metadata.json", contents)
    contents.metadata = flattened(about) | contents.metadata | flattened(config, "config")
    contents.source, contents.format = archive.name, "Keras"
    layers = dict(_layers(config, "", 0))
    for name, entry in contents.entries.items():
        layer = layers.get(re.sub(r"(/vars/|\.)[^/.]+$", "", name))
        note = entry.note or (f"layer {layer}" if layer else "")
        contents.entries[name] = replace(entry, file=archive.name, note=note)
    return contents


def _document(archive: Archive, name: str, contents: Contents) -> dict[str, Any]:
    with surviving(contents.damage):
        return read_json(archive.member(name)) if name in archive.names else {}
    return {}


def _layers(model: dict[str, Any], prefix: str, depth: int) -> Iterator[tuple[str, str]]:
    """Each layer's path among the weights, which goes by its class and a count, and its name."""
    config = model.get("config")
    layers = config.get("layers") if isinstance(config, dict) else None
    if not isinstance(layers, list) or depth > limits.NESTING:
        return
    counts = Counter[str]()
    for layer in layers:
        match layer:
            case {"class_name": str(kind), "config": {"name": str(name)}}:
                stem = _snake_case(kind)
                path = f"{prefix}layers/{stem}" + (f"_{counts[stem]}" if counts[stem] else "")
                counts[stem] += 1
                yield path, name
                yield from _layers(layer, f"{path}/", depth + 1)


def _snake_case(kind: str) -> str:
    """As Keras does it: Conv2DTranspose becomes conv2d_transpose."""
    return re.sub(r"(?<=.)(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", kind).lower()
