"""The walk over an HDF5 file's groups, links and attributes."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import h5py
import numpy as np

from tensorloupe.formats.common.contents import Contents, Visits, joined, surviving
from tensorloupe.formats.common.diagnosis import cut_off
from tensorloupe.formats.common.documents import shortened
from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.common.ndarrays import note_for
from tensorloupe.formats.hdf5.datasets import arrays_of, decoded
from tensorloupe.formats.hdf5.files import File, Files, reached
from tensorloupe.formats.hdf5.handle import H5PY_ERRORS, Handle
from tensorloupe.formats.hdf5.values import Lost
from tensorloupe.storage.base import Storage
from tensorloupe.system.errors import Error, SourceChanged
from tensorloupe.tensor.arrays.lazy import Unreadable
from tensorloupe.tensor.dtypes import to_python
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.snapshot import Entry, Plain
from tensorloupe.tensor.text import counted, listed

_COST_OF_LINK = 25


def walk(
    storage: Storage,
    step: Callable[[str | None], None],
    folder: Folder | None,
    deadly: Mapping[str, str],
) -> Contents:
    """`step` is told of each place that comes next. `deadly` has a sentence for those to avoid."""
    files = Files(storage, folder, step)
    walk = _Walk(files, Contents(storage.name, "HDF5"), deadly)
    contents = walk.contents
    try:
        with files.first.handle.reporting():
            walk.visit(files.first, "", files.first.handle.file["/"])
        for file in files.opened.values():
            if file.handle.is_cut:
                _sum_up_cut(contents, file.handle)
        contents.damage = list(dict.fromkeys(contents.damage))
        contents.refuse_if_all_is_lost()
    finally:
        files.close()
    if walk.dangling:
        message = f"{storage.name} has links that lead nowhere: {listed(walk.dangling)}."
        contents.inform("dangling_link", message)
    if walk.external:
        message = (
            f"{storage.name} has links to other files, whose tensors are not listed: "
            f"{listed(list(walk.external))}. {next(iter(walk.external.values()))}"
        )
        contents.findings.append(Finding("external_link", "warning", (), message))
    return contents


def _sum_up_cut(contents: Contents, handle: Handle) -> None:
    source, sentence = handle.storage.name, cut_off(handle.storage, handle.full_size)
    if arrays := [entry.array for entry in contents.entries.values() if entry.file == source]:
        whole = sum(not isinstance(array, Lost) for array in arrays)
        listing = counted(len(arrays), "tensor")
        sentence += f", which leaves whole {whole:,} of the {listing} that it still lists"
    others = (other for other in contents.damage if not other.startswith(f"{source} is cut off"))
    contents.damage = [f"{sentence}.", *others]


class _Walk:
    def __init__(self, files: Files, contents: Contents, deadly: Mapping[str, str]) -> None:
        self.files = files
        self.deadly = deadly
        self.contents = contents
        self.visits = Visits(contents)
        self.dangling: list[str] = []
        self.external: dict[str, str] = {}
        """Why each of these links was not followed."""

    def visit(self, file: File, name: str, item: Any, note: str = "") -> None:
        source = file.handle.storage.name
        if isinstance(item, h5py.Dataset):
            note = "null dataset" if item.shape is None else note
            for path, array in arrays_of(self.files, file, name, item):
                opaque = "" if isinstance(array, Unreadable) else note_for(array.dtype)
                entry = Entry(array, source, note or opaque)
                self.contents.add_entry(".".join((name, *path)), entry)
                if isinstance(array, Lost):
                    self.contents.damage.append(array.reason)
            self._add_attributes(file, name, item)
        elif isinstance(item, h5py.Group):
            key = (source, h5py.h5g.get_objinfo(item.id).objno)
            # Opening an object through h5py costs as much as a few dozen items of a pickle.
            if self.visits.enter(key, _COST_OF_LINK * len(item)):
                try:
                    self._add_attributes(file, name, item)
                    for link in item.id:
                        inner = joined(name, decoded(link), "/")
                        if self._may_enter(repr(inner)):
                            with surviving(self.contents.damage), file.handle.reporting(inner):
                                self._follow(file, inner, item, link, note)
                finally:
                    self.visits.leave(key)

    def _may_enter(self, place: str) -> bool:
        if place in self.deadly:
            self.contents.damage.append(self.deadly[place])
            return False
        self.files.step(place)
        return True

    def _follow(self, file: File, name: str, group: Any, link: bytes, note: str) -> None:
        kind = group.id.links.get_info(link).type
        if kind == h5py.h5l.TYPE_HARD:
            self.visit(file, name, group[link], note)
        elif kind == h5py.h5l.TYPE_EXTERNAL:
            other, path = map(os.fsdecode, group.id.links.get_val(link))
            try:
                home, item = self.files.find(file, other, path)
            except SourceChanged:
                raise
            except Error as error:
                self.external[name] = str(error)
            else:
                self.visit(home, name, item, "through an external link")
        elif (item := reached(group, link)) is None:
            self.dangling.append(name)
        else:
            self.visit(file, name, item, "through a soft link")

    def _add_attributes(self, file: File, name: str, item: Any) -> None:
        attributes = item.attrs
        place = f"the attributes of {name or '/'!r}"
        for key in attributes if len(attributes) and self._may_enter(place) else ():
            self.files.step(None)
            key_name = joined(name, decoded(key))
            try:
                value = _plain(attributes[key])
            except H5PY_ERRORS as error:
                value = "(cannot be read)"
                if isinstance(error, OSError) and "conversion" not in str(error):  # Not its type.
                    self.contents.damage.append(file.handle.sentence(key_name, error))
            self.contents.describe(key_name, value)


def _plain(value: Any) -> Plain:
    if isinstance(value, h5py.Empty):
        return None
    array = np.asarray(value)
    items: list[Plain] = []
    for item in to_python(array):
        if isinstance(item, bytes | str):
            items.append(decoded(item))
        else:
            items.append(str(item) if isinstance(item, complex) else item)
    return shortened(items) if array.ndim else items[0]
