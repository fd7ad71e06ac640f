""".npz: a zip of .npy files."""

from contextlib import suppress

from tensorloupe.formats.common.contents import Contents, surviving
from tensorloupe.formats.npy import add_array, add_lost_array
from tensorloupe.formats.zipped.archive import Archive
from tensorloupe.system.errors import Error
from tensorloupe.tensor.text import listed


def read(archive: Archive) -> Contents:
    contents = Contents(archive.name, "NumPy .npz")
    with archive.expecting_starts():
        for name in (name for name in archive.names if name.endswith(".npy")):
            with surviving(contents.damage):
                add_array(contents, name.removesuffix(".npy"), archive.member(name))
    for name, beginning in archive.remains().items():
        with suppress(Error):  # Its header may be lost too.
            add_lost_array(contents, name.removesuffix(".npy"), beginning, archive.loss(name))
    contents.refuse_if_all_is_lost()
    if others := [name for name in archive.names if not name.endswith(".npy")]:
        contents.inform("left_out", f"{archive.name} also holds other files: {listed(others)}.")
    return contents
