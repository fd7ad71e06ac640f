"""An NNEF model: the variables that its graph names, each from the file of its label."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from tensorloupe.formats.common import limits
from tensorloupe.formats.common.contents import Contents, surviving
from tensorloupe.formats.common.diagnosis import text_of
from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.nnef import quantization
from tensorloupe.formats.nnef.quantization import Scheme
from tensorloupe.formats.nnef.tensors import MAGIC, Tensor, read_tensor
from tensorloupe.storage.base import Storage
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import Unreadable
from tensorloupe.tensor.dtypes import UNKNOWN
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.regions import Shape
from tensorloupe.tensor.snapshot import Entry
from tensorloupe.tensor.text import counted, listed

_GRAPH = "graph.nnef"
_STRING = r"""(?:"[^"\n]*+"|'[^'\n]*+')"""
_COMMENT_OR_STRING = re.compile(rf"#.*+|({_STRING})")
_VARIABLE = re.compile(
    rf"""(?:\b(\w++|i{_STRING})\s*+=\s*+)?"""
    rf"""\bvariable\s*+(?:<\s*+\w++\s*+>\s*+)?\(((?:{_STRING}|[^()"'])*+)\)"""
)
_LABEL = re.compile(rf"\blabel\s*+=\s*+({_STRING})")
_SHAPE = re.compile(r"\bshape\s*+=\s*+\[([0-9,\s]{0,400})\]")
_PROPERTY = re.compile(rf"\(({_STRING}),\s*+({_STRING})\)")


class _Variable(NamedTuple):
    shape: Shape = ()
    scheme: Scheme | None = None
    note: str = ""


def read(storage: Storage, folder: Folder) -> Contents:
    """One .dat file, or a graph with the files beside it."""
    if storage.read(0, min(storage.size, len(MAGIC))) != MAGIC:
        return _read_model(storage, folder)
    contents = Contents(storage.name, "nnef")
    file = folder.name_of(storage)
    name = re.sub(r"(?i)(\.dat)?(\.gz)?$", "", file) or file
    _add_tensor(contents, storage.name, name, read_tensor(storage), _Variable())
    _mention_codes(contents)
    return contents


def read_folder(folder: Folder) -> Contents:
    return _read_model(folder.open(_GRAPH), folder)


def _read_model(graph: Storage, folder: Folder) -> Contents:
    text = _code_in(graph)
    contents = Contents(graph.name, "nnef")
    _describe(contents, text)
    variables = dict(_variables(graph.name, text, _schemes(contents, folder)))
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
            contents.add(label, Unreadable(UNKNOWN, variables[label].shape, reason))
    if absent:
        contents.damage.append(f"{folder.name} lacks {listed(absent)}, which its graph names.")
    for file in folder.files():
        if file.endswith(".dat") and file not in files and _is_tensor(folder, file):
            stray = _Variable(note="not a variable of the graph")
            _add(contents, folder, file, file.removesuffix(".dat"), stray)
    _mention_submodels(contents, folder)
    _mention_codes(contents)
    return contents


def _code_in(storage: Storage) -> str:
    limits.check(storage.name, storage.size, limits.HEADER_BYTES, "bytes of graph")
    return _COMMENT_OR_STRING.sub(r"\1", text_of(storage.read(0, storage.size)))


def _schemes(contents: Contents, folder: Folder) -> dict[str, Scheme]:
    schemes: dict[str, Scheme] = {}
    if folder.has(quantization.FILE):
        with surviving(contents.damage):
            # Not a mere peek: the values change with this file.
            storage = folder.open(quantization.FILE)
            schemes, is_whole = quantization.schemes_in(_code_in(storage))
            if not is_whole:
                raise Error(f"{storage.name} is cut off or damaged.")
    return schemes


def _mention_codes(contents: Contents) -> None:
    if names := tuple(name for name, entry in contents.entries.items() if entry.packed):
        message = (
            f"{counted(len(names), 'tensor is', 'tensors are')} quantized and listed as stored, "
            f"since no {quantization.FILE} gives a linear scheme. "
            "Statistics of packed tensors describe their codes, not the weights."
        )
        contents.findings.append(Finding("packed", "info", names, message))


def _mention_submodels(contents: Contents, folder: Folder) -> None:
    inner = [name for name in folder.folders() if folder.has(f"{name}/{_GRAPH}")]
    inner += [file for file in folder.files() if re.search(r"\.nnef\.(tar|tgz|tar\.gz)$", file)]
    if inner:
        contents.inform("choice", f"{folder.name} also holds the models {listed(inner)}.")


def _variables(
    source: str, text: str, schemes: Mapping[str, Scheme]
) -> Iterator[tuple[str, _Variable]]:
    for identifier, arguments in (call.groups("") for call in _VARIABLE.finditer(text)):
        if label := _LABEL.search(arguments):
            name = label[1][1:-1]
            shape = _SHAPE.search(arguments)
            lengths = [int(n) for n in re.findall("[0-9]+", shape[1])] if shape else []
            # tract writes an identifier with odd characters as i"…".
            scheme = schemes.get(identifier[2:-1] if identifier.endswith('"') else identifier)
            yield name, _Variable(limits.checked_shape(source, name, lengths), scheme)


def _is_tensor(folder: Folder, file: str) -> bool:
    with suppress(Error), folder.peek(file) as storage:
        return storage.read(0, len(MAGIC)) == MAGIC
    return False


def _add(contents: Contents, folder: Folder, file: str, name: str, variable: _Variable) -> None:
    source = contents.source
    try:
        storage = folder.open(file)
        source = storage.name
        tensor = read_tensor(storage)
    except limits.FATAL:
        raise
    except Error as error:
        tensor = Tensor(Unreadable(UNKNOWN, variable.shape, str(error)), str(error))
    _add_tensor(contents, source, name, tensor, variable)


def _add_tensor(
    contents: Contents, source: str, name: str, tensor: Tensor, variable: _Variable
) -> None:
    entry = Entry(tensor.array, source, variable.note)
    # Floats are values already, even where the graph is to round them.
    if tensor.is_quantized or (variable.scheme and tensor.array.dtype.kind in "iu"):
        entry = quantization.applied(entry, variable.scheme)
    contents.add_entry(name, entry)
    contents.damage += filter(None, [tensor.damage])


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
