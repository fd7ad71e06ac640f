"""A SavedModel, whose variables are a checkpoint in a folder beside its graph."""

from tensorloupe.formats.common.contents import Contents
from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.tensorflow import bundle
from tensorloupe.storage.base import Storage
from tensorloupe.system.errors import Error

_INDEX = "variables/variables.index"


def read(storage: Storage, folder: Folder) -> Contents:
    """From its `saved_model.pb`."""
    if not folder.has(_INDEX):
        raise Error(
            f"{storage.name} is the graph of a SavedModel, and {_INDEX} is missing beside it. "
            "Weights that are frozen into a graph are not read."
        )
    return read_folder(folder)


def read_folder(folder: Folder) -> Contents:
    contents = bundle.read(folder.open(_INDEX), folder, "variables/")
    contents.format = "SavedModel"
    if not contents.entries:
        raise Error(
            f"{folder.name} is a SavedModel without variables. "
            "Weights that are frozen into a graph are not read."
        )
    return contents
