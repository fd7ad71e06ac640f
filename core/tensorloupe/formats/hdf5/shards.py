"""Keras's `.weights.json`, which names the `.weights.h5` files of a model saved in shards."""

from tensorloupe.formats.common.contents import Contents
from tensorloupe.formats.common.documents import flattened, read_json
from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.hdf5.reader import note_layers
from tensorloupe.formats.shards import read_shards
from tensorloupe.storage.base import Storage
from tensorloupe.system.errors import Error
from tensorloupe.tensor.names import natural_key


def read(storage: Storage, folder: Folder) -> Contents:
    index = read_json(storage)
    homes = index.get("weight_map")
    # It maps layers, not tensors, and a layer may lie in several files.
    lists = homes.values() if isinstance(homes, dict) else ()
    files = [file for home in lists for file in (home if isinstance(home, list) else [home])]
    if not files or not all(isinstance(file, str) for file in files):
        raise Error(f"{storage.name} is damaged: its weight_map does not map layers to files.")
    shards = dict.fromkeys(sorted(map(folder.find, set(files)), key=natural_key), ())
    contents = read_shards(storage.name, folder, shards)
    contents.metadata.update(flattened(index.get("metadata") or {}, "index"))
    note_layers(contents)  # A layer's name may have stayed behind in the shard before.
    return contents
