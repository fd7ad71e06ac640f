"""An NNEF model: the variables that its graph names, each from the file of its label."""

import re
from collections.abc import Iterator
from contextlib import suppress

from tensorloupe.formats import limits
from tensorloupe.formats.contents import Contents
from tensorloupe.formats.diagnosis import text_of
from tensorloupe.formats.folder import Folder
from tensorloupe.formats.nnef.tensors import MAGIC, read_tensor
from tensorloupe.tensor.dtypes import UNKNOWN
from tensorloupe.tensor.errors import Error
from tensorloupe.tensor.lazy import Unreadable
from tensorloupe.tensor.regions import Shape
from tensorloupe.tensor.snapshot import Entry
from tensorloupe.tensor.storage import Storage
from tensorloupe.tensor.text import listed

_GRAPH = "graph.nnef"
_STRING = r"""(?:"[^"\n]*+"|'[^'\n]*+')"""
_COMMENT_OR_STRING = re.compile(rf"#.*+|({_STRING})")
_VARIABLE = re.compile(rf"""\bvariable\s*+(?:<\s*+\w++\s*+>\s*+)?\(((?:{_STRING}|[^()"'])*+)\)""")
_LABEL = re.compile(rf"\blabel\s*+=\s*+({_STRING})")
_SHAPE = re.compile(r"\bshape\s*+=\s*+\[([0-9,\s]{0,400})\]")
_PROPERTY = re.compile(rf"\(({_STRING}),\s*+({_STRING})\)")


def read(storage: Storage, folder: Folder) -> Contents:
    """One .dat file, or a graph with the files beside it."""
    if storage.read(0, min(storage.size, len(MAGIC))) != MAGIC:
        return _read_model(storage, folder)
    contents = Contents(storage.name, "nnef")
    array, damage = read_tensor(storage)
    file = folder.name_of(storage)
    contents.add(re.sub(r"(?i)(\.dat)?(\.gz)?$", "", file) or file, array)
    contents.damage += filter(None, [damage])
    return contents


def read_folder(folder: Folder) -> Contents:
    return _read_model(folder.open(_GRAPH), folder)


def _read_model(graph: Storage, folder: Folder) -> Contents:
    limits.check(graph.name, graph.size, limits.HEADER_BYTES, "bytes of graph")
    text = _COMMENT_OR_STRING.sub(r"\1", text_of(graph.read(0, graph.size)))
    contents = Contents(graph.name, "nnef")
    _describe(contents, text)
    variables = dict(_variables(graph.name, text))
    limits.check(graph.name, len(variables), limits.TENSORS, "tensors")
    files = {folder.find(f"{label.lstrip('/')}.dat"): label for label in variables}
    is_whole = "graph" in contents.metadata and text.rstrip().endswith("}")
    if not is_whole:
        if not variables and not any(file.endswith(".dat") for file in folder.files()):
            raise Error(f"{graph.name} is cut off or is not an NNEF graph.")
        contents.damage.append(f"{graph.name} is cut off: its graph does not end.")

    absent = []
    for file, label in files.items():
        if folder.has(file):
            _add(contents, folder, file, label, variables[label])
        else:
            absent.append(file)
            reason = f"{folder.name} lacks the file {file!r}."
            contents.add(label, Unreadable(UNKNOWN, variables[label], reason))
    if absent:
        contents.damage.append(f"{folder.name} lacks {listed(absent)}, which its graph names.")
    for file in folder.files():
        if file.endswith(".dat") and file not in files and _is_tensor(folder, file):
            _add(
                contents, folder, file, file.removesuffix(".dat"), (), "not a variable of the graph"
            )
    _mention_submodels(contents, folder)
    return contents


def _mention_submodels(contents: Contents, folder: Folder) -> None:
    inner = [name for name in folder.folders() if folder.has(f"{name}/{_GRAPH}")]
    inner += [file for file in folder.files() if re.search(r"\.nnef\.(tar|tgz|tar\.gz)$", file)]
    if inner:
        contents.inform("choice", f"{folder.name} also holds the models {listed(inner)}.")


def _variables(source: str, text: str) -> Iterator[tuple[str, Shape]]:
    for call in _VARIABLE.finditer(text):
        if label := _LABEL.search(call[1]):
            name = label[1][1:-1]
            shape = _SHAPE.search(call[1])
            lengths = [int(n) for n in re.findall("[0-9]+", shape[1])] if shape else []
            yield name, limits.checked_shape(source, name, lengths)


def _is_tensor(folder: Folder, file: str) -> bool:
    with suppress(Error), folder.peek(file) as storage:
        return storage.read(0, len(MAGIC)) == MAGIC
    return False


def _add(
    contents: Contents, folder: Folder, file: str, name: str, shape: Shape, note: str = ""
) -> None:
    source = contents.source
    try:
        storage = folder.open(file)
        source = storage.name
        array, damage = read_tensor(storage)
    except limits.FATAL:
        raise
    except Error as error:
        array, damage = Unreadable(UNKNOWN, shape, str(error)), str(error)
    contents.add_entry(name, Entry(array, source, note))
    contents.damage += filter(None, [damage])


def _describe(contents: Contents, text: str) -> None:
    for key, pattern in (
        ("version", r"\A\s*+version\s++([0-9.]++)"),
        ("graph", r"\bgraph\s++(\w++)\s*+\("),
    ):
        if found := re.search(pattern, text):
            contents.describe(key, found[1])
    if extensions := re.findall(r"(?m)^extension[ \t]++([^;\n]++);", text):
        contents.describe("extensions", extensions[: limits.METADATA_LIST])
    if properties := re.search(r"\bproperties = \[(.*+)", text):
        for key, value in _PROPERTY.findall(properties[1]):
            contents.describe(key[1:-1], value[1:-1])
