"""A checkpoint behind a URL, as a step of a run."""

import posixpath
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.discovery.candidates import has_usual_name
from tensorloupe.formats.discovery.remote_folder import RemoteFolder
from tensorloupe.formats.remote import folder_at, stamp_at
from tensorloupe.history.saves.local import Save, model_in
from tensorloupe.history.saves.step_names import Name, read_name, without_suffix
from tensorloupe.storage.source import Source
from tensorloupe.system.errors import Error, Unavailable


@dataclass(frozen=True, slots=True)
class RemoteSave(Save):
    """Its `path` serves only for naming."""

    url: str = field(default="", repr=False)
    known: RemoteFolder | None = field(default=None, compare=False)
    """The folder that it is, if a listing has said so."""

    @staticmethod
    def of(source: Source) -> "RemoteSave":
        path = Path(source.place)
        name = read_name(without_suffix(path.name))
        is_root = has_usual_name(path.name)
        return RemoteSave(str(source), path, name, source.prefix, (), is_root, source.address)

    @property
    def is_searched(self) -> bool:
        return not self.url.lower().startswith(("hf:", "http:", "https:"))

    @property
    def location(self) -> Source:
        return Source("url", self.url, self.prefix)

    def folder(self) -> Folder:
        if (folder := self.known or folder_at(self.url)) is None:
            raise self._lone_file()
        return folder

    def inner(
        self,
        folder: Folder,
        file: str,
        name: Name,
        shards: tuple[str, ...] = (),
        is_root: bool = False,
    ) -> "RemoteSave":
        assert isinstance(folder, RemoteFolder)
        known = folder.below(file) if file in folder.folders() else None
        paths, url = tuple(self.path / shard for shard in shards), posixpath.join(self.url, file)
        return RemoteSave(file, self.path / file, name, self.prefix, paths, is_root, url, known)

    def holds_model(self) -> bool:
        return self.known is None or model_in(self.known) is not None

    def stamp(self) -> Hashable:
        """An object appears whole, so a folder's names tell when its upload has gone on."""
        if (own := stamp_at(self.url)) is not None:
            return own or None
        with suppress(Unavailable):
            return self.place, *(self.known.files() if self.known else ())
        return self.place

    def source(self) -> Source:
        folder = self.known or (folder_at(self.url) if self.is_searched else None)
        found = folder and model_in(folder)
        return Source("url", posixpath.join(self.url, found) if found else self.url, self.prefix)

    def _home(self) -> Folder:
        if not self.is_searched:
            raise Error(f"{self.place} is not looked through.")
        return (
            RemoteSave.of(Source("url", posixpath.dirname(self.url))).folder()
            if self.is_root
            else self.folder()
        )
