"""The walk over an HDF5 file's groups, links and attributes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import h5py
import numpy as np

from tensorloupe.formats import limits
from tensorloupe.formats.contents import Contents, Visits, joined
from tensorloupe.formats.diagnosis import listed
from tensorloupe.formats.documents import shortened
from tensorloupe.formats.folder import Folder
from tensorloupe.formats.hdf5.datasets import arrays_of, decoded
from tensorloupe.formats.hdf5.handle import H5PY_ERRORS, Handle
from tensorloupe.formats.ndarrays import note_for
from tensorloupe.tensor.dtypes import to_python
from tensorloupe.tensor.errors import Error, SourceChanged
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.snapshot import Plain
from tensorloupe.tensor.storage import Storage

_COST_OF_LINK = 25


def read(storage: Storage, folder: Folder) -> Contents:
    handle = Handle(storage)
    walk = _Walk(handle, Contents(storage.name, "HDF5"))
    contents = walk.contents
    try:
        with handle.reporting():
            walk.visit("", handle.file["/"])
        if contents.damage and not contents.entries:
            raise Error(contents.damage[0])
    except BaseException:
        handle.close()
        raise
    if walk.dangling:
        message = f"{storage.name} has links that lead nowhere: {listed(walk.dangling)}."
        contents.inform("dangling_link", message)
    if walk.external:
        message = (
            f"{storage.name} has links to other files, whose tensors are not listed: "
            f"{listed(walk.external)}."
        )
        contents.findings.append(Finding("external_link", "warning", (), message))
    return contents


class _Walk:
    def __init__(self, handle: Handle, contents: Contents) -> None:
        self.handle = handle
        self.contents = contents
        self.visits = Visits(contents)
        self.dangling: list[str] = []
        self.external: list[str] = []

    def visit(self, name: str, item: Any, note: str = "") -> None:
        if isinstance(item, h5py.Dataset):
            note = "null dataset" if item.shape is None else note
            for path, array in arrays_of(self.handle, name, item):
                self.contents.add(".".join((name, *path)), array, note or note_for(array.dtype))
            self._add_attributes(name, item)
        elif isinstance(item, h5py.Group):
            address = h5py.h5o.get_info(item.id).addr
            # Opening an object through h5py costs as much as a few dozen items of a pickle.
            if self.visits.enter(address, _COST_OF_LINK * len(item)):
                try:
                    self._add_attributes(name, item)
                    for link in item.id:
                        child = joined(name, decoded(link), "/")
                        self._survive(child, partial(self._follow, child, item, link, note))
                finally:
                    self.visits.leave(address)

    def _follow(self, name: str, group: Any, link: bytes, note: str) -> None:
        kind = group.id.links.get_info(link).type
        if kind == h5py.h5l.TYPE_HARD:
            self.visit(name, group[link], note)
            return
        if kind != h5py.h5l.TYPE_SOFT:
            self.external.append(name)
            return
        try:
            item = group[link]
        except H5PY_ERRORS:
            self.dangling.append(name)
            return
        if item.id.fileno == group.id.fileno:
            self.visit(name, item, "through a soft link")
        else:
            self.external.append(name)

    def _survive(self, name: str, step: Callable[[], None]) -> None:
        """One broken object does not hide the others."""
        try:
            with self.handle.reporting(name):
                step()
        except (limits.PastLimit, SourceChanged):
            raise
        except Error as error:
            self.contents.damage.append(str(error))

    def _add_attributes(self, name: str, item: Any) -> None:
        attributes = item.attrs
        for key in attributes if len(attributes) else ():
            try:
                value = _plain(attributes[key])
            except H5PY_ERRORS:
                value = "(cannot be read)"
            self.contents.describe(joined(name, decoded(key)), value)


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
