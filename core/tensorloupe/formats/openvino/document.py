"""The XML of an IR, as far as the file goes."""

from dataclasses import dataclass, field
from xml.parsers import expat

from tensorloupe.formats.common import limits
from tensorloupe.formats.common.constants import NODES
from tensorloupe.formats.common.contents import Contents
from tensorloupe.storage.base import Storage
from tensorloupe.system.errors import Error


@dataclass(slots=True, eq=False)
class Layer:
    name: str
    type: str
    data: dict[str, str] = field(default_factory=dict)
    inputs: dict[str, "Layer"] = field(default_factory=dict)
    """By port."""


def read_layers(storage: Storage, contents: Contents) -> list[Layer]:
    """Those in the bodies of loops and branches too. Metadata and damage go to `contents`."""
    limits.check(storage.name, storage.size, limits.HEADER_BYTES, "bytes of XML")
    walk, parser = _Walk(contents), expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = walk.enter, walk.leave
    parser.StartDoctypeDeclHandler = walk.refuse_doctype
    try:
        parser.Parse(storage.read(0, storage.size), True)
    except (expat.ExpatError, LookupError, ValueError):  # The others are for its encoding.
        contents.damage.append(
            f"{storage.name} is cut off or damaged: its XML breaks off in line "
            f"{parser.CurrentLineNumber:,}."
        )
    return walk.layers


class _Walk:
    def __init__(self, contents: Contents) -> None:
        self.layers: list[Layer] = []
        self._contents = contents
        self._path: list[tuple[str, dict[str, Layer]]] = [("", {})]
        """The open elements, each with the layers of the graph that it is, by their ids."""

    def enter(self, tag: str, given: dict[str, str]) -> None:
        path, source = self._path, self._contents.source
        limits.check(source, len(path), limits.NESTING, "levels of nesting")
        parent = path[-1][0]
        if (parent, tag) == ("layers", "layer"):
            limits.check(source, len(self.layers), NODES, "nodes in a graph")
            self.layers.append(Layer(given.get("name", ""), given.get("type", "")))
            path[-2][1][given.get("id", "")] = self.layers[-1]
        elif (parent, tag) == ("layer", "data") and self.layers:
            self.layers[-1].data = given
        elif (parent, tag) == ("edges", "edge"):
            start, end = (path[-2][1].get(given.get(key, "")) for key in ("from-layer", "to-layer"))
            if start and end:
                end.inputs[given.get("to-port", "")] = start
        elif not parent:
            for key, value in given.items():
                self._contents.describe(key, value)
        elif len(path) > 2 and path[2][0] == "rt_info" and "value" in given:
            words = [*(name for name, _ in path[3:]), given.get("name", tag)]
            self._contents.describe(".".join(words), given["value"])
        path.append((tag, {}))

    def leave(self, tag: str) -> None:
        self._path.pop()

    def refuse_doctype(self, *_: object) -> None:
        raise Error(f"{self._contents.source} declares a document type, which an IR never does.")
