"""Hands a zip to the reader that its members call for, and sums up what a cut has cost."""

from tensorloupe.formats.common import limits
from tensorloupe.formats.common.contents import Contents
from tensorloupe.formats.common.diagnosis import cut_off
from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.readers import ZIP_READERS, run
from tensorloupe.formats.zipped.archive import Archive
from tensorloupe.formats.zipped.salvage import Cut
from tensorloupe.storage.base import Storage
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import Unreadable
from tensorloupe.tensor.snapshot import Trait
from tensorloupe.tensor.text import counted, listed


def read(storage: Storage, folder: Folder) -> Contents:
    if storage.name.endswith(".distcp"):
        raise Error(f"{storage.name} is one part of a distributed checkpoint; open its folder.")
    archive = Archive(storage)
    if archive.cut is None:
        return _read(archive)
    try:
        contents = _read(archive)
    except limits.FATAL:
        raise
    except Error:
        contents = Contents(storage.name, "")
    if not contents.entries:
        raise Error(f"{_shortfall(storage, archive.cut, 0)}, and no tensor can be read.")

    arrays = [entry.array for entry in contents.entries.values()]
    lost = [a for a in arrays if isinstance(a, Unreadable) and archive.is_loss(a.reason)]
    # By storage, since a shape says nothing of the bytes behind a view or a sparse tensor.
    sizes = {a.backing.key: a.backing.nbytes for a in lost if a.backing.key is not None}
    contents.damage = [
        f"{_shortfall(storage, archive.cut, sum(sizes.values()))}, which leaves whole "
        f"{len(arrays) - len(lost):,} of the {counted(len(arrays), 'tensor')} that it still lists.",
        *(sentence for sentence in contents.damage if not archive.is_loss(sentence)),
    ]
    return contents


def _read(archive: Archive) -> Contents:
    for reader in ZIP_READERS:
        if reader.matches(archive.names):
            contents = run(reader, archive)
            contents.traits |= Trait.ZIPPED
            return contents
    raise Error(
        f"{archive.name} is a zip archive of {listed(list(archive.names), 3)}, "
        "not a checkpoint; if it holds one, unpack it first."
    )


def _shortfall(storage: Storage, cut: Cut, lost_bytes: int) -> str:
    """The start of a sentence. `lost_bytes` is what the lost tensors take, uncompressed."""
    if cut.member and cut.member.compress_type:
        lost_bytes = 0
    following = max(lost_bytes, cut.member.compress_size if cut.member else 0)
    expected = cut.start + following + cut.directory_bytes
    if expected > storage.size:
        return cut_off(storage, expected, exactly=False)
    return (
        f"{storage.name} is cut off or damaged: after {storage.size:,} bytes, "
        "the directory that ends a zip archive is missing or broken"
    )
