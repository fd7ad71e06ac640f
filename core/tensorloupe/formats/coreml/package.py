"""A package: a folder whose manifest names the model in it."""

from tensorloupe.formats.common.contents import Contents
from tensorloupe.formats.common.documents import read_json
from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.coreml import reader
from tensorloupe.storage.base import Storage
from tensorloupe.system.errors import Error


def read(storage: Storage, folder: Folder) -> Contents:
    """From its `Manifest.json`."""
    manifest = read_json(storage)
    items, root = manifest.get("itemInfoEntries"), str(manifest.get("rootModelIdentifier"))
    match items.get(root) if isinstance(items, dict) else None:
        case {"path": str(path)}:
            return _model(folder, f"Data/{path}")
    raise Error(f"{storage.name} is damaged: it names no model.")


def read_folder(folder: Folder) -> Contents:
    return _model(folder, "Data/com.apple.CoreML/model.mlmodel")


def _model(folder: Folder, path: str) -> Contents:
    return reader.read(folder.open(path), folder, path.rpartition("/")[0] + "/")
