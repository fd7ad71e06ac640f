"""An ONNX model: its metadata, and the tensors of its graph and functions."""

from tensorloupe.formats.common.contents import Contents, surviving
from tensorloupe.formats.common.diagnosis import cut_off
from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.common.protobuf import Field, Wire
from tensorloupe.formats.onnx.graphs import Graphs
from tensorloupe.formats.onnx.tensors import Tensors
from tensorloupe.storage.base import Storage
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import Unreadable
from tensorloupe.tensor.snapshot import Trait
from tensorloupe.tensor.text import counted

_INTEGERS = {1: "ir_version", 5: "model_version"}
_TEXTS = {2: "producer_name", 3: "producer_version", 4: "domain", 6: "doc_string"}
_GRAPH, _OPSET, _PROPERTY, _TRAINING, _FUNCTION = 7, 8, 14, 20, 25


def read(storage: Storage, folder: Folder) -> Contents:
    contents = Contents(storage.name, "ONNX", Trait.ONNX | Trait.GRAPH)
    wire = Wire(storage, "ONNX")
    tensors = Tensors(wire, folder)
    graphs = Graphs(wire, tensors)
    seen = set()
    with surviving(tensors.faults):
        for item in wire.fields():
            seen.add(item.number)
            with surviving(tensors.faults):
                _add(contents, wire, graphs, item)
    for name, entry in graphs.entries():
        contents.add_entry(name, entry)

    if wire.needed > storage.size:
        whole = sum(not isinstance(entry.array, Unreadable) for entry in contents.entries.values())
        cut = cut_off(storage, wire.needed, exactly=False)
        contents.damage.append(f"{cut}, which leaves {counted(whole, 'tensor')} whole.")
    elif not tensors.faults and _lacks_opset(contents, seen):
        contents.damage.append(
            f"{storage.name} is cut off or incomplete: it names no operator set."
        )
    if faults := list(dict.fromkeys(tensors.faults)):
        more = f" It has {counted(len(faults) - 1, 'more fault')}." if len(faults) > 1 else ""
        contents.damage.append(faults[0] + more)
    contents.damage += tensors.external.damage()
    if _GRAPH not in seen:
        raise Error(f"{storage.name} is cut off or not an ONNX model: it has no graph.")
    contents.refuse_if_all_is_lost()
    return contents


def _lacks_opset(contents: Contents, seen: set[int]) -> bool:
    """The only sign of a cut right after the graph. IR version 3 made the field required."""
    return _OPSET not in seen and contents.metadata.get("ir_version") not in (1, 2)


def _add(contents: Contents, wire: Wire, graphs: Graphs, item: Field) -> None:
    if item.number == _GRAPH:
        graphs.add_graph(item)
    elif item.number == _FUNCTION:
        graphs.add_function(item)
    elif item.number == _TRAINING:
        for part in wire.fields(item):
            if part.number in (1, 2):
                graphs.add_graph(part, prefix="training")
    elif wire.is_cut(item):
        return
    elif item.number in _INTEGERS:
        contents.describe(_INTEGERS[item.number], item.value)
    elif item.number in _TEXTS and (text := wire.text(item)):
        contents.describe(_TEXTS[item.number], text)
    elif item.number == _OPSET:
        parts = {part.number: part for part in wire.fields(item)}
        domain = wire.text(parts[1]) if 1 in parts else ""
        contents.describe(f"opset.{domain or 'ai.onnx'}", parts[2].value if 2 in parts else 0)
    elif item.number == _PROPERTY:
        key, value = wire.pair(item)
        contents.describe(f"metadata.{key}" if key in contents.metadata else key, value)
