"""A folder that Orbax saved: one tree, or a step whose items are the folders in it."""

from dataclasses import dataclass
from typing import Any

from tensorloupe.formats.common import limits
from tensorloupe.formats.common.contents import Contents, joined, surviving
from tensorloupe.formats.common.documents import flattened, read_json
from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.discovery.local_folder import LocalFolder
from tensorloupe.formats.flax.reader import PLACEHOLDER, read_tree
from tensorloupe.formats.orbax.arrays import arrays_in, unknown
from tensorloupe.formats.orbax.keys import MANIFEST, new_context, open_keys
from tensorloupe.storage.files import FileStorage
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import LazyArray, Unreadable
from tensorloupe.tensor.dtypes import is_numeric
from tensorloupe.tensor.names import natural_key
from tensorloupe.tensor.snapshot import Entry
from tensorloupe.tensor.text import listed

_STEP = "_CHECKPOINT_METADATA"
_TREE = "_METADATA"
_STRINGS = "_strings.json"
_AGGREGATE = "checkpoint"
"""The msgpack file in which early versions keep the tree and its small leaves."""
_MARKERS = (MANIFEST, _TREE, _AGGREGATE)


@dataclass(frozen=True, slots=True)
class _Leaf:
    kind: str
    is_stored: bool


def read_folder(folder: Folder) -> Contents:
    if not isinstance(folder, LocalFolder):
        raise Error(f"{folder.name} is an Orbax checkpoint; unpack or download it first.")
    contents = Contents(folder.name, "orbax")
    step = _document(contents, folder, _STEP)
    _describe(contents, "", {key: step.get(key) or {} for key in ("metrics", "custom_metadata")})
    items = {"": folder} if _is_tree(folder) else {n: folder.below(n) for n in folder.folders()}
    trees = {name: item for name, item in items.items() if _is_tree(item)}
    handlers = step.get("item_handlers")
    named = handlers if isinstance(handlers, dict) and "" not in items else {}
    if absent := [name for name in named if name not in items]:
        contents.damage.append(f"{folder.name} lacks the folder of {listed(absent)}.")
    for name in sorted(items.keys() - trees.keys()):
        with surviving(contents.damage):  # A tree that may not be read looks like none.
            for file in sorted({"metadata", "metrics", "data.json"} & {*items[name].files()}):
                _describe(contents, name, _document(contents, items[name], file))
    if not trees:
        contents.refuse_if_all_is_lost()
        raise Error(f"{folder.name} is an Orbax checkpoint without arrays; it may be unfinished.")
    context = new_context(folder.name)
    for name, tree in trees.items():
        try:
            _read_tree(contents, tree, name if len(trees) > 1 else "", context)
        except Error as error:
            if len(trees) == 1 or isinstance(error, limits.FATAL):
                raise
            contents.damage.append(str(error))
    contents.refuse_if_all_is_lost()
    return contents


def _is_tree(folder: LocalFolder) -> bool:
    return any(folder.has_file(file) for file in _MARKERS)


def _read_tree(contents: Contents, folder: LocalFolder, prefix: str, context: Any) -> None:
    markers = [folder.open(file) for file in _MARKERS if folder.has_file(file)]
    assert isinstance(markers[0], FileStorage)
    description = _document(contents, folder, _TREE)
    if description.get("use_ocdbt") and not folder.has(MANIFEST):
        raise Error(f"{folder.name} is damaged or unfinished: it lacks the file {MANIFEST}.")
    _describe(contents, prefix, {"custom_metadata": description.get("custom_metadata") or {}})
    _describe(contents, prefix, _document(contents, folder, _STRINGS))
    leaves = _leaves(description)
    listed_already = _add_aggregated(contents, folder, prefix, leaves)

    dense = description.get("store_array_data_equal_to_fill_value") is True
    arrays: dict[str, LazyArray] = {}
    faults: dict[str, None] = {}
    keys = open_keys(folder, markers[0], context)
    for name, array, fault in arrays_in(folder.name, keys, markers[0], dense=dense):
        arrays[name] = array
        faults[fault] = None
    absent = [
        name
        for name, leaf in leaves.items()
        if leaf.is_stored and name not in arrays and name not in listed_already
    ]
    if absent:
        faults[f"{folder.name} lacks {listed(absent)}, which it lists"] = None
        arrays |= {name: unknown(f"{folder.name} lacks the array {name!r}.") for name in absent}
    contents.damage += [f"{fault}." for fault in faults if fault]

    for name in [*leaves, *sorted(arrays.keys() - leaves.keys(), key=natural_key)]:
        if name in arrays:
            is_scalar = name in leaves and leaves[name].kind == "scalar"
            _add(contents, joined(prefix, name), Entry(arrays[name], folder.name), is_scalar)


def _add(contents: Contents, name: str, entry: Entry, is_scalar: bool) -> None:
    """A Python number, such as the step, is metadata here as it is in other formats."""
    array = entry.array
    if is_scalar and not array.shape and is_numeric(array.dtype):
        try:
            value = array.value_at(())
            contents.describe(name, value if isinstance(value, int | float) else str(value))
            return
        except Error as error:
            entry = Entry(Unreadable(array.dtype, (), str(error)), entry.file)
    contents.add_entry(name or "array", entry)


def _leaves(description: dict[str, Any]) -> dict[str, _Leaf]:
    leaves = {}
    try:
        for leaf in description.get("tree_metadata", {}).values():
            name = ".".join(str(part["key"]) for part in leaf["key_metadata"])
            value = leaf["value_metadata"]
            kind = value["value_type"]
            is_array = kind in ("jax.Array", "np.ndarray", "scalar")
            leaves[name] = _Leaf(kind, is_array and not value.get("skip_deserialize"))
    except (AttributeError, KeyError, TypeError):
        return {}  # The arrays describe themselves; this only gives their order and kinds.
    return leaves


def _add_aggregated(
    contents: Contents, folder: LocalFolder, prefix: str, leaves: dict[str, _Leaf]
) -> set[str]:
    """List what the msgpack file holds, and add to `leaves` what it only points to."""
    if not folder.has_file(_AGGREGATE):
        return set()
    tree = read_tree(folder.open(_AGGREGATE))
    contents.damage += tree.damage
    for name, entry in tree.entries.items():
        contents.add_entry(joined(prefix, name), entry)
    for name, value in tree.metadata.items():
        if not str(value).startswith(PLACEHOLDER):
            contents.describe(joined(prefix, name), value)
        elif joined(prefix, name) not in contents.metadata:
            leaves.setdefault(name, _Leaf("", is_stored=True))
    return set(tree.entries)


def _document(contents: Contents, folder: LocalFolder, file: str) -> dict[str, Any]:
    if not folder.has_file(file):
        return {}
    try:
        with folder.peek(file) as storage:
            return read_json(storage)
    except limits.FATAL:
        raise
    except Error as error:
        if file.startswith("_"):  # Orbax' own; an item's file may hold anything.
            contents.damage.append(str(error))
        return {}


def _describe(contents: Contents, prefix: str, document: dict[str, Any]) -> None:
    for name, value in flattened(document, prefix).items():
        contents.describe(name, value)
