"""How much a file may claim. Each limit lies well above real files and is checked up front."""

from math import prod

from tensorloupe.storage.base import Storage
from tensorloupe.system.errors import Error, SourceChanged
from tensorloupe.tensor.regions import Shape

HEADER_BYTES = 100_000_000
"""A safetensors header, an index, a config, or a zip's directory."""
NPY_HEADER_BYTES = 2**20
PICKLE_BYTES = 2**32
"""What a pickle brings into memory. Below protocol 3, that includes its numpy arrays."""
PICKLE_STEPS = 50_000_000
TENSORS = 1_000_000
RANK = 32
NESTING = 100
FIELDS = 10_000
NAME_LENGTH = 4096
"""Characters of a name that is joined from nested keys."""
REPEATED_ITEMS = 250_000
"""Items that are listed again because their container can be reached by several paths."""
VALUES = 2**48
UNSTORED_VALUES = 2**32
"""Values of a tensor beyond those that its bytes account for, as in a view with stride 0."""
ITEM_BYTES = 2**26
"""One string or record of an array."""
DECOMPRESSED_BYTES = 2**40
"""One member of a zip, or one gzip file."""
DEFLATE_RATIO = 1032
"""The most that deflate can make of one byte."""
CHUNK_BYTES = 2**32
"""A piece that can only be decompressed whole."""
METADATA_ITEMS = 100_000
METADATA_LIST = 1000
"""The longest list that is shown in full."""


class PastLimit(Error):
    """The whole file is refused, where damage would cost only a part of it."""


FATAL = (PastLimit, SourceChanged)
"""What ends the reading, and is never taken for damage."""


def past(source: str, limit: int, what: str) -> PastLimit:
    return PastLimit(f"{source} has more than {limit:,} {what}, which is the limit.")


def check(source: str, amount: int, limit: int, what: str) -> None:
    """Refuse `source` if it has more than `limit` of `what`, a plural such as "tensors"."""
    if amount > limit:
        raise past(source, limit, what)


def checked_shape(source: str, name: str, lengths: object) -> Shape:
    """What a file gives as a tensor's shape, once it is known to be one."""
    if not isinstance(lengths, list | tuple) or not all(type(n) is int and n >= 0 for n in lengths):
        raise Error(f"{source} is damaged: the shape of {name!r} is not a list of lengths.")
    if len(lengths) > RANK:
        raise past(source, RANK, f"axes in {name!r}")
    # numpy refuses even an empty array whose other lengths overflow.
    if prod(filter(None, lengths)) > VALUES:
        raise past(source, VALUES, f"values in {name!r}")
    return tuple(lengths)


def unstored(source: str, count: int, stored: int) -> str | None:
    """Why a tensor of `count` values, `stored` of them in the file, will not be read, if so."""
    if count - stored <= UNSTORED_VALUES:
        return None
    return (
        f"{source} stores {stored:,} values for a tensor of {count:,}; "
        f"the limit is {UNSTORED_VALUES:,} more than are stored."
    )


class LimitedFile:
    """For zipfile and tarfile, which would read a record of any size that an archive claims."""

    def __init__(self, storage: Storage, limit: int, what: str) -> None:
        self._storage, self._limit, self._what = storage, limit, what
        self._file = storage.as_file()
        self.seek, self.tell = self._file.seek, self._file.tell

    def read(self, size: int = -1) -> bytes:
        length = size if size >= 0 else max(self._storage.size - self.tell(), 0)
        check(self._storage.name, length, self._limit, self._what)
        return self._file.read(length)
