"""Hands a zip to the reader that its members call for."""

from tensorloupe.formats.contents import Contents
from tensorloupe.formats.diagnosis import listed
from tensorloupe.formats.folder import Folder
from tensorloupe.formats.readers import ZIP_READERS, run
from tensorloupe.formats.zipped.archive import Archive
from tensorloupe.tensor.errors import Error
from tensorloupe.tensor.storage import Storage


def read(storage: Storage, folder: Folder) -> Contents:
    archive = Archive(storage)
    for reader in ZIP_READERS:
        if reader.matches(archive.names):
            return run(reader, archive)
    raise Error(
        f"{storage.name} is a zip archive of {listed(list(archive.names), 3)}, "
        "not a PyTorch checkpoint or an .npz; if it holds one, unpack it first."
    )
