"""Takes off the wrapping, and hands what is inside to the reader that it calls for."""

from collections.abc import Iterator
from contextvars import ContextVar
from itertools import islice

from tensorloupe.formats.common import limits
from tensorloupe.formats.common.configs import add_adapter_config, add_configs
from tensorloupe.formats.common.contents import Contents
from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.discovery.choice import read_folder
from tensorloupe.formats.readers import read_file
from tensorloupe.formats.tarred.gzipped import decompressed, is_gzip
from tensorloupe.formats.tarred.members import is_tar, open_tar
from tensorloupe.storage.base import Storage
from tensorloupe.system.errors import Error
from tensorloupe.tensor.text import listed

WRAPPINGS = 4
"""A .tgz counts as two."""
_around: ContextVar[tuple[Storage, ...]] = ContextVar("around", default=())


def read(storage: Storage, folder: Folder) -> Contents:
    wrappings = (*_around.get(), storage)
    limits.check(wrappings[0].name, len(wrappings), WRAPPINGS, "layers of tar and gzip")
    token = _around.set(wrappings)
    damage = ""
    try:
        if is_tar(storage):
            archive, damage = open_tar(storage)
            contents = _read_archive(archive)
        elif is_gzip(storage):
            # No more than one layer of gzip can give, however many there are.
            most = min(limits.DECOMPRESSED_BYTES, limits.DEFLATE_RATIO * wrappings[0].size)
            inner, damage = decompressed(storage, most)
            contents = read_file(inner, folder)
        else:
            raise Error(f"{storage.name} is cut off or damaged: it only starts as a gzip file.")
    except Error as error:
        if damage and not isinstance(error, limits.FATAL):
            raise Error(damage) from None
        raise
    finally:
        _around.reset(token)
    if damage:
        contents.damage.insert(0, damage)
    return contents


def _read_archive(archive: Folder) -> Contents:
    models = list(islice(_models(archive), 2))
    if len(models) > 1:
        names = [folder.name.removeprefix(f"{archive.name}/") for folder, _ in models]
        raise Error(
            f"{archive.name} holds several checkpoints; unpack it and choose one, "
            f"such as {listed(names)}."
        )
    if not models:
        members = listed([*archive.files(), *archive.folders()]) or "nothing"
        raise Error(f"{archive.name} is a tar archive without weights: it holds {members}.")
    folder, contents = models[0]
    add_configs(contents, folder)
    add_adapter_config(contents, folder)
    return contents


def _models(folder: Folder) -> Iterator[tuple[Folder, Contents]]:
    """The outermost folders that hold a checkpoint."""
    if (contents := read_folder(folder)) is not None:
        yield folder, contents
        return
    for name in folder.folders():
        if not name.startswith("."):
            yield from _models(folder.below(name))
