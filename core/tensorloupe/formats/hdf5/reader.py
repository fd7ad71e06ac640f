"""Listing an HDF5 file, without the few objects over which the library dies."""

from contextlib import suppress
from dataclasses import replace

from tensorloupe.formats.common.contents import Contents
from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.hdf5.isolation import MOST_DEATHS, Died, deaths_over, in_child
from tensorloupe.storage.base import Storage


def read(storage: Storage, folder: Folder | None) -> Contents:
    """Without a folder, as inside an archive, no other file can be reached."""
    for _ in range(MOST_DEATHS - 1):
        with suppress(Died):
            return _listed(storage, folder)
    return _listed(storage, folder)


def _listed(storage: Storage, folder: Folder | None) -> Contents:
    contents: Contents = in_child("walk", storage, "it", 0, folder, deaths_over(storage))
    note_layers(contents)
    return contents


def note_layers(contents: Contents) -> None:
    """Keras files a layer's variables by its class, and gives its name in an attribute."""
    for name, entry in contents.entries.items():
        group = name.rpartition("/")[0]
        layer = contents.metadata.get(f"{group}.name")
        is_layer = group.endswith("/vars") and not group.startswith(("optimizer/", "metrics/"))
        if is_layer and isinstance(layer, str) and not entry.note:
            contents.entries[name] = replace(entry, note=f"layer {layer}")
