"""Tensors whose bytes lie in files beside the model."""

import re
from collections import Counter
from collections.abc import Mapping

from tensorloupe.formats.common.diagnosis import cut_off, why_unknown
from tensorloupe.formats.common.folder import Folder
from tensorloupe.storage.base import Storage
from tensorloupe.system.errors import Error
from tensorloupe.tensor.text import counted, listed, printable

_LFS_POINTER = b"version https://git-lfs"
_MOST_SENTENCES = 5


class Lost(Error):
    """A tensor's bytes are missing, and the sentence about their file covers it."""


class ExternalData:
    def __init__(self, model: Storage, folder: Folder) -> None:
        self._model = model
        self._source = model.name
        self._folder = folder
        self._files: dict[str, Storage | Error | None] = {}
        self._needed = Counter[str]()
        self._lost = Counter[str]()

    def locate(self, name: str, keys: Mapping[str, str], nbytes: int) -> tuple[Storage, int]:
        """The file and offset of a tensor's `nbytes`, by ONNX's `external_data`."""
        file = keys.get("location", "")
        offset, length = keys.get("offset") or "0", keys.get("length") or str(nbytes)
        numeric = all(re.fullmatch("[0-9]{1,19}", number) for number in (offset, length))
        # ONNX Runtime takes a length of 0 for none.
        if not file or not numeric or int(length) not in (0, nbytes):
            raise Error(
                f"{self._source} is damaged: the external data of {name!r} does not fit it."
            )
        return self.holder(name, file, int(offset) + nbytes), int(offset)

    def holder(self, name: str, file: str, end: int) -> Storage:
        """The file, if it reaches as far as the `end` of a tensor. Raises `Lost`."""
        if file not in self._files:
            self._files[file] = self._open(file)
        storage = self._files[file]
        self._needed[file] = max(self._needed[file], end)
        if isinstance(storage, Storage) and end <= storage.size:
            return storage
        self._lost[file] += 1
        if isinstance(storage, Storage):
            raise Lost(f"{storage.name} is cut off before the end of {name!r}.")
        absent = f"{self._source} keeps {name!r} in {printable(file)}, which is missing."
        raise Lost(str(storage or absent))

    def damage(self) -> list[str]:
        sentences = []
        if missing := [file for file in self._lost if self._files[file] is None]:
            tensors = counted(sum(self._lost[file] for file in missing), "tensor")
            size = counted(sum(self._needed[file] for file in missing), "byte")
            sentences.append(
                f"{self._source} is missing its external data, with {tensors} and {size}: "
                f"{listed(missing, 3)}."
            )
        for file, count in self._lost.items():
            found = self._files[file]
            without = f"That leaves out {counted(count, 'tensor')}."
            if isinstance(found, Storage):
                sentences.append(f"{cut_off(found, self._needed[file])}. {without}")
            elif found is not None:
                sentences.append(f"{found} {without}")
        if (more := len(sentences) - _MOST_SENTENCES) > 1:
            rest = f"{more:,} more external files of {self._source} cannot be read in full."
            return [*sentences[:_MOST_SENTENCES], rest]
        return sentences

    def _open(self, file: str) -> Storage | Error | None:
        try:
            if not self._folder.has(file := self._folder.find(file)):
                return None
            storage = self._folder.open_part(file, self._model)
            # The pointer is long enough to pass for the first small tensors.
            if storage.read(0, min(storage.size, len(_LFS_POINTER))) == _LFS_POINTER:
                return Error(why_unknown(storage))
        except Error as error:
            return error
        return storage
