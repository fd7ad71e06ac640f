"""The `.distcp` files. Each holds torch zips end to end, and maybe one safetensors file last."""

from collections.abc import Iterable

from tensorloupe.formats import safetensors
from tensorloupe.formats.common.contents import Contents
from tensorloupe.formats.common.diagnosis import cut_off
from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.dcp.plan import Place
from tensorloupe.formats.pytorch.reader import read
from tensorloupe.formats.zipped.archive import Archive
from tensorloupe.storage.base import PartStorage, Storage
from tensorloupe.system.errors import Error
from tensorloupe.tensor.text import counted, listed

_SMALL_BYTES = 4096


class Parts:
    def __init__(self, folder: Folder, places: Iterable[Place]) -> None:
        self._folder = folder
        self._ends: dict[str, int] = {}
        for file, offset, length, _ in places:
            self._ends[file] = max(self._ends.get(file, 0), offset + length)
        self._files = {file: folder.open(file) for file in self._ends if folder.has(file)}
        self._bundles: dict[tuple[str, int], Contents | Error] = {}
        self._small: dict[bytes, Contents] = {}

    def storage(self, place: Place) -> Storage:
        """The file, if what is at `place` can be read from it."""
        file = self._files.get(place.file)
        if file is None:
            raise Error(f"{self._folder.name} is missing the file {place.file!r}.")
        if place.offset + place.length > file.size:
            raise Error(f"{file.name} is cut off before the end of this tensor.")
        return file

    def zipped(self, place: Place) -> Contents:
        """What one call of `torch.save` wrote."""
        archive = Archive(self._part(place))
        if archive.cut or not any(name.endswith("/data.pkl") for name in archive.names):
            raise Error(f"{archive.name} is damaged: it has no torch zip at byte {place.offset:,}.")
        return read(archive)

    def value(self, place: Place) -> Contents:
        """An optimizer repeats its few settings for every parameter, so each is parsed once."""
        if place.length > _SMALL_BYTES:
            return self.zipped(place)
        data = self._part(place).read(0, place.length)
        contents = self._small.get(data) or self.zipped(place)
        if not contents.entries:
            self._small[data] = contents
        return contents

    def bundle(self, place: Place) -> Contents:
        """The safetensors file that starts at `place`. All its tensors are given that offset."""
        key = (place.file, place.offset)
        if key not in self._bundles:
            file = self.storage(place._replace(length=0))
            rest = PartStorage(file.name, file, place.offset, file.size - place.offset)
            try:
                self._bundles[key] = safetensors.read(rest, self._folder)
            except Error as error:
                self._bundles[key] = error
        if isinstance(bundle := self._bundles[key], Error):
            raise Error(str(bundle))
        return bundle

    def damage(self) -> list[str]:
        sentences = {
            file: f"{cut_off(storage, self._ends[file])}."
            for file, storage in self._files.items()
            if storage.size < self._ends[file]
        }
        for (file, _), bundle in self._bundles.items():
            if isinstance(bundle, Error) or bundle.damage:
                sentences[file] = str(bundle) if isinstance(bundle, Error) else bundle.damage[0]
        if missing := [file for file in self._ends if file not in self._files]:
            size = counted(sum(self._ends[file] for file in missing), "byte")
            sentences[missing[0]] = (
                f"{self._folder.name} is missing {len(missing):,} of its "
                f"{counted(len(self._ends), 'file')}, with at least {size}: {listed(missing, 3)}."
            )
        return list(sentences.values())

    def _part(self, place: Place) -> Storage:
        file = self.storage(place)
        return PartStorage(file.name, file, place.offset, place.length)
