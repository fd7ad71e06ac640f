""".npz: a zip of .npy files."""

from contextlib import suppress

from tensorloupe.formats import limits
from tensorloupe.formats.contents import Contents
from tensorloupe.formats.diagnosis import listed
from tensorloupe.formats.npy import add_array, add_lost_array
from tensorloupe.formats.zipped.archive import Archive
from tensorloupe.tensor.errors import Error, SourceChanged


def read(archive: Archive) -> Contents:
    contents = Contents(archive.name, "NumPy .npz")
    with archive.expecting_starts():
        for name in (name for name in archive.names if name.endswith(".npy")):
            try:
                add_array(contents, name.removesuffix(".npy"), archive.member(name))
            except (limits.PastLimit, SourceChanged):
                raise
            except Error as error:
                contents.damage.append(str(error))
    for name, beginning in archive.remains().items():
        with suppress(Error):  # Its header may be lost too.
            add_lost_array(contents, name.removesuffix(".npy"), beginning, archive.loss(name))
    if contents.damage and not contents.entries:
        raise Error(contents.damage[0])
    if others := [name for name in archive.names if not name.endswith(".npy")]:
        contents.inform("left_out", f"{archive.name} also holds other files: {listed(others)}.")
    return contents
