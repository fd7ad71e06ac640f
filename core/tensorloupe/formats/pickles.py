"""A file that starts as a pickle: PyTorch's legacy stream, or one or more plain pickles."""

from tensorloupe.formats.common import limits
from tensorloupe.formats.common.contents import Contents
from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.pickled.machine import load
from tensorloupe.formats.pickled.records import Mentions
from tensorloupe.formats.pytorch import legacy
from tensorloupe.formats.pytorch.listing import Listing
from tensorloupe.storage.base import Storage
from tensorloupe.system.errors import Error

_LONE_NAME = "array"
_PROTOCOL_BYTES = 2


def read(storage: Storage, folder: Folder) -> Contents:
    mentions = Mentions()
    first, end = load(storage, 0, mentions)
    is_torch = legacy.is_magic(first)
    listing = Listing(Contents(storage.name, "PyTorch" if is_torch else "pickle"), mentions)
    if is_torch:
        stream = legacy.read_stream(storage, end, mentions)
        listing.contents.damage += filter(None, [stream.cut])
        listing.add(stream.root, stream.find, cut=stream.cut)
    else:
        roots = [first, *_following(storage, end, listing)]
        lone_name = "tensor" if "torch.storage._load_from_bytes" in mentions.names else _LONE_NAME
        listing.add(roots if len(roots) > 1 else first, lone_name=lone_name)
    return listing.finish()


def add_pickle(
    storage: Storage, start: int, contents: Contents, *, prefix: str, lone_name: str
) -> int:
    """List a pickle that is part of another format, and give its end."""
    listing = Listing(contents)
    root, end = load(storage, start, listing.mentions)
    listing.add(root, prefix=prefix, lone_name=lone_name)
    listing.report_callables()
    return end


def _following(storage: Storage, start: int, listing: Listing) -> list[object]:
    """What further calls of `pickle.dump` appended to the file."""
    roots: list[object] = []
    header = storage.read(0, _PROTOCOL_BYTES)
    while start < storage.size:
        ahead = storage.read(start, min(storage.size - start, _PROTOCOL_BYTES))
        if not ahead.strip():
            break
        if header[0] == 0x80 and ahead[0] != 0x80:
            message = f"{storage.name} has {storage.size - start:,} more bytes that are no pickle."
            listing.contents.inform("trailing_bytes", message)
            break
        try:
            root, start = load(storage, start, listing.mentions)
        except limits.FATAL:
            raise
        except Error as error:
            listing.contents.damage.append(str(error))
            break
        roots.append(root)
        limits.check(storage.name, len(roots), limits.TENSORS, "pickles")
    return roots
